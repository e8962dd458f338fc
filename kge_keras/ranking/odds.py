"""Fits the probability that a suggested triple is in a further batch of facts."""

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import expit

from kge_keras.graph import Graph
from kge_keras.losses import log_sigmoid
from kge_keras.members import FactIndex
from kge_keras.members.constraints import VIOLATIONS
from kge_keras.ranking.answers import KNOTS, Answerer, missing_logits, reviewed_logits
from kge_keras.ranking.fitting import fit_shrunk, floats, strictness
from kge_keras.ranking.scan import Scan
from kge_keras.slots import questions, triples, turned

PROSPECTS = 32  # of each question
# A slot's intercept is the freest, since relations differ most in how complete they are.
SHRINKAGE, OF_INTERCEPT = 20.0, 0.5
MIDDLE = len(KNOTS) // 2
Coefficients = dict[str, np.ndarray]


def fit_completion(
    answerer: Answerer, graph: Graph, known: FactIndex, most: int, rng: np.random.Generator
) -> Coefficients:
    """The coefficients that tell a validation fact, when it is held out, from unknown triples.

    `most` bounds the questions of either kind, and the reviews.
    """
    lacking = questions(graph.learnable_valid)
    is_learned = answerer.known.contains(*lacking.T).numpy()
    # A search asks only the questions that have an answer already.
    lacking = lacking[answerer.known.count(*lacking.T[:2]).numpy() > is_learned]
    every = pd.DataFrame(questions(graph.learned)[:, :2]).drop_duplicates().assign(answer=-1)
    asked = np.concatenate([lacking, every])
    chosen, weights = _sample(rng, asked[:, 2] >= 0, np.ones(len(asked)), most)
    asked, answers = asked[chosen, :2], asked[chosen, 2:]
    held_out = answers if "valid" in graph.drawn else np.full_like(answers, -1)
    scan = Scan(
        answerer.committee, lambda block, own: answerer.prospects(block, PROSPECTS, None, own)
    )
    ids, shares, features = scan(np.column_stack([asked, held_out]))
    proposed = np.column_stack([np.repeat(asked, PROSPECTS, axis=0), ids.ravel()])
    truth, is_known = ids == answers, known.contains(*proposed.T).numpy().reshape(ids.shape)
    weights = (ids >= 0) * np.where(answers >= 0, truth, ~is_known) * weights[:, None]
    found = _fit_missing(answerer, asked[:, 1], [shares, features, truth, weights])

    # Reviews cost a question each, so they are spent where a miss would matter.
    logits = missing_logits(found["missing"][asked[:, 1]], shares, features).numpy().ravel()
    truth, weights = truth.ravel(), weights.ravel()
    chosen, more = _sample(rng, truth, weights * expit(logits) ** 1.5, most // 2)
    if len(chosen):
        outcomes = [truth[chosen], weights[chosen] * more]
        found |= _fit_review(answerer, proposed[chosen], logits[chosen], outcomes, found["ceiling"])
    return found


def _fit_missing(answerer: Answerer, slots: np.ndarray, data: list[np.ndarray]) -> Coefficients:
    def loss(coefficients: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        logits = missing_logits(coefficients[:, :-1], *batch[:2])
        return tf.reduce_sum(_loss(logits, log_sigmoid(coefficients[:, -1:]), *batch[2:]), 1)

    start = answerer.calibration.missing
    shrinkage = [
        SHRINKAGE,
        OF_INTERCEPT,
        *[SHRINKAGE] * (start.shape[1] - 2),
        1e6,
    ]  # one ceiling for all
    fitted = fit_shrunk(loss, [*start[0], 1], slots, len(start), data, shrinkage)
    return {"missing": fitted[:, :-1], "ceiling": floats(expit(fitted[:, -1].mean()))}


def _fit_review(
    answerer: Answerer,
    proposed: np.ndarray,
    logits: np.ndarray,
    outcomes: list,
    ceiling: np.ndarray,
) -> Coefficients:
    start, slots = answerer.calibration, proposed[:, 1]
    size = start.review.shape[1]

    def final(coefficients: tf.Tensor, violations: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        penalty = tf.reduce_sum(strictness(coefficients[:, size:]) * violations, 1)
        return reviewed_logits(coefficients[:, :size], *batch) + penalty

    def loss(coefficients: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        return _loss(final(coefficients, *batch[:3]), np.log(ceiling), *batch[3:])

    violations = answerer.violations(tf.constant(triples(*proposed.T), tf.int32)).numpy()
    data = [violations, logits, *answerer.features(turned(proposed))]
    origin = [*start.review[0], *np.zeros(len(VIOLATIONS))]
    shrinkage = [OF_INTERCEPT] + [SHRINKAGE] * (len(origin) - 1)
    fitted = fit_shrunk(loss, origin, slots, len(start.review), data + outcomes, shrinkage)
    return {
        "review": fitted[:, :size],
        "review_schema": strictness(fitted[:, size:]).numpy(),
        **_fit_curve(final(fitted[slots], *data).numpy(), outcomes, ceiling),
    }


def _fit_curve(logits: np.ndarray, outcomes: list, ceiling: np.ndarray) -> Coefficients:
    """Bends the log-odds, in their order. Nearly all triples are improbable, so the models above
    fit those best, and are too timid at the top, which is all that anyone reads."""
    gaps = np.diff(KNOTS)

    def loss(free: tf.Tensor, climbed: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        bent = KNOTS[MIDDLE] + free[:, 1] + tf.reduce_sum(tf.exp(free[:, 2:]) * climbed, 1)
        return _loss(bent, log_sigmoid(free[:, 0]), *batch)

    # How far each stretch between knots is climbed, on the way from the middle knot.
    climbed = np.clip(logits[:, None] - KNOTS[:-1], 0, gaps) - gaps * (KNOTS[:-1] < KNOTS[MIDDLE])
    origin = [np.log(ceiling / (1.001 - ceiling)), 0, *0 * gaps]  # then a shift, and log-slopes
    groups = np.zeros(len(logits), np.int32)
    (free,) = fit_shrunk(loss, origin, groups, 1, [climbed, *outcomes], 1e6, shared_shrinkage=1)
    curve = np.cumsum([0, *np.exp(free[2:]) * gaps])
    curve += KNOTS[MIDDLE] + free[1] - curve[MIDDLE]
    return {"curve": floats(curve), "ceiling": floats(expit(free[0]))}


def _loss(
    logits: tf.Tensor, log_ceiling: tf.Tensor, truth: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    # ceiling · σ(logit) is an unknown triple's chance of being in a second batch of facts like the
    # validation facts. So among the triples that look like it, there are that many validation
    # facts for each unknown one.
    log_odds = log_ceiling + log_sigmoid(logits)
    return weights * (tf.nn.softplus(log_odds) - tf.cast(truth, tf.float32) * log_odds)


def _sample(
    rng: np.random.Generator, is_rare: np.ndarray, importance: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to about `size` of the rare rows and of the others, and how many rows each stands for."""
    chance = np.zeros(len(is_rare))
    for kind in (is_rare, ~is_rare):
        own = kind & (importance > 0)
        share = importance[own] / importance[own].sum()
        chance[own] = 1 if own.sum() <= size else np.minimum(1, size * share)
    chosen = np.flatnonzero(rng.random(len(chance)) < chance)
    return chosen, 1 / chance[chosen]
