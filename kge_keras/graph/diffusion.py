"""How near the two ends of a fact lie without it, at every scale from a few steps to many."""

import numpy as np
from scipy import sparse

from kge_keras.graph.similarity import shares

FOLDS, WIDTH, STEPS = 12, 128, (1, 2, 4, 8, 16, 32)
WORK = 8 * 10**9  # multiplications at most: a dense graph gets fewer steps, and needs fewer


def closeness(facts: np.ndarray, count: int) -> np.ndarray:
    """[facts, scales]. Random vectors spread along the links, and the ends' are then compared.

    Each pair's own links are left out, along with a share of the others.
    """
    rng, asked = np.random.default_rng(0), np.sort(facts[:, ::2], 1).astype(np.int64) @ [count, 1]
    links = np.unique(asked)
    turns = rng.integers(FOLDS, size=count)

    def folds(keys: np.ndarray) -> np.ndarray:
        return np.add(*turns[np.stack(np.divmod(keys, count))]) % FOLDS

    steps = [own for own in STEPS if own <= max(4, WORK // (2 * len(links) * WIDTH * FOLDS))]
    start = rng.standard_normal((count, WIDTH), np.float32)
    found = np.zeros((len(facts), len(steps)), np.float32)
    own_folds = folds(links)
    asked_folds = folds(asked)
    for fold in range(FOLDS):
        pairs = np.divmod(links[own_folds != fold], count)
        half = sparse.csr_array((np.ones(len(pairs[0]), np.float32), pairs), (count, count))
        linked = half + half.T
        # A walk sometimes stays, lest it swing between the two sides of a relation.
        walk = shares(linked + sparse.diags_array(linked.sum(axis=1) / 3 + 1e-6))
        # What every walk ends up in tells nothing, and a hub's vector should count for less.
        weights = linked.sum(axis=1) + 1
        vectors = start / np.sqrt(weights)[:, None]
        vectors -= weights @ vectors / weights.sum()
        rows = np.flatnonzero(asked_folds == fold)
        for step in range(1, steps[-1] + 1):
            vectors = walk @ vectors
            if step in steps:
                one, other = vectors[facts[rows, 0]], vectors[facts[rows, 2]]
                lengths = np.linalg.norm(one, axis=1) * np.linalg.norm(other, axis=1)
                found[rows, steps.index(step)] = (one * other).sum(axis=1) / (lengths + 1e-30)
    return found
