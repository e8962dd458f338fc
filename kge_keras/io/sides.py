"""The files that go beside a graph's facts: display names, concepts and attributes."""

import re

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.io import values
from kge_keras.io.cells import Cells
from kge_keras.io.columns import header
from kge_keras.io.formats import Source, read_cells
from kge_keras.io.nodes import read_nodes
from kge_keras.io.statements import Statements, naming_rank, with_types

# Each role, with the column names that stand for it, the most telling first.
Roles = dict[str, str]
CONCEPT: Roles = {
    "entity": "entity id label node item",
    "concept": "concept type class category kind",
}
NAME: Roles = {"label": "id entity relation label", "name": "name displayname title label"}
ATTRIBUTE: Roles = {
    "entity": "entity id subject head node item label",
    "attribute": "attribute property predicate relation key field variable",
    "value": "value literal object tail text",
}


def read_names(source: Source, notes: list[str], side: str = "names") -> Statements:
    """A label's name goes to the entity and to the relation. But entity 0 and relation 0 are not
    one thing, so a number names a relation only under the header `relation`, or in a folder's
    `relation_names`."""
    cells = _with_header(read_cells(source, 2, notes), NAME, notes)
    table, at = _select(cells, NAME, notes), _positions(cells.header or [], NAME)
    if side == "relation_names" or (at and "relation" in (cells.header or [])[at[0]].casefold()):
        return Statements(relation_names=table)
    return Statements(names=table, relation_names=table[~table["label"].str.isdecimal()])


def read_concepts(source: Source, notes: list[str]) -> pd.DataFrame:
    return _select(_with_header(read_cells(source, 2, notes), CONCEPT, notes), CONCEPT, notes)


def read_attributes(source: Source, ends: pd.Series, notes: list[str]) -> Statements:
    """Rows of entity, attribute and value; or a table with a column for each attribute."""
    whole = read_cells(source, 3, notes)
    cells = _with_header(whole, ATTRIBUTE, notes)
    if len(cells.rows) and not _positions(cells.header or [], ATTRIBUTE):
        names = cells.header or cells.rows.iloc[0].tolist()
        second = cells.rows.iloc[:, min(1, cells.rows.shape[1] - 1)]
        is_headed = cells.header or names[0] not in set(ends)
        is_wide = cells.rows.shape[1] != 3 and "attribute" not in map(str.casefold, names)
        if is_wide or (is_headed and second.is_unique and second.size > 1):
            return read_nodes(whole, ends, notes)
    rows = _select(cells, ATTRIBUTE, notes)
    is_naming = rows["attribute"].isin(
        [a for a in rows["attribute"].unique() if naming_rank(a) is not None]
    )
    if (gaps := values.states_nothing(rows["value"]) & ~is_naming).any():
        example = f"such as {rows['value'][gaps].iloc[0]}"
        notes.append(f"Values of {cells.title} {example}, which state nothing: {gaps.sum():,}.")
    return with_types(rows[~gaps], notes, cells.decimal)


def _with_header(cells: Cells, roles: Roles, notes: list[str]) -> Cells:
    return header.with_header(cells, len(roles), lambda row: bool(_positions(row, roles)), notes)


def _select(cells: Cells, roles: Roles, notes: list[str]) -> pd.DataFrame:
    """One filled column for each role, by the header or else by position."""
    if cells.rows.empty:
        notes.append(f"There are no rows in {cells.title}.")
        return pd.DataFrame(columns=list(roles), dtype=str)
    advice = f"Give just {len(roles)} columns, or a header that names {', '.join(roles)} once each."
    named = [at for at, name in enumerate(cells.header or ()) if name]
    if cells.header is None:
        used = [at for at in cells.rows if (cells.rows[at] != "").any()]
        first = min(used[0], max(0, cells.rows.shape[1] - len(roles)))  # Past an empty margin.
        positions = list(range(first, first + len(roles)))
    elif not (positions := _positions(cells.header, roles)):
        if len(named) != len(roles):
            listed = ", ".join(repr(cells.header[at]) for at in named)
            raise UserError(f"{cells.source} has the columns {listed}. {advice}")
        positions = named
    header.refuse_cells_in(cells, list(cells.rows.columns[max(positions + named) + 1 :]), advice)
    if unused := [repr(n) for at, n in enumerate(cells.header or ()) if n and at not in positions]:
        notes.append(f"Columns of {cells.title} that were not used: {', '.join(unused)}.")
    return header.filled_columns(
        cells, dict(zip(roles, positions, strict=True)), f" {advice}", notes
    )


def _positions(names: list[str], roles: Roles) -> list[int]:
    """The column of each role, if the header names them all."""
    exact = [re.sub(r"[\W_]", "", name.casefold()) for name in names]
    spellings = exact, [re.sub(r"(?<=.)(entity|node|id|name|label|type)$", "", n) for n in exact]
    positions: list[int] = []
    for aliases in roles.values():
        matches = [
            at
            for alias in aliases.split()
            for spelling in spellings
            for at, name in enumerate(spelling)
            if name == alias and at not in positions
        ]
        if not matches or exact.count(exact[matches[0]]) > 1:
            return []
        positions.append(matches[0])
    return positions
