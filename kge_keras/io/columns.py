"""What the cells mean: finding the header, and which column plays which role."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.io.cells import NOT_A_LABEL, Cells

# Each role, with the column names that stand for it, the most telling first.
Roles = Mapping[str, str]
TRIPLE: Roles = {
    "head": "head subject source from subj src h s entity1 node1",
    "relation": "relation predicate relationship property rel pred r p edge type label",
    "tail": "tail object target to obj dst destination t o entity2 node2",
}
CONCEPT: Roles = {"entity": "entity id label node item", "concept": "concept type class category"}
NAME: Roles = {"label": "id entity relation label", "name": "name displayname title label"}

# Any of these makes a row a header, even if its other names are unknown.
TELLING_NAMES = ("relation", "predicate", "head tail", "subject object", "source target")
HEADER_WITHIN = 30
AFFIXES = re.compile(r"^has(?=head|tail)|(?<=.)(entity|node|id|name|label|type)$")


def select(cells: Cells, roles: Roles, notes: list[str]) -> pd.DataFrame:
    """One filled column for each role, by the header or else by position."""
    rows, header = _without_comments(cells, roles, notes), cells.header
    if header is None:
        header, rows = _take_header(cells, rows, roles, notes)
    if rows.empty:
        return pd.DataFrame(columns=list(roles), dtype=str)
    positions = _positions(header or [], roles)
    if header is None:
        used = [at for at in rows if (rows[at] != "").any()]
        first = min(used[0], max(0, rows.shape[1] - len(roles)))  # Past an empty margin.
        positions = list(range(first, first + len(roles)))
    elif positions is None:
        positions = _unnamed_positions(cells, header, roles, notes)
    last = max(positions + [at for at, name in enumerate(header or []) if name])
    _refuse_cells_in(cells, rows, list(rows.columns[last + 1 :]), _advice(header, roles))
    if unused := [repr(n) for at, n in enumerate(header or []) if n and at not in positions]:
        notes.append(f"Columns of {_short(cells)} that were not used: {', '.join(unused)}.")

    table = rows.reindex(columns=positions, fill_value="").set_axis(list(roles), axis=1)
    _refuse_gaps(cells, table, "" if header else f" {_advice(None, roles)}")
    if header is None and roles is TRIPLE and _first_row_stands_alone(table):
        notes.append(
            f"The first row of {_short(cells)} ({', '.join(table.iloc[0])}) was read as a fact. If "
            "it is a header, write head, relation, tail; if it names relations, add --table."
        )
    return table


def unpivot(cells: Cells, notes: list[str]) -> pd.DataFrame:
    """A wide table as triples: the first column is the head, and every other one a relation."""
    rows, header = cells.rows, cells.header
    if header is None and len(rows):
        filled = (rows.head(HEADER_WITHIN) != "").sum(axis=1).to_numpy()
        at = int((filled >= max(2, filled.max() // 2 + 1)).argmax())
        header, rows = _cut_header(cells, rows, at, notes)
    if header is None or rows.empty:
        return pd.DataFrame(columns=list(TRIPLE), dtype=str)
    used = [at for at in rows if header[at] or (rows[at] != "").any()]
    row_numbers = pd.RangeIndex(len(rows)).astype(str)
    if len(used) > 2 and not header[used[0]] and (rows[used[0]] == row_numbers).all():
        used.pop(0)  # The index that pandas writes.
    head, *relations = used
    if not relations:
        raise UserError(f"{cells.source} has one column. A table needs one more for a relation.")
    unnamed = [at for at in relations if not header[at]]
    _refuse_cells_in(cells, rows, unnamed, "The column has no name to use as its relation.")
    table = pd.concat(
        pd.DataFrame({"head": rows[head], "relation": header[at], "tail": rows[at]})[rows[at] != ""]
        for at in relations
    )
    _refuse_gaps(cells, table, "")
    if bare := len(rows) - table.index.nunique():
        notes.append(f"Rows of {_short(cells)} with a head and nothing else: {bare:,}.")
    return table


def _positions(header: list[str], roles: Roles) -> list[int] | None:
    """The column of each role, if the header names them all."""
    exact = [re.sub(r"[\W_]", "", name.casefold()) for name in header]
    spellings = exact, [AFFIXES.sub("", name) for name in exact]
    positions: list[int] = []
    for aliases in roles.values():
        matches = [
            at
            for alias in aliases.split()
            for names in spellings
            for at, name in enumerate(names)
            if name == alias and at not in positions
        ]
        if not matches or exact.count(exact[matches[0]]) > 1:
            return None
        positions.append(matches[0])
    return positions


def _unnamed_positions(
    cells: Cells, header: list[str], roles: Roles, notes: list[str]
) -> list[int]:
    """Positions under a header that does not name every role: only safe with no column spare."""
    named = [at for at, name in enumerate(header) if name]
    if len(named) != len(roles):
        raise UserError(
            f"{cells.source} has the columns {', '.join(repr(header[at]) for at in named)}. "
            + _advice(None, roles)
        )
    found = {role: _positions(header, {role: aliases}) for role, aliases in roles.items()}
    spare = (at for at in named if [at] not in found.values())
    positions = [at[0] if at else next(spare) for at in found.values()]
    if len(set(positions)) < len(roles):
        positions = named
    read_as = ", ".join(f"{header[at]!r} as {r}" for at, r in zip(positions, roles, strict=True))
    notes.append(f"Columns of {_short(cells)} were read by position: {read_as}.")
    return positions


def _take_header(
    cells: Cells, rows: pd.DataFrame, roles: Roles, notes: list[str]
) -> tuple[list[str] | None, pd.DataFrame]:
    top = rows.head(HEADER_WITHIN).to_numpy().tolist()
    for at, row in enumerate(top):
        if not (positions := _positions(row, roles)):
            continue
        # In a graph of single letters `h r t` is a fact, and other facts share its relation.
        second = positions[1]
        if len(row[second]) == 1 and any(o != row and o[second] == row[second] for o in top):
            continue
        if any(all(above[p] for p in positions) for above in top[:at]):
            raise cells.error(rows.index[at], "this looks like a header, but has data above it.")
        return _cut_header(cells, rows, at, notes)
    full = [at for at, row in enumerate(top) if sum(map(bool, row)) >= len(roles)]
    if full and roles is TRIPLE and _is_loose_header(top[full[0]], top[full[0] + 1 :]):
        return _cut_header(cells, rows, full[0], notes)
    return None, rows


def _is_loose_header(row: list[str], below: list[list[str]]) -> bool:
    """`city, relation, place`, or the `0, 1, 2` that pandas writes above unnamed columns."""
    names = [name.casefold() for name in row if name]
    if names == ["0", "1", "2"]:
        return any(not cell.isdigit() for other in below for cell in other if cell)
    own = set(names) - {cell.casefold() for other in below for cell in other}
    return any(own.issuperset(words.split()) for words in TELLING_NAMES)


def _cut_header(
    cells: Cells, rows: pd.DataFrame, at: int, notes: list[str]
) -> tuple[list[str], pd.DataFrame]:
    header, rows = rows.iloc[at].tolist(), rows.iloc[at + 1 :]
    if at:
        notes.append(f"Rows above the header of {_short(cells)}, skipped as a title: {at}.")
    repeats = (rows == header).all(axis=1)
    if repeats.any():
        notes.append(f"Repeats of the header skipped in {_short(cells)}: {repeats.sum():,}.")
        rows = rows[~repeats]
    return header, rows


def _without_comments(cells: Cells, roles: Roles, notes: list[str]) -> pd.DataFrame:
    """Drops rows that start with # and are too short to be data, so `#1 Record` is a label."""
    rows = cells.rows
    if rows.empty or cells.header:
        return rows
    marked = rows[rows[0].str.startswith("#")]
    comments = marked.index[(marked != "").sum(axis=1) < len(roles)]
    if len(comments):
        notes.append(f"Comment lines skipped in {_short(cells)}: {len(comments):,}.")
        return rows.drop(comments)
    return rows


