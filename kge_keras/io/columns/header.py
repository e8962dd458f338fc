"""Finds the header among the first rows, and drops what is no data."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import pandas as pd

from kge_keras.io.cells import ITEM, Cells
from kge_keras.io.columns import naming

HEADER_WITHIN = 30
MAX_DITTO = 0.2  # with more gaps than this in a leading column, they mean "as above"
Rows = list[list[str]]


def with_header(
    cells: Cells,
    width: int,
    is_header: Callable[[list[str]], bool],
    notes: list[str],
    is_loose_header: Callable[[list[str], Rows], bool] = lambda row, below: False,
) -> Cells:
    """The cells below any header, which is then their `header`. A row of data fills `width` cells.

    `is_loose_header` is asked only of the first row that is as wide as that.
    """
    if cells.header is not None or cells.rows.empty:
        return cells
    cells = _without_comments(cells, width, is_header, notes)
    top = cells.rows.head(HEADER_WITHIN).to_numpy().tolist()
    for at, row in enumerate(top):
        if not is_header(row) or _is_letters_of_data(row, top):
            continue
        if any(sum(map(bool, above)) >= max(width, sum(map(bool, row))) for above in top[:at]):
            raise cells.error(
                cells.rows.index[at], "this looks like a header, but has data above it."
            )
        return cut_header(cells, at, notes)
    full = [at for at, row in enumerate(top) if sum(map(bool, row)) >= width]
    if full and is_loose_header(top[full[0]], top[full[0] + 1 :]):
        return cut_header(cells, full[0], notes)
    return cells


def with_first_full_row_as_header(cells: Cells, notes: list[str]) -> Cells:
    if cells.header is not None or cells.rows.empty:
        return cells
    cells = _without_comments(cells, 2, lambda row: True, notes)
    filled = (cells.rows.head(HEADER_WITHIN) != "").sum(axis=1).to_numpy()
    if not len(filled):
        return cells
    return cut_header(cells, int((filled >= max(2, filled.max() // 2 + 1)).argmax()), notes)


def names_a_triple(row: list[str]) -> bool:
    """Whether a row has the usual words for all of head, relation and tail."""
    for ends in naming.ends(row):
        head, tail = (row[at] for at in (ends.head, ends.tail))
        rest = naming.facet(head, ends.sides[0]) | naming.facet(tail, ends.sides[1])
        if rest <= naming.ID | naming.NAME:
            plain = (name for name in row if not re.search(r"\d", name))
            if any(naming.relation_score(name, ends) >= 2 for name in plain):
                return True
    return False


def names_some_of_a_triple(row: list[str], below: Rows) -> bool:
    """`city, relation, place`, words above columns of numbers, or the `0, 1, 2` of pandas."""
    names, cells = [name for name in row if name], [cell for other in below for cell in other]
    if names == [*map(str, range(len(names)))]:
        return any(cell and not cell.isdigit() for cell in cells)
    if {*map(_form, names)} & {_form(cell) for other in below if other != row for cell in other}:
        return False
    columns = zip(row, *below, strict=True)
    numeric = [all(map(str.isdigit, own)) and not name.isdigit() for name, *own in columns if own]
    return (
        sum(numeric) >= 2
        or (numeric[-1:] == [True] and row[-1].casefold() in naming.TRUTH | naming.WEIGHT)
        or (bool(below) and len({*map(_form, names)}) == 1 < len({*names}))  # V1, V2, V3
        or any(len(row[ends.head]) > 1 and ends.is_matched for ends in naming.ends(row))
        or any(re.fullmatch("(?i:relation|predicate)|:[A-Z_]+", name) for name in names)
    )


def cut_header(cells: Cells, at: int, notes: list[str]) -> Cells:
    header, rows = cells.rows.iloc[at].tolist(), cells.rows.iloc[at + 1 :]
    if at:
        notes.append(f"Rows above the header of {cells.title}, skipped as a title: {at}.")
    repeats = (rows == header).all(axis=1)
    if repeats.any():
        notes.append(f"Repeats of the header skipped in {cells.title}: {repeats.sum():,}.")
        rows = rows[~repeats]
    return replace(cells, rows=rows, header=header)


def refuse_cells_in(cells: Cells, columns: Sequence[int], advice: str) -> None:
    for at in columns:
        if len(stray := cells.rows[at][cells.rows[at] != ""]):
            problem = f"unexpected {stray.iloc[0][:80]!r} in column {at + 1}. {advice}"
            raise cells.error(stray.index[0], problem)


def filled_columns(
    cells: Cells, positions: dict[str, int], advice: str, notes: list[str] | None
) -> pd.DataFrame:
    """A column for each role. Given `notes`, a row with an empty cell is skipped and counted.

    A row that ends early is refused, and so are gaps that look like merged cells.
    """
    table = cells.rows.reindex(columns=[*positions.values()], fill_value="")
    table = table.set_axis([*positions], axis=1)
    nested = pd.DataFrame({role: table[role].str.startswith(ITEM) for role in table})
    _refuse(cells, table, nested, "is a list or an object, not a label", "")
    if not (is_gap := (gaps := table == "").any(axis=1)).any():
        return table
    if notes is not None and not is_gap.all():
        widths = pd.Series() if cells.short_rows is None else cells.short_rows
        widths, last = widths.reindex(table.index), list(positions)[-1]
        gaps = gaps.mask(gaps.all(axis=1), False)  # a row of another kind, such as a node's
        for role, at in positions.items():
            if role == last or gaps[role].mean() <= MAX_DITTO:
                gaps[role] &= widths <= at
    _refuse(cells, table, gaps, "is missing", advice)
    if notes is not None:
        notes.append(f"Rows of {cells.title} skipped for an empty cell: {is_gap.sum():,}.")
    return table[~is_gap]


def _refuse(
    cells: Cells, table: pd.DataFrame, bad: pd.DataFrame, problem: str, advice: str
) -> None:
    if count := bad.any(axis=1).sum():
        at = bad.any(axis=1).argmax()
        shown = [cell[:80] for cell in table.iloc[at] if cell and not cell.startswith(ITEM)]
        more = f" Rows like this: {count:,}." if count > 1 else ""
        raise cells.error(
            table.index[at], f"the {bad.iloc[at].idxmax()} {problem} in {shown}.{advice}{more}"
        )


def _form(text: str) -> str:
    return re.sub(r"\d+", "0", text.casefold())


def _is_letters_of_data(row: list[str], top: Rows) -> bool:
    """In a graph of letters or numbered nodes, `h r t` or `node1 edge node2` is just a fact."""
    vague = {_form(name) for name in row if len(name) == 1 or name[-1:].isdigit()}
    shared = [vague & {*map(_form, other)} for other in top if other != row]
    return 2 * sum(map(bool, shared)) > len(shared)


def _without_comments(cells: Cells, width: int, is_header: Callable, notes: list[str]) -> Cells:
    """A comment starts with # and is too short for data, so `#1 Record` is a label. At the top,
    a # or % with a space after it is enough."""
    rows = cells.rows
    marked = rows[rows[0].str.startswith("#")]
    comments = set(marked.index[(marked != "").sum(axis=1) < width])
    for line, *row in rows.head(HEADER_WITHIN).itertuples():
        if line not in comments and (not re.match("[#%]( |$)", row[0]) or is_header(row)):
            break
        comments.add(line)
    if not comments:
        return cells
    notes.append(f"Comment lines skipped in {cells.title}: {len(comments):,}.")
    return replace(cells, rows=rows.drop(list(comments)))
