"""Entities that a model has not seen, and views of its tables with them added.

A view shares the model's variables and changes none, so it can be made inside a graph, for each
request anew.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import tensorflow as tf

from kge_keras.model.fact_index import FactIndex, Ids, inverse

Layer = TypeVar("Layer")


def view(layer: Layer, **changes: Any) -> Layer:
    """A shallow copy with some attributes replaced. Keras's own copy would save the layer."""
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer) | changes)
    return twin


@dataclass(frozen=True)
class Newcomers:
    """Their ids follow the model's own. There is `room` for a fixed number, and `count` are there.

    `facts` are distinct rows of (head, relation, tail) that are not `known`. `alike` has
    rows of (newcomer's place, known entity), and `likeness` says how alike their texts are.
    """

    known: FactIndex
    room: int
    count: tf.Tensor
    facts: Ids
    alike: Ids
    likeness: tf.Tensor

    @property
    def num_known(self) -> int:
        return self.known.num_entities

    @property
    def total(self) -> int:
        return self.num_known + self.room

    @cached_property
    def own_facts(self) -> tuple[Ids, Ids, Ids]:
        """Each fact of each newcomer: its place, the directed relation, and the answer."""
        return self.index.neighbours(tf.range(self.num_known, self.total))

    @cached_property
    def fills(self) -> tf.Tensor:
        """[room, directed]: how many questions of each directed relation each one answers."""
        places, directed, _ = self.own_facts
        shape, ones = [self.room, self.known.num_directed], tf.ones_like(places, tf.float32)
        return tf.scatter_nd(tf.stack([places, inverse(directed)], 1), ones, shape)

    @cached_property
    def index(self) -> FactIndex:
        empty = view(self.known, num_entities=self.total)
        heads, relations, tails = tf.unstack(self.facts, 3, axis=1)
        keys = empty.key(heads, 2 * relations, tails), empty.key(tails, 2 * relations + 1, heads)
        return view(empty, keys=tf.sort(tf.concat(keys, 0)))

    def added_to(self, index: FactIndex) -> FactIndex:
        """An index that also holds their facts."""
        extra, index = self.index, self.beside(index)

        def joined(name: str) -> Any:
            def both(*arguments: Any) -> tuple:
                found = (getattr(own, name)(*arguments) for own in (index, extra))
                return tuple(tf.concat(own, 0) for own in zip(*found, strict=True))

            return both

        return view(
            extra,
            answers=joined("answers"),
            neighbours=joined("neighbours"),
            count=lambda *asked: index.count(*asked) + extra.count(*asked),
            degree=lambda anchors: index.degree(anchors) + extra.degree(anchors),
            contains=lambda *asked: index.contains(*asked) | extra.contains(*asked),
        )

    def beside(self, index: FactIndex) -> FactIndex:
        """An index that holds what it did, and can be asked about them."""

        def contains(anchors: Ids, directed: Ids, answers: Ids) -> tf.Tensor:
            # A new answer's key would be that of an old one in the next directed relation.
            return index.contains(anchors, directed, answers) & (answers < self.num_known)

        return view(index, contains=contains)

    def appended(self, known: Any, rows: tf.Tensor) -> Any:
        """A function from any ids to rows, given one for the known ids, and the newcomers' rows."""

        def rows_of(ids: Ids) -> tf.Tensor:
            old = known(tf.minimum(ids, self.num_known - 1))
            new = tf.gather(rows, tf.maximum(ids - self.num_known, 0))
            return tf.where((ids < self.num_known)[..., None], old, new)

        return rows_of
