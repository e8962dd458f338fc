"""The base of the members that reason from which entities are alike."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy import sparse

from kge_keras.graph import triples
from kge_keras.graph.similarity import largest
from kge_keras.model.fact_index import FactIndex, Ids, SparseMatrix
from kge_keras.model.members.linear import IDS
from kge_keras.model.members.sparse import Sparse
from kge_keras.model.newcomers import Newcomers, view
from kge_keras.recipes import Likeness

# How a measure of likeness speaks for a candidate.
ROUTES = (
    "direct",  # it is like the anchor
    "vote",  # those who are like the anchor have it as their answer
    "sibling",  # it is like the anchor's known answers
    "then_link",  # it is linked to one who is like the anchor
    "link_then",  # it is like one who is linked to the anchor
)
FAINT = 0.05  # evidence grows in step with a sum up to this, and then with its logarithm
ALL, CLOSEST, CLOSEST_TO = range(3)  # the three lists that each entity has for a measure


class Evidence(NamedTuple):
    """Flat entries, each of which adds to one feature of one candidate."""

    rows: tf.Tensor
    candidates: tf.Tensor
    features: tf.Tensor
    amounts: tf.Tensor


def routes(measures: Iterable[str], chosen: Sequence[str] = ROUTES) -> dict[str, float]:
    return {f"{measure}_{route}": 0.1 for route in chosen for measure in measures}


class Lookalikes(Sparse, abstract=True):
    """Stores each entity's most similar others, by each of some `MEASURES`, and the facts.

    Its first features are the `routes` of those. A training fact is not its own evidence, since
    no entity is on its own lists.
    """

    MEASURES: ClassVar[tuple[str, ...]]
    ROUTES: ClassVar[tuple[str, ...]] = ROUTES

    def __init__(
        self, num_entities: int, num_relations: int, sizes: list, limits: Any = (), **kwargs: Any
    ) -> None:
        super().__init__(num_entities, num_relations, sizes, **kwargs)
        self.limits = Likeness(**dict(limits))
        self.facts = FactIndex(self.sizes[0], num_entities, num_relations)
        self.lists = SparseMatrix(self.sizes[1], len(self.MEASURES) * num_entities)

    @staticmethod
    def listed(
        measures: Sequence[sparse.csr_array], limits: Likeness, first: int = 0
    ) -> sparse.coo_array:
        """The content of `lists`, from each measure's matrix of likeness. The entities before
        `first` get no closest, since their rows are incomplete."""
        is_whole = np.arange(measures[0].shape[0])[:, None] >= first
        closest = [largest(own.multiply(is_whole), limits.closest).power(2) for own in measures]
        # A list's entries share out one vote, or less where even the closest are far.
        closest = [own.multiply(1 / (own.sum(axis=1) + FAINT)[:, None]) for own in closest]
        parts = measures, closest, [own.T for own in closest]
        return sparse.vstack([sparse.hstack(own) for own in parts], "coo", np.float32)

    def with_newcomers(self, new: Newcomers, given: dict[str, tf.Tensor]) -> Self:
        """`given` may have the keys and the amounts of more `lists`, for all entities."""
        own = {"num_entities": new.total, "facts": new.added_to(self.facts)}
        none = tf.zeros([0], tf.int64), tf.zeros([0])
        keys, amounts = (given["keys"], given["amounts"]) if "keys" in given else none
        lists = view(self.lists, keys=keys, rows=amounts, width=len(self.MEASURES) * new.total)
        more = view(self, lists=lists, **own)

        def both(ids: Ids, which: int) -> tuple[tf.Tensor, ...]:
            parts = zip(self._listed(ids, which), more._listed(ids, which), strict=True)
            return tuple(tf.concat(part, 0) for part in parts)

        return view(self, _listed=both, **own)

    def evidence(self, anchors: Ids, directed: Ids) -> Iterator[Evidence]:
        def route(
            name: str, rows: tf.Tensor, ids: Ids, measures: Ids, amounts: tf.Tensor
        ) -> Evidence:
            return Evidence(
                rows, ids, self.ROUTES.index(name) * len(self.MEASURES) + measures, amounts
            )

        def onward(name: str, found: tuple, steps: tf.Tensor, ids: Ids) -> Evidence:
            rows, _, measures, amounts = (tf.gather(own, steps) for own in found)
            return route(name, rows, ids, measures, amounts)

        def alike(name: str, rows: tf.Tensor, ids: Ids, which: int) -> Evidence:
            steps, *found = self._listed(ids, which)
            return route(name, tf.gather(rows, steps), *found)

        most = self.limits.fan_out
        yield route("direct", *self._listed(anchors, ALL))
        closest = self._listed(anchors, CLOSEST)
        asked = closest[1], tf.gather(directed, closest[0])
        yield onward("vote", closest, *self.facts.answers(*asked, 8 * most))
        yield alike("sibling", *self.facts.answers(anchors, directed), CLOSEST_TO)
        if "then_link" in self.ROUTES:
            yield onward("then_link", closest, *self.facts.neighbours(closest[1], most)[::2])
            yield alike("link_then", *self.facts.neighbours(anchors, most)[::2], CLOSEST_TO)

    def witness(self, question: np.ndarray, route: str, measure: int) -> tuple | None:
        """The two entities whose likeness counts most along a route, and the fact that it uses."""
        anchor, directed, answer = question
        if route == "direct":
            return anchor, answer, question[None][:0]
        if route in ("sibling", "link_then"):  # these are the other two, seen from the answer
            anchor, directed, answer = answer, directed ^ 1, anchor
        _, alike, measures, amounts = (
            own.numpy() for own in self._listed(tf.constant([anchor]), CLOSEST)
        )
        _, along, linked = (own.numpy() for own in self.facts.neighbours(tf.constant([answer])))
        if route in ("vote", "sibling"):
            along, linked = (own[along == directed ^ 1] for own in (along, linked))
        amounts = amounts * (measures == measure) * np.isin(alike, linked)
        if not amounts.any():
            return None
        at = np.flatnonzero(linked == alike[amounts.argmax()])[:1]
        return anchor, linked[at[0]], triples(np.array([answer]), along[at], linked[at])

    def _listed(self, ids: Ids, which: int) -> tuple[tf.Tensor, ...]:
        """Each entry on those entities' lists: whose, the other entity, the measure, the amount."""
        lists = tf.where(ids < self.num_entities, ids + which * self.num_entities, -1)
        rows, columns, amounts = self.lists.entries(lists)
        return rows, columns % self.num_entities, columns // self.num_entities, amounts

    @tf.function(input_signature=[IDS, IDS], autograph=False)  # traced once, since that is slow
    def _of_pairs(self, anchors: Ids, directed: Ids) -> tuple[tf.Tensor, tf.Tensor]:
        rows, ids, features, amounts = (
            tf.concat(own, 0) for own in zip(*self.evidence(anchors, directed), strict=True)
        )
        keys, places = tf.unique(self.key(rows, ids))
        shape = [tf.size(keys), len(self.FEATURES)]
        sums = tf.scatter_nd(tf.stack([places, features], 1), amounts, shape)
        return keys, tf.math.log(1 + sums / FAINT)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "limits": vars(self.limits).copy()}
