"""A few hundred candidates for each question, so that it need not touch every entity."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import sparse

from kge_keras.graph import questions
from kge_keras.graph.clustering import cells_of
from kge_keras.io.migration import Arrays
from kge_keras.model import Committee, FactIndex, Ids, Member
from kge_keras.model.fact_index import SparseMatrix, ranges, read
from kge_keras.recipes import Retrieval
from kge_keras.scoring.rows import top_k

DEPTH = 8  # the cells that are ranked hold about this many times the entities that are probed
MIN_CELL = 8
MAX_DEGREE = 200


class Index(NamedTuple):
    """What a run stores to retrieve by, and how much it retrieves."""

    arrays: Arrays
    settings: Retrieval


def build_index(member: Member, facts: np.ndarray, settings: Retrieval, seed: int) -> Index:
    """Cells of the entities that are near each other in the member's space, and by directed
    relation the commonest answers and the number of different ones in each cell."""
    count, num_directed = member.num_entities, 2 * member.num_relations
    size = max(MIN_CELL, int(np.sqrt(count) / 16))
    cells = cells_of(member.vectors(tf.range(count)).numpy(), size, seed)
    _, directed, answers = questions(facts).T
    ones = np.ones(len(answers), np.float32)
    fills = sparse.csr_array((ones, (directed, answers)), (num_directed, count))
    usual = np.full((num_directed, settings.usual), -1)
    for row, (start, stop) in zip(usual, np.c_[fills.indptr[:-1], fills.indptr[1:]], strict=True):
        best = pd.Series(fills.data[start:stop]).nlargest(settings.usual).index
        row[: len(best)] = fills.indices[start:stop][best]
    spread = (fills.sign() @ sparse.csr_array((np.ones(count), (np.arange(count), cells)))).tocoo()
    arrays = {
        "member": np.array(member.name),
        "cells": cells,
        "usual": usual,
        "spread": np.stack([spread.row, spread.col, spread.data]).astype(np.int32),
    }
    return Index(arrays, settings)


class Retriever:
    """Graph code that draws candidates from the members' own proposals, the entities two facts
    away, the relation's usual answers, and the cells whose centres suit the question best. A sample
    stands for the rest.

    Args:
        facts: Those that the model learned from.
        limit: Only the ids below this are drawn.
    """

    def __init__(
        self, committee: Committee, index: Index, facts: FactIndex, limit: int | None = None
    ) -> None:
        arrays, settings = index
        self.name, self.facts, self.settings = str(arrays["member"]), facts, settings
        self.limit = limit or committee.num_entities
        cells, (directed, filled, fillers) = arrays["cells"], arrays["spread"]
        sizes, order = np.bincount(cells), np.argsort(cells, kind="stable")
        drawn = np.random.default_rng(0).permutation(self.limit)[: settings.sampled]
        self._depth = min(len(sizes), -(-DEPTH * settings.probed * len(sizes) // len(cells)))
        self._drawn = np.stack([drawn, cells[drawn]]).astype(np.int32)
        self._centres = tf.Variable(self._member(committee).cell_centres(cells))
        self._order, self._bounds, self._usual = (
            tf.Variable(own, dtype=tf.int64)
            for own in (order, np.c_[np.cumsum(sizes) - sizes, sizes], arrays["usual"])
        )
        self._spread = SparseMatrix(len(fillers), len(sizes))
        self._spread.store(sparse.coo_array((np.log1p(fillers, dtype="f"), (directed, filled))))

    @property
    def variables(self) -> list[tf.Variable]:
        own = [self._centres, self._order, self._bounds, self._usual]
        return own + [weight.value for weight in self._spread.weights]

    def __call__(
        self, model: Committee, asked: tuple, prepared: dict[str, tuple], given: Ids
    ) -> tuple[Ids, tf.Tensor]:
        """The ids [questions, n], with −1 for none, and how many entities each stands for.

        `asked` are one group's anchors and directed relation. Each question's `given` entity is
        among its candidates, unless that is −1.
        """
        anchors = tf.reshape(asked[0], [-1])
        directed, count = asked[1][0] + 0 * anchors, tf.size(anchors)
        rows, answers = self.facts.answers(anchors, directed)
        sure = [
            _laid_out(rows, answers, tf.zeros_like(rows, tf.float32), count, self.settings.known)
        ]
        for member in model.first_members():
            if found := member.proposals(*prepared[member.name]):
                rows, ids, strengths, repeats = found
                proposed = _laid_out(rows, ids, strengths, count, self.settings.proposed)
                sure.append(tf.gather(proposed, repeats))
        sure += [self._nearby(anchors), _ids(self._usual, directed)]
        near, counts = self._from_cells(model, asked)
        ids = tf.concat([*sure, near], 1)
        ids = _once(tf.concat([given[:, None], tf.where(ids < self.limit, ids, -1)], 1))
        counts = tf.pad(counts, [[0, 0], [ids.shape[1] - near.shape[1], 0]], constant_values=1)
        return ids, tf.where(ids < 0, 0.0, tf.ensure_shape(counts, ids.shape))

    def _nearby(self, anchors: Ids) -> Ids:
        """Those with the most neighbours in common with each anchor. Hubs lead nowhere."""
        rows, _, between = self.facts.neighbours(anchors, MAX_DEGREE)
        routes, _, reached = self.facts.neighbours(between, MAX_DEGREE)
        keys = tf.cast(tf.gather(rows, routes), tf.int64) * 2**32 + tf.cast(reached, tf.int64)
        keys, _, counts = tf.unique_with_counts(keys)
        rows, ids = (tf.cast(own, tf.int32) for own in (keys // 2**32, keys % 2**32))
        return _laid_out(
            rows, ids, tf.cast(counts, tf.float32), tf.size(anchors), self.settings.nearby
        )

    def _from_cells(self, model: Committee, asked: tuple) -> tuple[Ids, tf.Tensor]:
        """Along the best cells' entities: all of the first, then some at even steps. Then a sample
        of those in other cells."""
        probed, sampled = self.settings.probed, self.settings.sampled
        scores = self._member(model).score_cells(asked[0], asked[1], read(self._centres))
        scores = tf.reshape(scores, [-1, self._spread.width]) + self._spread.dense_rows(asked[1])
        cells, best = top_k(scores, self._depth)
        starts, sizes = tf.unstack(_ids(self._bounds, tf.maximum(cells, 0)), 2, axis=2)
        ends = tf.cumsum(sizes, 1)
        total = tf.cast(ends[:, -1:], tf.float32)
        steps = tf.maximum((total - probed) / sampled, 1)
        further = probed + tf.cast(steps * (np.arange(sampled, dtype="f") + 0.5), tf.int32)
        places = tf.concat([tf.range(probed) + 0 * ends[:, :1], further], 1)
        which = tf.minimum(tf.searchsorted(ends, places, "right"), self._depth - 1)
        is_there = places < ends[:, -1:]
        places += tf.gather(starts + sizes - ends, which, batch_dims=1)
        near = tf.where(is_there, _ids(self._order, tf.where(is_there, places, 0)), -1)
        drawn, their_cells = self._drawn
        drawn = tf.where(tf.gather(scores, their_cells, axis=1) < best[:, -1:], drawn, -1)
        rest = tf.fill(tf.shape(steps), self.limit / drawn.shape[1])
        counts = tf.concat([tf.ones_like(steps), steps, rest], 1)
        kinds = np.repeat([0, 1, 2], [probed, sampled, drawn.shape[1]])
        ids = tf.ensure_shape(tf.concat([near, drawn], 1), [None, len(kinds)])
        return ids, tf.gather(counts, kinds, axis=1)

    def _member(self, model: Committee) -> Member:
        return next(member for member in model.members if member.name == self.name)


def _ids(table: tf.Variable, places: Ids) -> Ids:
    return tf.cast(tf.gather(read(table), places), tf.int32)


def _laid_out(rows: Ids, ids: Ids, strengths: tf.Tensor, count: tf.Tensor, width: int) -> Ids:
    """[count, width]: each row's strongest entities, and then −1."""
    keys = tf.cast(rows, tf.float64) - tf.cast(tf.math.softsign(strengths), tf.float64) / 3
    order = tf.argsort(keys, stable=True)
    sizes = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, count)
    starts = tf.cumsum(sizes, exclusive=True)
    rows, places = ranges(starts, starts + tf.minimum(sizes, width))
    cells = tf.stack([rows, places - tf.gather(starts, rows)], 1)
    kept = tf.gather(ids, tf.gather(order, places))
    return tf.ensure_shape(tf.scatter_nd(cells, kept + 1, [count, width]) - 1, [None, width])


def _once(ids: Ids) -> Ids:
    """With −1 for each id that its row has had before."""
    rows = tf.range(tf.shape(ids, tf.int64)[0])[:, None]
    keys, places = tf.unique(tf.reshape(rows * 2**32 + tf.cast(ids, tf.int64), [-1]))
    turns = tf.range(tf.size(places))
    firsts = tf.gather(tf.math.unsorted_segment_min(turns, places, tf.size(keys)), places)
    return tf.ensure_shape(tf.where(tf.reshape(firsts == turns, tf.shape(ids)), ids, -1), ids.shape)
