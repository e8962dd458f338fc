"""Sets of integer facts: removing repeats, and holding some out."""

import numpy as np
import pandas as pd

from kge_keras.errors import UserError

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 20_000
MIN_MEASURED = 30  # a figure from fewer test facts means nothing


def fact_keys(facts: np.ndarray, num_entities: int, num_relations: int) -> np.ndarray:
    """One int64 for each fact, in the order of (head, relation, tail)."""
    if num_entities**2 * num_relations >= 2**63:
        raise UserError(
            f"{num_entities:,} entities with {num_relations:,} relations are past the limit "
            "(entities² × relations < 2⁶³). Is the relation in the right column?"
        )
    return np.ravel_multi_index(tuple(facts.T), (num_entities, num_relations, num_entities))


def is_among(facts: np.ndarray, others: np.ndarray, *sizes: int) -> np.ndarray:
    """Whether each fact is one of `others`. `sizes` are the numbers of entities and relations."""
    # pandas hashes, where NumPy would sort both together.
    return pd.Index(fact_keys(facts, *sizes)).isin(fact_keys(others, *sizes))


def distinct(facts: np.ndarray, num_entities: int, num_relations: int) -> np.ndarray:
    """The facts sorted, each once."""
    keys = np.sort(fact_keys(facts, num_entities, num_relations))
    keys = keys[np.diff(keys, prepend=-1) > 0]
    columns = np.unravel_index(keys, (num_entities, num_relations, num_entities))
    return np.stack(columns, axis=1, dtype=np.int32)


def held_out_size(num_facts: int, share: float | None = None) -> int:
    """A `share` that the user gives has no cap."""
    if share is None:
        return min(int(num_facts * HELD_OUT_SHARE), MAX_HELD_OUT)
    return round(num_facts * share)


def hold_out(
    facts: np.ndarray, sizes: list[int], seed: int, pinned: np.ndarray
) -> list[np.ndarray]:
    """Split `facts` into those that stay and held-out sets of up to `sizes`, each in its old order.

    The facts marked in `pinned` stay, and so does one fact of every entity and relation.
    """
    count = len(facts)
    turn = np.random.default_rng(seed).permutation(count)
    stays = np.zeros(count + 1, bool)  # By turn; the spare place takes ids that have no facts.
    stays[turn[pinned]] = True
    for columns in ([0, 2], [1]):
        first_turn = np.full(facts.max() + 1, count)
        for column in columns:
            np.minimum.at(first_turn, facts[:, column], turn)
        stays[first_turn] = True
    # The last free turns are the closest to a uniform sample: few of them had to stay.
    free = np.flatnonzero(~stays[:count])[::-1]
    sizes = [min(size, size * len(free) // max(1, sum(sizes))) for size in sizes]
    parts = np.repeat(np.arange(len(sizes)) + 1, sizes)
    # The sets take turns, each as often as its size asks.
    places = np.concatenate([(np.arange(size) + 0.5) / max(1, size) for size in sizes])
    part_by_turn = np.zeros(count, np.int8)
    part_by_turn[free[: len(parts)]] = parts[np.argsort(places, kind="stable")]
    part_of_fact = part_by_turn[turn]
    return [facts[part_of_fact == part] for part in range(len(sizes) + 1)]
