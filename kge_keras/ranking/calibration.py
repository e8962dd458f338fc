"""Fits what turns scores into probabilities, on validation facts."""

import numpy as np
import tensorflow as tf

from kge_keras.committee import Committee
from kge_keras.graph import Graph
from kge_keras.graph.corruption import Corrupter
from kge_keras.losses import IGNORED, softmax_loss
from kge_keras.members import Embedding, FactIndex
from kge_keras.members.constraints import VIOLATIONS
from kge_keras.ranking.answers import (
    KNOTS,
    Answerer,
    Calibration,
    constraints_of,
)
from kge_keras.ranking.fitting import fit_shrunk, floats, strictness
from kge_keras.ranking.odds import fit_completion
from kge_keras.ranking.scan import Block, affordable_facts
from kge_keras.ranking.shortlist import Shortlists, surprise
from kge_keras.ranking.tracing import traced
from kge_keras.ranking.verdicts import fit_verdict
from kge_keras.slots import questions

MAX_FACTS, MAX_QUESTIONS = 4000, 16_000
MAX_SCORES = 5 * 10**8  # ranked for one fit
MAX_RELATION_SCORES = 100_000
SHRINKAGE = 20.0
# That a question which someone asks lacks a head or a tail, and that a pair lacks a relation.
ANSWERABLE_ODDS, LINKED_ODDS = 9, 1 / 3


