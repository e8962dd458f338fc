"""Fits the probability that a triple is true, on held-out facts and false triples of every kind."""

import numpy as np
import tensorflow as tf
from scipy.special import expit

from kge_keras.graph.corruption import Corrupter
from kge_keras.graph.splits import is_among
from kge_keras.losses import log_sigmoid
from kge_keras.members.constraints import VIOLATIONS
from kge_keras.ranking.answers import Answerer, both_sides
from kge_keras.ranking.fitting import fit_shrunk, floats, strictness
from kge_keras.ranking.scan import Scan
from kge_keras.slots import questions

MIN_FALSE = 3000  # of a kind: on a small graph, each fact is changed several times
SHRINKAGE = 5.0
# What a kind of false triple weighs, where the true ones weigh 1. One that plainly breaks the
# schema counts in full, and hardly moves the odds of the others, since it is easy to tell.
HARMLESS, PLAIN = 0.1, -1.0
CIRCULAR = 3  # the members believe these most, once they have seen a few
BESIDE_GIVEN, LEAST = 0.35, 0.05
# The share of a relation's plausible false triples that may get a yes, the number of them that
# is needed to tell, and log-odds that are a yes in any case.
MAX_FALSE_YES, MIN_CUT, MAX_CUT = 0.1, 30, 2.0


def fit_verdict(
    answerer: Answerer, true: np.ndarray, given: np.ndarray, corrupter: Corrupter
) -> dict[str, np.ndarray]:
    """The coefficients that tell `true` triples from any `given` false ones and generated ones."""
    start, count = answerer.calibration, len(true)
    seeds = np.resize(true, (max(count, min(MIN_FALSE, 10 * count)), 3))
    plausible = corrupter.plausible(seeds)
    # People also ask about twists of the facts that they know.
    taught = corrupter.graph.train[
        corrupter.rng.integers(len(corrupter.graph.train), size=len(seeds) // 4)
    ]
    random = corrupter.random(np.concatenate([taught, seeds[: len(taught)]]))
    circular = corrupter.circular(taught, answerer.constraints.closing.triples())
    generated = _weight_of_generated(true, given, len(start.verdict))
    kinds = [
        (true, np.ones(count)),
        (given, np.full(len(given), count / max(count, len(given)))),
        (plausible, generated[plausible[:, 1]] * count / max(1, len(plausible))),
        (random, np.full(len(random), count / max(1, len(random)))),
        (circular, np.full(len(circular), CIRCULAR * count / max(1, len(circular)))),
    ]
    triples, weights = map(np.concatenate, zip(*kinds, strict=True))
    if len(triples) == count:
        return {}
    signs = np.where(np.arange(len(triples)) < count, 1.0, -1.0)
    features = both_sides(*Scan(answerer.committee, answerer.evidence)(questions(triples))).numpy()
    violations = answerer.violations(tf.constant(triples, tf.int32)).numpy()
    is_absurd = np.arange(len(triples)) >= len(triples) - len(random) - len(circular)
    weights[is_absurd & (violations.min(axis=1) > PLAIN)] *= HARMLESS
    really_true = _share_that_is_true(seeds, corrupter)
    unseen = (generated * really_true)[triples[:, 1]]
    size = features.shape[1]

    def final(coefficients: tf.Tensor, features: tf.Tensor, violations: tf.Tensor) -> tf.Tensor:
        penalty = tf.reduce_sum(strictness(coefficients[:, size:]) * violations, 1)
        return tf.reduce_sum(coefficients[:, :size] * features, 1) + penalty

    def loss(coefficients: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        logits, (unseen, signs, weights) = final(coefficients, *batch[:2]), batch[2:]
        # Where a share of the "false" triples is true, even a sure fact seems to have odds of
        # only 1 over that share.
        level = tf.math.log(unseen)
        seeming = log_sigmoid(logits + level - tf.math.log1p(-unseen)) - level
        return weights * tf.nn.softplus(-signs * seeming)

    origin = [*start.verdict[0], *np.zeros(len(VIOLATIONS))]
    # The intercept is a relation's own threshold, and is the freest.
    shrinkage = [1.0] + [SHRINKAGE] * (len(origin) - 1)
    data = [features, violations, unseen, signs, weights]
    fitted = fit_shrunk(loss, origin, triples[:, 1], len(start.verdict), data, shrinkage)
    is_plausible = ~is_absurd & (np.arange(len(triples)) >= count + len(given))
    logits = final(fitted[triples[:, 1]], features, violations).numpy()[is_plausible]
    cuts = _cuts(logits, plausible[:, 1], MAX_FALSE_YES + really_true)
    cuts[np.unique(given[:, 1])] = 0  # the user's own false triples say what is even odds
    return {
        "verdict": fitted[:, :size],
        "verdict_schema": strictness(fitted[:, size:]).numpy(),
        "threshold": floats(expit(cuts)),
    }


def _cuts(logits: np.ndarray, relations: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each relation, the log-odds from 0 up that only the `allowed` share of false triples
    reach. Where it has few of those, all relations' decide."""
    cuts = np.zeros(len(allowed))
    for relation, share in enumerate(allowed if len(logits) else ()):
        own = logits[relations == relation]
        cuts[relation] = np.quantile(own if len(own) >= MIN_CUT else logits, 1 - share)
    return np.clip(cuts, 0, MAX_CUT)


def _weight_of_generated(true: np.ndarray, given: np.ndarray, num_relations: int) -> np.ndarray:
    """What the plausible false triples of each relation weigh, beside its true ones.

    The user's own false triples tell how often a relation's triples are false. Generated ones
    widen what false looks like, and make up for any that are lacking.
    """
    trues, falses = (np.bincount(own[:, 1], minlength=num_relations) for own in (true, given))
    lacking = max(LEAST, 1 - len(given) / len(true))
    return np.where(falses, np.clip(BESIDE_GIVEN * falses / np.maximum(trues, 1), lacking, 1), 1)


def _share_that_is_true(facts: np.ndarray, corrupter: Corrupter) -> np.ndarray:
    """For each relation, the share of the plausible false triples that are really missing facts.

    They are taken to be as many as the validation facts, which a swap can be seen to hit.
    """
    graph, facts = corrupter.graph, np.tile(facts, (20, 1))
    sizes, swapped = (len(graph.entities), len(graph.relations)), corrupter.swap_filler(facts)
    hits = is_among(swapped, graph.valid, *sizes) & (swapped != facts).any(axis=1)
    hits, others = (
        np.bincount(facts[own, 1], minlength=sizes[1])
        for own in (hits, ~corrupter.is_known(swapped))
    )
    overall = hits.sum() / max(1, others.sum())
    return np.clip((hits + 20 * overall) / (others + 20), 1e-6, 0.5)
