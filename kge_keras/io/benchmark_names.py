"""Turns what the benchmarks' publishers say of their labels into names.tsv and concepts.tsv."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path

from kge_keras.io.storage import replacing


def write_side_files(folder: Path) -> None:
    """From WordNet's definitions or from Wikidata's labels, in the folder or one below it."""

    def labels(*files: str) -> dict[str, str]:
        found = (json.loads(path.read_bytes()) for own in files for path in folder.rglob(own))
        return {key: about.get("label") or "" for own in found for key, about in own.items()}

    names = labels("entities.json", "relations.json", "entity2wikidata.json")
    for path in folder.rglob("*-definitions.txt"):
        for line in path.read_text("utf-8", "replace").splitlines():
            if found := re.match(r"(\d+)\t__(.+)_([A-Z]+)_(\d+)\t", line):  # __stool_NN_2
                names[found[1]] = f"{found[2]}.{found[3].lower()}.{found[4]}"
    for path in folder.rglob("entity2types.json"):
        types, shown = json.loads(path.read_bytes()), labels("types.json")
        rows = ((entity, shown.get(own) or own) for entity in types for own in types[entity])
        _write(folder / "concepts.tsv", ("entity", "concept"), rows)
    if names:
        _write(folder / "names.tsv", ("label", "name"), (row for row in names.items() if row[1]))


def _write(path: Path, header: tuple[str, str], rows: Iterable[tuple[str, str]]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL).writerows([header, *rows])