def _first_row_stands_alone(table: pd.DataFrame) -> bool:
    """Whether the first row shares no label with rows that, unlike it, repeat their labels."""
    below = table.iloc[1:]
    shared = any((below[role] == label).any() for role, label in table.iloc[0].items())
    return not shared and any(below[role].head(1000).duplicated().any() for role in table)


def _advice(header: list[str] | None, roles: Roles) -> str:
    if header:
        return "The header names no such column. Does a label hold the separator, unquoted?"
    advice = f"Give just {len(roles)} columns, or a header that names {', '.join(roles)} once each"
    return advice + (", or add --table for a wide table." if roles is TRIPLE else ".")


def _refuse_cells_in(cells: Cells, rows: pd.DataFrame, columns: list[int], advice: str) -> None:
    for at in columns:
        if len(stray := rows[at][rows[at] != ""]):
            problem = f"unexpected {stray.iloc[0][:80]!r} in column {at + 1}. {advice}"
            raise cells.error(stray.index[0], problem)


def _refuse_gaps(cells: Cells, table: pd.DataFrame, advice: str) -> None:
    for text, problem in [("", "is missing"), (NOT_A_LABEL, "is a list or an object, not a label")]:
        bad = table == text
        if count := bad.any(axis=1).sum():
            at = bad.any(axis=1).argmax()
            shown = [cell[:80] for cell in table.iloc[at] if cell not in ("", NOT_A_LABEL)]
            more = f" Rows like this: {count:,}." if count > 1 else ""
            raise cells.error(
                table.index[at], f"the {bad.iloc[at].idxmax()} {problem} in {shown}.{advice}{more}"
            )


def _short(cells: Cells) -> str:
    return Path(cells.source).name.replace("The DataFrame", "the DataFrame")
