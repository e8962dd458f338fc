"""Which part of a graph each file of a folder holds."""

import re
from pathlib import Path
from typing import TypeGuard

from kge_keras.errors import UserError
from kge_keras.io.files import read_bytes, stem_and_format
from kge_keras.io.sniffing import ENDINGS

# A split's file may carry a prefix, as in wordnet-mlj12-train.txt.
SPLITS = {
    "train": r"(.*[-_.])?train(ing)?",
    "valid": r"(.*[-_.])?(valid(ation)?|val|dev)",
    "test": r"(.*[-_.])?test(ing)?",
}
SIDES = ("concepts", "names", "relation_names", "attributes", "valid_negatives", "test_negatives")
EDGES = r"(?<![a-z])(edges?|edgelist|relationships?|rels|links)(?![a-z])"
NODES = r"(?<![a-z])(nodes?|nodelist|vertices)(?![a-z])"
ABOUT = r"(.*[-_.])?(readme|licen[cs]e|notice|copying|changelog|citation|manifest)([-_.].*)?"


def data_files(folder: Path, part: str = "") -> dict[Path, str]:
    """Each file that may hold data, with its stem in lower case, whose name has that `part`."""
    return {
        path: stem.lower()
        for path in sorted(folder.glob("[!.~]*"))  # Not hidden files, nor Excel's lock files.
        if part in path.name.lower()
        for stem, ending in [stem_and_format(path)]
        if path.is_file() and ending in ENDINGS and not re.fullmatch(ABOUT, stem.lower())
    }


def named_parts(folder: Path) -> dict[str, Path]:
    """The files of the splits and of `SIDES`."""
    stems, parts = data_files(folder), {}
    for part in (*SPLITS, *SIDES):
        found = [path for path, stem in stems.items() if stem == part] or [
            path for path, stem in stems.items() if re.fullmatch(SPLITS.get(part, part), stem)
        ]
        if len(found) > 1:
            listed = " and ".join(path.name for path in found)
            raise UserError(f"{folder} holds more than one {part} file: {listed}. Keep one.")
        if found:
            parts[part] = found[0]
    return parts


def is_folder(source: object) -> TypeGuard[Path]:
    return isinstance(source, Path) and source.is_dir()


def side_files(source: object) -> dict[str, Path]:
    parts = named_parts(source) if is_folder(source) else {}
    return {side: path for side, path in parts.items() if side in SIDES}


def edges_and_nodes(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """The files that are such by their name, or by the header that Neo4j's importer wants."""

    has_headers = any("header" in path.name.lower() for path in files)
    headers = {path: header_file(path) for path in files if has_headers}

    def among(name: str, header: bytes) -> list[Path]:
        return [
            path
            for path in files
            if path not in headers.values()
            if re.search(name, stem_and_format(path)[0].lower())
            or re.match(rb"[^\r\n]*" + header, read_bytes(headers.get(path) or path, 4096))
        ]

    edges = among(EDGES, rb":START_ID\b")
    return edges, [path for path in among(NODES, rb":ID\b") if path not in edges]


def header_file(path: Path) -> Path | None:
    """`films_header.csv` for `films.csv` or `films-part1.csv`, as Neo4j's importer allows."""
    stem = re.sub(r"[-_.]?(part|data)?[-_]?\d*$", "", stem_and_format(path)[0].lower())
    pattern = re.escape(stem) + "[-_.]?headers?"
    return next(
        (p for p, own in data_files(path.parent, "header").items() if re.fullmatch(pattern, own)),
        None,
    )


def nodes_beside(edges: Path) -> list[Path]:
    """`towns_nodes.csv` for `towns_edges.csv`."""
    stem = stem_and_format(edges)[0].lower()
    wanted = re.sub(EDGES, "nodes", stem)
    return [p for p, own in data_files(edges.parent, "nodes").items() if own == wanted] * (
        wanted != stem
    )


def only_file(folder: Path, besides: tuple[Path, ...] = ()) -> Path:
    files = [path for path in data_files(folder) if path not in besides]
    if len(files) != 1:
        held = ", ".join(path.name for path in files[:10]) or "no data files"
        raise UserError(
            f"{folder} has no train file, such as train.tsv, nor an edges file. It holds {held}. "
            "To read one file, give its path; to join tables by their keys, add --table."
        )
    return files[0]
