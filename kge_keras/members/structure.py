"""A member that reads the training facts directly, with no embedding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.graph.schema import Schema
from kge_keras.graph.splits import distinct
from kge_keras.graph.traits import affinities
from kge_keras.members import rules
from kge_keras.members.base import Member, read
from kge_keras.members.constraints import VIOLATIONS, Constraints
from kge_keras.members.fact_index import FactIndex, SparseMatrix, Table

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
FEATURES = SLOT_FEATURES | PAIR_FEATURES | dict.fromkeys(VIOLATIONS, 0.5)
# Those that do not depend on the question's own entity.
BY_SLOT = [list(FEATURES).index(name) for name in (*SLOT_FEATURES, *VIOLATIONS[:2])]
IDS = tf.TensorSpec([None], tf.int32)


class Structure(Member):
    """Scores a weighted sum of `FEATURES`, with weights for each slot. Make one with `of`.

    A training fact is scored as if it had been held out, so that it is not its own evidence.
    Everything but the weights is stored sparsely.
    """

    def __init__(
        self, num_entities: int, num_relations: int, sizes: Sequence[int], **kwargs: Any
    ) -> None:
        super().__init__(num_entities, num_relations, **kwargs)
        self.sizes = [int(size) for size in sizes]
        num_facts, num_traits, num_held, num_fillers, num_affinities, num_rules = self.sizes[:6]
        self.constraints = Constraints(num_entities, num_relations, *self.sizes[6:])
        self.facts = FactIndex(num_facts, num_entities, num_relations)
        self.fillers = SparseMatrix(num_fillers, num_entities)  # [slots, entities]: how often
        self.affinities = SparseMatrix(num_affinities, num_traits)  # [slots, traits]
        # Each trait that is held, and its bearer. Then each entity's numbers of traits and facts.
        self.held, self.bearers = (
            self.add_weight((num_held,), "zeros", "int64", trainable=False, name=name)
            for name in ("held", "bearers")
        )
        self.totals = self.add_weight((2, num_entities), "zeros", trainable=False, name="totals")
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
        """Index facts, and optionally rows of (entity, concept), and mine their rules.

        `mined` gives the rules instead, as another structure member's `rule_table`.
        """
        concepts = np.empty((0, 2), np.int32) if concepts is None else concepts
        facts = distinct(np.asarray(facts), num_entities, num_relations)
        index = FactIndex.of(facts, num_entities, num_relations)
        mined = rules.mine(facts, index, max_hops, seed) if mined is None else mined
        schema = Schema(facts, concepts, num_entities, num_relations)
        counts, constraints = schema.traits, Constraints.of(schema)
        shares, fillers = affinities(counts, num_relations), counts[:, : 2 * num_relations].T
        sizes = len(facts), counts.shape[1], counts.nnz, fillers.nnz, shares.nnz, len(mined)
        self = cls(num_entities, num_relations, [*sizes, *constraints.sizes])
        self.constraints.set_weights(constraints.get_weights())
        self.facts.keys.assign(index.keys)
        self.fillers.store(fillers.tocoo())
        self.affinities.store(shares)
        self.held.assign(counts.indices)
        self.bearers.assign(counts.tocoo().row)
        self.totals.assign(np.stack([np.diff(counts.indptr), fillers.sum(axis=0)]))
        self.rules.fill(mined["slot"].to_numpy(), mined.drop(columns="slot").to_numpy(np.float32))
        return self

    def load_own_variables(self, store: Any) -> None:
        stored = {key: store[key][...] for key in store.keys()}  # noqa: SIM118
        # In format 1 the violations had no weights. At 0, such a model answers as it did.
        weights = stored[last := max(stored)]
        stored[last] = np.pad(weights, ((0, 0), (0, len(FEATURES) - weights.shape[1])))
        super().load_own_variables(stored)

    def rule_table(self) -> pd.DataFrame:
        """The rules, as `rules.mine` gives them."""
        table = pd.DataFrame(self.rules.rows.numpy(), columns=[*rules.HOPS, "confidence"])
        table.insert(0, "slot", self.rules.keys.numpy())
        return table.astype(dict.fromkeys(rules.HOPS, int))

    def score_all(self, anchors: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        shape, flat_slots = tf.shape(anchors), tf.repeat(slots, tf.shape(anchors)[1])
        asked = tf.unique(slots).y
        weights = tf.gather(read(self.feature_weights), asked)
        own = [weights[:, column, None] for column in BY_SLOT]
        by_slot = sum(w * feature for w, feature in zip(own, self._by_slot(asked), strict=True))
        anchors, slots, repeats = self._distinct(tf.reshape(anchors, [-1]), flat_slots)
        places = tf.unique(slots).idx
        keys, values = self._by_pair(anchors, slots)
        weights = tf.gather(weights, tf.gather(places, keys // self.num_entities))
        scores = tf.reshape(tf.gather(by_slot, places), [-1])
        scores = tf.tensor_scatter_nd_add(scores, keys[:, None], tf.reduce_sum(values * weights, 1))
        scores = tf.gather(tf.reshape(scores, [-1, self.num_entities]), repeats)
        return tf.reshape(scores, [shape[0], shape[1], self.num_entities])

    def score_answers(self, anchors: tf.Tensor, slots: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        slots = tf.repeat(slots, tf.shape(anchors)[1])
        features = self.features(tf.reshape(anchors, [-1]), slots, tf.reshape(answers, [-1, 1]))
        scores = tf.reduce_sum(features[..., 0] * tf.gather(read(self.feature_weights), slots), 1)
        return tf.reshape(scores, tf.shape(anchors))

    def features(self, anchors: tf.Tensor, slots: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        """For flat questions and candidates [questions, n]: [questions, features, n]."""
        asked, which = tf.unique(slots)
        wanted = self._pair_key(which[:, None], candidates)
        by_slot = [tf.zeros_like(wanted, tf.float32)] * len(FEATURES)
        for column, own in zip(BY_SLOT, self._by_slot(asked), strict=True):
            by_slot[column] = tf.gather(tf.reshape(own, [-1]), wanted)
        anchors, slots, repeats = self._distinct(anchors, slots)
        keys, values = self._by_pair(anchors, slots)
        wanted = self._pair_key(repeats[:, None], candidates)
        # The keys are distinct and come first, so a wanted key that is absent numbers past them.
        places = tf.unique(tf.concat([keys, tf.reshape(wanted, [-1])], 0)).idx[tf.size(keys) :]
        places = tf.reshape(tf.minimum(places, tf.size(keys)), tf.shape(wanted))
        by_pair = tf.gather(tf.pad(values, [[0, 1], [0, 0]]), places)
        return tf.stack(by_slot, 1) + tf.linalg.matrix_transpose(by_pair)

    def apply_rules(
        self, anchors: tf.Tensor, slots: tf.Tensor, min_confidence: float = 0.0
    ) -> tuple[tf.Tensor, ...]:
        """Each path that a rule finds: its question, body, confidence and entities."""
        asked, places = self.rules.find(tf.cast(slots, tf.int64), 1)
        found = tf.gather(read(self.rules.rows), places)
        if min_confidence:
            asked, found = (part[found[:, -1] >= min_confidence] for part in (asked, found))
        bodies, confidence = tf.cast(found[:, :-1], tf.int32), found[:, -1]
        walks, paths = rules.walk(self.facts, tf.gather(anchors, asked), bodies)
        return *(tf.gather(part, walks) for part in (asked, bodies, confidence)), paths

    @tf.function(input_signature=[IDS], autograph=False)  # traced once, since that is slow
    def _by_slot(self, slots: tf.Tensor) -> list[tf.Tensor]:
        """Each slot feature of every entity: [slots, entities]."""
        shares = self.affinities.dense_rows(slots)
        shares = tf.transpose(shares * (1 - tf.one_hot(slots, self.affinities.width)))
        total = tf.sparse.segment_sum(
            shares, read(self.held), read(self.bearers), num_segments=self.num_entities
        )
        count, (num_traits, degree) = self.fillers.dense_rows(slots), tf.unstack(read(self.totals))
        fills = tf.sign(count)
        concept = tf.math.log(1e-3 + tf.transpose(total) / tf.maximum(num_traits - fills, 1))
        # An entity with no facts counts as having one: it must not stand out for being held out.
        degree = tf.broadcast_to(tf.math.log(tf.maximum(degree, 1)), tf.shape(count))
        second_value = self.constraints.rates(tf.bitwise.bitwise_xor(slots, 1))[0]
        violations = [self.constraints.wrong_concepts(slots), fills * second_value[:, None]]
        return [fills, tf.math.log1p(count), concept, degree, *violations]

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
            self._pair_key(*self.constraints.closing.answers(anchors, slots)),
        ]
        keys, places = tf.unique(tf.concat(parts, 0))
        sizes = [tf.size(part) for part in parts]
        at_self, at_link, at_path, at_cycle = tf.split(places, sizes, num=len(parts))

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
        own_fill, itself = total(count == 1, at_known), total(tf.ones_like(at_self), at_self)
        opposite = tf.bitwise.bitwise_xor(slots, 1)
        is_reversed = total(link_slots == tf.gather(opposite, rows), at_link) * (1 - itself)
        # Asked from the other end, the candidate is the one that would get a second value.
        second_value, reverse, loop, cycle = self.constraints.rates(
            tf.gather(opposite, keys // self.num_entities)
        )
        values = [
            -own_fill,
            total(tf.math.log(count) - tf.math.log1p(count), at_known),
            nothing,
            nothing,
            itself,
            tf.sign(total(~is_known, at_link)),
            best(confidence - by_path),
            best(by_path),
            tf.math.log1p(total(by_path, at_path) / rules.MIN_CONFIDENCE),
            nothing,
            -own_fill * second_value,
            is_reversed * reverse,
            itself * loop,
            total(tf.ones_like(at_cycle), at_cycle) * cycle,
        ]
        return keys, tf.stack(values, 1)

    def _distinct(self, anchors: tf.Tensor, slots: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each question once, and where each one went: those about hubs cost most, and recur."""
        keys, repeats = tf.unique(self._pair_key(slots, anchors))
        slots, anchors = keys // self.num_entities, keys % self.num_entities
        return tf.cast(anchors, tf.int32), tf.cast(slots, tf.int32), repeats

    def _pair_key(self, rows: tf.Tensor, entities: tf.Tensor) -> tf.Tensor:
        return tf.cast(rows, tf.int64) * self.num_entities + tf.cast(entities, tf.int64)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sizes": list(self.sizes)}
