"""A graph's schema inside a TensorFlow graph: what speaks against a triple, and how strongly."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kge_keras.graph.schema import MAIN_TYPES, UNSEEN, Schema
from kge_keras.model.fact_index import FactIndex, Ids, SparseMatrix, Stored, inverse, read
from kge_keras.model.newcomers import Newcomers, view

VIOLATIONS = ("wrong_concept", "second_value", "reversed", "loop", "cycle")


class Constraints(Stored):
    """Measures each of `VIOLATIONS` as the log of how rarely true facts commit it, or else 0.

    A constraint with one exception in 1,000 facts counts −6, and one that half of them break
    nothing. Until it is filled by `of` it finds nothing, as in the models of format 1.
    """

    def __init__(self, num_entities: int, num_relations: int, sizes: Any = ()) -> None:
        super().__init__()
        self.sizes = self.num_facts, num_types, num_seen, num_closing = tuple(sizes or (0, 1, 0, 0))

        def zeros(name: str, *shape: int, dtype: str = "float32") -> keras.Variable:
            return self.add_weight(shape, "zeros", dtype, trainable=False, name=name)

        self.log_rates = zeros("log_rates", 2 * num_relations, len(VIOLATIONS) - 1)
        self.types = zeros("types", MAIN_TYPES, num_entities, dtype="int64")
        self.shares = zeros("shares", MAIN_TYPES, num_entities)
        self.row_sums = zeros("row_sums", 2 * num_relations)
        self.by_type = zeros("by_type", num_types)
        self.seen = SparseMatrix(num_seen, num_types)
        self.closing = FactIndex(num_closing, num_entities, num_relations)
        self.built = True

    @classmethod
    def of(cls, schema: Schema) -> "Constraints":
        sizes, seen = (schema.num_entities, schema.num_relations), schema.seen.tocoo()
        self = cls(*sizes, (len(schema.facts), seen.shape[1], seen.nnz, len(schema.closing)))
        self.seen.store(seen)
        self.closing.keys.assign(FactIndex.of(schema.closing, *sizes).keys)
        log_rates = np.minimum(np.log(2 * schema.rates), 0)
        values = log_rates, *(part.T for part in schema.main_types), *schema.expected
        weights = self.log_rates, self.types, self.shares, self.row_sums, self.by_type
        for weight, value in zip(weights, values, strict=True):
            weight.assign(value)
        return self

    def with_newcomers(self, new: Newcomers) -> "Constraints":
        """A newcomer's main types are the directed relations that it fills most."""
        counts, types = tf.math.top_k(tf.pad(new.fills, [[0, 0], [0, MAIN_TYPES]]), MAIN_TYPES)
        types = tf.cast(tf.minimum(types, self.seen.width - 1), tf.int64)
        shares = counts / tf.maximum(tf.reduce_sum(counts, 1, keepdims=True), 1)
        own = {"types": types, "shares": shares}
        own = {k: tf.concat([read(getattr(self, k)), tf.transpose(own[k])], 1) for k in own}
        return view(self, closing=new.beside(self.closing), **own)

    def rates(self, directed: Ids) -> list[tf.Tensor]:
        """What a second value, a reversed fact, a loop and a cycle count in each of these."""
        return tf.unstack(tf.gather(read(self.log_rates), directed), len(VIOLATIONS) - 1, axis=1)

    def of_triples(self, facts: FactIndex, triples: Ids) -> tf.Tensor:
        """[triples, violations]. One of `facts` is judged as if it had been held out."""
        heads, relations, tails = tf.unstack(triples, 3, axis=1)
        directed = 2 * relations
        asked = tf.concat([heads, tails], 0), tf.concat([directed, directed + 1], 0)
        own = tf.tile(tf.cast(facts.holds(triples), tf.int32), [2])
        ends = self.of_questions(*asked, facts.count(*asked) > own)
        is_loop, is_reverse = heads == tails, facts.holds(triples[:, ::-1])
        commits = [is_reverse & ~is_loop, is_loop, self.closing.holds(triples)]
        by_pair = tf.where(tf.stack(commits, 1), tf.stack(self.rates(directed)[1:], 1), 0.0)
        return tf.concat([tf.add(*tf.split(ends, 2)), by_pair], 1)

    def of_questions(self, anchors: Ids, directed: Ids, answered: tf.Tensor) -> tf.Tensor:
        """[questions, 2]: the first two violations, which any new answer would commit."""
        concept = self.wrong_concept(inverse(directed), anchors)
        second = tf.where(answered, self.rates(directed)[0], 0.0)
        return tf.stack([concept, second], 1)

    def wrong_concept(self, directed: Ids, fillers: Ids) -> tf.Tensor:
        """The first violation, for directed relations and entities that broadcast together."""
        types, shares = (tf.gather(read(w), fillers, axis=1) for w in (self.types, self.shares))
        return tf.reduce_sum(shares * self._lack(self.seen.at(directed, types), directed, types), 0)

    def wrong_concepts(self, directed: Ids, fillers: Ids | None) -> tf.Tensor:
        """The same for every pair of them, or with every entity: [directed, fillers]."""
        types = tf.range(self.seen.width, dtype=tf.int64)[:, None]
        lack = self._lack(tf.transpose(self.seen.dense_rows(directed)), directed, types)
        kinds, shares = (tf.unstack(columns(own, fillers)) for own in (self.types, self.shares))
        pairs = zip(kinds, shares, strict=True)
        return tf.transpose(tf.add_n([tf.gather(lack, own) * w[:, None] for own, w in pairs]))

    def _lack(self, seen: tf.Tensor, directed: Ids, types: tf.Tensor) -> tf.Tensor:
        """The log of how much rarer a type is among a relation's fillers than among all."""
        expected = tf.gather(read(self.row_sums), directed) * tf.gather(read(self.by_type), types)
        lack = tf.minimum(tf.math.log((seen + UNSEEN) / (expected + UNSEEN)), 0)
        return tf.where(types == tf.cast(directed, tf.int64), 0.0, lack)


def columns(weight: keras.Variable, ids: Ids | None) -> tf.Tensor:
    return read(weight) if ids is None else tf.gather(read(weight), ids, axis=1)
