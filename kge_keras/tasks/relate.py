"""The relations that best link a pair of entities."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kge_keras.fitting import Named, Prior, Regression
from kge_keras.graph import HEAD, TAIL
from kge_keras.model import IGNORED, VIOLATIONS, Committee, FactIndex, softmax_loss, traced
from kge_keras.scoring import top_k
from kge_keras.tasks.knowledge import Calibration, Knowledge, counted, violation_priors
from kge_keras.tasks.predict import shared_out

MAX_SCORES = 100_000  # of one fit
SHRINKAGE = 1e3


def regressions(committee: Committee) -> dict[str, Regression]:
    scores = [f"score_{member.name}" for member in committee.members if member.has_vectors]
    starts = {name: 1 / len(scores) for name in scores}
    starts |= {"tail_answered": 1, "tail_answers": 0, "head_answered": 1, "head_answers": 0}
    priors = {name: Prior(start, SHRINKAGE) for name, start in starts.items()}
    return {
        "relation": Regression("graph", priors | violation_priors(SHRINKAGE)),
        # The odds that a pair which someone asks about lacks a relation. They are not fitted.
        "linked": Regression("graph", {"odds": Prior(1 / 3)}),
    }


def relate(
    knowledge: Knowledge,
    heads: tf.Tensor,
    tails: tf.Tensor,
    k: tf.Tensor | int,
    classify: Callable,
    include_known: bool = False,
) -> dict[str, tf.Tensor]:
    """As `shared_out` gives them. What `classify` says of the best tells whether there is one."""

    def scores_of(pair: list[tf.Tensor]) -> tf.Tensor:
        features, triples = _features(knowledge, *pair)
        is_out = knowledge.known.holds(triples) & (not include_known)
        is_out |= knowledge.is_retracted(triples)
        return tf.where(is_out, IGNORED, knowledge.calibration["relation"].dot(features))

    scores = tf.map_fn(scores_of, [heads, tails], fn_output_signature=tf.float32)
    ids, best = top_k(scores, k)
    chance = classify(tf.stack([heads, tf.maximum(ids[:, 0], 0), tails], 1))["probability"]
    odds = knowledge.calibration["linked"]["odds"][0] * (chance + 1e-12)
    shares = best - tf.reduce_logsumexp(scores, 1, keepdims=True)
    return shared_out(ids, shares, odds / (odds + (1 - chance)))


def _features(knowledge: Knowledge, head: tf.Tensor, tail: tf.Tensor) -> tuple[Named, tf.Tensor]:
    """For one pair, the features and the triple of each relation. Only embeddings score them, since
    other members may cost a whole question for each."""
    members, relations = knowledge.committee.members, tf.range(knowledge.committee.num_relations)
    heads, tails = tf.fill(relations.shape, head), tf.fill(relations.shape, tail)
    triples = tf.stack([heads, relations, tails], 1)
    features = {f"score_{m.name}": m.call(triples) for m in members if m.has_vectors}
    features |= counted(knowledge.trained.count(heads, 2 * relations + TAIL), "tail_")
    features |= counted(knowledge.trained.count(tails, 2 * relations + HEAD), "head_")
    return Named.of(features) | knowledge.violations(triples), triples


def fit(knowledge: Knowledge, facts: np.ndarray, known: FactIndex) -> Calibration:
    regression = regressions(knowledge.committee)["relation"]
    names = tuple(regression.priors)
    facts = facts[: max(100, MAX_SCORES // len(knowledge.graph.relations))]

    def describe(pair: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        features, triples = _features(knowledge, pair[0], pair[1])
        return features.select(names), known.holds(triples)

    dtypes = tf.float32, tf.bool
    each = traced(lambda pairs: tf.map_fn(describe, pairs, fn_output_signature=dtypes), (None, 2))
    values, is_known = (part.numpy() for part in each(tf.constant(facts[:, ::2])))
    scale = np.maximum(values.std(axis=1).mean(axis=0), 1e-3)
    scale[np.isin(names, VIOLATIONS)] = 1

    def loss(fitted: Named, own: Named, rivals: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        scores = tf.where(hidden, IGNORED, tf.linalg.matvec(rivals, fitted.select(names)))
        return softmax_loss(fitted.dot(own), scores)

    values /= scale
    data = [Named(names, values[np.arange(len(facts)), facts[:, 1]]), values, is_known]
    return {"relation": Named(names, regression.fit(loss, 0 * facts[:, 1], 1, data).values / scale)}
