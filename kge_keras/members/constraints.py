"""A graph's schema inside a TensorFlow graph: what speaks against a triple, and how strongly."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kge_keras.graph.schema import MAIN_TRAITS, UNSEEN, Schema
from kge_keras.members.base import read
from kge_keras.members.fact_index import FactIndex, SparseMatrix

VIOLATIONS = ("wrong_concept", "second_value", "reversed", "loop", "cycle")


class Constraints(keras.layers.Layer):
    """Measures each of `VIOLATIONS` as the log of how rarely true facts commit it, or else 0.

    A constraint with one exception in 1,000 facts counts −6, and one that half of them break
    nothing. Until it is filled by `of` it finds nothing, as in the models of format 1.
    """

    def __init__(
        self,
        num_entities: int,
        num_relations: int,
        num_traits: int = 1,
        num_seen: int = 0,
        num_closing: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sizes = num_traits, num_seen, num_closing

        def zeros(name: str, *shape: int, dtype: str = "float32") -> keras.Variable:
            return self.add_weight(shape, "zeros", dtype, trainable=False, name=name)

        self.log_rates = zeros("log_rates", 2 * num_relations, len(VIOLATIONS) - 1)
        self.traits = zeros("traits", MAIN_TRAITS, num_entities, dtype="int64")
        self.shares = zeros("shares", MAIN_TRAITS, num_entities)
        self.by_slot = zeros("by_slot", 2 * num_relations)
        self.by_trait = zeros("by_trait", num_traits)
        self.seen = SparseMatrix(num_seen, num_traits)
        self.closing = FactIndex(num_closing, num_entities, num_relations)
        self.built = True

    @classmethod
    def of(cls, schema: Schema) -> "Constraints":
        sizes, seen = (schema.num_entities, schema.num_relations), schema.seen.tocoo()
        self = cls(*sizes, seen.shape[1], seen.nnz, len(schema.closing))
        self.seen.store(seen)
        self.closing.keys.assign(FactIndex.of(schema.closing, *sizes).keys)
        values = (
            np.minimum(np.log(2 * schema.rates), 0),
            *(part.T for part in schema.main_traits),
            *schema.expected,
        )
        weights = self.log_rates, self.traits, self.shares, self.by_slot, self.by_trait
        for weight, value in zip(weights, values, strict=True):
            weight.assign(value)
        return self

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):  # format 1 has none
            super().load_own_variables(store)

    def rates(self, slots: tf.Tensor) -> list[tf.Tensor]:
        """For each slot, what a second value, a reversed fact, a loop and a cycle count."""
        return tf.unstack(tf.gather(read(self.log_rates), slots), len(VIOLATIONS) - 1, axis=1)

    def of_triples(self, facts: FactIndex, triples: tf.Tensor) -> tf.Tensor:
        """[triples, violations]. One of `facts` is judged as if it had been held out."""
        heads, relations, tails = tf.unstack(triples, 3, axis=1)
        slots = 2 * relations
        asked = tf.concat([heads, tails], 0), tf.concat([slots, slots + 1], 0)
        own = tf.tile(tf.cast(facts.contains(heads, slots, tails), tf.int32), [2])
        ends = self.of_questions(*asked, facts.count(*asked) > own)
        commits = [
            facts.contains(tails, slots, heads) & (heads != tails),
            heads == tails,
            self.closing.contains(heads, slots, tails),
        ]
        by_pair = tf.where(tf.stack(commits, 1), tf.stack(self.rates(slots)[1:], 1), 0.0)
        return tf.concat([tf.add(*tf.split(ends, 2)), by_pair], 1)

    def of_questions(self, anchors: tf.Tensor, slots: tf.Tensor, answered: tf.Tensor) -> tf.Tensor:
        """[questions, 2]: the first two violations, which any new answer would commit."""
        ends = tf.bitwise.bitwise_xor(slots, 1)
        traits, shares = (tf.gather(read(w), anchors, axis=1) for w in (self.traits, self.shares))
        concept = tf.reduce_sum(shares * self._lack(self.seen.at(ends, traits), ends, traits), 0)
        second = tf.where(answered, self.rates(slots)[0], 0.0)
        return tf.stack([concept, second], 1)

    def wrong_concepts(self, slots: tf.Tensor) -> tf.Tensor:
        """The first violation, for every entity as the filler: [slots, entities]."""
        traits = tf.range(self.seen.width, dtype=tf.int64)[:, None]
        lack = self._lack(tf.transpose(self.seen.dense_rows(slots)), slots, traits)
        pairs = zip(tf.unstack(read(self.traits)), tf.unstack(read(self.shares)), strict=True)
        return tf.transpose(tf.add_n([tf.gather(lack, own) * w[:, None] for own, w in pairs]))

    def _lack(self, seen: tf.Tensor, slots: tf.Tensor, traits: tf.Tensor) -> tf.Tensor:
        """The log of how much rarer a trait is among a slot's fillers than among all."""
        expected = tf.gather(read(self.by_slot), slots) * tf.gather(read(self.by_trait), traits)
        lack = tf.minimum(tf.math.log((seen + UNSEEN) / (expected + UNSEEN)), 0)
        return tf.where(traits == tf.cast(slots, tf.int64), 0.0, lack)
