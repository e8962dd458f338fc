"""The best heads or tails for a question, and whether it lacks one at all."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kge_keras.fitting import Named, Prior, Regression, Shortlists, negative_log_likelihood
from kge_keras.graph import questions
from kge_keras.model import IGNORED, VIOLATIONS, Committee, FactIndex, Ids
from kge_keras.recipes import Ensemble
from kge_keras.scoring import Block, hide
from kge_keras.tasks.knowledge import Calibration, Knowledge, counted

PRIOR = float(np.log(9))  # log-odds that a question which someone asks lacks an answer
ASKED = 4000  # facts whose questions `answerable` is fitted on
SOFTMAX = Regression("directed", {"inverse_temperature": Prior(1, least=0)})
STARTS = {"bias": PRIOR, "answered": 0, "answers": 0, "degree": 0}
STARTS |= {"wrong_concept": 1, "second_value": 1}
ANSWERABLE = Regression("directed", {name: Prior(start) for name, start in STARTS.items()})


def regressions(committee: Committee) -> dict[str, Regression]:
    return {"softmax": SOFTMAX, "answerable": ANSWERABLE}


def predict(
    knowledge: Knowledge,
    anchors: Ids,
    directed: Ids,
    k: tf.Tensor | int,
    include_known: bool = False,
    by_member: bool = False,
    allowed: tf.Tensor | None = None,
) -> dict[str, tf.Tensor]:
    """As `shared_out` gives them, and with `by_member` each member's own best ids.

    Only the entities marked in `allowed` are listed, with the probabilities that they had anyway.
    That needs a knowledge that is `exact`.
    """
    lists = [f"by_{member.name}" for member in knowledge.committee.members if by_member]

    def reduce(block: Block) -> dict[str, tf.Tensor]:
        return best_answers(knowledge, block, k, include_known, lists, allowed)

    dtypes = {"shares": tf.float32} | dict.fromkeys(["ids", *lists], tf.int32)
    found = knowledge.scan(reduce).in_graph(dtypes, anchors, directed)
    features = _features(knowledge, anchors, directed)
    answerable = tf.sigmoid(knowledge.calibration["answerable"].rows(directed).dot(features))
    if include_known:
        answerable = tf.where(features["answered"] > 0, 1.0, answerable)
    return shared_out(found.pop("ids"), found.pop("shares"), answerable) | found


def best_answers(
    knowledge: Knowledge,
    block: Block,
    k: tf.Tensor | int,
    include_known: bool = False,
    lists: Sequence[str] = (),
    allowed: tf.Tensor | None = None,
) -> dict[str, tf.Tensor]:
    """The best `ids` and their log `shares`, and each member's own best under a key of `lists`."""
    scores = [block.committee, *block.members[: len(lists)]]
    for index in filter(None, (knowledge.retracted, None if include_known else knowledge.known)):
        places = block.places(index.pairs(block.anchors, block.directed))
        scores = [hide(own, places) for own in scores]
    listed = (own if allowed is None else tf.where(allowed, own, IGNORED) for own in scores)
    (ids, best), *others = (block.best(own, k) for own in listed)
    shares = knowledge.inverse_temperature(block)[:, None] * best
    shares -= knowledge.log_total(block, scores[0])[:, None]
    by_member = {name: own[0] for name, own in zip(lists, others, strict=True)}
    return {"ids": ids, "shares": shares, **by_member}


def shared_out(ids: Ids, log_shares: tf.Tensor, answerable: tf.Tensor) -> dict[str, tf.Tensor]:
    """The best `ids`, with −1 past the last candidate, and their `probabilities`. Those of all
    candidates sum to `answerable`, the chance that there is an answer to find."""
    answerable = tf.where(ids[:, 0] < 0, 0.0, answerable)
    shares = tf.where(ids < 0, 0.0, tf.minimum(tf.exp(log_shares), 1))
    return {"ids": ids, "probabilities": answerable[:, None] * shares, "answerable": answerable}


def _features(knowledge: Knowledge, anchors: Ids, directed: Ids) -> Named:
    count = knowledge.known.count(anchors, directed)
    degree = tf.math.log1p(tf.cast(knowledge.known.degree(anchors), tf.float32)) - 2
    violations = knowledge.constraints.of_questions(anchors, directed, count > 0)
    own = Named.of({"bias": tf.ones_like(degree), **counted(count), "degree": degree})
    return own | Named(VIOLATIONS[:2], violations)


def fit_softmax(model: Committee, facts: np.ndarray, known: FactIndex, limit: int) -> Calibration:
    def describe(block: Block, candidates: tf.Tensor) -> tf.Tensor:
        return tf.gather(block.committee, candidates, batch_dims=1)

    def loss(fitted: Named, scores: tf.Tensor, log_weights: tf.Tensor) -> tf.Tensor:
        return negative_log_likelihood(fitted["inverse_temperature"][:, None] * scores, log_weights)

    directed, *data = Shortlists(model, facts, known, limit, describe, Ensemble())()
    return {"softmax": SOFTMAX.fit(loss, directed, model.num_relations, data)}


def fit_answerable(knowledge: Knowledge, known: FactIndex, rng: np.random.Generator) -> Calibration:
    """Tells the questions of validation facts from others, half of which are about an
    entity that has an answer already, and half about any entity."""
    graph = knowledge.graph
    lacking = questions(rng.permutation(graph.learnable_valid)[:ASKED])[:, :2]
    taught = graph.train[rng.integers(len(graph.train), size=ASKED)]
    others = rng.permutation(questions(taught))[:, :2]
    others[ASKED:, 0] = rng.integers(graph.num_trained_entities, size=ASKED)
    others = others[(known.count(*others.T) == knowledge.known.count(*others.T)).numpy()]
    asked, counts = np.concatenate([lacking, others]), [len(lacking), len(others)]
    data = [
        _features(knowledge, *tf.constant(asked.T, tf.int32)),
        np.repeat([1.0, -1.0], counts),
        np.repeat([1, len(lacking) / max(1, len(others))], counts),
    ]

    def loss(fitted: Named, features: Named, signs: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return weights * tf.nn.softplus(-signs * (fitted.dot(features) - PRIOR))

    return {"answerable": ANSWERABLE.fit(loss, asked[:, 1], len(graph.relations), data)}
