"""Fits what turns scores into probabilities, on validation facts."""

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import expit

from kge_keras.committee import Committee
from kge_keras.graph import Graph
from kge_keras.losses import IGNORED, log_sigmoid, softmax_loss
from kge_keras.members import Embedding, FactIndex
from kge_keras.ranking.answers import (
    Answerer,
    Calibration,
    both_sides,
    missing_logits,
    reviewed_logits,
)
from kge_keras.ranking.fitting import fit_shrunk, floats
from kge_keras.ranking.scan import Block, Scan, affordable_facts
from kge_keras.ranking.shortlist import Shortlists, surprise
from kge_keras.ranking.tracing import traced
from kge_keras.slots import questions, turned

MAX_FACTS = 4000
MAX_SCORES = 5 * 10**8  # ranked for one fit
MAX_RELATION_SCORES = 100_000
PROSPECTS = 32  # of each question, when fitting the chance of being missing
SHRINKAGE = 20.0


def calibrate(committee: Committee, graph: Graph, seed: int = 0) -> Calibration:
    """With no validation facts, this gives coefficients that merely keep the committee's order."""
    rng = np.random.default_rng(seed)
    sizes, limit = (len(graph.entities), len(graph.relations)), graph.num_trained_entities
    most = min(MAX_FACTS, affordable_facts(sizes[0], MAX_SCORES, 250))
    facts = rng.permutation(graph.learnable_valid)[:most]
    trained = FactIndex.of(graph.train, *sizes)
    known = FactIndex.of(np.concatenate([graph.train, graph.valid]), *sizes)
    calibration = unfitted(committee)
    if not len(facts):
        return calibration

    sharpness = _fit_sharpness(committee, known, limit, facts)
    calibration = calibration._replace(sharpness=sharpness)
    # As for a user's question, the triple in hand is news.
    answerer = Answerer(committee, trained, calibration, limit)
    given = graph.valid_negatives[graph.valid_negatives[:, ::2].max(axis=1) < limit]
    false = rng.permutation(given)[:most] if len(given) else corrupt(facts, graph, known, rng)
    # Hard negatives alone would leave it open what to make of nonsense.
    absurd = rng.integers((limit, sizes[1], limit), size=(len(facts) // 10 + 10, 3))
    absurd = absurd[~known.contains(absurd[:, 0], 2 * absurd[:, 1], absurd[:, 2]).numpy()]
    verdict, threshold = _fit_verdict(answerer, facts, false, absurd)
    missing, review, ceiling = _fit_completion(answerer, graph, known, 2 * most, rng)
    return calibration._replace(
        verdict=verdict,
        threshold=threshold,
        missing=missing,
        review=review,
        ceiling=ceiling,
        relation=_fit_relation(answerer, facts[: max(100, MAX_RELATION_SCORES // sizes[1])]),
    )


def corrupt(
    facts: np.ndarray, graph: Graph, known: FactIndex, rng: np.random.Generator
) -> np.ndarray:
    """False triples that look right: one end of each fact is swapped for that of a training fact
    of its relation. A swap that gives a `known` fact is tried again, at last with any entity."""
    train = graph.train[np.argsort(graph.train[:, 1], kind="stable")]
    first, end = (np.searchsorted(train[:, 1], facts[:, 1], side) for side in ("left", "right"))
    false, rows = facts.copy(), np.arange(len(facts))
    for attempt in range(6):
        column = 2 * rng.integers(2, size=len(rows))
        picks = np.minimum(
            rng.integers(first[rows], np.maximum(end, first + 1)[rows]), len(train) - 1
        )
        anyone = rng.integers(graph.num_trained_entities, size=len(rows))
        false[rows] = facts[rows]
        false[rows, column] = train[picks, column] if attempt < 4 else anyone
        rows = rows[known.contains(false[rows, 0], 2 * false[rows, 1], false[rows, 2]).numpy()]
    return np.delete(false, rows, axis=0)


def unfitted(committee: Committee) -> Calibration:
    num_relations = committee.num_relations
    embeddings = sum(isinstance(member, Embedding) for member in committee.members)
    side = [2, 2, 0, 0, 0] + [0] * len(committee.members)
    return Calibration(
        sharpness=np.ones(2 * num_relations, np.float32),
        verdict=np.tile(floats([4, *side, *side] + [0] * 2 * len(side)), (num_relations, 1)),
        threshold=floats(0.5),
        missing=np.tile(floats([0, -2, 0, 0, 0, 0]), (2 * num_relations, 1)),
        review=np.tile(floats([0, 0, 2, 0, 0, 0, 0]), (2 * num_relations, 1)),
        ceiling=floats(1),
        relation=floats([1 / embeddings] * embeddings + [1, 0, 1, 0]),
    )


def _fit_sharpness(
    committee: Committee, known: FactIndex, limit: int, facts: np.ndarray
) -> np.ndarray:
    def describe(block: Block, candidates: tf.Tensor) -> tf.Tensor:
        return tf.gather(block.committee, candidates, batch_dims=1)

    def loss(log_sharpness: tf.Tensor, scores: tf.Tensor, log_weights: tf.Tensor) -> tf.Tensor:
        return surprise(tf.exp(log_sharpness) * scores, log_weights)

    slots, *data = Shortlists(committee, facts, known, limit, describe)()
    return np.exp(fit_shrunk(loss, [0], slots, 2 * committee.num_relations, data, SHRINKAGE)[:, 0])


def _fit_verdict(
    answerer: Answerer, true: np.ndarray, false: np.ndarray, absurd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    start = answerer.calibration
    if not len(false):
        return start.verdict, start.threshold
    triples, counts = np.concatenate([true, false, absurd]), [len(true), len(false), len(absurd)]
    features = both_sides(*Scan(answerer.committee, answerer.evidence)(questions(triples))).numpy()
    signs, half = np.repeat(floats([1, -1, -1]), counts), (len(true) + len(false)) / 2
    weights = np.repeat([half / len(true), half / len(false), 0.2], counts)

    def loss(
        coefficients: tf.Tensor, features: tf.Tensor, signs: tf.Tensor, weights: tf.Tensor
    ) -> tf.Tensor:
        return weights * tf.nn.softplus(-signs * tf.reduce_sum(coefficients * features, 1))

    data = [features, signs, weights]
    # The intercept is a relation's own threshold, and is the freest.
    shrinkage = [1] + [SHRINKAGE / 4] * (features.shape[1] - 1)
    verdict = fit_shrunk(loss, start.verdict[0], triples[:, 1], len(start.verdict), data, shrinkage)
    logits = (verdict[triples[:, 1]] * features).sum(1)
    # Accuracy is smoothed, so that the threshold does not chase single triples.
    cuts = np.linspace(-1, 1, 41)
    accuracy = expit(3 * signs * (logits - cuts[:, None])) @ weights
    return verdict, floats(expit(cuts[accuracy.argmax()]))


def _fit_completion(
    answerer: Answerer, graph: Graph, known: FactIndex, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`missing`, `review` and `ceiling`, fitted to find the validation facts in the graph."""
    # Few questions have a validation answer, so those are sampled apart from the rest.
    asked = pd.DataFrame(questions(graph.train)[:, :2]).drop_duplicates().to_numpy()
    lacks = (known.count(*asked.T) > answerer.known.count(*asked.T)).numpy()
    chosen, weights = _sample(rng, lacks, np.ones(len(asked)), most)
    asked, start = asked[chosen], answerer.calibration
    scan = Scan(answerer.committee, lambda block: answerer.prospects(block, PROSPECTS))
    ids, shares, features = scan(asked)
    proposed = np.column_stack([np.repeat(asked, PROSPECTS, axis=0), ids.ravel()])
    truth = known.contains(*proposed.T).numpy().reshape(ids.shape) & (ids >= 0)
    weights = (ids >= 0) * weights[:, None]

    def missing_loss(coefficients: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        logits = missing_logits(coefficients[:, :-1], *batch[:2])
        return tf.reduce_sum(
            _held_out_loss(logits, log_sigmoid(coefficients[:, -1:]), *batch[2:]), 1
        )

    data, origin = [shares, features, truth, weights], [*start.missing[0], 1]
    shrinkage = [SHRINKAGE] * (len(origin) - 1) + [1e6]  # one ceiling for all
    fitted = fit_shrunk(missing_loss, origin, asked[:, 1], len(start.missing), data, shrinkage)
    missing, ceiling = fitted[:, :-1], floats(expit(fitted[:, -1].mean()))

    # Reviews cost a question each, so they are spent where a miss would matter.
    logits = missing_logits(missing[asked[:, 1]], shares, features).numpy().ravel()
    chosen, more = _sample(rng, truth.ravel(), weights.ravel() * expit(logits), most // 2)
    if not len(chosen):
        return missing, start.review, ceiling

    def review_loss(coefficients: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        return _held_out_loss(
            reviewed_logits(coefficients, *batch[:2]), np.log(ceiling), *batch[2:]
        )

    proposed, weights = proposed[chosen], weights.ravel()[chosen] * more
    data = [logits[chosen], *answerer.features(turned(proposed)), truth.ravel()[chosen], weights]
    review = fit_shrunk(review_loss, start.review[0], proposed[:, 1], len(missing), data, SHRINKAGE)
    return missing, review, ceiling


def _held_out_loss(
    logits: tf.Tensor, log_ceiling: tf.Tensor, truth: tf.Tensor, weights: tf.Tensor
) -> tf.Tensor:
    # ceiling · σ(logit) is the chance of being in a second batch of facts like the validation
    # facts. No fact is in both batches, so it is also the odds of being in the first.
    log_odds = log_ceiling + log_sigmoid(logits)
    return weights * (tf.nn.softplus(log_odds) - tf.cast(truth, tf.float32) * log_odds)


def _sample(
    rng: np.random.Generator, is_rare: np.ndarray, importance: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to about `size` of the rare rows and of the others, and how many rows each stands for."""
    totals = np.where(is_rare, importance[is_rare].sum(), importance[~is_rare].sum())
    chance = np.minimum(1, size * importance / np.maximum(totals, 1e-30))
    chosen = np.flatnonzero(rng.random(len(chance)) < chance)
    return chosen, 1 / chance[chosen]


def _fit_relation(answerer: Answerer, facts: np.ndarray) -> np.ndarray:
    def describe(heads: tf.Tensor, tails: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.map_fn(
            lambda pair: answerer.relation_features(*pair),
            [heads, tails],
            fn_output_signature=(tf.float32, tf.bool),
        )

    described = traced(describe, (None,), (None,))(*map(tf.constant, facts.T[::2]))
    features, is_known = (part.numpy() for part in described)
    rows, relations = np.arange(len(facts)), facts[:, 1]
    is_known[rows, relations] = True
    scale = np.maximum(features.std(axis=1).mean(axis=0), 1e-3)
    features = features / scale

    def loss(
        coefficients: tf.Tensor, own: tf.Tensor, rivals: tf.Tensor, hidden: tf.Tensor
    ) -> tf.Tensor:
        scores = tf.where(hidden, IGNORED, tf.linalg.matvec(rivals, coefficients))
        return softmax_loss(tf.reduce_sum(own * coefficients, 1), scores)

    data = [features[rows, relations], features, is_known]
    return fit_shrunk(loss, answerer.calibration.relation, 0 * relations, 1, data, 1e3)[0] / scale
