"""TSV, CSV and their kin: finding the separator, and whether quotes are syntax."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from kge_keras.errors import UserError
from kge_keras.io.cells import Cells, grid
from kge_keras.io.files import check_limits, read_utf8

SEPARATORS = "\t,;|"
SAMPLE_LINES = 200
SEPARATOR_HINT = re.compile(rb'"?sep=([\t,;|])"?[\t,;|]*(?=[\r\n])')
QUOTED_CELL = re.compile(rb'"(?<![^\t\r\n]")(?:[^"]|"")*+"(?![^\t\r\n])')


def read_delimited(path: Path, width: int, notes: list[str], mend: bool = False) -> Cells:
    """Read separated text whose rows most likely have at least `width` cells.

    `mend` rejoins what an export cut at the comma of `Pavlova, Ltd.` by leaving it unquoted.
    """
    text = read_utf8(path, notes)
    if hint := SEPARATOR_HINT.match(text):  # Excel's way to name the separator.
        separator, text = hint[1].decode(), text[hint.end() :]
    else:
        separator = _find_separator(path, text, width)
    check_limits(path, cells=text.count(separator.encode()))
    quoted = separator != "\t" or _written_with_quoting(text)
    if not quoted and QUOTED_CELL.search(text):
        notes.append(f"Quotation marks in {path.name} were kept as part of the labels.")

    def numbered_rows() -> Iterator[tuple[int, list[str]]]:
        # Strict parsing catches an unclosed quote, but also refuses padding after a closed one.
        lines = _lines(re.sub(rb'" +(?=[\r\n]|$)', b'"', text) if quoted else text)
        reader = _parser(lines, separator, quoted, strict=True)
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line}: a quotation mark is unclosed or out of place, or a label is "
                f'too long ({error}). Put a label with quotes in quotes, and write each " as "".'
            ) from error

    rows = _mended(numbered_rows(), text, path, notes) if mend and separator == "," else None
    return grid(str(path), rows or numbered_rows(), decimal="," if separator == ";" else ".")


def _mended(
    rows: Iterator[tuple[int, list[str]]], text: bytes, path: Path, notes: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """A row is mended if it is too long by just its commas that have a space after them."""
    lines, usual, count = text.splitlines(), 0, 0
    for number, row in rows:
        if b", " not in (line := lines[number - 1]):
            usual = max(usual, len(row))
        elif len(row) > usual > 1:
            joined = next(_parser([line.decode().replace(", ", "\0")], ",", True, False))
            if len(joined) == usual:
                row, count = [cell.replace("\0", ", ") for cell in joined], count + 1
        yield number, row
    if count:
        notes.append(f"Rows of {path.name} with an unquoted ', ' inside a cell, mended: {count:,}.")


def _parser(lines: Iterable[str], separator: str, quoted: bool, strict: bool) -> Any:
    return csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )


def _lines(text: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")


def _find_separator(path: Path, text: bytes, width: int) -> str:
    """The separator that cuts most of the first lines into the same number of cells."""
    sample = [line[:10_000] for line in islice(filter(str.strip, _lines(text)), SAMPLE_LINES)]

    def fit(separator: str) -> tuple[int, int]:
        rows = (next(_parser([line], separator, separator != "\t", False)) for line in sample)
        widths = Counter(map(len, rows))
        least = 2 if separator.isspace() else width
        agreeing = max((count for cells, count in widths.items() if cells >= least), default=0)
        return agreeing, len(sample) - widths[1]

    fits = {separator: fit(separator) for separator in SEPARATORS}
    # A tab comes first and so wins ties: labels are full of commas, but hardly ever hold a tab.
    best, second = sorted(fits, key=fits.__getitem__, reverse=True)[:2]
    if fits[best][1] * 2 < len(sample) and fit(" ")[0] > fits[best][1]:
        return " "
    if best != "\t" and fits[best][1] and fits[best] == fits[second]:
        raise UserError(
            f"{path} could be separated by {best!r} or by {second!r}. Add a header, or a first "
            f"line such as sep={second}"
        )
    return best


def _written_with_quoting(text: bytes) -> bool:
    """Whether a tab-separated file came from a CSV writer, rather than having quotes in labels.

    A writer leaves no stray quotes. It doubles inner quotes, or quotes every cell, or quotes
    only those that hold a tab, a line break or (Excel, with Windows line ends) a comma.
    """
    if b'"' not in text or b'"' in QUOTED_CELL.sub(b"", text):
        return False
    if b'""' in text or b'"\t"' in text:
        return True
    ragged = len({line.count("\t") for line in _lines(text) if line.strip()}) > 1
    reasons = set(b"\t\n" * ragged + b"," * (b"\r\n" in text))
    return all(reasons.intersection(cell[0]) for cell in QUOTED_CELL.finditer(text))
