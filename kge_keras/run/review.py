"""The rows that the report offers for review. No TensorFlow here."""

from typing import Any, NamedTuple

import pandas as pd

from kge_keras.graph import Graph
from kge_keras.io.cells import TRIPLE
from kge_keras.io.decisions import SAME_AS

SUGGESTIONS, SUSPECTS, PAIRS = 200, 100, 50  # so that the page stays small on any graph
LEAST = 0.02  # the probability of a suspect or a pair that is worth a look


class Review(NamedTuple):
    """Tables as a run gives them; None for one that was not made. `reasons` has the rows of
    `explain`, with facts as ids, indexed by position in the suggestions and then the suspects."""

    suggestions: pd.DataFrame
    suspects: pd.DataFrame | None = None
    duplicates: pd.DataFrame | None = None
    reasons: pd.DataFrame | None = None

    def lists(self, graph: Graph) -> dict[str, list[dict] | None]:
        found: dict = {} if self.reasons is None else dict(list(self.reasons.groupby(level=0)))

        def rows(table: pd.DataFrame | None, reasons: dict, first: int = 0) -> list[dict] | None:
            if table is None:
                return None
            numbered = enumerate(table.to_dict("records"), first)
            return [_row(own, reasons.get(at), graph) for at, own in numbered]

        pairs = self.duplicates
        if pairs is not None:
            ends = {
                "entity": "head",
                "other": "tail",
                "entity_name": "head_name",
                "other_name": "tail_name",
            }
            pairs = pairs.rename(columns=ends).assign(relation=SAME_AS, relation_name="may be")
        return {
            "facts": rows(self.suggestions, found),
            "suspects": rows(self.suspects, found, len(self.suggestions)),
            "duplicates": rows(pairs, {}),
        }


def _row(row: dict, reasons: pd.DataFrame | None, graph: Graph) -> dict[str, Any]:
    labels = [row[part] for part in TRIPLE]
    names = [row.get(f"{part}_name", row[part]) for part in TRIPLE]
    told = (
        []
        if reasons is None
        else reasons.astype(object).where(reasons.notna(), None).to_dict("records")
    )
    for reason in told:
        reason["drawn"] = _drawn(reason["facts"], graph.entities.ids(labels[:1])[0], graph)
    return row | {"labels": labels, "names": names, "reasons": told}


def _drawn(facts: Any, head: int, graph: Graph) -> list[dict]:
    """A chain's entities in order, each with the arrow that leads to it. It starts at the triple's
    head, if it has that at one end."""
    if not len(facts):
        return []
    facts = facts[::-1] if head in facts[-1, ::2] and head not in facts[0, ::2] else facts
    here = head if head in facts[0, ::2] else facts[0, 0]
    steps = [{"entity": graph.entities.display(here)}]
    for start, relation, end in facts:
        is_onward, here = start == here, end if start == here else start
        arrow = {"relation": graph.relations.display(relation), "is_onward": is_onward}
        steps.append({"entity": graph.entities.display(here), **arrow})
    return steps
