"""Reads a curator's decisions: which triples are true, and which are false."""

import re
from pathlib import Path

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.io import values
from kge_keras.io.cells import TRIPLE, Cells
from kge_keras.io.columns import header
from kge_keras.io.formats import Source, read_cells, read_sheets
from kge_keras.io.sniffing import NETWORKS, RDF, format_of

SAME_AS = "kge:same_as"  # the relation of a decision on a pair of doubles
DECISION = "decision"
WORDS = {
    "accept": r"a|accept(ed)?|approved?|ok|keep|✓|✔",
    "reject": r"r|reject(ed)?|wrong|✗|✘",
    "": r"|-|\?|skip|maybe|unsure|undecided",
}


def no_decisions(columns: dict[str, list] | None = None) -> pd.DataFrame:
    """An empty table of decisions, or one with these columns."""
    types = dict.fromkeys([*TRIPLE, DECISION], str) | {"was_fact": bool}
    return pd.DataFrame(columns, columns=[*types]).astype(types)


def read_decisions(source: Source, notes: list[str]) -> pd.DataFrame | None:
    """Columns head, relation, tail and decision, for the rows that have one; or None where there
    is no such column. Every sheet of a workbook counts."""
    syntax = format_of(path := Path(source).expanduser()) if isinstance(source, str | Path) else ""
    if syntax in (*RDF, *NETWORKS):
        return None
    sheets = (
        read_sheets(path, notes).values()
        if syntax == "workbook"
        else [read_cells(source, 3, notes)]
    )
    tables = [own for cells in sheets if (own := _decisions(cells, notes)) is not None]
    if not tables:
        return None
    return pd.concat(tables, ignore_index=True)


def _decisions(cells: Cells, notes: list[str]) -> pd.DataFrame | None:
    def is_header(row: list[str]) -> bool:
        return DECISION in map(str.casefold, row)

    if not any(map(is_header, [cells.header or [], *cells.rows.head(50).to_numpy().tolist()])):
        return None
    cells = header.with_header(cells, 3, is_header, notes)
    names = [name.casefold() for name in cells.header or ()]
    parts = TRIPLE if "head" in names else ["entity", "other"]
    if any(names.count(name) != 1 for name in (*parts, DECISION)):
        raise UserError(
            f"{cells.source} needs the columns head, relation, tail and decision, once each."
        )
    marks = cells.rows[names.index(DECISION)]
    decisions = values.truths(marks).map({True: "accept", False: "reject"})
    for decision, pattern in WORDS.items():
        decisions = decisions.mask(marks.str.fullmatch(pattern, flags=re.IGNORECASE), decision)
    if len(odd := marks[decisions.isna()]):
        raise cells.error(
            odd.index[0], f"the decision {odd.iloc[0][:80]!r} is neither accept nor reject."
        )
    rows = cells.rows.loc[decisions != "", [*map(names.index, parts)]].set_axis(parts, axis=1)
    if len(lacking := rows.index[(rows == "").any(axis=1)]):
        raise cells.error(lacking[0], f"a decision needs its {', '.join(parts)}.")
    if parts != TRIPLE:
        rows = pd.DataFrame({"head": rows["entity"], "relation": SAME_AS, "tail": rows["other"]})
    return rows.assign(decision=decisions[rows.index]).astype(str)
