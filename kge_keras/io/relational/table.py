"""A table's columns by name, without the cells and rows that state nothing."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from kge_keras.io import values
from kge_keras.io.cells import ITEM, Cells
from kge_keras.io.columns import header

SUMS = "(sub-?)?totals?|totale|totaal|sum|summe|gesamt|average|mean|合计|合計|итого"
TOTAL = rf"(?i)(.*\s)?({SUMS}):?|total\s.*"
AMOUNT = r"[-+−(\d.,)%$€£¥\s\xa0']*"


@dataclass(frozen=True)
class Table:
    """`columns` hold only filled cells, indexed by line. Columns of one name are one."""

    name: str
    cells: Cells
    columns: dict[str, pd.Series]

    @cached_property
    def stating(self) -> pd.Index:
        """The lines with more than one filled cell, which a footnote does not have."""
        counts = (self.cells.rows != "").sum(axis=1)
        return counts.index[counts > (len(self.columns) > 1)]

    def values(self, name: str) -> pd.Series:
        """A column's cells in the rows that state something."""
        column = self.columns[name]
        is_all = len(self.stating) == len(self.cells.rows)
        return column if is_all else column[column.index.isin(self.stating)]

    def is_unique(self, name: str) -> bool:
        """Whether the column tells the rows apart, allowing for a few that were entered twice."""
        distinct, rows = self.values(name).nunique(), self.num_distinct_rows
        return distinct > 0 and distinct >= 0.98 * rows

    @cached_property
    def num_distinct_rows(self) -> int:
        return len(self.cells.rows.loc[self.stating].drop_duplicates())


def table_of(name: str, cells: Cells, notes: list[str]) -> Table:
    cells = header.with_first_full_row_as_header(cells, notes)
    names, rows = cells.header or [], cells.rows
    used = [at for at in rows if names and (names[at] or (rows[at] != "").any())]
    row_numbers = pd.RangeIndex(len(rows)).astype(str)
    if (
        len(used) > 2
        and names[used[0]] in ("", "Unnamed: 0")
        and (rows[used[0]] == row_numbers).all()
    ):
        used.pop(0)  # The index that pandas writes.
    unnamed = [at for at in used[1:] if not names[at]]
    header.refuse_cells_in(cells, unnamed, "The column has no name, or a cell holds the separator.")
    rows = rows[used]
    gaps = pd.DataFrame(
        {at: values.states_nothing(rows[at]) for at in used}, rows.index, dtype=bool
    )
    if count := gaps.to_numpy().sum():
        example = rows.iat[*np.argwhere(gaps)[0]]
        notes.append(f"Cells of {cells.title} such as {example}, which state nothing: {count:,}.")
        rows = rows.mask(gaps, "")
    if len(totals := _totals(rows)):
        notes.append(f"Total rows skipped in {cells.title}: {len(totals):,}.")
        rows = rows.drop(totals)
    parts: dict[str, list[pd.Series]] = {}
    for at in used:
        # The first column may be the key, which stays apart from others of its name.
        own = names[at] + " 2" * (at != used[0] and names[at] == names[used[0]])
        filled = rows[at][~rows[at].isin(["", ITEM])]
        parts.setdefault(own, []).append(values.without_point(filled))
    columns = {own: pd.concat(same) for own, same in parts.items()}
    return Table(name, replace(cells, rows=rows), columns)


def _totals(rows: pd.DataFrame) -> list[int]:
    """The rows of nothing but numbers, beside a word such as Total, or last and with no name."""
    if rows.shape[1] < 2 or rows.empty:
        return []
    is_suspect = (rows.iloc[:, 0] == "") & (rows.index == rows.index[-1])
    for at in rows.columns[:3]:
        is_suspect |= rows[at].str.fullmatch(TOTAL)
    suspects = rows[is_suspect]
    is_bare = pd.Series(True, suspects.index)
    for _, cells in suspects.items():
        is_bare &= cells.str.fullmatch(TOTAL) | cells.str.fullmatch(AMOUNT)
    return list(suspects.index[is_bare])
