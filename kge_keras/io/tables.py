"""Writes a table of results in the format that its file name asks for."""

from pathlib import Path
from typing import IO

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.io.cells import TRIPLE
from kge_keras.io.decisions import DECISION
from kge_keras.io.outputs import SHEET, require_replaceable, seal
from kge_keras.io.rdf import n_triples
from kge_keras.io.storage import replacing

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767


def write_table(table: pd.DataFrame, path: str | Path) -> None:
    """Write .tsv, .jsonl, .nt (triples only) or .xlsx.

    The only file that this replaces is an earlier result, which stays until the end.
    """
    path = Path(path).expanduser()
    require_format(path)
    require_replaceable(path, columns=table.columns)
    with replacing(path) as draft:
        WRITERS[path.suffix.lower()](table, draft)


def require_format(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise UserError(f"Cannot write {path}: its name must end in one of {', '.join(WRITERS)}.")


def write_tsv(table: pd.DataFrame, target: Path | IO[str]) -> None:
    table.to_csv(target, sep="\t", index=False, float_format="%.6g", lineterminator="\n")


def _write_jsonl(table: pd.DataFrame, path: Path) -> None:
    path.touch()
    if len(table):  # pandas would write a blank line
        table.to_json(path, orient="records", lines=True, force_ascii=False)


def _write_excel(table: pd.DataFrame, path: Path) -> None:
    lengths = table.select_dtypes(exclude=["number", "bool"]).astype(str).map(len, "ignore")
    is_long = lengths.gt(EXCEL_CHARACTERS).any(axis=None)
    if is_long or len(table) > EXCEL_ROWS or table.shape[1] > EXCEL_COLUMNS:
        raise UserError("The table or a label in it is too large for Excel. Write .tsv instead.")
    is_reviewed = (
        "probability" in table and {"support", "reason"} & {*table} and DECISION not in table
    )
    if is_reviewed:
        table = table.copy()
        table.insert(at := table.columns.get_loc("probability") + 1, DECISION, None)
    as_text = {"strings_to_formulas": False, "strings_to_urls": False}
    with pd.ExcelWriter(path, "xlsxwriter", engine_kwargs={"options": as_text}) as writer:
        sheet = writer.book.add_worksheet(SHEET)
        # Even with those options, text in the shape {=...} would become an array formula.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        table.to_excel(writer, sheet_name=SHEET, index=False, freeze_panes=(1, 0))
        sheet.autofit()
        if is_reviewed:
            choices = {"validate": "list", "source": ["accept", "reject"]}
            sheet.data_validation(1, at, max(1, len(table)), at, choices)
            sheet.autofilter(0, 0, len(table), table.shape[1] - 1)


def _write_nt(table: pd.DataFrame, path: Path) -> None:
    if "tail" not in table or {"verdict", "reason", "tail_rank", "error"} & {*table}:
        raise UserError("N-Triples state facts, so only completions can be written as .nt.")
    text = n_triples(table[TRIPLE].itertuples(index=False))
    path.write_bytes(text + seal(text))


WRITERS = {".tsv": write_tsv, ".jsonl": _write_jsonl, ".nt": _write_nt, ".xlsx": _write_excel}
