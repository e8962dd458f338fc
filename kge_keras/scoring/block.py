"""Some questions, and every entity's score as the answer to each."""

from functools import cached_property
from typing import Any, NamedTuple

import tensorflow as tf

from kge_keras.model import IGNORED, Committee, FactIndex, Ids, compiled, product_of_sigmoids
from kge_keras.model.fact_index import inverse
from kge_keras.scoring.rows import hide, top_k

_combine = compiled(product_of_sigmoids)


class Scanned(NamedTuple):
    """By name, what each member that scans has found: its scores, and what it `prepared`."""

    scores: dict[str, tf.Tensor]
    prepared: dict[str, tuple]


def scanned(model: Committee, anchors: Ids, directed: Ids) -> Scanned:
    flat = tf.reshape(anchors, [-1]), tf.repeat(directed, tf.shape(anchors)[1])
    found = Scanned({}, {})
    for member in model.first_members():
        found.prepared[member.name] = prepared = member.prepare(*flat)
        scores = member.score_all(anchors, directed, *prepared)
        found.scores[member.name] = model.present(tf.reshape(scores, [-1, model.num_entities]))
    return found


class Block:
    """Groups of questions, `asked` by anchors [groups, size] and relations [groups], and scores.

    Its attributes are flat: one entry, or one row of scores over all entities, for each question.
    `xla` tells whether work on the scores is worth compiling.
    """

    def __init__(self, model: Committee, asked: tuple, found: Scanned, xla: bool) -> None:
        anchors, directed = self._asked = asked
        self.anchors = tf.reshape(anchors, [-1])
        self.directed = tf.repeat(directed, tf.shape(anchors)[1])
        self.xla, self._model, self._found = xla, model, found

    @cached_property
    def members(self) -> list[tf.Tensor]:
        shape = [tf.size(self.anchors), self._model.num_entities]
        return [
            tf.scatter_nd(*self._corrections, shape) if m.reranks else self._found.scores[m.name]
            for m in self._model.members
        ]

    @cached_property
    def committee(self) -> tf.Tensor:
        if self._model.reranker() is None:
            return self._first
        return tf.tensor_scatter_nd_add(self._first, *self._corrections)

    def terms(self, ids: Ids) -> tf.Tensor:
        """[questions, members, n]: what each member adds to the committee's score of these."""
        weights = self._model.ensemble_weights_of(self.directed)
        terms = [
            product_of_sigmoids([tf.gather(scores, ids, batch_dims=1)], weights[:, at : at + 1])
            for at, scores in enumerate(self.members)
        ]
        return tf.stack(terms, 1)

    def features(self, member: Any, ids: Ids) -> tf.Tensor:
        prepared = self._found.prepared[member.name]
        return member.features(self.anchors, self.directed, ids, *prepared)

    def shortlist(self, trained: FactIndex, length: int) -> tuple[Ids, tf.Tensor, tf.Tensor]:
        """The best answers that are not `trained` on, before any reranking: their ids, with −1
        for those lacking; their scores; and what is known of them, as [questions, inputs, n]."""
        ids, best = top_k(hide(self._first, trained.pairs(self.anchors, self.directed)), length)
        is_real, members = ids[:, None] >= 0, self._model.first_members()
        places = tf.maximum(tf.where(ids < 0, ids[:, :1], ids), 0)
        scores = [tf.gather(self._found.scores[m.name], places, batch_dims=1) for m in members]
        scores += [self._other_way(member, places) for member in members if not member.FEATURES]
        scores = tf.stack(scores, 1)
        counts = trained.count(self.anchors, self.directed), trained.degree(self.anchors)
        counts = tf.math.log1p(tf.cast(tf.stack(counts, 1), tf.float32))[..., None]
        inputs = [
            (best - best[:, :1])[:, None],
            scores,
            scores - tf.reduce_max(scores, 2, keepdims=True),
            counts + tf.zeros_like(scores[:, :1]),
            *(self.features(member, places) for member in members if member.FEATURES),
        ]
        return ids, best, tf.where(is_real, tf.concat(inputs, 1), 0.0)

    @cached_property
    def _first(self) -> tf.Tensor:
        model = self._model
        places = [at for at, member in enumerate(model.members) if not member.reranks]
        weights = tf.gather(model.ensemble_weights_of(self.directed), places, axis=1)
        scores = [self._found.scores[member.name] for member in model.first_members()]
        return model.present(_combine(scores, weights, xla=self.xla))

    @cached_property
    def _corrections(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows of (question, entity), and what the reranker adds there."""
        member: Any = self._model.reranker()
        ids, best, inputs = self.shortlist(member.facts, member.length)
        amounts = tf.where(best > IGNORED, member.rescore(inputs, self.directed), 0.0)
        rows = tf.range(tf.size(self.anchors))[:, None] + tf.zeros_like(ids)
        return tf.stack([rows, tf.maximum(ids, 0)], -1), amounts

    def _other_way(self, member: Any, ids: Ids) -> tf.Tensor:
        """The member's score for the anchor, as the answer to each candidate's question."""
        directed = self._asked[1]
        candidates = tf.reshape(ids, [tf.size(directed), -1])
        anchors = tf.reshape(self.anchors[:, None] + tf.zeros_like(ids), tf.shape(candidates))
        scores = member.score_candidates(candidates, inverse(directed), anchors[..., None])
        return tf.reshape(scores, tf.shape(ids))
