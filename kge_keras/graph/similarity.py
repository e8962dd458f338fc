"""Each entity's most similar others, by sparse or dense rows."""

import numpy as np
from scipy import sparse

from kge_keras.graph.directed import questions

BLOCK = 2**22  # products held at once


def tf_idf(counts: sparse.csr_array) -> sparse.csr_array:
    """Rows of unit length."""
    from sklearn.feature_extraction.text import TfidfTransformer  # only now: it takes a second

    if not counts.nnz:
        return sparse.csr_array(counts.shape, dtype=np.float32)
    return sparse.csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(counts), dtype="f")


def nearest(
    left: sparse.csr_array,
    right: sparse.csr_array,
    k: int,
    least: float,
    budget: int,
    is_same: bool = True,
) -> sparse.csr_array:
    """The k largest products, from `least` up, of each left row with the right rows.

    Where both sides are the same entities, none is compared with itself.
    The commonest columns, which tell least and cost most, are left out until there are no more
    than `budget` multiplications.
    """
    left, right = (own.tocsc() for own in (left, right))
    costs = np.diff(left.indptr).astype(np.int64) * np.diff(right.indptr)
    order = np.argsort(costs, kind="stable")
    kept = order[np.cumsum(costs[order]) <= budget]
    left, right = left[:, kept].tocsr(), right[:, kept].T.tocsr()
    step = max(1, int(left.shape[0] * BLOCK / max(BLOCK, costs[kept].sum())))
    blocks = []
    for start in range(0, left.shape[0], step):
        block = (left[start : start + step] @ right).tocoo()
        is_kept = (block.data >= least) & ((block.row + start != block.col) | (not is_same))
        found = block.data[is_kept], (block.row[is_kept], block.col[is_kept])
        blocks.append(largest(sparse.coo_array(found, block.shape), k))
    return sparse.vstack(blocks, "csr")


def nearest_dense(own: np.ndarray, vectors: np.ndarray, k: int) -> sparse.csr_array:
    """The same for dense rows of unit length. A row of zeros has none."""
    count, k = len(vectors), min(k, len(vectors) - 1)
    blocks = []
    for start in range(0, len(own), step := max(1, 4 * BLOCK // count)):
        products = own[start : start + step] @ vectors.T
        if own is vectors:
            np.fill_diagonal(products[:, start:], 0)
        # The kth best of a sample is below the kth best of all, and is much cheaper to find.
        sample = products[:, :: max(1, count // (64 * k))]
        floor = np.maximum(np.partition(sample, -k, axis=1)[:, -k, None], 1e-6)
        found = np.nonzero(products >= floor)
        blocks.append(largest(sparse.coo_array((products[found], found), products.shape), k))
    return sparse.vstack(blocks, "csr")


def largest(matrix: sparse.sparray, k: int) -> sparse.csr_array:
    """Only the k largest entries of each row, which must be from 0 to 1."""
    matrix = matrix.tocoo()
    order = np.argsort(matrix.row - matrix.data.astype(float) / 2, kind="stable")
    rows = matrix.row[order]
    order = order[np.arange(len(rows)) - np.searchsorted(rows, rows) < k]
    return sparse.csr_array(
        (matrix.data[order], (matrix.row[order], matrix.col[order])), matrix.shape
    )


def shares(matrix: sparse.csr_array) -> sparse.csr_array:
    """Each row divided by its sum."""
    return sparse.csr_array(
        matrix.multiply(1 / np.maximum(matrix.sum(axis=1), 1e-9)[:, None]), dtype="f"
    )


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Of unit length along the last axis. Zeros stay so."""
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-9)


def one_hot(columns: np.ndarray, width: int) -> sparse.csr_array:
    ones, rows = np.ones(len(columns), np.float32), np.arange(len(columns))
    return sparse.csr_array((ones, (rows, columns)), (len(columns), width))


def traits_of(facts: np.ndarray, count: int) -> tuple[sparse.csr_array, np.ndarray]:
    """[entities, traits], and the traits: each is directed relation × `count` + its answer."""
    anchors, directed, answers = questions(facts).T
    traits, columns = np.unique(directed.astype(np.int64) * count + answers, return_inverse=True)
    ones = np.ones(len(anchors), np.float32)
    return sparse.csr_array((ones, (anchors, columns)), (count, len(traits))).sign(), traits
