"""A knowledge graph as integer arrays, and its form on disk."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kge_keras.errors import UserError, near_matches
from kge_keras.graph.splits import fact_keys
from kge_keras.graph.vocabulary import Vocabulary
from kge_keras.io import migration
from kge_keras.io.cells import TRIPLE
from kge_keras.io.decisions import SAME_AS, no_decisions
from kge_keras.io.statements import no_rows
from kge_keras.io.storage import load_arrays, reading, replacing, save_arrays, save_text

LABELS_FILE, FACTS_FILE, ATTRIBUTES_FILE = "graph.json", "facts.npz", "attributes.parquet"
WEIGHTS = ("weighted", "weights")
ARRAYS = ("train", "valid", "test", "valid_negatives", "test_negatives", "concepts", "retracted")


def no_facts() -> np.ndarray:
    return np.empty((0, 3), np.int32)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """Facts as sorted, distinct int32 rows of (head, relation, tail), in disjoint splits.

    Labels that occur in `train` have the lowest ids. `concepts` holds rows of (entity id, index
    into `concept_labels`). `drawn` names the splits that the user did not give, and that were
    taken from train by seed: the final model learns these too.
    `retracted` triples are known to be false: the data says so, or an earlier run had them as
    facts. `weighted` are the facts whose confidence is below 1, and `weights` give it.
    `attributes` has rows of entity (a label), attribute, value, kind and number.
    `decisions` are a curator's: rows of head, relation and tail as labels, decision and was_fact.
    `mapping` says how any tables were read.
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
    weighted: np.ndarray = field(default_factory=no_facts)
    weights: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    attributes: pd.DataFrame = field(default_factory=lambda: no_rows("attributes"))
    mapping: dict[str, dict] = field(default_factory=dict)
    decisions: pd.DataFrame = field(default_factory=no_decisions)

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

    def weights_of(self, facts: np.ndarray) -> np.ndarray | None:
        """Each fact's confidence, or None where the graph has no weights."""
        if not len(self.weights):
            return None
        keys = pd.Index(fact_keys(self.weighted, *self.sizes))
        return np.append(self.weights, np.float32(1))[
            keys.get_indexer(fact_keys(facts, *self.sizes))
        ]

    def is_doubtful(self, facts: np.ndarray) -> np.ndarray:
        """Whether each fact has less than half of the mean weight."""
        weights, count = self.weights_of(facts), len(self.facts)
        mean = (self.weights.sum(dtype=float) + count - len(self.weights)) / count
        return np.zeros(len(facts), bool) if weights is None else weights < mean / 2

    def decided(self, decision: str, was_fact: bool = False) -> np.ndarray:
        """The triples with this decision; or only those that were facts when it was taken."""
        rows = self.decisions
        rows = rows[(rows["decision"] == decision) & (rows["relation"] != SAME_AS)]
        ids = self.ids(rows[rows["was_fact"]] if was_fact else rows)
        return ids[(ids >= 0).all(axis=1)]

    def decided_pairs(self) -> np.ndarray:
        """The pairs of entities that were found to be one thing, or not to be."""
        ids = self.ids(self.decisions[self.decisions["relation"] == SAME_AS])[:, ::2]
        return ids[(ids >= 0).all(axis=1)]

    def concept_id(self, text: str) -> int:
        """By the concept's label, or where it is an entity too, by its name or prefixed name."""
        labels = self.concept_labels
        if text not in labels and self.entities.has(text):
            text = self.entities.labels[self.entities.id(text)]
        if len(found := [at for at, own in enumerate(labels) if own.casefold() == text.casefold()]):
            return labels.index(text) if text in labels else found[0]
        if not labels:
            raise UserError(
                "This graph has no concepts. Train with --concepts, or list candidates."
            )
        near = ", ".join(map(repr, near_matches(text, labels, 5) or labels[:5]))
        raise UserError(f"Unknown concept {text!r}. The graph's include: {near}.")

    def ids(self, table: pd.DataFrame) -> np.ndarray:
        """Rows of ids for a table of labels, with −1 for those that are unknown."""
        return np.column_stack([own.ids(table[part]) for part, own in self.vocabularies.items()])

    def labelled(self, facts: np.ndarray, **extra: Any) -> pd.DataFrame:
        """Rows of ids as a table of labels, then `extra` columns, then any display names."""
        parts = list(zip(self.vocabularies.items(), facts.T, strict=True))
        names = {f"{part}_name": own.display(ids) for (part, own), ids in parts if own.names}
        return pd.DataFrame({part: own.labels[ids] for (part, own), ids in parts} | extra | names)

    def sentences(self, facts: np.ndarray, anyone: str = "") -> list[str]:
        """Rows of ids in words, by their display names. The id −1 reads as `anyone`."""
        parts = zip(self.vocabularies.values(), facts.T, strict=True)
        words = (np.where(ids < 0, anyone, own.display(ids)) for own, ids in parts)
        return [*map(" ".join, zip(*words, strict=True))]

    def digests(self) -> dict[str, str]:
        """A fingerprint of each part that training depends on."""
        parts = {f"{name} data": getattr(self, name).tobytes() for name in ARRAYS}
        if len(self.weights):
            parts["weights"] = self.weighted.tobytes() + self.weights.tobytes()
        if len(self.decisions):
            parts["decisions"] = self.decisions.to_json().encode()
        parts["labels"] = json.dumps([*self.entities.labels, *self.relations.labels]).encode()
        return {name: hashlib.sha256(content).hexdigest() for name, content in parts.items()}

    def save(self, folder: str | Path) -> None:
        """Write `graph.json`, `facts.npz` and any `attributes.parquet` into `folder`."""
        folder = Path(folder)
        text = {
            "name": self.name,
            "drawn": self.drawn,
            "notes": self.notes,
            "concept_labels": self.concept_labels,
            "mapping": self.mapping,
            "decisions": self.decisions.to_dict("list"),
            "prefixes": self.entities.prefixes,
            "attributes": len(self.attributes),
            "entity": {"labels": self.entities.labels.tolist(), "names": self.entities.names},
            "relation": {"labels": self.relations.labels.tolist(), "names": self.relations.names},
        }
        save_text(folder / LABELS_FILE, json.dumps(text))
        save_arrays(folder / FACTS_FILE, **{name: getattr(self, name) for name in ARRAYS + WEIGHTS})
        if len(self.attributes):
            with replacing(folder / ATTRIBUTES_FILE) as draft:
                self.attributes.to_parquet(draft, index=False)

    @classmethod
    def load(cls, folder: str | Path) -> "Graph":
        """Read what `save` wrote."""
        stored = load_arrays(path := Path(folder) / FACTS_FILE)
        with reading(path):
            stored = migration.graph_arrays(stored)
            arrays: dict = {name: stored[name] for name in ARRAYS + WEIGHTS}
        with reading(path.with_name(LABELS_FILE)) as path:
            text = migration.graph_text(json.loads(path.read_bytes()))
            graph = cls(
                name=text["name"],
                entities=Vocabulary(**text["entity"], kind="entity", prefixes=text["prefixes"]),
                relations=Vocabulary(
                    **text["relation"], kind="relation", prefixes=text["prefixes"]
                ),
                concept_labels=tuple(text["concept_labels"]),
                drawn=tuple(text["drawn"]),
                notes=tuple(text["notes"]),
                mapping=text["mapping"],
                decisions=no_decisions(text["decisions"]),
                **arrays,
            )
        if text["attributes"]:
            with reading(path.with_name(ATTRIBUTES_FILE)) as own:
                graph = replace(graph, attributes=pd.read_parquet(own))
        sizes = len(graph.entities), len(graph.relations), len(graph.entities)
        if (graph.facts >= sizes).any():
            raise UserError(f"{path} and {FACTS_FILE} beside it come from different graphs.")
        return graph
