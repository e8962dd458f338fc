"""A fact read as two questions.

A question is an *anchor* entity and a *slot*, the open end of a relation: slot 2r asks for the tail
of relation r and slot 2r + 1 for its head. So `slot // 2` is the relation and `slot ^ 1` the other
end.
"""

import numpy as np

TAIL, HEAD = 0, 1
TRIPLE = ["head", "relation", "tail"]  # the columns of a table of facts


def questions(facts: np.ndarray) -> np.ndarray:
    """Rows of (anchor, slot, answer): every fact's tail question, then every head question."""
    heads, relations, tails = facts.T
    return np.concatenate(
        [
            np.stack([heads, 2 * relations + TAIL, tails], axis=1),
            np.stack([tails, 2 * relations + HEAD, heads], axis=1),
        ]
    )


def every_question(anchors: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Rows of (anchor, slot), for each of these anchors in each of these slots."""
    return np.stack(np.meshgrid(anchors, slots), -1).reshape(-1, 2)


def triples(anchors: np.ndarray, slots: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The rows of (head, relation, tail) that answered questions state."""
    asks_head = slots % 2 == HEAD
    heads, tails = np.where(asks_head, answers, anchors), np.where(asks_head, anchors, answers)
    return np.stack([heads, slots // 2, tails], axis=1)


def turned(answered: np.ndarray) -> np.ndarray:
    """For rows of (anchor, slot, answer), the other question of the same triple."""
    return answered[:, ::-1] ^ np.array([0, 1, 0], answered.dtype)


def group(slots: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Arrange positions into rows of `size` that share a slot.

    Returns the positions, and which of them are real: a short row repeats its last position.
    """
    order = np.argsort(slots, kind="stable")
    counts = np.unique(slots, return_counts=True)[1]
    ends = np.cumsum(counts)
    rows = -(-counts // size)
    row_in_slot = np.arange(rows.sum()) - np.repeat(np.cumsum(rows) - rows, rows)
    places = (np.repeat(ends - counts, rows) + size * row_in_slot)[:, None] + np.arange(size)
    last = np.repeat(ends, rows)[:, None] - 1
    return order[np.minimum(places, last)], places <= last
