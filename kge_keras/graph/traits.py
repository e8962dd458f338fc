"""What kind of thing each entity is, judged by the slots that it fills and its given concepts."""

import numpy as np
from scipy import sparse

from kge_keras.slots import questions


def traits(
    facts: np.ndarray, concepts: np.ndarray, num_entities: int, num_relations: int
) -> sparse.csr_array:
    """Counts [entities, slots + concepts]: how often each entity has each trait."""
    _, slots, answers = questions(facts).T
    rows = np.concatenate([answers, concepts[:, 0]])
    columns = np.concatenate([slots, 2 * num_relations + concepts[:, 1]])
    shape = num_entities, 2 * num_relations + concepts[:, 1].max(initial=-1) + 1
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def affinities(counts: sparse.csr_array, num_relations: int) -> sparse.coo_array:
    """[slots, traits]: the share of the entities with a trait that also fill a slot."""
    has = counts.sign()
    together = (has[:, : 2 * num_relations].T @ has).tocoo()
    together.data /= has.sum(axis=0)[together.col] + 1  # a trait seen once proves little
    return together
