"""The shape of each relation, as the facts show it: how often they break each constraint."""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kge_keras.graph.directed import HEAD, TAIL
from kge_keras.graph.splits import is_among
from kge_keras.graph.type_features import crossed, type_features

MAX_EXCEPTIONS = 0.05  # the share of a relation's facts that may break a constraint which holds
RARE = 0.2  # a concept is foreign to an end that it fills this often, beside its share of all
NAMED, MIN_NAMED = (
    3,
    0.1,
)  # concepts that are named for a directed relation, and the share that each must have
MAIN_TYPES = 4  # by which an entity's concept is judged
UNSEEN = 0.5  # added to the seen and the expected count, so that a few facts prove little
UNTANGLINGS = 5  # rounds in which the facts that make cycles are sought
# The paths that are kept to find cycles: their length, their number for each fact, and in all.
MAX_DEPTH, PATHS_PER_FACT, MAX_PATHS = 32, 50, 5_000_000


class Schema:
    """Measures distinct rows of (head, relation, tail), with rows of (entity, concept).

    `second_values`, `mutual`, `loops` and `cyclic` count the facts that break a constraint.
    """

    def __init__(
        self, facts: np.ndarray, concepts: np.ndarray, num_entities: int, num_relations: int
    ) -> None:
        self.facts, self.num_entities, self.num_relations = facts, num_entities, num_relations
        self.types = type_features(facts, concepts, num_entities, num_relations)
        self._is_loop = facts[:, 0] == facts[:, 2]
        self._is_mutual = is_among(facts[:, ::-1], facts, num_entities, num_relations)
        self._is_mutual &= ~self._is_loop
        self.sizes = self._by_relation(np.ones(len(facts), bool))
        self.loops, self.mutual = map(self._by_relation, (self._is_loop, self._is_mutual))

    @cached_property
    def second_values(self) -> np.ndarray:
        """For each directed relation, the facts whose question has another answer too."""
        counts = self._fillers.T
        # An entity fills a directed relation once for each answer that it has in the opposite one.
        return (counts * (counts > 1)).sum(axis=0)[np.arange(counts.shape[1]) ^ 1].astype(int)

    @property
    def cyclic(self) -> np.ndarray:
        """For each relation, about how many facts would have to go to leave no cycle."""
        return self._hierarchy[0]

    @cached_property
    def closing(self) -> np.ndarray:
        """The triples that would close a cycle of three or more facts in an acyclic relation."""
        _, edges, relations, entities = self._hierarchy
        room = self.sizes * min(PATHS_PER_FACT, MAX_PATHS / max(1, len(self.facts)))
        reached = frontier = edges
        for _ in range(1, MAX_DEPTH):
            room = room - np.bincount(relations, frontier @ edges.sum(axis=1), len(room))
            frontier = (_rows_times(frontier, room[relations] >= 0) @ edges).sign() > reached
            if not frontier.nnz:
                break
            reached = reached + frontier
        starts, ends = (reached > edges).nonzero()
        return np.column_stack([entities[ends], relations[starts], entities[starts]])

    @cached_property
    def main_types(self) -> tuple[np.ndarray, np.ndarray]:
        """Each entity's weightiest types, and their shares: both [entities, MAIN_TYPES]."""
        own = self._weights.tocoo()
        order = np.lexsort((own.col, -own.data, own.row))
        places = np.arange(own.nnz) - self._weights.indptr[own.row]
        kept, at = order[places < MAIN_TYPES], places[places < MAIN_TYPES]
        ids = np.zeros((self.num_entities, MAIN_TYPES), np.int64)
        weights = np.zeros(ids.shape, np.float32)
        ids[own.row[kept], at], weights[own.row[kept], at] = own.col[kept], own.data[kept]
        return ids, weights / np.maximum(weights.sum(1, keepdims=True), 1e-9)

    @cached_property
    def seen(self) -> sparse.csr_array:
        """[directed, types]: each fact, shared out among its filler's other types."""
        fills, others = self._fillers.T, self._weights.sum(axis=1) - 1
        fills = _rows_times(fills, (others > 0) / np.maximum(others, 1))
        together = crossed(fills, self._weights)
        own = sparse.diags_array(fills.sum(axis=0), shape=together.shape)
        return (together - own).maximum(0).tocsr()

    @property
    def expected(self) -> tuple[np.ndarray, np.ndarray]:
        """Factors by row and by column, whose product is `seen` if any entity fills any end."""
        return self.seen.sum(axis=1), self.seen.sum(axis=0) / max(1, self.seen.sum())

    @property
    def rates(self) -> np.ndarray:
        """[directed, 4]: the chance that a true fact is a second value, the reverse of a known
        fact, a loop, or the last link of a cycle. None is ever 0."""
        by_relation = np.column_stack([self.mutual, self.loops, self.cyclic, self.sizes])
        *counts, sizes = np.repeat(by_relation, 2, axis=0).T
        return (np.column_stack([self.second_values, *counts]) + 1) / (sizes[:, None] + 1)

    @cached_property
    def strays(self) -> np.ndarray:
        """By directed relation, the facts whose filler's concept hardly ever fills it."""
        fills = self._fillers.T.tocoo()
        (by_directed, by_type), directed = self.expected, fills.col[:, None]
        types, shares = (part[fills.row] for part in self.main_types)
        seen = self.seen[np.repeat(directed, MAIN_TYPES), types.ravel()].reshape(types.shape)
        is_rare = seen + UNSEEN < RARE * (by_directed[directed] * by_type[types] + UNSEEN)
        is_stray = (shares * (is_rare & (types != directed))).sum(axis=1) > 0.5
        return np.bincount(fills.col, fills.data * is_stray, fills.shape[1])

    def concepts(self, directed: int) -> np.ndarray:
        """The given concepts that are commonest among a directed relation's fillers."""
        return _commonest(self.seen[[directed]].toarray()[0, 2 * self.num_relations :])

    def examples(self, directed: int) -> list[int]:
        """The most frequent filler, for each of the commonest main types among them."""
        fills = self._fillers[[directed]]
        types = self.main_types[0][fills.indices, 0]
        commonest = _commonest(np.bincount(types, fills.data))
        return [fills.indices[np.argmax(fills.data * (types == own))] for own in commonest]

    def constraints(self, relation: int) -> dict[str, float]:
        """Those that hold, each with the share of the relation's facts that break it."""
        size = self.sizes[relation]
        broken = {
            "one tail": self.second_values[2 * relation + TAIL],
            "one head": self.second_values[2 * relation + HEAD],
            "symmetric": size - self.mutual[relation] - self.loops[relation],
            "asymmetric": self.mutual[relation],
            "irreflexive": self.loops[relation],
            "acyclic": self.cyclic[relation],
        }
        return {name: float(n / size) for name, n in broken.items() if n <= MAX_EXCEPTIONS * size}

    def _by_relation(self, chosen: np.ndarray) -> np.ndarray:
        return np.bincount(self.facts[chosen, 1], minlength=self.num_relations)

    @cached_property
    def _fillers(self) -> sparse.csr_array:
        return self.types[:, : 2 * self.num_relations].T.tocsr()

    @cached_property
    def _weights(self) -> sparse.csr_array:
        """`types`, with an entity's given concepts weighing as much as all of its facts."""
        num_directed = 2 * self.num_relations
        fills, given = self.types[:, :num_directed], self.types[:, num_directed:]
        each = np.maximum(fills.sum(axis=1), 1) / np.maximum(given.sum(axis=1), 1)
        return sparse.hstack([fills, _rows_times(given, each)], "csr", np.float64)

    @cached_property
    def _hierarchy(self) -> tuple[np.ndarray, sparse.csr_array, np.ndarray, np.ndarray]:
        """`cyclic`, the other facts of the acyclic relations as edges, and each node's relation
        and entity."""
        heads, relations, tails = self.facts[~self._is_loop & ~self._is_mutual].astype(np.int64).T
        keys = relations * self.num_entities + np.stack([heads, tails])
        nodes, ends = np.unique(keys, return_inverse=True)
        starts, stops = ends.reshape(2, -1)

        def edges(chosen: np.ndarray) -> sparse.csr_array:
            places = starts[chosen], stops[chosen]
            return sparse.csr_array((np.ones(len(places[0])), places), (len(nodes), len(nodes)))

        # One wrong fact can tie much of a hierarchy into a knot. So the facts that lead furthest
        # back, from where edges gather to where they start, are taken out a few at a time.
        tangled, leads_back = np.ones(len(starts), bool), np.zeros(len(starts), bool)
        level = edges(tangled).sum(axis=0) - edges(tangled).sum(axis=1)
        level = np.argsort(np.argsort(level, kind="stable"))
        drop = level[starts] - level[stops]
        for share in (*[MAX_EXCEPTIONS / UNTANGLINGS] * UNTANGLINGS, 1):
            if not tangled.any():
                break
            knot = connected_components(edges(tangled), connection="strong")[1]
            tangled &= knot[starts] == knot[stops]
            back = np.flatnonzero(tangled & (drop > 0))
            turn = pd.Series(-drop[back]).groupby(relations[back]).rank("first").to_numpy() - 1
            worst = back[turn < share * self.sizes[relations[back]]]
            leads_back[worst], tangled[worst] = True, False
        cyclic = self.mutual + np.bincount(relations[leads_back], minlength=self.num_relations)
        is_acyclic = cyclic <= MAX_EXCEPTIONS * self.sizes
        kept = edges(is_acyclic[relations] & ~leads_back)
        return cyclic, kept, *np.divmod(nodes, self.num_entities)


def _commonest(counts: np.ndarray) -> np.ndarray:
    order = np.argsort(-counts, kind="stable")[:NAMED]
    return order[counts[order] > min(MIN_NAMED * counts.sum(), counts.max(initial=0) / 2)]


def _rows_times(matrix: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    return (sparse.diags_array(factors.astype(np.float64)) @ matrix).tocsr()
