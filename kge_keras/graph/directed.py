"""A fact read as two questions.

A question is an *anchor* entity and a *directed relation*: 2r asks for the tail of relation r, and
2r + 1, its inverse, for the head. Such ids are called `directed`. So `directed // 2` is the
relation, and `directed ^ 1` the other direction.
"""

import numpy as np

TAIL, HEAD = 0, 1


def questions(facts: np.ndarray) -> np.ndarray:
    """Rows of (anchor, directed, answer): every fact's tail question, then every head question."""
    heads, relations, tails = facts.T
    return np.concatenate(
        [
            np.stack([heads, 2 * relations + TAIL, tails], axis=1),
            np.stack([tails, 2 * relations + HEAD, heads], axis=1),
        ]
    )


def every_question(anchors: np.ndarray, directed: np.ndarray) -> np.ndarray:
    """Rows of (anchor, directed), for each of these anchors in each of these directed relations."""
    return np.stack(np.meshgrid(anchors, directed), -1).reshape(-1, 2)


def triples(anchors: np.ndarray, directed: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The rows of (head, relation, tail) that answered questions state."""
    asks_head = directed % 2 == HEAD
    heads, tails = np.where(asks_head, answers, anchors), np.where(asks_head, anchors, answers)
    return np.stack([heads, directed // 2, tails], axis=1)


def turned(answered: np.ndarray) -> np.ndarray:
    """For rows of (anchor, directed, answer), the other question of the same triple."""
    return answered[:, ::-1] ^ np.array([0, 1, 0], answered.dtype)


def group(directed: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Arrange positions into rows of `size` that share a directed relation.

    Returns the positions, and which of them are real: a short row repeats its last position.
    """
    order = np.argsort(directed, kind="stable")
    counts = np.unique(directed, return_counts=True)[1]
    ends = np.cumsum(counts)
    rows = -(-counts // size)
    row_in_group = np.arange(rows.sum()) - np.repeat(np.cumsum(rows) - rows, rows)
    places = (np.repeat(ends - counts, rows) + size * row_in_group)[:, None] + np.arange(size)
    last = np.repeat(ends, rows)[:, None] - 1
    return order[np.minimum(places, last)], places <= last
