"""Keeps a list of triples from saying one thing over and over."""

from collections import Counter

import numpy as np
import pandas as pd

# What a row's probability is worth, for each earlier row that shares its relation, and for each
# that also shares an end.
SAME_RELATION, SAME_END = 0.9, 0.5


def within_repeats(triples: np.ndarray, most: int) -> np.ndarray:
    """From the top down, whether each row is among the first `most` that are kept with its head
    and relation, and with its relation and tail."""
    seen, kept = Counter[tuple](), np.zeros(len(triples), bool)
    for at, (head, relation, tail) in enumerate(triples.tolist()):
        ends = (head, relation, None), (None, relation, tail)
        if all(seen[end] < most for end in ends):
            seen.update(ends)
            kept[at] = True
    return kept


def varied(table: pd.DataFrame, k: int) -> pd.DataFrame:
    """The k rows most worth reading: probable, not entailed, and unlike those above them."""
    worth = table["probability"].to_numpy(float) * np.where(table.get("entailed", False), 0.01, 1)
    heads, relations, tails = (table[part].factorize()[0] for part in ("head", "relation", "tail"))
    order = []
    for _ in range(min(k, len(table))):
        order.append(at := int(np.argmax(worth)))
        shares = relations == relations[at]
        worth[shares & ((heads == heads[at]) | (tails == tails[at]))] *= SAME_END
        # Far down the list, a relation may come more often.
        worth[shares] *= SAME_RELATION ** min(1, 15 / len(order))
        worth[order] = -1
    return table.iloc[order]
