"""Type features: the directed relations that each entity answers, and its given concepts."""

from functools import reduce
from operator import add

import numpy as np
from scipy import sparse

from kge_keras.graph.directed import questions

CACHED_ROWS = 2**14


def type_features(
    facts: np.ndarray, concepts: np.ndarray, num_entities: int, num_relations: int
) -> sparse.csr_array:
    """Counts [entities, directed relations + concepts]: how often each entity has each type."""
    _, directed, answers = questions(facts).T
    rows = np.concatenate([answers, concepts[:, 0]])
    columns = np.concatenate([directed, 2 * num_relations + concepts[:, 1]])
    shape = num_entities, 2 * num_relations + concepts[:, 1].max(initial=-1) + 1
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def affinities(counts: sparse.csr_array, num_relations: int) -> sparse.coo_array:
    """[directed, types]: the share of the entities with a type that also have the other."""
    has = counts.sign()
    together = crossed(has[:, : 2 * num_relations], has).tocoo()
    together.data /= has.sum(axis=0)[together.col] + 1  # a type seen once proves little
    return together


def crossed(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """`left.T @ right`, by so few entities at a time that their rows stay in the cache."""
    parts = (slice(at, at + CACHED_ROWS) for at in range(0, left.shape[0], CACHED_ROWS))
    return reduce(add, (left[rows].T.tocsr() @ right[rows] for rows in parts))
