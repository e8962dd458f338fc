"""Fits the probability that a triple is true, on held-out facts and false triples of every kind."""

import numpy as np
import tensorflow as tf
from scipy.special import expit

from kge_keras.graph.corruption import Corrupter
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
BESIDE_GIVEN, LEAST = 0.2, 0.02
# The share of a relation's plausible false triples that may get a yes, the number of them that
# is needed to tell, and log-odds that are a yes in any case.
MAX_FALSE_YES, MIN_CUT, MAX_CUT = 0.1, 30, 2.0


def fit_verdict(
    answerer: Answerer, true: np.ndarray, given: np.ndarray, corrupter: Corrupter
) -> dict[str, np.ndarray]:
    """The coefficients that tell `true` triples from any `given` false ones and generated ones."""
    start, graph = answerer.calibration, corrupter.graph
    generated = _weight_of_generated(true, given, len(graph.relations))
    triples, kinds, weights = _examples(
        true, given, corrupter, answerer.constraints.closing.triples()
    )
    if len(triples) == len(true):
        return {}
    relations, signs = triples[:, 1], np.where(kinds == "true", 1.0, -1.0)
    features = both_sides(*Scan(answerer.committee, answerer.evidence)(questions(triples))).numpy()
    violations = answerer.violations(tf.constant(triples, tf.int32)).numpy()
    is_harmless = (kinds == "absurd") & (violations.min(axis=1) > PLAIN)
    weights[is_harmless] *= HARMLESS
    weights *= np.where(is_harmless | (kinds == "plausible"), generated[relations], 1)
    # Some generated triples are facts that nobody has stated: as many, say, as were held out.
    draws = corrupter.expected_draws(triples) * len(graph.valid) / len(graph.train)
    trues, drawn = (np.bincount(true[:, 1], w, len(generated)) for w in (None, draws[: len(true)]))
    really_true = np.minimum(drawn / np.maximum(trues, 1), 0.5)
    unseen = (
        np.maximum(generated[relations] * draws, 1e-6) / (1 - generated * really_true)[relations]
    )
    size = features.shape[1]

    def final(coefficients: tf.Tensor, features: tf.Tensor, violations: tf.Tensor) -> tf.Tensor:
        penalty = tf.reduce_sum(strictness(coefficients[:, size:]) * violations, 1)
        return tf.reduce_sum(coefficients[:, :size] * features, 1) + penalty

    def loss(coefficients: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        logits, (unseen, signs, weights) = final(coefficients, *batch[:2]), batch[2:]
        # A sure fact that is drawn as false once in n times seems to have odds of only n.
        seeming = log_sigmoid(logits + tf.math.log(unseen)) - tf.math.log(unseen)
        return weights * tf.nn.softplus(-signs * seeming)

    origin = [*start.verdict[0], *np.zeros(len(VIOLATIONS))]
    # The intercept is a relation's own threshold, and is the freest.
    shrinkage = [1.0] + [SHRINKAGE] * (len(origin) - 1)
    data = [features, violations, unseen, signs, weights]
    fitted = fit_shrunk(loss, origin, relations, len(start.verdict), data, shrinkage)
    logits = final(fitted[relations], features, violations).numpy()
    is_real, is_plausible = np.isin(kinds, ["true", "given"]), kinds == "plausible"
    cuts = _cuts(logits[is_plausible], relations[is_plausible], MAX_FALSE_YES + really_true)
    # Where the user has said what is false, accuracy on that decides. It is smoothed, so that
    # the cut does not chase single triples.
    tried = np.linspace(-1, 1, 41)
    accuracy = expit(3 * signs * (logits - tried[:, None])) @ (weights * is_real)
    cuts[given[:, 1]] = tried[accuracy.argmax()]
    return {
        "verdict": fitted[:, :size],
        "verdict_schema": strictness(fitted[:, size:]).numpy(),
        "threshold": floats(expit(cuts)),
    }


def _examples(
    true: np.ndarray, given: np.ndarray, corrupter: Corrupter, closing: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Triples, their kinds, and weights under which each kind counts as much as the true ones."""
    count, train = len(true), corrupter.graph.train
    seeds = np.resize(true, (max(count, min(MIN_FALSE, 10 * count)), 3))
    plausible = corrupter.plausible(seeds)
    # People also ask about twists of the facts that they know.
    taught = train[corrupter.rng.integers(len(train), size=len(seeds) // 4)]
    parts = [
        ("true", true, count),
        ("given", given, min(count, len(given))),
        ("plausible", plausible, count),
        ("absurd", corrupter.random(np.concatenate([taught, seeds[: len(taught)]])), count),
        ("absurd", corrupter.circular(taught, closing), CIRCULAR * count),
    ]
    kinds, triples, totals = zip(*parts, strict=True)
    sizes = [*map(len, triples)]
    weights = np.repeat(np.array(totals) / np.maximum(sizes, 1), sizes)
    return np.concatenate(triples), np.repeat(kinds, sizes), weights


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
