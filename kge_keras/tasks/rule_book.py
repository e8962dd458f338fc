"""Rules in words, with how often they hold."""

import numpy as np
import pandas as pd

from kge_keras.graph import HEAD, Graph, questions
from kge_keras.model.members import rules
from kge_keras.tasks.knowledge import Knowledge

LETTERS = "CDEFGHIJKLMNOPQRSTUVWXYZ"


def tallied(knowledge: Knowledge, table: np.ndarray) -> pd.DataFrame:
    """For rows of a directed relation and then a body, padded with `END`: the `rule` in words, the
    `cases` that it was tried in, the `count` of those in which it held, and its `confidence`."""
    graph, limits = knowledge.graph, knowledge.reasoner.limits
    facts = graph.facts[np.isin(graph.facts[:, 1], table[:, 0] // 2)]
    asked = pd.DataFrame(questions(facts)[:, :2], columns=["anchor", "directed"]).drop_duplicates()
    asked = (
        asked.sample(frac=1, random_state=0).groupby("directed").head(limits.sample_per_relation)
    )
    kinds, places = np.unique(table, axis=0, return_inverse=True)
    count, cases = rules.tally(kinds[:, 0], kinds[:, 1:], asked, knowledge.known, limits)
    found = {
        "rule": pd.array([in_words(graph, own[0], own[1:]) for own in kinds], str),
        "confidence": count / (cases + limits.unseen_misses),
        "count": count.astype(int),
        "cases": cases.astype(int),
    }
    return pd.DataFrame(found).iloc[places].reset_index(drop=True)


def mined(knowledge: Knowledge, relation: int | None) -> pd.DataFrame:
    """The rules of one relation or of all, the most confident first. One that was mined from both
    ends is given as it does best."""
    table = knowledge.reasoner.rule_table()[["directed", *rules.HOPS]].to_numpy()
    table = table if relation is None else table[table[:, 0] // 2 == relation]
    found = tallied(knowledge, table)
    found.insert(0, "relation", pd.array(knowledge.graph.relations.labels[table[:, 0] // 2], str))
    found = found.sort_values(["confidence", "count"], ascending=False, kind="stable")
    return found.drop_duplicates(["relation", "rule"], ignore_index=True)


def in_words(graph: Graph, directed: int, body: np.ndarray) -> str:
    """Such as "If A born_in C and C city_of B, then A nationality B"."""
    body = body[body != rules.END]
    body = body[::-1] ^ 1 if directed % 2 == HEAD else body
    nodes, names = ["A", *LETTERS[: len(body) - 1], "B"], graph.relations.display(body // 2)
    steps = [
        f"{nodes[at + side]} {name} {nodes[at + 1 - side]}"
        for at, (name, side) in enumerate(zip(names, body % 2, strict=True))
    ]
    return f"If {' and '.join(steps)}, then A {graph.relations.display(directed // 2)} B"
