"""Tells our own result files, which may be replaced, from the user's, which may not."""

import hashlib
import json
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from kge_keras.errors import UserError

SHEET = "facts"
FIGURES = (
    r"probability|answerable|verdict|known|agreement|support|entailed|error|reason|correction"
    r"|decision|(vote|by|corrected)_\w+|\w+_(name|rank)"
)
# The tab-separated columns of each table that a run gives.
OUR_COLUMNS = re.compile(
    r"(?=.*\t(agreement|answerable|corrected_head|raw_head_rank)\b)"
    rf"(question\t)?head\trelation\ttail(\t({FIGURES}))+"
    rf"|entity\tother\tprobability(\t({FIGURES}))+|relation\trule\tconfidence\tcount\tcases.*"
    r"|(entity|relation)\t0(\t\d+)*|entity(\tentity_name)?\tsimilarity"
)


def require_replaceable(path: Path, inputs: Iterable[Path] = (), columns: Iterable = ()) -> None:
    """Refuse an input, and a file that is neither one of our tables nor one with just `columns`."""
    if not path.exists():
        return
    if any(path.samefile(own) for own in inputs):
        raise UserError(f"{path} is an input of this command. Write to another file.")
    if not path.is_file() or (path.stat().st_size and not _is_ours(path, [*map(str, columns)])):
        raise UserError(
            f"{path} exists, and is not a result of kge_keras as that wrote it. Write to another "
            "file, or delete this one first."
        )


def seal(statements: bytes) -> bytes:
    """The comment that ends our N-Triples, which have no columns to be known by."""
    return f"# Suggested by kge_keras; SHA-256 {hashlib.sha256(statements).hexdigest()}\n".encode()


def _is_ours(path: Path, columns: list[str]) -> bool:
    try:
        if path.suffix.lower() == ".nt":
            content, size = path.read_bytes(), len(seal(b""))
            return content[-size:] == seal(content[:-size])
        header = _header(path)
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile, CalamineError):
        return False
    if "decision" in header and path.suffix.lower() != ".xlsx":  # only a workbook is given one
        return False
    is_same_result = header == columns and "probability" in header
    return is_same_result or bool(OUR_COLUMNS.fullmatch("\t".join(header)))


def _header(path: Path) -> list[str]:
    if path.suffix.lower() != ".xlsx":
        with path.open(encoding="utf-8") as file:
            line = file.readline(2**20).rstrip("\n")
        return line.split("\t") if path.suffix.lower() == ".tsv" else [*map(str, json.loads(line))]
    with zipfile.ZipFile(path) as packed, CalamineWorkbook.from_path(path) as book:
        # A workbook that was saved again has a later date of change, and may hold someone's work.
        dates = re.findall(rb"W3CDTF\">([^<]+)", packed.read("docProps/core.xml"))
        if book.sheet_names != [SHEET] or len(set(dates)) != 1:
            return []
        (row,) = book.get_sheet_by_index(0, load_merged_cells=False).to_python(nrows=1)
    return [str(cell).removesuffix(".0") for cell in row]
