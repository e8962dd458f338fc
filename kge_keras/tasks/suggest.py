"""The probability that a triple is in a further batch of facts.

One question proposes the triple, and its other question reranks it.
"""

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import expit

from kge_keras.fitting import SHARED, Named, Prior, Regression
from kge_keras.graph import questions, triples, turned
from kge_keras.model import IGNORED, Committee, FactIndex, log_sigmoid
from kge_keras.scoring import Block, hide, other_answers
from kge_keras.tasks.knowledge import EVIDENCE, NATS, Calibration, Knowledge, violation_priors

CANDIDATES = 32  # of each question, when fitting
MAX_RAISE = 1.5  # the most that reranking adds to the log-odds, which keeps the search exact
KNOTS = np.array([-40, -6, -3, -1.5, -0.5, 0.5, 1.5, 4, 40], np.float32)
BENDS = tuple(f"bend_{number}" for number in range(len(KNOTS) - 1))  # a stretch's slope, less 1
# A directed relation's bias is the freest, since relations differ most in how complete they are.
MISSING = Regression(
    "directed",
    {"slope": Prior(1, least=0), "bias": Prior(-2, 0.5), "ceiling": Prior(1, SHARED)}
    | dict.fromkeys(["degree", "answered", "answers", "gap"], Prior()),
)
OTHER = dict.fromkeys(["first", *EVIDENCE], Prior()) | {"bias": Prior(0, 0.5), "share": Prior(2)}
RERANK = Regression("directed", OTHER | violation_priors(20) | {"foreign": Prior(2.5, least=2)})
# The most answers that a question is taken to lack, and how many more for each that it has.
LACKING = Regression("graph", {"bias": Prior(1.5), "answers": Prior(0.2)})


def regressions(committee: Committee) -> dict[str, Regression]:
    return {"missing": MISSING, "rerank": RERANK, "curve": _curve(30), "lacking": LACKING}


def _curve(ceiling: float) -> Regression:
    """`ceiling` is the log-odds that even a sure fact is in the batch."""
    priors = {"ceiling": Prior(ceiling, SHARED), "shift": Prior(0, SHARED)}
    return Regression("graph", priors | dict.fromkeys(BENDS, Prior(0, SHARED, -1)), 5)


def propose(
    knowledge: Knowledge, block: Block, k: tf.Tensor, allowed: tf.Tensor | None, held_out: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, Named]:
    """The best k untrained ids in the `allowed` columns, their log-shares, and features of the
    question. An answer that is `held_out`, where −1 is none, counts as untrained."""
    pairs = other_answers(knowledge.trained, block, held_out)
    places = block.places(pairs)
    total = knowledge.log_total(block, scores := hide(block.committee, places))
    if allowed is not None:
        scores = tf.where(allowed, scores, IGNORED)
    ids, best = block.best(scores[:, : knowledge.num_candidates], k)
    shares = knowledge.inverse_temperature(block)[:, None] * best - total[:, None]
    degree = knowledge.trained.degree(block.anchors) - tf.cast(held_out >= 0, tf.int32)
    degree = tf.math.log1p(tf.cast(degree, tf.float32)) - 3
    features = {"bias": tf.ones_like(total), "degree": degree}
    features |= knowledge.beside_known(block, pairs, places, total)
    return ids, tf.where(ids < 0, 0.0, shares), Named.of(features)


def first_logits(fitted: Named, shares: tf.Tensor, features: Named) -> tf.Tensor:
    """The log-odds that the proposing question gives. They rise with the share, by design."""
    return fitted["slope"][:, None] * shares + fitted.dot(features)[:, None]


def schema_features(knowledge: Knowledge, proposed: np.ndarray) -> Named:
    """Too few candidates are plainly of a foreign concept for a fit to learn to fear them."""
    own = knowledge.violations(triples(*proposed.T))
    return own | Named.of({"foreign": tf.minimum(own["wrong_concept"] + 1, 0)})


def reranked_logits(
    fitted: Named, first: tf.Tensor, evidence: Named, violations: Named
) -> tf.Tensor:
    """Those, corrected by the other question's evidence and by the schema."""
    features = Named.of({"bias": tf.ones_like(first), "first": first / NATS}) | evidence
    return first + MAX_RAISE - tf.nn.softplus(-fitted.dot(features)) + fitted.dot(violations)


