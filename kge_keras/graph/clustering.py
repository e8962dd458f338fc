"""Groups vectors into small cells, for a nearest-neighbour index."""

import warnings

import numpy as np

from kge_keras.graph.similarity import unit_rows

ROUNDS, FITTED_ON = 8, 200  # of k-means, and the vectors that it sees for each centre


def cells_of(vectors: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Each vector's cell, of about `size` that point the same way. No number is skipped.

    k-means runs at two levels, since comparing every vector with every centre would take minutes.
    """
    vectors, rng = unit_rows(vectors), np.random.default_rng(seed)
    regions = _k_means(vectors, int(np.sqrt(len(vectors) / size)), rng)
    cells = regions * len(vectors)
    for region in np.unique(regions):
        rows = np.flatnonzero(regions == region)
        cells[rows] += _k_means(vectors[rows], len(rows) // size, rng)
    return np.unique(cells, return_inverse=True)[1]


def _k_means(vectors: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    from sklearn.cluster import KMeans  # not above, since it takes a second

    count = max(1, count)
    sample = vectors[rng.permutation(len(vectors))[: FITTED_ON * count]]
    with warnings.catch_warnings(action="ignore"):  # equal vectors may leave a cell empty
        fitted = KMeans(count, init=sample[:count], n_init=1, max_iter=ROUNDS).fit(sample)
    return fitted.predict(vectors).astype(np.int64)
