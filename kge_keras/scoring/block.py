"""Some questions, and the scores of every entity, or of retrieved ones, as their answers."""

from functools import cached_property
from typing import Any, NamedTuple

import tensorflow as tf

from kge_keras.model import IGNORED, Committee, FactIndex, Ids, compiled, product_of_sigmoids
from kge_keras.model.fact_index import inverse
from kge_keras.model.placing import on_host
from kge_keras.scoring.retrieval import Retriever
from kge_keras.scoring.rows import hide, top_k

_combine = compiled(product_of_sigmoids)


class Scanned(NamedTuple):
    """By name, what each member that scans has found: its scores, and what it `prepared`.
    `retrieved` is what a retriever gave, or is empty where every entity was scored."""

    scores: dict[str, tf.Tensor]
    prepared: dict[str, tuple]
    retrieved: tuple


def scanned(
    model: Committee, retriever: Retriever | None, anchors: Ids, directed: Ids, given: Ids
) -> Scanned:
    """With a retriever, the questions are one group, and each gets its `given` candidate too."""
    flat = tf.reshape(anchors, [-1]), tf.repeat(directed, tf.shape(anchors)[1])
    with on_host():
        prepared = {member.name: member.prepare(*flat) for member in model.first_members()}
    retrieved = retriever(model, (anchors, directed), prepared, given) if retriever else ()
    found = Scanned({}, prepared, retrieved)
    for member in model.first_members():
        if retrieved:
            ids = tf.maximum(retrieved[0], 0)[None]
            scores = member.score_some(anchors, directed, ids, *prepared[member.name])[0]
            scores = tf.where(retrieved[0] < 0, IGNORED, tf.ensure_shape(scores, ids.shape[1:]))
        else:
            scores = member.score_all(anchors, directed, *prepared[member.name])
            scores = model.present(tf.reshape(scores, [-1, model.num_entities]))
        found.scores[member.name] = scores
    return found


class Block:
    """Groups of questions, `asked` by anchors [groups, size] and relations [groups], and scores.

    Its attributes are flat: one entry, or one row of scores, for each question. `ids` has the
    entity of each column. Where those were retrieved, `counts` has how many entities each stands
    for; otherwise it is None, and an entity's column is its id. `xla` tells whether work on the
    scores is worth compiling.
    """

    def __init__(self, model: Committee, asked: tuple, found: Scanned, xla: bool) -> None:
        anchors, directed = self._asked = asked
        self.anchors = tf.reshape(anchors, [-1])
        self.directed = tf.repeat(directed, tf.shape(anchors)[1])
        self.xla, self._model, self._found = xla, model, found
        self.ids, self.counts = found.retrieved or (tf.range(model.num_entities)[None], None)

    def places(self, pairs: tf.Tensor) -> tf.Tensor:
        """Rows of (question, column), for those rows of (question, entity) that were scored."""
        if self.counts is None:
            return pairs
        rows = tf.range(tf.size(self.anchors))[:, None]
        keys, wanted = (
            tf.reshape(tf.cast(own, tf.int64) * 2**32 + tf.cast(ids, tf.int64), [-1])
            for own, ids in ((rows, self.ids), tf.unstack(pairs, 2, axis=1))
        )
        kinds = tf.unique(tf.concat([wanted, keys], 0))
        places = tf.where(
            kinds.idx[tf.size(wanted) :] <= tf.reduce_max(kinds.idx[: tf.size(wanted)])
        )
        return tf.cast(
            tf.concat([places // self.ids.shape[1], places % self.ids.shape[1]], 1), tf.int32
        )

    def hide(self, scores: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
        return hide(scores, self.places(pairs))

    def entities(self, columns: Ids) -> Ids:
        """The ids in these columns [questions, n], of which −1 stays so."""
        if self.counts is None:
            return columns
        return tf.where(columns < 0, -1, tf.gather(self.ids, tf.maximum(columns, 0), batch_dims=1))

    def best(self, scores: tf.Tensor, k: tf.Tensor | int) -> tuple[Ids, tf.Tensor]:
        columns, values = top_k(scores, k)
        return self.entities(columns), values

    @cached_property
    def members(self) -> list[tf.Tensor]:
        shape = [tf.size(self.anchors), self.ids.shape[1]]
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
        """[questions, members, n]: what each member adds to the committee's score in these
        columns."""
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
        """The best answers that are not `trained` on, before any reranking: their columns, with −1
        for those lacking; their scores; and what is known of them, as [questions, inputs, n]."""
        trained_on = trained.pairs(self.anchors, self.directed)
        columns, best = top_k(self.hide(self._first, trained_on), length)
        is_real, members = columns[:, None] >= 0, self._model.first_members()
        places = tf.maximum(tf.where(columns < 0, columns[:, :1], columns), 0)
        ids = tf.maximum(self.entities(places), 0)
        scores = [tf.gather(self._found.scores[m.name], places, batch_dims=1) for m in members]
        scores += [self._other_way(member, ids) for member in members if not member.FEATURES]
        scores = tf.stack(scores, 1)
        counts = trained.count(self.anchors, self.directed), trained.degree(self.anchors)
        counts = tf.math.log1p(tf.cast(tf.stack(counts, 1), tf.float32))[..., None]
        inputs = [
            (best - best[:, :1])[:, None],
            scores,
            scores - tf.reduce_max(scores, 2, keepdims=True),
            counts + tf.zeros_like(scores[:, :1]),
            *(self.features(member, ids) for member in members if member.FEATURES),
        ]
        return columns, best, tf.where(is_real, tf.concat(inputs, 1), 0.0)

    @cached_property
    def _first(self) -> tf.Tensor:
        model = self._model
        places = [at for at, member in enumerate(model.members) if not member.reranks]
        weights = tf.gather(model.ensemble_weights_of(self.directed), places, axis=1)
        scores = [self._found.scores[member.name] for member in model.first_members()]
        scores = _combine(scores, weights, xla=self.xla)
        return (
            model.present(scores)
            if self.counts is None
            else tf.where(self.ids < 0, IGNORED, scores)
        )

    @cached_property
    def _corrections(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows of (question, column), and what the reranker adds there."""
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
