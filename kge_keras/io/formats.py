"""Each supported format, read into `Cells` by its own library."""

import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyoxigraph
from pyarrow import parquet
from python_calamine import CalamineError, CalamineWorkbook

from kge_keras.errors import UserError
from kge_keras.io.cells import TRIPLE, Cells, cell_text, cells_of_frame, grid
from kge_keras.io.delimited import read_delimited
from kge_keras.io.files import check_limits, read_bytes, read_utf8, stem_and_format

Source: TypeAlias = str | Path | pd.DataFrame


def read_cells(source: Source, width: int, notes: list[str]) -> Cells:
    """Read by the file's ending. Any unknown ending is text with at least `width` columns."""
    if isinstance(source, pd.DataFrame):
        return cells_of_frame("The DataFrame", source)
    path = Path(source).expanduser()
    reader = READERS.get(stem_and_format(path)[1])
    return reader(path, notes) if reader else read_delimited(path, width, notes)


def _read_workbook(path: Path, notes: list[str]) -> Cells:
    content = io.BytesIO(read_bytes(path))
    try:
        if zipfile.is_zipfile(content):
            members = zipfile.ZipFile(content).infolist()
            check_limits(f"{path}, unpacked,", bytes=sum(member.file_size for member in members))
        content.seek(0)
        book = CalamineWorkbook.from_filelike(content)
        sheets = [book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a readable workbook: {error}.") from error
    # The largest, because the first is often a cover or a page of notes.
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if others := [repr(other.name) for other in sheets if other is not sheet and other.height]:
        notes.append(
            f"Only the largest sheet of {path.name}, {sheet.name!r}, was read; "
            f"not {', '.join(others)}."
        )
    source = f"{path}, sheet {sheet.name!r}"
    check_limits(source, columns=sheet.width, cells=sheet.height * sheet.width)
    rows = (
        [str(value).upper() if isinstance(value, bool) else cell_text(value) for value in row]
        for row in sheet.to_python(skip_empty_area=False)
    )
    return Cells(source, grid(source, enumerate(rows, 1)), unit="row")


def _read_parquet(path: Path, notes: list[str]) -> Cells:
    try:
        file = parquet.ParquetFile(pa.BufferReader(read_bytes(path)))
        about = file.metadata
        unpacked = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
        cells = about.num_rows * about.num_columns
        check_limits(path, rows=about.num_rows, cells=cells, bytes=unpacked)
        frame = file.read().to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from error
    return cells_of_frame(str(path), frame)


def _read_json(path: Path, notes: list[str]) -> Cells:
    """Records, one to a line or all in one array. Each is an object or an array."""
    text = read_utf8(path, notes)
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)  # 1.50 stays "1.50".
    is_array = bool(re.match(rb"\s*\[\s*[\[{\]]", text))
    unit = "record" if is_array else "line"
    positions: dict[str, int] = {}

    def parse(document: bytes, line: int) -> Any:
        try:
            return decoder.decode(document.decode())
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {line + error.lineno - 1}: invalid JSON ({error.msg}). Give one "
                "record on each line, or one array of records."
            ) from error
        except RecursionError as error:
            raise UserError(f"{path}, line {line}: the JSON is nested too deeply.") from error

    def row(number: int, record: Any) -> tuple[int, list[str]]:
        if isinstance(record, dict):
            for key in record:
                positions.setdefault(key, len(positions))
            record = [record.get(key) for key in positions]
        if not isinstance(record, list):
            raise UserError(f"{path}, {unit} {number}: expected an object or an array.")
        return number, [str(v).lower() if isinstance(v, bool) else cell_text(v) for v in record]

    records: Iterator[tuple[int, Any]]
    if is_array:
        records = enumerate(parse(text, 1), 1)
    else:
        lines = enumerate(map(bytes.strip, text.splitlines()), 1)
        records = ((number, parse(line, number)) for number, line in lines if line)
    rows = grid(str(path), (row(number, record) for number, record in records))
    return Cells(str(path), rows, [key.strip() for key in positions] or None, unit)


def _read_rdf(path: Path, notes: list[str]) -> Cells:
    stem, ending = stem_and_format(path)
    syntax = pyoxigraph.RdfFormat.from_extension(ending)
    anonymous: dict[str, str] = {}

    def label(term: Any) -> str:
        if isinstance(term, pyoxigraph.NamedNode):
            return term.value
        # The parser gives each [] a random id, which would change the split on every reading.
        if isinstance(term, pyoxigraph.BlankNode) and re.fullmatch("[0-9a-f]{24,32}", term.value):
            return anonymous.setdefault(term.value, f"_:{stem}#{len(anonymous) + 1}")
        return str(term)

    def statements() -> Iterator[tuple[int, list[str]]]:
        literals = 0
        quads = pyoxigraph.parse(read_utf8(path, notes), syntax, lenient=True)
        for number, quad in enumerate(quads, 1):
            if isinstance(quad.object, pyoxigraph.Literal):
                literals += 1
            else:
                yield number, [label(quad.subject), quad.predicate.value, label(quad.object)]
        if literals:
            notes.append(f"Statements in {path.name} skipped for having a literal: {literals:,}.")

    try:
        rows = grid(str(path), statements())
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: invalid {syntax}. {error.msg}") from error
    return Cells(str(path), rows, list(TRIPLE), "statement")


READERS: dict[str, Callable[[Path, list[str]], Cells]] = {
    **dict.fromkeys(["xlsx", "xlsm", "xls", "ods"], _read_workbook),
    **dict.fromkeys(["parquet", "pq"], _read_parquet),
    **dict.fromkeys(["jsonl", "ndjson", "json"], _read_json),
    **dict.fromkeys(["nt", "ttl"], _read_rdf),
}
