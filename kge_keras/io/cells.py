"""A grid of text: the form that every format is read into."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kge_keras.errors import UserError
from kge_keras.io.files import check_limits

TRIPLE = ["head", "relation", "tail"]  # the columns of a table of facts
# Starts a cell that held a list or an object, and then each of a list's items.
ITEM = "\0"
CELLS_PER_BLOCK = 300_000


@dataclass(frozen=True)
class Cells:
    """Trimmed text, "" where empty. `rows` is indexed by line, and its columns by position.

    `header` is set by the formats that keep column names apart from the rows. `short_rows` gives
    the number of cells on each line that ends early, where a line can.
    """

    source: str
    rows: pd.DataFrame
    header: list[str] | None = None
    unit: str = "line"
    short_rows: pd.Series | None = None
    decimal: str = "."  # the likelier decimal mark

    @property
    def title(self) -> str:
        """The source without its folder, for use within a sentence."""
        return re.sub("^The ", "the ", Path(self.source).name)

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.source}, {self.unit} {line}: {problem}")


def grid(source: str, numbered_rows: Iterable[tuple[int, Sequence[str]]], **about: Any) -> Cells:
    """Rows of any length as `Cells`. Only one block is held as Python strings at a time."""
    blocks: list[pd.DataFrame] = []
    lengths: list[np.ndarray] = []
    lines: list[int] = []
    widths: list[int] = []
    texts: list[str] = []

    def flush() -> None:
        sizes = np.array(widths, np.int64)
        width = int(sizes.max(initial=0))
        count = len(lines) + sum(map(len, blocks))
        widest = max([width, *(block.shape[1] for block in blocks)])
        check_limits(source, rows=count, columns=widest, cells=count * widest)
        flat, ends = pa.array([*texts, ""], pa.large_string()), np.cumsum(sizes)
        starts = ends - sizes
        columns = {
            at: flat.take(np.where(starts + at < ends, starts + at, len(texts))).to_pandas()
            for at in range(width)
        }
        blocks.append(pd.DataFrame(columns, index=range(len(lines))).set_axis(np.array(lines)))
        lengths.append(sizes.astype(np.int16))
        del lines[:], widths[:], texts[:]

    try:
        for line, row in numbered_rows:
            if row:
                lines.append(line)
                widths.append(len(row))
                texts += row
                if len(texts) >= CELLS_PER_BLOCK:
                    flush()
        flush()
    except UnicodeEncodeError as error:
        raise UserError(f"{source}: {error.object!r} is not valid Unicode.") from error
    rows = pd.concat(blocks)
    counts = pd.Series(np.concatenate(lengths), rows.index)
    return Cells(source, _tidy(rows), short_rows=counts[counts < rows.shape[1]], **about)


def cells_of_records(source: str, records: Iterable[tuple[int, Any]], unit: str) -> Cells:
    """Numbered records, each a dictionary or a sequence of values."""
    positions: dict[Any, int] = {}

    def row(number: int, record: Any) -> tuple[int, list[str]]:
        if isinstance(record, dict):
            for key in record:
                positions.setdefault(key, len(positions))
            record = [record.get(key) for key in positions]
        if not isinstance(record, list | tuple | np.ndarray):
            raise UserError(f"{source}, {unit} {number}: expected an object or an array.")
        return number, [str(v).lower() if isinstance(v, bool) else cell_text(v) for v in record]

    cells = grid(source, (row(number, record) for number, record in records), unit=unit)
    header = [str(key).strip() for key in positions]
    return replace(cells, header=header, short_rows=None) if header else cells


def cells_of_frame(source: str, frame: pd.DataFrame) -> Cells:
    """A DataFrame's values as text. An index of more than row numbers leads the columns."""
    levels = ["" if name is None else name for name in frame.index.names]
    row_numbers = levels == [""] and pd.api.types.is_integer_dtype(frame.index)
    if not row_numbers and not set(levels) <= set(frame.columns):
        frame = frame.reset_index(names=levels, allow_duplicates=True)
    check_limits(source, rows=len(frame), columns=frame.shape[1], cells=frame.size)
    columns = {}
    for at, (_, column) in enumerate(frame.items()):
        is_whole = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu"
        if not is_whole and not isinstance(column.dtype, pd.StringDtype):
            column = column.astype(object).map(cell_text)
        columns[at] = column.astype(str).array
    rows = _tidy(pd.DataFrame(columns, index=range(1, len(frame) + 1)))
    return Cells(source, rows, [str(name).strip() for name in frame.columns], "row")


def cell_text(value: object) -> str:
    """A typed value as a person would have typed it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if not pd.api.types.is_scalar(value):
        items = value if isinstance(value, list | tuple | set | np.ndarray) else ()
        return ITEM + ITEM.join(map(cell_text, items))
    if pd.isna(value):
        return ""
    # Excel stores every number as a float, and so does pandas in a column with gaps.
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _trimmed(column: pd.Series) -> pd.Series:
    column = column.fillna("").str.strip()
    # An accent typed apart from its letter, as macOS stores it, must not make a second entity.
    accented = ~column.str.isascii()
    if accented.any():
        column = column.mask(accented, column[accented].str.normalize("NFC"))
    return column


def _tidy(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {at: _trimmed(column) for at, column in rows.items()}
    filled = np.logical_or.reduce(
        [np.zeros(len(rows), bool), *(own.array != "" for own in columns.values())]
    )
    rows = pd.DataFrame(columns, index=rows.index)
    return rows if filled.all() else rows[filled]