def bent(fitted: Named, logits: tf.Tensor) -> tf.Tensor:
    """The log-odds along a rising curve. Nearly all triples are improbable, so the two steps above
    fit those best, and are too timid at the top, which is all that anyone reads."""
    gaps, middle = np.diff(KNOTS), KNOTS[len(KNOTS) // 2]
    climbed = tf.clip_by_value(logits[:, None] - KNOTS[:-1], 0, gaps) - gaps * (KNOTS[:-1] < middle)
    return logits + fitted.dot(Named.of({"shift": tf.ones_like(logits)}) | Named(BENDS, climbed))


def fit(knowledge: Knowledge, known: FactIndex, most: int, rng: np.random.Generator) -> Calibration:
    """The coefficients that tell a validation fact, when it is held out, from unknown triples.

    `most` bounds the questions of either kind, and the triples that are reranked.
    """
    graph, num_relations = knowledge.graph, len(knowledge.graph.relations)
    lacking = questions(graph.learnable_valid)
    is_learned = knowledge.known.contains(*lacking.T).numpy()
    # A search asks only the questions that have an answer already.
    lacking = lacking[knowledge.known.count(*lacking.T[:2]).numpy() > is_learned]
    every = pd.DataFrame(questions(graph.learned)[:, :2]).drop_duplicates().assign(answer=-1)
    asked = np.concatenate([lacking, every])
    # A question with many answers has many of the validation facts, and as many close rivals.
    importance = np.where(asked[:, 2] >= 0, 1, knowledge.known.count(*asked.T[:2]))
    chosen, weights = _sample(rng, asked[:, 2] >= 0, importance, most)
    asked, answers = asked[chosen, :2], asked[chosen, 2:]
    held_out = answers if "valid" in graph.drawn else np.full_like(answers, -1)
    scan = knowledge.scan(lambda b, own: propose(knowledge, b, CANDIDATES, None, own))
    ids, *found = scan(np.column_stack([asked, held_out]))
    proposed = np.column_stack([np.repeat(asked, CANDIDATES, axis=0), ids.ravel()])
    truth, is_known = ids == answers, known.contains(*proposed.T).numpy().reshape(ids.shape)
    weights = (ids >= 0) * np.where(answers >= 0, truth, ~is_known) * weights[:, None]

    def missing_loss(fitted: Named, found: list, *outcomes: tf.Tensor) -> tf.Tensor:
        logits, ceiling = first_logits(fitted, *found), fitted["ceiling"][:, None]
        return tf.reduce_sum(_loss(logits, ceiling, *outcomes), 1)

    missing = MISSING.fit(missing_loss, asked[:, 1], num_relations, [found, truth, weights])
    ceiling, first = missing["ceiling"].mean(), first_logits(missing.rows(asked[:, 1]), *found)

    # Reranking costs a question each, so it is spent where a miss would matter.
    first, truth, weights = first.numpy().ravel(), truth.ravel(), weights.ravel()
    chosen, more = _sample(rng, truth, weights * expit(first) ** 1.5, most // 2)
    if not len(chosen):
        return {"missing": missing, "curve": _curve(ceiling).start(1)}
    proposed, outcomes = proposed[chosen], [truth[chosen], weights[chosen] * more]
    evidence = knowledge.scan_features(turned(proposed))
    data = [first[chosen], evidence, schema_features(knowledge, proposed)]

    def rerank_loss(fitted: Named, data: list, *outcomes: tf.Tensor) -> tf.Tensor:
        return _loss(reranked_logits(fitted, *data), ceiling, *outcomes)

    def curve_loss(fitted: Named, logits: tf.Tensor, *outcomes: tf.Tensor) -> tf.Tensor:
        return _loss(bent(fitted, logits), fitted["ceiling"], *outcomes)

    rerank = RERANK.fit(rerank_loss, proposed[:, 1], num_relations, [data, *outcomes])
    logits = reranked_logits(rerank.rows(proposed[:, 1]), *data)
    start = np.log(expit(ceiling) / (1.001 - expit(ceiling)))  # not where its gradient has died
    curve = _curve(start).fit(curve_loss, 0 * chosen, 1, [logits, *outcomes])
    return {"missing": missing, "rerank": rerank, "curve": curve}


def _loss(logits: tf.Tensor, ceiling: tf.Tensor, truth: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    # σ(ceiling) · σ(logit) is an unknown triple's chance of being in a second batch of facts like
    # the validation facts. So among the triples that look like it, there are that many validation
    # facts for each unknown one.
    log_odds = log_sigmoid(ceiling) + log_sigmoid(logits)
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
