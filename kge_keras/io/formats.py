"""Each format of rows and columns, read into `Cells` by its own library."""

import io
import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from kge_keras.errors import UserError
from kge_keras.io.archives import unpacked
from kge_keras.io.cells import Cells, cell_text, cells_of_frame, cells_of_records, grid
from kge_keras.io.delimited import read_delimited
from kge_keras.io.files import check_limits, read_bytes, read_utf8
from kge_keras.io.folders import only_file
from kge_keras.io.sniffing import format_of

Source: TypeAlias = str | Path | pd.DataFrame | np.ndarray | Sequence


def read_cells(source: Source, width: int, notes: list[str], mend: bool = False) -> Cells:
    """The rows of a file or of data in memory. `width` and `mend` are as for `read_delimited`."""
    if not isinstance(source, str | Path):
        return _in_memory(source)
    path = Path(source).expanduser()
    match format_of(path):
        case "text":
            return read_delimited(path, width, notes, mend)
        case "parquet":
            return _read_parquet(path)
        case "json":
            return _read_json(path, notes)
        case "workbook":
            return largest_sheet(read_sheets(path, notes), path, notes)
        case "archive":
            with unpacked(path) as folder:
                cells = read_cells(only_file(folder), width, notes, mend)
            return replace(cells, source=cells.source.replace(str(folder), str(path)))
    raise UserError(f"{path} holds a graph, where rows and columns are needed.")


def largest_sheet(sheets: dict[str, Cells], path: Path, notes: list[str]) -> Cells:
    name, *others = sheets
    if others:
        listed = ", ".join(map(repr, others))
        notes.append(f"Only the largest sheet of {path.name}, {name!r}, was read; not {listed}.")
    return sheets[name]


def read_sheets(path: Path, notes: list[str]) -> dict[str, Cells]:
    """The visible sheets that hold anything. The largest is first, since a cover is often so."""
    content = io.BytesIO(read_bytes(path))
    try:
        if zipfile.is_zipfile(content):
            members = zipfile.ZipFile(content).infolist()
            check_limits(f"{path}, unpacked,", bytes=sum(member.file_size for member in members))
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in shown]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a readable workbook: {error}.") from error
    if hidden := [repr(name) for name in book.sheet_names if name not in shown]:
        notes.append(f"Hidden sheets of {path.name}, which were not read: {', '.join(hidden)}.")
    found = {}
    for sheet in sorted(sheets, key=lambda sheet: -sheet.height * sheet.width):
        source = f"{path}, sheet {sheet.name!r}"
        check_limits(source, columns=sheet.width, cells=sheet.height * sheet.width)
        rows = (
            [str(value).upper() if isinstance(value, bool) else cell_text(value) for value in row]
            for row in sheet.to_python(skip_empty_area=False)
        )
        if sheet.height:
            found[sheet.name] = grid(source, enumerate(rows, 1), unit="row")
    return found or {"": grid(str(path), [])}


def parse_json(document: bytes, path: Path, line: int = 1) -> Any:
    """Numbers keep their spelling, so 1.50 stays "1.50"."""
    try:
        return _DECODER.decode(document.decode())
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {line + error.lineno - 1}: invalid JSON ({error.msg}). Give one record "
            "on each line, one array of records, or an object with nodes and edges."
        ) from error
    except RecursionError as error:
        raise UserError(f"{path}, line {line}: the JSON is nested too deeply.") from error


_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def _in_memory(data: Any) -> Cells:
    if isinstance(data, pd.DataFrame):
        return cells_of_frame("The DataFrame", data)
    if isinstance(data, np.ndarray) and (data.ndim == 2 or data.dtype.names):
        cells = cells_of_frame("The array", pd.DataFrame(data))
        return cells if data.dtype.names else replace(cells, header=None)
    if isinstance(data, list | tuple | set | np.ndarray):
        return cells_of_records("The list", enumerate(map(_edge_as_record, data), 1), "item")
    raise UserError(
        f"Cannot read a {type(data).__name__}. Give a path, a DataFrame, a NumPy array, a list of "
        "tuples or a NetworkX graph."
    )


def _edge_as_record(row: Any) -> Any:
    """NetworkX lists an edge as its two ends and a dictionary."""
    is_edge = isinstance(row, tuple) and len(row) == 3 and isinstance(row[2], dict)
    return {"head": row[0], "tail": row[1]} | row[2] if is_edge else row


def _read_parquet(path: Path) -> Cells:
    try:
        file = parquet.ParquetFile(pa.BufferReader(read_bytes(path)))
        about = file.metadata
        size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
        cells = about.num_rows * about.num_columns
        check_limits(path, rows=about.num_rows, cells=cells, bytes=size)
        frame = file.read().to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from error
    return cells_of_frame(str(path), frame)


def _read_json(path: Path, notes: list[str]) -> Cells:
    """Records, one to a line or all in one array. Each is an object or an array."""
    text = read_utf8(path, notes)
    if re.match(rb"\s*\[\s*[\[{\]]", text):
        return cells_of_records(str(path), enumerate(parse_json(text, path), 1), "record")
    lines = enumerate(map(bytes.strip, text.splitlines()), 1)
    records = ((number, parse_json(line, path, number)) for number, line in lines if line)
    return cells_of_records(str(path), records, "line")
