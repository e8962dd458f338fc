"""What is known of each entity besides its facts: its name, its text and its numbers."""

import re
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from kge_keras.graph.graph import Graph
from kge_keras.graph.wording import Wording
from kge_keras.io.statements import naming_rank

MAX_CHARACTERS = 2000  # of an entity's text


class Descriptions:
    """Arrays by entity id. They hold no facts, so a member may read them whole."""

    def __init__(self, graph: Graph, verbose: bool = False) -> None:
        self.verbose = verbose  # whether slow work on them shows its progress
        self.display = graph.entities.display
        self._entities, self._attributes = graph.entities, graph.attributes
        self.derived: dict[Any, Any] = {}  # what members have worked out, to use again

    @cached_property
    def names(self) -> list[str]:
        """The display name, or else the words of the label."""
        given = self._entities.names
        return [given.get(label) or readable(label) for label in self._entities.labels]

    @cached_property
    def texts(self) -> list[str]:
        """The name, followed by all other text."""
        if not len(self._attributes):
            return [name[:MAX_CHARACTERS] for name in self.names]
        more: dict[int, list[str]] = {}
        for at, value in self.values.loc[self.values["kind"] == "text", ["id", "value"]].values:
            more.setdefault(at, []).append(value)
        return [
            ": ".join(filter(None, [name, "; ".join(more.get(at, ()))]))[:MAX_CHARACTERS]
            for at, name in enumerate(self.names)
        ]

    @cached_property
    def wording(self) -> Wording:
        return Wording(self.names, self.texts)

    def shared_words(self, one: int, other: int) -> list[str]:
        return self.wording.shared(self.texts[one], self.texts[other])

    def value(self, entity: int, attribute: str) -> str:
        rows = self._rows[self._rows["id"] == entity]
        return ", ".join(rows["value"][rows["attribute"] == attribute][:3])

    def likeness_of(self, others: "Descriptions", k: int, budget: int) -> list:
        """For each of the wording's measures, [others, these]: each one's k most similar."""
        if (key := (self, k, budget)) not in others.derived:
            terms = self.wording.terms(others.names, others.texts)
            others.derived[key] = self.wording.measures(terms, k, budget)
        return others.derived[key]

    @property
    def has_numbers(self) -> bool:
        return len(self._attributes) > 0 and len(self.numbers) > 0

    @cached_property
    def numbers(self) -> pd.DataFrame:
        """Columns id, attribute and number, with the median of an entity's several values."""
        rows = self._rows[self._rows["kind"] != "text"]
        return rows.groupby(["attribute", "id"])["number"].median().reset_index()

    @cached_property
    def values(self) -> pd.DataFrame:
        """The rows of attributes, with each entity's `id`, but for those that give its name."""
        naming = [own for own in self._rows["attribute"].unique() if naming_rank(own) is not None]
        rows = self._rows[self._rows["attribute"].isin(naming)]
        is_name = rows["value"].to_numpy() == np.array(self.names, object)[rows["id"]]
        return self._rows.drop(rows.index[is_name])

    @cached_property
    def _rows(self) -> pd.DataFrame:
        ids = pd.Index(self._entities.labels).get_indexer(self._attributes["entity"])
        return self._attributes.assign(id=ids)[ids >= 0].reset_index(drop=True)


def readable(label: str) -> str:
    """The words of a label or of an IRI's end. An id such as Q42 or 01234567 has none: ids that
    are near each other were often made together, which would tell of a benchmark and not of things.
    """
    if label.startswith("_:"):
        return ""
    if re.match(r"\w+:/|/", label) and " " not in label:
        label = unquote(re.split("[/#]", label.rstrip("/#"))[-1])
    elif " " not in label:
        label = label.rpartition(":")[2]
    if re.fullmatch(r"(\d|[^\W\d]{0,4}[-_]?\d{2}|[^\W\d]\d)\S*|[^\W\d]+[-_ ]?\d+", label):
        return ""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", label).strip()
