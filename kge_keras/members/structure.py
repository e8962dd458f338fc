"""A member that reads the training facts directly, with no embedding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.graph.traits import affinities, traits
from kge_keras.members import rules
from kge_keras.members.base import Member, read
from kge_keras.members.fact_index import FactIndex, Table

# What is known of a candidate, and how much each feature counts before fitting.
SLOT_FEATURES = {
    "fills": 0.0,  # it already answers some question of this slot
    "how_often": 0.0,  # log(1 + the number of such questions)
    "concept": 0.0,  # log of how often entities with its other traits fill this slot
    "degree": 0.0,  # log of its number of facts
}
PAIR_FEATURES = {
    "itself": -3.0,  # it is the question's own entity
    "linked": 0.0,  # another relation links the two, in either direction
    "link_rule": 1.0,  # the confidence of the best rule with such a link as its body
    "path_rule": 0.5,  # the same for a path of two or three facts
    "path_total": 0.0,  # the confidences summed over all such paths
}
FEATURES = SLOT_FEATURES | PAIR_FEATURES
IDS = tf.TensorSpec([None], tf.int32)


class Structure(Member):
    """Scores a weighted sum of `FEATURES`, with weights for each slot. Make one with `of`.

    A training fact is scored as if it had been held out, so that it is not its own evidence.
    Everything but the weights is stored sparsely.
    """

    compiles = False  # its shapes depend on the data

    def __init__(
        self, num_entities: int, num_relations: int, sizes: Sequence[int], **kwargs: Any
    ) -> None:
        super().__init__(num_entities, num_relations, **kwargs)
        self.sizes = [int(size) for size in sizes]
        num_facts, self.num_traits, num_held_traits, num_affinities, num_rules = self.sizes
        self.facts = FactIndex(num_facts, num_entities, num_relations)
        self.traits = Table(num_held_traits, ())  # (entity, trait) -> count
        self.affinities = Table(num_affinities, ())  # (slot, trait) -> share
        self.rules = Table(num_rules, (rules.MAX_HOPS + 1,))  # slot -> body, confidence
        self.feature_weights = self.add_weight(
            shape=(2 * num_relations, len(FEATURES)),
            initializer=lambda shape, dtype: tf.broadcast_to(list(FEATURES.values()), shape),
            trainable=False,
            name="feature_weights",
        )
        self.built = True

    @classmethod
    def of(
        cls,
        facts: np.ndarray,
        num_entities: int,
        num_relations: int,
        concepts: np.ndarray | None = None,
        max_hops: int = rules.MAX_HOPS,
        seed: int = 0,
        mined: pd.DataFrame | None = None,
    ) -> "Structure":
        """Index distinct facts, and optionally rows of (entity, concept), and mine their rules.

        `mined` gives the rules instead, as another structure member's `rule_table`.
        """
        concepts = np.empty((0, 2), np.int32) if concepts is None else concepts
        index = FactIndex.of(facts, num_entities, num_relations)
        mined = rules.mine(facts, index, max_hops, seed) if mined is None else mined
        counts = traits(facts, concepts, num_entities, num_relations)
        shares, counts = affinities(counts, num_relations), counts.tocoo()
        sizes = len(facts), counts.shape[1], counts.nnz, shares.nnz, len(mined)
        self = cls(num_entities, num_relations, sizes)
        self.facts.keys.assign(index.keys)
        for table, matrix in ((self.traits, counts), (self.affinities, shares)):
            table.fill(matrix.row.astype(np.int64) * self.num_traits + matrix.col, matrix.data)
        self.rules.fill(mined["slot"].to_numpy(), mined.drop(columns="slot").to_numpy(np.float32))
        return self

    def rule_table(self) -> pd.DataFrame:
        """The rules, as `rules.mine` gives them."""
        table = pd.DataFrame(self.rules.rows.numpy(), columns=[*rules.HOPS, "confidence"])
        table.insert(0, "slot", self.rules.keys.numpy())
        return table.astype(dict.fromkeys(rules.HOPS, int))

    def score_all(self, anchors: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        weights, size = tf.gather(read(self.feature_weights), slots), tf.shape(anchors)[1]
        by_slot = tf.einsum("fgn,gf->gn", self._by_slot(slots), weights[:, : len(SLOT_FEATURES)])
        keys, values = self._by_pair(tf.reshape(anchors, [-1]), tf.repeat(slots, size))
        groups = keys // (tf.cast(size, tf.int64) * self.num_entities)
        extra = tf.reduce_sum(values * tf.gather(weights, groups), 1)
        scores = tf.reshape(tf.tile(by_slot, [1, size]), [-1])
        scores = tf.tensor_scatter_nd_add(scores, keys[:, None], extra)
        return tf.reshape(scores, [tf.shape(anchors)[0], size, self.num_entities])

    def score_answers(self, anchors: tf.Tensor, slots: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        slots = tf.repeat(slots, tf.shape(anchors)[1])
        features = self.features(tf.reshape(anchors, [-1]), slots, tf.reshape(answers, [-1, 1]))
        scores = tf.reduce_sum(features[..., 0] * tf.gather(read(self.feature_weights), slots), 1)
        return tf.reshape(scores, tf.shape(anchors))

    def features(self, anchors: tf.Tensor, slots: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        """For flat questions and candidates [questions, n]: [questions, features, n]."""
        distinct, which = tf.unique(slots)
        by_slot = tf.reshape(self._by_slot(distinct), [len(SLOT_FEATURES), -1])
        by_slot = tf.gather(by_slot, self._pair_key(which[:, None], candidates), axis=1)
        by_slot = tf.pad(
            tf.transpose(by_slot, [1, 0, 2]), [[0, 0], [0, len(PAIR_FEATURES)], [0, 0]]
        )
        keys, values = self._by_pair(anchors, slots)
        wanted = self._pair_key(tf.range(tf.size(anchors))[:, None], candidates)
        # The keys are distinct and come first, so a wanted key that is absent numbers past them.
        places = tf.unique(tf.concat([keys, tf.reshape(wanted, [-1])], 0)).idx[tf.size(keys) :]
        places = tf.reshape(tf.minimum(places, tf.size(keys)), tf.shape(wanted))
        by_pair = tf.gather(tf.pad(values, [[0, 1], [0, 0]]), places)
        return by_slot + tf.linalg.matrix_transpose(by_pair)

    def apply_rules(self, anchors: tf.Tensor, slots: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each path that a rule finds: its question, body, confidence and entities."""
        asked, places = self.rules.find(tf.cast(slots, tf.int64), 1)
        found = tf.gather(read(self.rules.rows), places)
        bodies, confidence = tf.cast(found[:, :-1], tf.int32), found[:, -1]
        walks, paths = rules.walk(self.facts, tf.gather(anchors, asked), bodies)
        return *(tf.gather(part, walks) for part in (asked, bodies, confidence)), paths

    @tf.function(input_signature=[IDS], autograph=False)  # traced once, since that is slow
    def _by_slot(self, slots: tf.Tensor) -> tf.Tensor:
        """The slot features of every entity: [features, slots, entities]."""
        rows, places = self.affinities.find(
            tf.cast(slots, tf.int64) * self.num_traits, self.num_traits
        )
        columns = tf.cast(tf.gather(read(self.affinities.keys), places) % self.num_traits, tf.int32)
        shares = tf.gather(read(self.affinities.rows), places)
        shares = tf.scatter_nd(
            tf.stack([columns, rows], 1), shares, [self.num_traits, tf.size(slots)]
        )
        own = tf.one_hot(slots, self.num_traits, axis=0)
        is_slot = tf.cast(tf.range(self.num_traits)[:, None] < 2 * self.num_relations, tf.float32)

        keys = read(self.traits.keys)
        pairs = tf.stack([keys // self.num_traits, keys % self.num_traits], 1)

        def per_entity(values: tf.Tensor, by_trait: list[tf.Tensor]) -> list[tf.Tensor]:
            held = tf.SparseTensor(pairs, values, [self.num_entities, self.num_traits])
            sums = tf.transpose(tf.sparse.sparse_dense_matmul(held, tf.concat(by_trait, 1)))
            return [sums[:-1], sums[-1:]]

        counts = read(self.traits.rows)
        count, degree = per_entity(counts, [own, is_slot])
        total, num_traits = per_entity(
            tf.ones_like(counts), [shares * (1 - own), tf.ones_like(is_slot)]
        )
        fills = tf.sign(count)
        concept = tf.math.log(1e-3 + total / tf.maximum(num_traits - fills, 1))
        degree = tf.broadcast_to(_log_degree(degree), tf.shape(count))
        return tf.stack([fills, tf.math.log1p(count), concept, degree])

    @tf.function(input_signature=[IDS, IDS], autograph=False)
    def _by_pair(self, anchors: tf.Tensor, slots: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Distinct keys of (question, candidate), and what each adds to the slot features."""
        asked, bodies, confidence, paths = self.apply_rules(anchors, slots)
        is_link = bodies[:, 1] == rules.END
        rows, link_slots, linked = self.facts.neighbours(anchors)
        parts = [
            self._pair_key(tf.range(tf.size(anchors)), anchors),
            self._pair_key(rows, linked),
            self._pair_key(asked, paths[:, -1]),
        ]
        keys, places = tf.unique(tf.concat(parts, 0))
        at_self, at_link, at_path = tf.split(places, [tf.size(part) for part in parts], num=3)

        def total(values: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(tf.cast(values, tf.float32), at, tf.size(keys))

        def best(values: tf.Tensor) -> tf.Tensor:
            top = tf.maximum(tf.math.unsorted_segment_max(values, at_path, tf.size(keys)), 0)
            return tf.math.log1p(top / (1 - top) / rules.MIN_CONFIDENCE)

        # A known answer loses its own fact from its counts.
        is_known = link_slots == tf.gather(slots, rows)
        count = self.facts.count(linked[is_known], tf.bitwise.bitwise_xor(link_slots[is_known], 1))
        count, at_known = tf.cast(count, tf.float32), at_link[is_known]
        by_path = tf.where(is_link, 0.0, confidence)
        nothing = tf.zeros_like(keys, tf.float32)
        values = [
            -total(count == 1, at_known),
            total(tf.math.log(count) - tf.math.log1p(count), at_known),
            nothing,
            nothing,
            total(tf.ones_like(at_self), at_self),
            tf.sign(total(~is_known, at_link)),
            best(confidence - by_path),
            best(by_path),
            tf.math.log1p(total(by_path, at_path) / rules.MIN_CONFIDENCE),
        ]
        return keys, tf.stack(values, 1)

    def _pair_key(self, rows: tf.Tensor, entities: tf.Tensor) -> tf.Tensor:
        return tf.cast(rows, tf.int64) * self.num_entities + tf.cast(entities, tf.int64)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sizes": list(self.sizes)}


def _log_degree(degree: tf.Tensor) -> tf.Tensor:
    # An entity with no facts counts as having one: it must not stand out for being held out.
    return tf.math.log(tf.maximum(degree, 1))