def calibrate(committee: Committee, graph: Graph, seed: int = 0) -> Calibration:
    """With no validation facts, this gives coefficients that merely keep the committee's order."""
    rng = np.random.default_rng(seed)
    sizes, limit = (len(graph.entities), len(graph.relations)), graph.num_trained_entities
    most = min(MAX_FACTS, affordable := affordable_facts(sizes[0], MAX_SCORES, 250))
    facts = rng.permutation(graph.learnable_valid)[:most]
    calibration = unfitted(committee)
    if not len(facts):
        return calibration
    # Test facts that the final model will know must not pass for false triples.
    given = graph.facts if "test" in graph.drawn else np.concatenate([graph.train, graph.valid])
    trained, known = FactIndex.of(graph.train, *sizes), FactIndex.of(given, *sizes)

    calibration = calibration._replace(sharpness=_fit_sharpness(committee, known, limit, facts))
    # As for a user's question, the triple in hand is news.
    constraints = constraints_of(committee, graph.train, graph.concepts)
    answerer = Answerer(committee, trained, constraints, calibration, limit)
    false = graph.valid_negatives[graph.valid_negatives[:, ::2].max(axis=1) < limit]
    corrupter = Corrupter(graph, given, rng)
    # A list of completions depends on how many facts are missing, so it is fitted with only as
    # many missing as the final model will find.
    learned = FactIndex.of(graph.learned, *sizes) if graph.drawn else trained
    completer = Answerer(committee, learned, constraints, calibration, limit)
    return calibration._replace(
        **fit_verdict(answerer, facts, rng.permutation(false)[:most], corrupter),
        **fit_completion(completer, graph, known, min(MAX_QUESTIONS, 2 * affordable), rng),
        **_fit_relation(answerer, facts[: max(100, MAX_RELATION_SCORES // sizes[1])], known),
        answerable=_fit_answerable(answerer, graph, known, rng),
    )


def unfitted(committee: Committee) -> Calibration:
    num_relations = committee.num_relations
    embeddings = sum(isinstance(member, Embedding) for member in committee.members)
    side = [2, 2, 0, 0, 0] + [0] * len(committee.members)
    return Calibration(
        sharpness=np.ones(2 * num_relations, np.float32),
        verdict=np.tile(floats([4, *side, *side] + [0] * 2 * len(side)), (num_relations, 1)),
        threshold=np.full(num_relations, 0.5, np.float32),
        missing=np.tile(floats([0, -2, 0, 0, 0, 0]), (2 * num_relations, 1)),
        review=np.tile(floats([0, 0, 2, 0, 0, 0, 0]), (2 * num_relations, 1)),
        ceiling=floats(1),
        curve=KNOTS,
        relation=floats([1 / embeddings] * embeddings + [1, 0, 1, 0]),
        **schema_coefficients(num_relations),
    )


def schema_coefficients(num_relations: int) -> dict[str, np.ndarray]:
    """The coefficients under which each violation counts as much as its rate of exceptions says."""
    answerable = floats([np.log(ANSWERABLE_ODDS), 0, 0, 0, 1, 1])
    return {
        "verdict_schema": np.ones((num_relations, len(VIOLATIONS)), np.float32),
        "review_schema": np.ones((2 * num_relations, len(VIOLATIONS)), np.float32),
        "relation_schema": np.ones(len(VIOLATIONS), np.float32),
        "linked": floats(LINKED_ODDS),
        "answerable": np.tile(answerable, (2 * num_relations, 1)),
    }


def _fit_sharpness(
    committee: Committee, known: FactIndex, limit: int, facts: np.ndarray
) -> np.ndarray:
    def describe(block: Block, candidates: tf.Tensor) -> tf.Tensor:
        return tf.gather(block.committee, candidates, batch_dims=1)

    def loss(log_sharpness: tf.Tensor, scores: tf.Tensor, log_weights: tf.Tensor) -> tf.Tensor:
        return surprise(tf.exp(log_sharpness) * scores, log_weights)

    slots, *data = Shortlists(committee, facts, known, limit, describe)()
    return np.exp(fit_shrunk(loss, [0], slots, 2 * committee.num_relations, data, SHRINKAGE)[:, 0])


def _fit_relation(answerer: Answerer, facts: np.ndarray, known: FactIndex) -> dict[str, np.ndarray]:
    def describe(heads: tf.Tensor, tails: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.map_fn(
            lambda pair: answerer.relation_features(*pair),
            [heads, tails],
            fn_output_signature=(tf.float32, tf.int32),
        )

    described = traced(describe, (None,), (None,))(*map(tf.constant, facts.T[::2]))
    features, rivals = (part.numpy() for part in described)
    heads, relations, tails = rivals.reshape(-1, 3).T
    is_known = known.contains(heads, 2 * relations, tails).numpy().reshape(len(facts), -1)
    start, size = answerer.calibration, len(answerer.calibration.relation)
    scale = np.maximum(features[..., :size].std(axis=1).mean(axis=0), 1e-3)
    features[..., :size] /= scale

    def loss(free: tf.Tensor, own: tf.Tensor, rivals: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        coefficients = tf.concat([free[:, :size], strictness(free[:, size:])], 1)
        scores = tf.where(hidden, IGNORED, tf.linalg.matvec(rivals, coefficients))
        return softmax_loss(tf.reduce_sum(own * coefficients, 1), scores)

    data = [features[np.arange(len(facts)), facts[:, 1]], features, is_known]
    origin = [*start.relation, *np.zeros(len(VIOLATIONS))]
    (fitted,) = fit_shrunk(loss, origin, 0 * facts[:, 1], 1, data, 1e3)
    return {"relation": fitted[:size] / scale, "relation_schema": strictness(fitted[size:]).numpy()}


def _fit_answerable(
    answerer: Answerer, graph: Graph, known: FactIndex, rng: np.random.Generator
) -> np.ndarray:
    """Tells the questions of validation facts from others of their slots, half of which are about
    an entity that has an answer already, and half about any entity."""
    facts = rng.permutation(graph.learnable_valid)[:MAX_FACTS]
    lacking = questions(facts)[:, :2]
    taught = questions(graph.train[rng.integers(len(graph.train), size=max(MAX_FACTS, len(facts)))])
    answered, anyone = (part[:, :2] for part in np.array_split(rng.permutation(taught), 2))
    anyone[:, 0] = rng.integers(graph.num_trained_entities, size=len(anyone))
    others = np.concatenate([answered, anyone])
    others = others[(known.count(*others.T) == answerer.known.count(*others.T)).numpy()]
    asked, counts = np.concatenate([lacking, others]), [len(lacking), len(others)]
    features = answerer.question_features(*tf.constant(asked.T, tf.int32)).numpy()
    signs = np.repeat([1.0, -1.0], counts)
    weights = np.repeat([1, len(lacking) / max(1, len(others))], counts)
    start, prior = answerer.calibration.answerable, float(np.log(ANSWERABLE_ODDS))

    def loss(coefficients: tf.Tensor, features: tf.Tensor, *batch: tf.Tensor) -> tf.Tensor:
        signs, weights = batch
        return weights * tf.nn.softplus(
            -signs * (tf.reduce_sum(coefficients * features, 1) - prior)
        )

    return fit_shrunk(
        loss, start[0], asked[:, 1], len(start), [features, signs, weights], SHRINKAGE
    )
