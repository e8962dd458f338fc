"""Finds what a user's data stands for, and gives each part of it to its reader."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from kge_keras.io import folders
from kge_keras.io.archives import unpacked
from kge_keras.io.cells import TRIPLE, Cells
from kge_keras.io.downloads import fetch, require_data
from kge_keras.io.edges import EdgeReader
from kge_keras.io.files import stem_and_format
from kge_keras.io.formats import Source, largest_sheet, read_cells, read_sheets
from kge_keras.io.networks import is_networkx, read_graphml, read_networkx, read_node_link
from kge_keras.io.nodes import with_nodes
from kge_keras.io.openke import read_openke
from kge_keras.io.rdf import read_rdf
from kge_keras.io.sniffing import NETWORKS, RDF, format_of
from kge_keras.io.statements import Statements, joined

SAMPLE = Path(__file__).parent / "sample" / "geonames.tsv"


def read_triples(source: Source) -> pd.DataFrame:
    """Every row of a file or DataFrame as text columns head, relation and tail, in order.

    Duplicates are kept. What was skipped or assumed is in the result's `attrs["notes"]`.
    """
    reader = EdgeReader([], every_row=True)
    triples = read_facts(source, reader).facts[TRIPLE].reset_index(drop=True)
    triples.attrs["notes"] = tuple(reader.notes)
    return triples


def read_facts(source: Source, reader: EdgeReader) -> Statements:
    """One file of facts in any format, or the like in memory."""
    if is_networkx(source):
        return read_networkx(source, reader)
    if isinstance(source, str | Path):
        syntax = format_of(path := Path(source).expanduser())
        if syntax == "archive":
            with unpacked(path) as folder:
                return read_facts(folders.only_file(folder), reader)
        if syntax in RDF:
            return read_rdf(path, syntax, reader.notes)
        if syntax in NETWORKS:
            return (read_graphml if syntax == "graphml" else read_node_link)(path, reader)
        if syntax == "workbook" and not reader.every_row:
            sheets = read_sheets(path, reader.notes)
            edges, nodes = (
                [own for name, own in sheets.items() if re.search(pattern, name.lower())]
                for pattern in (folders.EDGES, folders.NODES)
            )
            if edges and nodes:
                return with_nodes(joined(map(reader.read, edges)), nodes, reader.notes)
            return reader.read(largest_sheet(sheets, path, reader.notes))
    return reader.read(_under_its_header(source, len(TRIPLE), reader.notes))


def _under_its_header(source: Source, width: int, notes: list[str], mend: bool = False) -> Cells:
    cells = read_cells(source, width, notes, mend)
    if isinstance(source, Path) and not cells.header and (path := folders.header_file(source)):
        names = read_cells(path, width, notes).rows
        if len(names) == 1 and names.shape[1] == cells.rows.shape[1]:
            notes.append(f"The header of {cells.title} is in {path.name}.")
            return replace(cells, header=names.iloc[0].tolist())
    return cells


@contextmanager
def located(data: Source | None, notes: list[str]) -> Iterator[tuple[str, Source]]:
    """The graph's name, and its file, folder or data in memory. An archive becomes a folder."""
    require_data(data := SAMPLE if data is None else data)
    if not isinstance(data, str | Path):
        yield "dataframe" if isinstance(data, pd.DataFrame) else "graph", data
    elif (path := Path(data).expanduser()).is_dir():
        yield path.resolve().name, path
    elif not path.exists():
        yield str(data).lower(), fetch(str(data).lower(), notes)
    elif format_of(path) == "archive":
        with unpacked(path) as folder:
            yield stem_and_format(path)[0], folder
    else:
        yield stem_and_format(path)[0], path


def read_splits(source: Source, reader: EdgeReader) -> dict[str, Statements]:
    """What each split states, starting with train, where the data lists facts."""
    if not isinstance(source, Path):
        return {"train": read_facts(source, reader)}
    if source.is_dir():
        files, parts = [*folders.data_files(source)], folders.named_parts(source)
        edges, nodes = folders.edges_and_nodes([own for own in files if own not in parts.values()])
        splits = {split: [parts[split]] for split in folders.SPLITS if split in parts}
        if "train" not in splits:
            if found := read_openke(source, reader.notes):
                return found
            splits = {
                "train": edges or [folders.only_file(source, (*parts.values(), *nodes))]
            } | splits
    else:
        splits, nodes = {"train": [source]}, folders.nodes_beside(source)
    found = {s: joined(read_facts(path, reader) for path in paths) for s, paths in splits.items()}
    tables = [_under_its_header(path, 2, reader.notes, mend=True) for path in nodes]
    found["train"] = with_nodes(found["train"], tables, reader.notes, [*found.values()])
    return found
