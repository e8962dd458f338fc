"""The way in: whatever the user calls their data, to a `Graph`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.graph import assembly
from kge_keras.graph.graph import Graph
from kge_keras.io import sides
from kge_keras.io.columns.option import Given, parse_columns
from kge_keras.io.edges import EdgeReader
from kge_keras.io.folders import side_files
from kge_keras.io.formats import Source
from kge_keras.io.nodes import ends_of
from kge_keras.io.relational.mapping import read_mapping, to_plain
from kge_keras.io.relational.reader import TableReader
from kge_keras.io.sources import located, read_facts, read_splits
from kge_keras.io.statements import joined
from kge_keras.io.values import among
from kge_keras.recipes.settings import require_shares


def load_graph(
    data: Source | None = None,
    *,
    seed: int = 0,
    split: Sequence[float] = (),
    columns: str | Given | None = None,
    table: bool = False,
    mapping: str | Path | dict | None = None,
    concepts: Source | None = None,
    names: Source | None = None,
    attributes: Source | None = None,
    earlier: Graph | None = None,
) -> Graph:
    """Read facts, number their labels, and hold some out unless they come already split.

    Args:
        data: a file, a folder, an archive or a benchmark's name; or a DataFrame, a NumPy array, a
            list of tuples or a NetworkX graph. With none, the GeoNames sample.
        seed: chooses the held-out facts.
        split: the shares of train, valid and test, such as (80, 10, 10).
        columns: a name, or a number from 1, for any of head, relation, tail, weight and truth.
        table: read tables with a row for each thing, and infer what their columns are.
        mapping: what the columns of such tables are: a TOML file, or the like of `Graph.mapping`.
        concepts: rows of (entity, concept).
        names: rows of (label, display name), for entities and relations.
        attributes: rows of (entity, attribute, value).
        earlier: the graph that this one updates. Its tables' columns stay what they were.
    """
    if seed < 0:
        raise UserError(f"The seed must be 0 or more, not {seed}.")
    require_shares(split)
    notes: list[str] = []
    inherited = earlier.mapping if earlier and mapping is None else {}
    is_table = table or mapping is not None
    if is_table and columns:
        raise UserError("--columns is for a list of facts. For tables, give a --mapping.")
    tables = TableReader(
        notes, read_mapping(inherited if mapping is None else mapping), bool(inherited)
    )
    edges = EdgeReader(notes, parse_columns(columns))
    with located(data, notes) as (name, source):
        given = {"concepts": concepts, "names": names, "attributes": attributes}
        files: dict[str, Source] = {side: own for side, own in given.items() if own is not None}
        for side, path in side_files(source).items():
            if files.setdefault(side, path) is path:
                notes.append(f"Picked up {path.name} from the folder.")
        # Side files first: a mistake in one should not wait for a large graph to be read.
        about = [
            sides.read_names(files[s], notes, s) for s in ("names", "relation_names") if s in files
        ]
        concept_rows = (
            sides.read_concepts(files["concepts"], notes) if "concepts" in files else None
        )
        splits = tables.read_splits(source) if is_table else read_splits(source, edges)
        if splits["train"].facts.empty:
            what = source if isinstance(source, Path) else "The data"
            advice = ["No column refers to other things; a mapping can make one a category."]
            raise UserError(" ".join([f"{what} holds no facts.", *advice * is_table, *notes]))
        stated = joined([*about, *(replace(own, facts=own.facts[:0]) for own in splits.values())])
        if "attributes" in files:
            ends = pd.concat([ends_of([*splits.values()]), stated.names["name"]])
            more = sides.read_attributes(files["attributes"], ends, notes)
            stated = joined(
                [
                    stated,
                    replace(
                        more, names=more.names[~among(more.names["label"], stated.names["label"])]
                    ),
                ]
            )
        false = {part: own.false for part, own in splits.items() if len(own.false)}
        for part in ("valid", "test"):
            if (side := f"{part}_negatives") in files:
                rows = read_facts(files[side], replace(edges, every_row=True)).facts
                false[part] = pd.concat([false.get(part), rows])
    facts = {part: own.facts for part, own in splits.items()}
    name = re.sub(r"[^\w.-]+", "_", name)[:60].strip("._-") or "graph"
    graph, undirected = assembly.encode(name, facts, stated.prefixes, notes)
    graph = assembly.with_names(graph, stated, notes)
    graph = assembly.with_attributes(graph, stated.attributes, notes)
    if concept_rows is None and len(stated.concepts):
        concept_rows = stated.concepts
    graph = assembly.with_concepts(graph, concept_rows, notes)
    graph = assembly.with_held_out(graph, seed, split, notes, pin_types=concept_rows is None)
    graph = assembly.with_both_directions(graph, undirected, notes)
    graph = assembly.with_negatives(graph, false, seed, notes)
    return replace(graph, mapping=to_plain(tables.mapping) if is_table else {}, notes=tuple(notes))
