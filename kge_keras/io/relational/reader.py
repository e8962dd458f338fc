"""Finds the tables in a file, a workbook or a folder, and reads them as one graph."""

from dataclasses import dataclass, field
from pathlib import Path

from kge_keras.errors import UserError
from kge_keras.io import folders
from kge_keras.io.files import stem_and_format
from kge_keras.io.formats import Source, read_cells, read_sheets
from kge_keras.io.relational.conversion import Converter
from kge_keras.io.relational.inference import Inference
from kge_keras.io.relational.mapping import Mapping, fitted_to
from kge_keras.io.relational.table import Table, table_of
from kge_keras.io.sniffing import format_of
from kge_keras.io.statements import Statements


@dataclass
class TableReader:
    """Reads tables by a mapping, whose gaps it infers. An `inherited` one need not fit them."""

    notes: list[str]
    mapping: Mapping = field(default_factory=dict)
    inherited: bool = False

    def read_splits(self, source: Source) -> dict[str, Statements]:
        parts = folders.named_parts(source) if folders.is_folder(source) else {}
        if "train" in parts:
            return {s: self._read(self._tables(parts[s])) for s in folders.SPLITS if s in parts}
        if not folders.is_folder(source):
            return {"train": self._read(self._tables(source), is_workbook=True)}
        files = [
            own
            for own in folders.data_files(source)
            if own not in folders.side_files(source).values()
        ]
        return {"train": self._read([table for path in files for table in self._tables(path)])}

    def _tables(self, source: Source) -> list[Table]:
        if isinstance(source, Path) and format_of(source) == "workbook":
            sheets = read_sheets(source, self.notes)
            if len(sheets) > 1:
                return [table_of(name, cells, self.notes) for name, cells in sheets.items()]
            (cells,) = sheets.values()
        else:
            cells = read_cells(source, 2, self.notes, mend=True)
        name = stem_and_format(source)[0] if isinstance(source, Path) else "table"
        return [table_of(name, cells, self.notes)]

    def _read(self, tables: list[Table], is_workbook: bool = False) -> Statements:
        if len(tables) == 1 == len(tables[0].columns):
            raise UserError(f"{tables[0].cells.source} has one column. A table needs one more.")
        names = [table.name for table in tables]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UserError(f"Two of the tables are called {twice[0]!r}. Keep one, or rename it.")
        tables = [table for table in tables if table.columns and len(table.cells.rows)]
        headers = {table.name: [*table.columns] for table in tables}
        fixed = fitted_to(self.mapping, headers, not self.inherited)
        if is_workbook and len(tables) > 1:
            tables = _joined_sheets(tables, fixed)
        if unused := [repr(n) for n in names if n not in {table.name for table in tables}]:
            self.notes.append(
                f"Tables that are empty or stand apart, and were not used: {', '.join(unused)}."
            )
        self.mapping, self.inherited = Inference(tables, fixed, self.notes).mapping(), True
        return Converter(tables, self.mapping, self.notes).statements()


def _joined_sheets(sheets: list[Table], fixed: Mapping) -> list[Table]:
    """The largest sheet, and those that a key or the mapping brings in. Others may be notes."""
    wanted = {sheets[0].name, *fixed}
    for name, columns in Inference(sheets, fixed, []).mapping().items():
        if others := {column.to for column in columns.values()} - {"", name}:
            wanted |= {name, *others}
    return [sheet for sheet in sheets if sheet.name in wanted]
