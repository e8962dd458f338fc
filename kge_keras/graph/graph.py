"""A knowledge graph as integer arrays, and its form on disk."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kge_keras.errors import UserError
from kge_keras.graph.vocabulary import Vocabulary
from kge_keras.io import migration
from kge_keras.io.cells import TRIPLE
from kge_keras.io.storage import load_arrays, reading, save_arrays, save_text

LABELS_FILE, FACTS_FILE = "graph.json", "facts.npz"
ARRAYS = ("train", "valid", "test", "valid_negatives", "test_negatives", "concepts", "retracted")


def no_facts() -> np.ndarray:
    return np.empty((0, 3), np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Facts as sorted, distinct int32 rows of (head, relation, tail), in disjoint splits.

    Labels that occur in `train` have the lowest ids. `concepts` holds rows of (entity id, index
    into `concept_labels`). `drawn` names the splits that the user did not give, and that were
    taken from train by seed: the final model learns these too.
    `retracted` facts were in the graph of an earlier run that this one updates.
    `notes` tell the user what was skipped, dropped or assumed in reading.
    """

    name: str
    entities: Vocabulary
    relations: Vocabulary
    train: np.ndarray
    valid: np.ndarray = field(default_factory=no_facts)
    test: np.ndarray = field(default_factory=no_facts)
    valid_negatives: np.ndarray = field(default_factory=no_facts)
    test_negatives: np.ndarray = field(default_factory=no_facts)
    concepts: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int32))
    concept_labels: tuple[str, ...] = ()
    retracted: np.ndarray = field(default_factory=no_facts)
    drawn: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return (
            f"Graph({self.name!r}, {len(self.facts):,} facts, {len(self.entities):,} entities, "
            f"{len(self.relations):,} relations)"
        )

    @cached_property
    def facts(self) -> np.ndarray:
        """Train, then valid, then test."""
        return np.concatenate([self.train, self.valid, self.test])

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.entities), len(self.relations)

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return dict(zip(TRIPLE, (self.entities, self.relations, self.entities), strict=True))

    @property
    def split_by_seed(self) -> bool:
        """Whether the user gave no split of their own."""
        return len(self.drawn) == 2

    @cached_property
    def learned(self) -> np.ndarray:
        """The facts that the final model learns from: train, then the drawn splits."""
        return np.concatenate([self.train, *(getattr(self, split) for split in self.drawn)])

    @cached_property
    def num_trained_entities(self) -> int:
        """How many leading entity ids occur in `train`."""
        return int(self.train[:, ::2].max(initial=-1)) + 1

    @cached_property
    def learnable_valid(self) -> np.ndarray:
        """The validation facts whose entities occur in `train`. Only these are fitted on."""
        return self.valid[self.valid[:, ::2].max(axis=1) < self.num_trained_entities]

    def ids(self, table: pd.DataFrame) -> np.ndarray:
        """Rows of ids for a table of labels, with −1 for those that are unknown."""
        return np.column_stack([own.ids(table[part]) for part, own in self.vocabularies.items()])

    def labelled(self, facts: np.ndarray, **extra: Any) -> pd.DataFrame:
        """Rows of ids as a table of labels, then `extra` columns, then any display names."""
        parts = list(zip(self.vocabularies.items(), facts.T, strict=True))
        names = {f"{part}_name": own.display(ids) for (part, own), ids in parts if own.names}
        return pd.DataFrame({part: own.labels[ids] for (part, own), ids in parts} | extra | names)

    def digests(self) -> dict[str, str]:
        """A fingerprint of each part that training depends on."""
        parts = {f"{name} data": getattr(self, name).tobytes() for name in ARRAYS}
        parts["labels"] = json.dumps([*self.entities.labels, *self.relations.labels]).encode()
        return {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}

    def save(self, folder: str | Path) -> None:
        """Write `graph.json` and `facts.npz` into `folder`."""
        folder = Path(folder)
        text = {
            "name": self.name,
            "drawn": self.drawn,
            "notes": self.notes,
            "concept_labels": self.concept_labels,
            "entity": {"labels": self.entities.labels.tolist(), "names": self.entities.names},
            "relation": {"labels": self.relations.labels.tolist(), "names": self.relations.names},
        }
        save_text(folder / LABELS_FILE, json.dumps(text))
        save_arrays(folder / FACTS_FILE, **{name: getattr(self, name) for name in ARRAYS})

    @classmethod
    def load(cls, folder: str | Path) -> "Graph":
        """Read what `save` wrote."""
        stored = load_arrays(path := Path(folder) / FACTS_FILE)
        with reading(path):
            arrays = {name: stored[name] for name in ARRAYS}
        with reading(path.with_name(LABELS_FILE)) as path:
            text = migration.graph_text(json.loads(path.read_bytes()))
            graph = cls(
                name=text["name"],
                entities=Vocabulary(**text["entity"], kind="entity"),
                relations=Vocabulary(**text["relation"], kind="relation"),
                concept_labels=tuple(text["concept_labels"]),
                drawn=tuple(text["drawn"]),
                notes=tuple(text["notes"]),
                **arrays,
            )
        sizes = len(graph.entities), len(graph.relations), len(graph.entities)
        if (graph.facts >= sizes).any():
            raise UserError(f"{path} and {FACTS_FILE} beside it come from different graphs.")
        return graph
