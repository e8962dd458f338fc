"""Sorted tables, for looking facts up inside a TensorFlow graph."""

from functools import partial
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from kge_keras.graph import TAIL, distinct, questions
from kge_keras.io import migration
from kge_keras.model.placing import on_host

Ids: TypeAlias = tf.Tensor  # of int32


def read(weight: Any) -> tf.Tensor:
    """A weight as a tensor, without a copy.

    Once rows have been gathered from a variable itself, TensorFlow copies all of it at every read.
    """
    return tf.convert_to_tensor(weight.value if isinstance(weight, keras.Variable) else weight)


def inverse(directed: Ids) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(directed, 1)


def ranges(start: tf.Tensor, stop: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each number in each range: which range, and the number."""
    splits, places = tf.raw_ops.RaggedRange(starts=start, limits=stop, deltas=1, Tsplits=tf.int32)
    # Not `value_rowids`, which pads every range to the longest one.
    ended = tf.scatter_nd(splits[1:, None], tf.ones_like(start), [tf.size(places) + 1])
    return tf.cumsum(ended)[:-1], places


class Stored(keras.layers.Layer):
    """A layer that earlier formats stored otherwise, or not at all."""

    def load_own_variables(self, store: Any) -> None:
        arrays = {key: store[key][...] for key in store.keys()}  # noqa: SIM118
        for layer, own in migration.variables(self, arrays):
            keras.layers.Layer.load_own_variables(layer, own)


class Table(Stored):
    """Rows sorted by an integer key. They are variables, so they save and export at any size."""

    def __init__(self, size: int, row_shape: tuple | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = size
        add = partial(self.add_weight, initializer="zeros", trainable=False)
        with on_host():
            self.keys = add((size,), dtype="int64", name="keys")
            if row_shape is not None:
                self.rows = add((size, *row_shape), name="rows")
        self.built = True

    def fill(self, keys: np.ndarray, rows: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        self.keys.assign(keys[order])
        self.rows.assign(rows[order])

    def span(self, first: tf.Tensor, width: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Where the keys from each `first` up to `first + width` start and stop."""
        places = tf.searchsorted(read(self.keys), tf.concat([first, first + width], 0))
        return tuple(tf.split(places, 2))

    def find(
        self, first: tf.Tensor, width: int, most: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each key in each span: which span, and its position. Spans over `most` are skipped."""
        start, stop = self.span(first, width)
        return ranges(start, stop if most is None else tf.where(stop - start > most, start, stop))


class SparseMatrix(Table):
    """A matrix of which only the entries that are not zero are stored."""

    def __init__(self, size: int, width: int, **kwargs: Any) -> None:
        super().__init__(size, (), **kwargs)
        self.width = width

    def store(self, matrix: sparse.coo_array) -> None:
        self.fill(matrix.row.astype(np.int64) * self.width + matrix.col, matrix.data)

    def at(self, rows: tf.Tensor, columns: tf.Tensor) -> tf.Tensor:
        """The entries at these places, which broadcast together."""
        keys = tf.cast(rows, tf.int64) * self.width + tf.cast(columns, tf.int64)
        which, places = self.find(tf.reshape(keys, [-1]), 1)
        values = tf.scatter_nd(which[:, None], tf.gather(read(self.rows), places), [tf.size(keys)])
        return tf.reshape(values, tf.shape(keys))

    def entries(self, ids: Ids) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each entry of those rows: which of them, its column and its value."""
        rows, places = self.find(tf.cast(ids, tf.int64) * self.width, self.width)
        columns = tf.cast(tf.gather(read(self.keys), places) % self.width, tf.int32)
        return rows, columns, tf.gather(read(self.rows), places)

    def dense_rows(self, ids: Ids) -> tf.Tensor:
        rows, columns, values = self.entries(ids)
        return tf.scatter_nd(tf.stack([rows, columns], 1), values, [tf.size(ids), self.width])


class FactIndex(Table):
    """The known answers to every question. Methods take flat lists of questions."""

    def __init__(self, count: int, num_entities: int, num_relations: int, **kwargs: Any) -> None:
        super().__init__(2 * count, **kwargs)
        self.num_entities, self.num_directed = num_entities, 2 * num_relations

    @classmethod
    def of(cls, facts: np.ndarray, num_entities: int, num_relations: int) -> "FactIndex":
        """An index of rows of (head, relation, tail)."""
        facts = distinct(np.asarray(facts, np.int64).reshape(-1, 3), num_entities, num_relations)
        return cls.of_distinct(facts, num_entities, num_relations)

    @classmethod
    def of_distinct(cls, facts: np.ndarray, num_entities: int, num_relations: int) -> "FactIndex":
        index = cls(len(facts), num_entities, num_relations)
        index.keys.assign(np.sort(index.key(*questions(facts).T)))
        return index

    def triples(self) -> np.ndarray:
        return facts_of_keys(self.keys.numpy(), self.num_entities, self.num_directed // 2)

    def answers(
        self, anchors: Ids, directed: Ids, most: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each known answer: which question, and its id. Questions over `most` are skipped."""
        rows, places = self.find(self.key(anchors, directed), self.num_entities, most)
        return rows, tf.cast(tf.gather(read(self.keys), places) % self.num_entities, tf.int32)

    def pairs(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        """The same as rows of (question, answer), which index a matrix of scores."""
        return tf.stack(self.answers(anchors, directed), 1)

    def neighbours(
        self, anchors: Ids, most: int | None = None
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each fact about each anchor: which anchor, the directed relation, and the answer."""
        rows, places = self.find(self.key(anchors), self.num_directed * self.num_entities, most)
        keys = tf.gather(read(self.keys), places)
        directed, answers = keys // self.num_entities % self.num_directed, keys % self.num_entities
        return rows, tf.cast(directed, tf.int32), tf.cast(answers, tf.int32)

    def count(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        start, stop = self.span(self.key(anchors, directed), self.num_entities)
        return stop - start

    def degree(self, anchors: Ids) -> tf.Tensor:
        start, stop = self.span(self.key(anchors), self.num_directed * self.num_entities)
        return stop - start

    def contains(self, anchors: Ids, directed: Ids, answers: Ids) -> tf.Tensor:
        start, stop = self.span(self.key(anchors, directed, answers), 1)
        return stop > start

    def holds(self, triples: Ids) -> tf.Tensor:
        """Whether each row of (head, relation, tail) is a fact."""
        return self.contains(triples[:, 0], 2 * triples[:, 1], triples[:, 2])

    def key(self, anchors: Any, directed: Any = 0, answers: Any = 0) -> tf.Tensor:
        anchors, directed, answers = (tf.cast(p, tf.int64) for p in (anchors, directed, answers))
        return (anchors * self.num_directed + directed) * self.num_entities + answers


def facts_of_keys(keys: np.ndarray, num_entities: int, num_relations: int) -> np.ndarray:
    """The facts that the keys of a `FactIndex` stand for."""
    shape = num_entities, num_relations, 2, num_entities
    heads, relations, sides, tails = np.unravel_index(keys, shape)
    return np.stack([heads, relations, tails], axis=1, dtype=np.int32)[sides == TAIL]
