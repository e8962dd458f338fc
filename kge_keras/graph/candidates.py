"""The triples worth scoring: a known fact with one end swapped for an entity of its concept."""

import numpy as np
from scipy import sparse

from kge_keras.graph.directed import questions
from kge_keras.graph.graph import Graph
from kge_keras.graph.type_features import affinities, type_features

# An end's inferred concept holds the entities with any type whose bearers fill it this often.
MIN_AFFINITY = 0.02


class Candidates:
    """The candidates that `facts` give rise to, in `graph`'s ids and with its concepts.

    Where the user gave concepts for both the old and the new entity, they must share one.
    Otherwise the new entity must be of the end's inferred concept, which spans relations: whoever
    has a birthplace may have a nationality.
    """

    def __init__(self, graph: Graph, facts: np.ndarray) -> None:
        sizes = graph.sizes
        counts = type_features(facts, graph.concepts, *sizes)
        self._types = counts.sign()
        self._suits = (affinities(counts, sizes[1]).tocsr() >= MIN_AFFINITY).astype(np.float32)
        self._concepts = self._types[:, 2 * sizes[1] :]
        self._has_concept = np.diff(self._concepts.indptr) > 0
        self._num_directed = 2 * sizes[1]

        anchors, directed, answers = questions(facts).T
        keys, answers = np.divmod(
            np.sort(self._key(anchors, directed) * sizes[0] + answers), sizes[0]
        )
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        self._keys = keys[starts]
        self.questions = np.stack(np.divmod(self._keys, self._num_directed), 1, dtype=np.int32)
        rows = np.ones(len(keys), np.float32), answers, np.append(starts, len(keys))
        known = sparse.csr_array(rows, (len(starts), sizes[0]))
        self._replaced_concepts = known @ self._concepts
        self._replaced_lacks_concept = known @ ~self._has_concept > 0

    def allow(self, anchors: np.ndarray, directed: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """Whether each answer may replace a known answer of its question."""
        keys = self._key(anchors, directed)
        numbers = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        given = _overlap(self._replaced_concepts, numbers, self._concepts, answers)
        undecided = ~self._has_concept[answers] | self._replaced_lacks_concept[numbers]
        inferred = _overlap(self._suits, directed, self._types, answers)
        return (self._keys[numbers] == keys) & (given | (undecided & inferred))

    def cover(self, facts: np.ndarray) -> np.ndarray:
        """Whether each fact is a candidate."""
        return np.logical_or(*self.allow(*questions(facts).T).reshape(2, -1))

    def _key(self, anchors: np.ndarray, directed: np.ndarray) -> np.ndarray:
        return anchors.astype(np.int64) * self._num_directed + directed


def _overlap(
    left: sparse.csr_array, left_rows: np.ndarray, right: sparse.csr_array, right_rows: np.ndarray
) -> np.ndarray:
    """Whether each pair of rows has a column in common."""
    pairs, columns = right[right_rows].nonzero()
    if not len(pairs):
        return np.zeros(len(right_rows), bool)
    return np.bincount(pairs, left[left_rows[pairs], columns], len(right_rows)) > 0
