"""TSV, CSV and their kin: finding the separator, and whether quotes are syntax."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from kge_keras.errors import UserError
from kge_keras.graph.cells import Cells, grid
from kge_keras.graph.files import check_limits, read_utf8

SEPARATORS = "\t,;|"
SAMPLE_LINES = 200
SEPARATOR_HINT = re.compile(rb'"?sep=([\t,;|])"?[\t,;|]*(?=[\r\n])')
QUOTED_CELL = re.compile(rb'"(?<![^\t\r\n]")(?:[^"]|"")*+"(?![^\t\r\n])')


def read_delimited(path: Path, width: int, notes: list[str]) -> Cells:
    """Read separated text whose rows should have at least `width` cells."""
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
        quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
        )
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

    return Cells(str(path), grid(str(path), numbered_rows()))


def _lines(text: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(text), encoding="utf-8", newline="")


def _find_separator(path: Path, text: bytes, width: int) -> str:
    """The separator that cuts most of the first lines into the same number of cells."""
    sample = [line[:10_000] for line in islice(filter(str.strip, _lines(text)), SAMPLE_LINES)]

    def fit(separator: str) -> tuple[int, int]:
        quoting = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        rows = (
            next(csv.reader([line], delimiter=separator, quoting=quoting, skipinitialspace=True))
            for line in sample
        )
        widths = Counter(map(len, rows))
        agreeing = max((count for cells, count in widths.items() if cells >= width), default=0)
        return agreeing, len(sample) - widths[1]

    fits = {separator: fit(separator) for separator in SEPARATORS}
    # Labels are full of commas and spaces, but hardly ever hold a tab.
    if fits["\t"][0] * 2 > len(sample):
        return "\t"
    best, second = sorted(fits, key=fits.__getitem__, reverse=True)[:2]
    if fits[best][1] * 2 < len(sample) and fit(" ")[0] > fits[best][1]:
        return " "
    if best != "\t" and fits[best][0] and fits[best] == fits[second]:
        raise UserError(
            f"{path} could be separated by {best!r} or by {second!r}. Add a header, or a first "
            f"line such as sep={second}"
        )
    return best


def _written_with_quoting(text: bytes) -> bool:
    """Whether a tab-separated file came from a CSV writer, rather than having quotes in labels.

    A writer leaves no stray quotes. It doubles inner quotes, or quotes whole rows, or (Excel,
    with Windows line ends) quotes just the cells that hold a comma.
    """
    if b'"' not in text or b'"' in QUOTED_CELL.sub(b"", text):
        return False
    return bool(
        b'""' in text
        or re.search(rb'"\t"[^"\t\n]*"\t"', text)
        or (b"\r\n" in text and all(b"," in cell[0] for cell in QUOTED_CELL.finditer(text)))
    )
