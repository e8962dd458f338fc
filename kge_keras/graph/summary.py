"""What a graph holds, for a user to check before training on it."""

from typing import Any

import numpy as np
import pandas as pd

from kge_keras.graph.directed import HEAD, TAIL
from kge_keras.graph.graph import Graph
from kge_keras.graph.schema import Schema
from kge_keras.io.cells import TRIPLE

# Bordes et al. (2013) call a side "many" from an average of 1.5.
MANY = 1.5
LEAK_SHARE = 0.5


def describe(graph: Graph) -> dict[str, Any]:
    """Counts, each relation's shape, and the reversed facts that leak. Ready for JSON."""
    leaks, leaked = _leaks(graph)
    schema = Schema(graph.facts, graph.concepts, *graph.sizes)
    return {
        "name": graph.name,
        "facts": len(graph.facts),
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "splits": {"train": len(graph.train), "valid": len(graph.valid), "test": len(graph.test)},
        "split_by_seed": graph.split_by_seed,
        "negatives": {"valid": len(graph.valid_negatives), "test": len(graph.test_negatives)},
        "concepts": len(graph.concept_labels),
        "attributes": len(graph.attributes),
        "by_attribute": _by_attribute(graph),
        "names": len(graph.entities.names) + len(graph.relations.names),
        "weighted": len(graph.weights),
        "mapping": graph.mapping,
        "by_relation": _by_relation(graph),
        "schema": [_shape(graph, schema, r) for r in np.argsort(-schema.sizes, kind="stable")],
        "leaks": leaks,
        "leaked_facts": leaked,
        "notes": list(graph.notes),
    }


def _by_relation(graph: Graph) -> list[dict[str, Any]]:
    counts = (
        pd.DataFrame(graph.facts, columns=TRIPLE)
        .groupby("relation")
        .agg(facts=("head", "size"), heads=("head", "nunique"), tails=("tail", "nunique"))
        .sort_values("facts", ascending=False, kind="stable")
    )
    return [
        {
            "relation": graph.relations.display(relation),
            "facts": facts,
            "heads": heads,
            "tails": tails,
            "cardinality": "-to-".join(
                "many" if facts >= MANY * others else "one" for others in (tails, heads)
            ),
        }
        for relation, facts, heads, tails in counts.itertuples()
    ]


def _by_attribute(graph: Graph) -> list[dict[str, Any]]:
    groups = graph.attributes.groupby(["attribute", "kind"])["value"]
    table = groups.agg(values="size", example="first").reset_index()
    table["example"] = table["example"].astype(str).str[:40]
    return table.sort_values("values", ascending=False, kind="stable").to_dict("records")


def _shape(graph: Graph, schema: Schema, relation: int) -> dict[str, Any]:
    def concepts(directed: int) -> list[str]:
        given = [graph.concept_labels[concept] for concept in schema.concepts(directed)]
        inferred = "like " + ", ".join(graph.entities.display(schema.examples(directed)))
        return [graph.entities.names.get(label, label) for label in given] or [inferred]

    shape: dict[str, Any] = {"relation": graph.relations.display(relation)}
    for end, directed in (("head", 2 * relation + HEAD), ("tail", 2 * relation + TAIL)):
        shape[f"{end}_concepts"] = concepts(directed)
        shape[f"{end}_exceptions"] = float(schema.strays[directed] / schema.sizes[relation])
    return shape | {"constraints": schema.constraints(relation)}


def _leaks(graph: Graph) -> tuple[list[dict[str, Any]], int]:
    """Pairs (r, r′) where most held-out r(h, t) have r′(t, h) in train, and how many such facts."""
    held = pd.DataFrame(np.concatenate([graph.valid, graph.test]), columns=TRIPLE)
    reverse = pd.DataFrame(graph.train, columns=["tail", "inverse", "head"])
    matches = held.reset_index().merge(reverse[reverse["head"] != reverse["tail"]])
    pairs = matches.value_counts(["relation", "inverse"]).reset_index(name="leaked")
    pairs["held_out"] = pairs["relation"].map(held["relation"].value_counts())
    pairs = pairs[pairs["leaked"] >= LEAK_SHARE * pairs["held_out"]]
    leaks = [
        {
            "relation": graph.relations.display(relation),
            "inverse": graph.relations.display(inverse),
            "kind": "symmetric" if relation == inverse else "inverse",
            "leaked": leaked,
            "held_out": held_out,
        }
        for relation, inverse, leaked, held_out in pairs.itertuples(index=False)
    ]
    return leaks, int(matches.merge(pairs)["index"].nunique())
