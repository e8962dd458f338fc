"""Tables of true and false triples, made with pandas alone and so apart from the product's own."""

import numpy as np
import pandas as pd

from kge_keras import load_graph

TRIPLE = ["head", "relation", "tail"]


def read(data: str | None) -> pd.DataFrame:
    """The facts of every split, as labels."""
    graph = load_graph(data)
    vocabularies = graph.entities, graph.relations, graph.entities
    columns = [own.labels[ids] for own, ids in zip(vocabularies, graph.facts.T, strict=True)]
    table = pd.DataFrame(dict(zip(TRIPLE, columns, strict=True)))
    return table.sort_values(TRIPLE, ignore_index=True)


def among(table: pd.DataFrame, facts: pd.DataFrame) -> np.ndarray:
    return pd.MultiIndex.from_frame(table[TRIPLE]).isin(pd.MultiIndex.from_frame(facts[TRIPLE]))


def reverse(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(columns={"head": "tail", "tail": "head"})[TRIPLE]


def swap(table: pd.DataFrame, facts: pd.DataFrame, pool, rng: np.random.Generator) -> pd.DataFrame:
    """Each row with one end drawn from `pool(relation, end, old entity)`, unless that keeps giving
    one of `facts`."""
    true, rows = set(facts[TRIPLE].itertuples(index=False, name=None)), []
    for fact in table[TRIPLE].itertuples(index=False, name=None):
        for _ in range(20):
            at = 2 * rng.integers(2)
            if len(choices := pool(fact[1], TRIPLE[at], fact[at])):
                row = (*fact[:at], choices[rng.integers(len(choices))], *fact[at + 1 :])
                if row not in true:
                    rows.append(row)
                    break
    return pd.DataFrame(rows, columns=TRIPLE)


def fillers(facts: pd.DataFrame, each_once: bool):
    """A pool of the entities that fill the same end: each once, or once for each of its facts."""
    pools = {
        (relation, end): (own[end].drop_duplicates() if each_once else own[end]).to_numpy()
        for relation, own in facts.groupby("relation")
        for end in ("head", "tail")
    }
    return lambda relation, end, _: pools[relation, end]
