"""Finds the files that a user's data stands for, and reads each as a table of labels."""

import re
from pathlib import Path

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.io.columns import TRIPLE, Roles, select, unpivot
from kge_keras.io.downloads import fetch, require_data
from kge_keras.io.files import stem_and_format
from kge_keras.io.formats import READERS, Source, read_cells

SAMPLE = Path(__file__).parent / "sample" / "geonames.tsv"
ENDINGS = {"", "txt", "tsv", "csv", "tab", *READERS}
# A split's file may carry a prefix, as in wordnet-mlj12-train.txt.
STEMS = {
    "train": r"(.*[-_.])?train(ing)?",
    "valid": r"(.*[-_.])?(valid(ation)?|val|dev)",
    "test": r"(.*[-_.])?test(ing)?",
}
SIDE_FILES = ("concepts", "names", "valid_negatives", "test_negatives")


def read_triples(source: Source) -> pd.DataFrame:
    """Every row of a file or DataFrame as text columns head, relation and tail, in order.

    Duplicates are kept. What was skipped or assumed is in the result's `attrs["notes"]`.
    """
    notes: list[str] = []
    triples = read_table(source, TRIPLE, notes).reset_index(drop=True)
    triples.attrs["notes"] = tuple(notes)
    return triples


def read_table(source: Source, roles: Roles, notes: list[str], wide: bool = False) -> pd.DataFrame:
    cells = read_cells(source, 2 if wide else len(roles), notes)
    return unpivot(cells, notes) if wide else select(cells, roles, notes)


def locate(data: Source | None) -> tuple[str, dict[str, Source]]:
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
