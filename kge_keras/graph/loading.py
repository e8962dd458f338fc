"""The way in: whatever the user calls their data, to a `Graph`."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.graph import assembly
from kge_keras.graph.graph import Graph, no_facts
from kge_keras.io.columns import CONCEPT, NAME, TRIPLE, Roles
from kge_keras.io.formats import Source
from kge_keras.io.sources import SIDE_FILES, STEMS, locate, read_table


def load_graph(
    data: Source | None = None,
    *,
    seed: int = 0,
    table: bool = False,
    concepts: Source | None = None,
    names: Source | None = None,
) -> Graph:
    """Read facts, number their labels, and hold some out unless they come already split.

    Args:
        data: a file, a folder holding train, valid and test, a benchmark's name or a DataFrame.
            With none, the GeoNames sample.
        seed: chooses the held-out facts.
        table: read a wide table: the first column is the head, every other one a relation.
        concepts: rows of (entity, concept).
        names: rows of (label, display name), for entities and relations.
    """
    if seed < 0:
        raise UserError(f"The seed must be 0 or more, not {seed}.")
    notes: list[str] = []
    name, sources = locate(data)
    given = {"concepts": concepts, "names": names}
    for side in SIDE_FILES:
        if (source := given.get(side)) is not None:
            sources[side] = source
        elif side in sources:
            notes.append(f"Picked up {Path(sources[side]).name} from the folder.")

    def read(part: str, roles: Roles) -> pd.DataFrame | None:
        rows = read_table(sources[part], roles, notes) if part in sources else None
        if rows is not None and rows.empty:
            notes.append(f"The {part} file holds no rows.")
        return rows

    # Side files first: a mistake in one should not wait for a large graph to be read.
    name_rows, concept_rows = read("names", NAME), read("concepts", CONCEPT)
    splits = {s: read_table(sources[s], TRIPLE, notes, table) for s in STEMS if s in sources}
    if splits["train"].empty:
        source = "The DataFrame" if isinstance(data, pd.DataFrame) else sources["train"]
        raise UserError(" ".join([f"{source} holds no facts.", *notes]))
    graph = assembly.encode(re.sub(r"[^\w.-]+", "_", name)[:60].strip("._-"), splits, notes)
    if name_rows is not None:
        graph = assembly.with_names(graph, name_rows, notes)
    graph = assembly.with_concepts(graph, concept_rows, notes)
    graph = assembly.with_held_out(graph, seed, notes, pin_types=concept_rows is None)
    valid_negatives, test_negatives = (
        no_facts() if rows is None else assembly.encode_negatives(graph, rows, notes)
        for rows in (read("valid_negatives", TRIPLE), read("test_negatives", TRIPLE))
    )
    return replace(
        graph,
        name=graph.name or "graph",
        valid_negatives=valid_negatives,
        test_negatives=test_negatives,
        notes=tuple(notes),
    )
