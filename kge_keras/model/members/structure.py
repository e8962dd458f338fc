"""A member that reads the training facts directly, with no embedding."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.graph import Renumbering, Schema, distinct
from kge_keras.graph.type_features import affinities
from kge_keras.model.constraints import VIOLATIONS, Constraints, columns
from kge_keras.model.fact_index import (
    FactIndex,
    Ids,
    SparseMatrix,
    Stored,
    Table,
    inverse,
    ranges,
    read,
)
from kge_keras.model.member import Context
from kge_keras.model.members import rules
from kge_keras.model.members.linear import IDS
from kge_keras.model.members.sparse import Sparse
from kge_keras.model.newcomers import Newcomers, view
from kge_keras.recipes import Rules

# What is known of a candidate, and how much each feature counts before fitting.
FEATURES = {
    "fills": 0.0,  # it already answers some question of this directed relation
    "how_often": 0.0,  # log(1 + the number of such questions)
    "concept": 0.0,  # log of how often entities with its other types fill this directed relation
    "degree": 0.0,  # log of its number of facts
    "itself": -3.0,  # it is the question's own entity
    "linked": 0.0,  # another relation links the two, in either direction
    "link_rule": 1.0,  # the confidence of the best rule with such a link as its body
    "path_rule": 0.5,  # the same for a path of two or three facts
    "path_total": 0.0,  # the confidences summed over all such paths
} | dict.fromkeys(VIOLATIONS, 0.5)
MIN_PROMISE = 0.2
Features = dict[str, tf.Tensor]


class Structure(Stored, Sparse):
    """Scores a sum of `FEATURES`, weighted by directed relation. Make one with `of`.

    A training fact is scored as if it had been held out, so that it is not its own evidence.
    Everything but the weights is stored sparsely.
    """

    FEATURES, explains, holds_out = FEATURES, True, True
    constraints: Constraints

    def __init__(
        self, num_entities: int, num_relations: int, sizes: list, limits: Any = (), **kwargs: Any
    ) -> None:
        super().__init__(num_entities, num_relations, sizes, **kwargs)
        self.limits = Rules(**dict(limits))
        num_facts, num_types, num_held, num_fillers, num_affinities, num_rules = self.sizes[:6]
        self.constraints = Constraints(num_entities, num_relations, self.sizes[6:])
        self.facts = FactIndex(num_facts, num_entities, num_relations)
        self.fillers = SparseMatrix(num_fillers, num_entities)  # [directed, entities]: how often
        self.affinities = SparseMatrix(num_affinities, num_types)  # [directed, types]
        # Each type that is held, and its bearer. Then each entity's numbers of types and facts.
        self.held, self.bearers = (
            self.add_weight((num_held,), "zeros", "int64", trainable=False, name=name)
            for name in ("held", "bearers")
        )
        self.totals = self.add_weight((2, num_entities), "zeros", trainable=False, name="totals")
        self.rules = Table(num_rules, (rules.MAX_HOPS + 1,))  # directed -> body, confidence
        self.add_feature_weights()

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
        limits: Rules | None = None,
        **kwargs: Any,
    ) -> Self:
        """Index facts, and optionally rows of (entity, concept), and mine their rules.

        `mined` gives the rules instead, as another structure member's `rule_table`.
        """
        concepts = np.empty((0, 2), np.int32) if concepts is None else concepts
        facts, limits = distinct(np.asarray(facts), num_entities, num_relations), limits or Rules()
        index = FactIndex.of_distinct(facts, num_entities, num_relations)
        mined = rules.mine(facts, index, max_hops, limits, seed) if mined is None else mined
        schema = Schema(facts, concepts, num_entities, num_relations)
        counts, constraints = schema.types, Constraints.of(schema)
        shares, fillers = affinities(counts, num_relations), counts[:, : 2 * num_relations].T
        sizes = len(facts), counts.shape[1], counts.nnz, fillers.nnz, shares.nnz, len(mined)
        every_size = [*sizes, *constraints.sizes]
        self = cls(num_entities, num_relations, every_size, asdict(limits), **kwargs)
        self.constraints.set_weights(constraints.get_weights())
        self.facts.keys.assign(index.keys)
        self.fillers.store(fillers.tocoo())
        self.affinities.store(shares)
        self.held.assign(counts.indices)
        self.bearers.assign(counts.tocoo().row)
        self.totals.assign(np.stack([np.diff(counts.indptr), fillers.sum(axis=0)]))
        self.rules.fill(mined["directed"].to_numpy(), mined.iloc[:, 1:].to_numpy(np.float32))
        return self

    @classmethod
    def create(cls, name: str, context: Context, mined: pd.DataFrame | None = None) -> Self:
        facts, concepts, sizes, recipe, _ = context
        hops, seed = recipe.max_hops, recipe.seed
        return cls.of(facts, *sizes, concepts, hops, seed, mined, recipe.rules, name=name)

    def warm_start(self, context: Context, old_ids: Renumbering) -> Self:
        """The rules whose relations remain are kept, unless the graph has changed much."""
        mined, paths = self.rule_table(), ["directed", *rules.HOPS]
        old = mined[paths].to_numpy()
        new = pd.Series(np.arange(len(old_ids.directed)), old_ids.directed)[old_ids.directed >= 0]
        new = new.reindex(old.ravel(), fill_value=rules.END).to_numpy().reshape(old.shape)
        mined[paths] = new
        mined = mined[((new >= 0) | (old == rules.END)).all(axis=1)]
        heir = self.create(self.name, context, None if old_ids.is_large else mined)
        return self.handed_to(heir, old_ids)

    def with_newcomers(self, new: Newcomers, given: dict[str, tf.Tensor]) -> Self:
        def dense_rows(directed: Ids) -> tf.Tensor:
            own = tf.gather(tf.transpose(new.fills), directed)
            return tf.concat([self.fillers.dense_rows(directed), own], 1)

        def at(directed: Ids, ids: Ids) -> tf.Tensor:
            places = tf.maximum(ids - new.num_known, 0) * new.fills.shape[1] + directed
            own = tf.gather(tf.reshape(new.fills, [-1]), places)
            return tf.where(ids < new.num_known, self.fillers.at(directed, ids), own)

        bearers, held = tf.unstack(tf.where(new.fills > 0), axis=1)
        totals = tf.reduce_sum([tf.sign(new.fills), new.fills], 2)
        return view(
            self,
            num_entities=new.total,
            facts=new.added_to(self.facts),
            constraints=self.constraints.with_newcomers(new),
            fillers=view(self.fillers, dense_rows=dense_rows, at=at),
            held=tf.concat([read(self.held), held], 0),
            bearers=tf.concat([read(self.bearers), bearers + new.num_known], 0),
            totals=tf.concat([read(self.totals), totals], 1),
        )

    def rule_table(self) -> pd.DataFrame:
        """The rules, as `rules.mine` gives them."""
        table = pd.DataFrame(self.rules.rows.numpy(), columns=[*rules.HOPS, "confidence"])
        table.insert(0, "directed", self.rules.keys.numpy())
        return table.astype(dict.fromkeys(rules.HOPS, int))

    def dense_scores(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        asked, places = tf.unique(directed)
        weights = tf.gather(read(self.feature_weights), asked)
        by_name = dict(zip(FEATURES, tf.unstack(weights[..., None], axis=1), strict=True))
        own = self._of_everyone(asked)
        return tf.gather(sum(by_name[name] * own[name] for name in FEATURES if name in own), places)

    def features(self, anchors: Ids, directed: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        (asked, rows), (entities, places) = tf.unique(directed), tf.unique(tf.reshape(ids, [-1]))
        places = rows[:, None] * tf.size(entities) + tf.reshape(places, tf.shape(ids))
        kinds = (tf.gather(tf.reshape(own, [-1]), places) for own in self._kinds(asked, entities))
        own = self._of_fillers(directed, ids, self.fillers.at(directed[:, None], ids), *kinds)
        return _stacked(own) + super().features(anchors, directed, ids, *prepared)

    def promise(self, anchors: Ids, directed: Ids, known: FactIndex) -> np.ndarray:
        rows, _, confidence, paths = self.apply_rules(anchors, directed, MIN_PROMISE)
        is_new = ~known.contains(paths[:, 0], tf.gather(directed, rows), paths[:, -1])
        best = tf.math.unsorted_segment_max(confidence[is_new], rows[is_new], len(anchors))
        return np.maximum(best, 0)

    def apply_rules(
        self, anchors: Ids, directed: Ids, min_confidence: float = 0.0
    ) -> tuple[tf.Tensor, ...]:
        asked, places = self.rules.find(tf.cast(directed, tf.int64), 1)
        found = tf.gather(read(self.rules.rows), places)
        if min_confidence:
            asked, found = (part[found[:, -1] >= min_confidence] for part in (asked, found))
        bodies, confidence = tf.cast(found[:, :-1], tf.int32), found[:, -1]
        anchors = tf.gather(anchors, asked)
        walks, paths = rules.walk(self.facts, anchors, bodies, self.limits.fan_out)
        return *(tf.gather(part, walks) for part in (asked, bodies, confidence)), paths

    @tf.function(input_signature=[IDS], autograph=False)  # traced once, since that is slow
    def _of_everyone(self, directed: Ids) -> Features:
        count = self.fillers.dense_rows(directed)
        return self._of_fillers(directed, None, count, *self._kinds(directed, None))

    def _of_fillers(self, directed: Ids, ids: Ids | None, *figures: tf.Tensor) -> Features:
        """The features that need no anchor, of candidates [directed, n] or of everyone."""
        count, affinity, wrong_concept = figures
        num_types, degree = tf.unstack(columns(self.totals, ids))
        fills, opposite = tf.sign(count), inverse(directed)
        return {
            "fills": fills,
            "how_often": tf.math.log1p(count),
            "concept": tf.math.log(1e-3 + affinity / tf.maximum(num_types - fills, 1)),
            # With no facts it counts as having one: it must not stand out for being held out.
            "degree": tf.broadcast_to(tf.math.log(tf.maximum(degree, 1)), tf.shape(count)),
            "wrong_concept": wrong_concept,
            "second_value": fills * self.constraints.rates(opposite)[0][:, None],
        }

    def _kinds(self, directed: Ids, entities: Ids | None) -> tuple[tf.Tensor, tf.Tensor]:
        """How well and how badly the types of these entities, or of all, suit each relation."""
        held, bearers, count = read(self.held), read(self.bearers), self.num_entities
        if entities is not None:
            ids, count = tf.cast(entities, tf.int64), tf.size(entities)
            starts = tf.searchsorted(bearers, ids)
            sizes = tf.cast(columns(self.totals, entities)[0], tf.int32)
            bearers, places = ranges(starts, starts + sizes)
            held = tf.gather(held, places)
        shares = self.affinities.dense_rows(directed)
        shares *= 1 - tf.one_hot(directed, self.affinities.width)
        total = tf.sparse.segment_sum(tf.transpose(shares), held, bearers, num_segments=count)
        return tf.transpose(total), self.constraints.wrong_concepts(directed, entities)

    @tf.function(input_signature=[IDS, IDS], autograph=False)
    def _of_pairs(self, anchors: Ids, directed: Ids) -> tuple[tf.Tensor, tf.Tensor]:
        """Distinct keys of (question, candidate), and what each adds to its `_of_fillers`."""
        asked, bodies, confidence, paths = self.apply_rules(anchors, directed)
        is_link = bodies[:, 1] == rules.END
        rows, link_directed, linked = self.facts.neighbours(anchors)
        parts = [
            self.key(tf.range(tf.size(anchors)), anchors),
            self.key(rows, linked),
            self.key(asked, paths[:, -1]),
            self.key(*self.constraints.closing.answers(anchors, directed)),
        ]
        keys, places = tf.unique(tf.concat(parts, 0))
        sizes = [tf.size(part) for part in parts]
        at_self, at_link, at_path, at_cycle = tf.split(places, sizes, num=len(parts))

        def total(values: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(tf.cast(values, tf.float32), at, tf.size(keys))

        def best(values: tf.Tensor) -> tf.Tensor:
            top = tf.maximum(tf.math.unsorted_segment_max(values, at_path, tf.size(keys)), 0)
            return tf.math.log1p(top / (1 - top) / self.limits.min_confidence)

        # A known answer loses its own fact from its counts.
        is_known = link_directed == tf.gather(directed, rows)
        count = self.facts.count(linked[is_known], inverse(link_directed[is_known]))
        count, at_known = tf.cast(count, tf.float32), at_link[is_known]
        by_path = tf.where(is_link, 0.0, confidence)
        own_fill, itself = total(count == 1, at_known), total(tf.ones_like(at_self), at_self)
        opposite = inverse(directed)
        is_reversed = total(link_directed == tf.gather(opposite, rows), at_link) * (1 - itself)
        # Asked from the other end, the candidate is the one that would get a second value.
        rates = self.constraints.rates(tf.gather(opposite, keys // self.num_entities))
        second_value, reverse, loop, cycle = rates
        values = {
            "fills": -own_fill,
            "how_often": total(tf.math.log(count) - tf.math.log1p(count), at_known),
            "itself": itself,
            "linked": tf.sign(total(~is_known, at_link)),
            "link_rule": best(confidence - by_path),
            "path_rule": best(by_path),
            "path_total": tf.math.log1p(total(by_path, at_path) / self.limits.min_confidence),
            "second_value": -own_fill * second_value,
            "reversed": is_reversed * reverse,
            "loop": itself * loop,
            "cycle": total(tf.ones_like(at_cycle), at_cycle) * cycle,
        }
        return keys, _stacked(values)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "limits": asdict(self.limits)}


def _stacked(features: Features) -> tf.Tensor:
    """Along the second axis, with zeros for those that are absent."""
    nothing = tf.zeros_like(features["fills"])
    return tf.stack([features.get(name, nothing) for name in FEATURES], 1)
