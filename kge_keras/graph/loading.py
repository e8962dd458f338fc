"""The way in: whatever the user calls their data, to a `Graph`."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd

from kge_keras.downloads import fetch, require_data
from kge_keras.errors import UserError
from kge_keras.graph import assembly
from kge_keras.graph.columns import CONCEPT, NAME, TRIPLE, Roles, select, unpivot
from kge_keras.graph.files import stem_and_format
from kge_keras.graph.formats import READERS, Source, read_cells
from kge_keras.graph.graph import Graph, no_facts

SAMPLE = Path(__file__).parent / "sample" / "geonames.tsv"
ENDINGS = {"", "txt", "tsv", "csv", "tab", *READERS}
# A split's file may carry a prefix, as in wordnet-mlj12-train.txt.
STEMS = {
    "train": r"(.*[-_.])?train(ing)?",
    "valid": r"(.*[-_.])?(valid(ation)?|val|dev)",
    "test": r"(.*[-_.])?test(ing)?",
}
SIDE_FILES = ("concepts", "names", "valid_negatives", "test_negatives")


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
    name, sources = _locate(data)
    given = {"concepts": concepts, "names": names}
    for side in SIDE_FILES:
        if (source := given.get(side)) is not None:
            sources[side] = source
        elif side in sources:
            notes.append(f"Picked up {Path(sources[side]).name} from the folder.")

    def read(part: str, roles: Roles) -> pd.DataFrame | None:
        rows = _read(sources[part], roles, notes) if part in sources else None
        if rows is not None and rows.empty:
            notes.append(f"The {part} file holds no rows.")
        return rows

    # Side files first: a mistake in one should not wait for a large graph to be read.
    name_rows, concept_rows = read("names", NAME), read("concepts", CONCEPT)
    splits = {part: _read(sources[part], TRIPLE, notes, table) for part in STEMS if part in sources}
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


def read_triples(source: Source) -> pd.DataFrame:
    """Every row of a file or DataFrame as text columns head, relation and tail, in order.

    Duplicates are kept. What was skipped or assumed is in the result's `attrs["notes"]`.
    """
    notes: list[str] = []
    triples = _read(source, TRIPLE, notes).reset_index(drop=True)
    triples.attrs["notes"] = tuple(notes)
    return triples


def _read(source: Source, roles: Roles, notes: list[str], wide: bool = False) -> pd.DataFrame:
    cells = read_cells(source, 2 if wide else len(roles), notes)
    return unpivot(cells, notes) if wide else select(cells, roles, notes)


def _locate(data: Source | None) -> tuple[str, dict[str, Source]]:
    """The graph's name, and the source of each of its parts."""
    if isinstance(data, pd.DataFrame):
        return "dataframe", {"train": data}
    require_data(data := SAMPLE if data is None else data)
    path = Path(data).expanduser()
    if path.is_dir():
        return path.resolve().name, _files_in(path)
    if path.exists():
        return stem_and_format(path)[0], {"train": path}
    return str(data).lower(), _files_in(fetch(str(data).lower()))


def _files_in(folder: Path) -> dict[str, Source]:
    stems = {
        path: stem.lower()
        for path in sorted(folder.glob("[!.~]*"))  # Not hidden files, nor Excel's lock files.
        for stem, ending in [stem_and_format(path)]
        if path.is_file() and ending in ENDINGS
    }
    files: dict[str, Source] = {}
    for part in (*STEMS, *SIDE_FILES):
        found = [path for path, stem in stems.items() if stem == part] or [
            path for path, stem in stems.items() if re.fullmatch(STEMS.get(part, part), stem)
        ]
        if len(found) > 1:
            listed = " and ".join(path.name for path in found)
            raise UserError(f"{folder} holds more than one {part} file: {listed}. Keep one.")
        if found:
            files[part] = found[0]
    if "train" not in files:
        held = ", ".join(path.name for path in list(stems)[:10]) or "no data files"
        raise UserError(
            f"{folder} has no train file, such as train.tsv. It holds {held}. "
            "To read one file, give its path."
        )
    return files
