"""False triples of every kind, made from true ones."""

from collections.abc import Callable

import numpy as np

from kge_keras.graph.graph import Graph
from kge_keras.graph.splits import fact_keys

ATTEMPTS = 6  # to change a fact into a triple that is not known


class Corrupter:
    """Changes one part of each fact. What stays one of `known` is left out of the result."""

    def __init__(self, graph: Graph, known: np.ndarray, rng: np.random.Generator) -> None:
        self.graph, self.rng = graph, rng
        self._sizes = graph.sizes
        self._keys = np.sort(fact_keys(known, *self._sizes))
        # An end is 2r for the head of relation r, and 2r + 1 for its tail.
        ends = 2 * graph.train[:, 1:2].astype(np.int64) + [0, 1]
        self._fillers = np.sort(ends * self._sizes[0] + graph.train[:, ::2], axis=None)
        self._distinct = self._fillers[np.diff(self._fillers, prepend=-1) > 0]

    def plausible(self, facts: np.ndarray) -> np.ndarray:
        """One end swapped for another entity that fills that end in training."""
        return self._unknown(facts, self._any_filler)

    def any_end(self, facts: np.ndarray) -> np.ndarray:
        return self._unknown(facts, self._any_end)

    def garbled(self, facts: np.ndarray) -> np.ndarray:
        """Half are reversed, and half get any relation."""
        turned, others = np.array_split(facts, 2)
        turned = turned[~self._is_known(turned[:, ::-1]), ::-1]
        return np.concatenate([turned, self._unknown(others, self._any_relation)])

    def random(self, facts: np.ndarray) -> np.ndarray:
        """With any entity at one end, with any relation, or with all three parts at random."""
        changes = [self._any_end] * 4 + [self._any_relation, self._any_triple]
        parts = np.array_split(self.rng.permutation(facts), len(changes))
        return np.concatenate([*map(self._unknown, parts, changes)]).astype(np.int32)

    def circular(self, facts: np.ndarray, closing: np.ndarray) -> np.ndarray:
        """Reversed, or with one entity at both ends, and some of those `closing` a cycle."""
        few = len(facts) // 4
        cycles = closing[self.rng.permutation(len(closing))[:few]]
        found = np.concatenate([self._loop(facts[:few]), facts[few:, ::-1], cycles])
        return found[~self._is_known(found)]

    def expected_draws(self, triples: np.ndarray) -> np.ndarray:
        """About how often `plausible`, given all of train, would make each unknown triple."""
        width = self._sizes[0]
        draws, taken = np.zeros(len(triples)), np.zeros(len(triples))
        for side in (0, 1):
            lowest = (2 * triples[:, 1].astype(np.int64) + side) * width
            opposite = lowest + (1 - 2 * side) * width
            sources = _count(self._fillers, opposite + triples[:, 2 - 2 * side])
            pools = self._fillers, self._distinct
            sizes = [np.maximum(_count(pool, lowest, width), 1) for pool in pools]
            own = _count(self._fillers, lowest + triples[:, 2 * side])
            draws += sources * (own / sizes[0] + (own > 0) / sizes[1]) / 4
            taken += sources / sizes[1] / 2
        # A triple that is known, from any split, is drawn again.
        taken *= len(self._keys) / len(self.graph.train)
        return draws / np.maximum(1 - taken, 1 / ATTEMPTS)

    def _any_filler(self, facts: np.ndarray) -> np.ndarray:
        """Half of the fillers are drawn by their number of facts, and half uniformly. With the
        former alone, a rare filler would be no sign of a false triple."""
        sides, width = self.rng.integers(2, size=len(facts)), self._sizes[0]
        lowest = (2 * facts[:, 1].astype(np.int64) + sides) * width

        def draw(pool: np.ndarray) -> np.ndarray:
            first, stop = np.searchsorted(pool, [lowest, lowest + width])
            places = self.rng.integers(first, np.maximum(stop, first + 1))
            return pool[np.minimum(places, len(pool) - 1)] % width

        by_facts = self.rng.random(len(facts)) < 0.5
        fillers = np.where(by_facts, draw(self._fillers), draw(self._distinct))
        return _with(facts, 2 * sides, fillers)

    def _is_known(self, triples: np.ndarray) -> np.ndarray:
        return _count(self._keys, fact_keys(triples, *self._sizes)) > 0

    def _unknown(self, facts: np.ndarray, change: Callable) -> np.ndarray:
        false, rows = facts.copy(), np.arange(len(facts))
        for _ in range(ATTEMPTS):
            false[rows] = change(facts[rows])
            rows = rows[self._is_known(false[rows]) | (false[rows] == facts[rows]).all(axis=1)]
        return np.delete(false, rows, axis=0)

    def _any_end(self, facts: np.ndarray) -> np.ndarray:
        limits = 2, self.graph.num_trained_entities
        sides, anyone = self.rng.integers(limits, size=(len(facts), 2)).T
        return _with(facts, 2 * sides, anyone)

    def _any_relation(self, facts: np.ndarray) -> np.ndarray:
        return _with(facts, 1, self.rng.integers(self._sizes[1], size=len(facts)))

    def _any_triple(self, facts: np.ndarray) -> np.ndarray:
        limit = self.graph.num_trained_entities
        return self.rng.integers((limit, self._sizes[1], limit), size=facts.shape)

    def _loop(self, facts: np.ndarray) -> np.ndarray:
        sides = self.rng.integers(2, size=len(facts))
        return _with(facts, 2 * sides, facts[np.arange(len(facts)), 2 - 2 * sides])


def _count(ordered: np.ndarray, first: np.ndarray, width: int = 1) -> np.ndarray:
    return np.searchsorted(ordered, first + width) - np.searchsorted(ordered, first)


def _with(facts: np.ndarray, columns: np.ndarray | int, ids: np.ndarray) -> np.ndarray:
    changed = facts.copy()
    changed[np.arange(len(facts)), columns] = ids
    return changed
