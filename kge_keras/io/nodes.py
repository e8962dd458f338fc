"""A table of nodes beside a list of edges: each one's name, kind and attributes."""

import re
from dataclasses import replace

import pandas as pd
from msgspec import structs

from kge_keras.errors import UserError
from kge_keras.io.cells import Cells
from kge_keras.io.columns import naming
from kge_keras.io.edges import in_id_space
from kge_keras.io.relational import kinds
from kge_keras.io.relational.conversion import about_rows
from kge_keras.io.relational.mapping import Column
from kge_keras.io.relational.table import Table, table_of
from kge_keras.io.statements import Statements, joined, pairs
from kge_keras.io.values import among

NEO4J_TYPES = r":(string|int|long|short|float|double|boolean|(local)?date(time)?)(\[\])?$"


def with_nodes(
    found: Statements, tables: list[Cells], notes: list[str], splits: list[Statements] | None = None
) -> Statements:
    """With what the tables say of the entities in its facts, or in those of all the `splits`."""
    if not tables:
        return found
    ends = ends_of(splits or [found])
    return joined([*(read_nodes(cells, ends, notes) for cells in tables), found])


def ends_of(parts: list[Statements]) -> pd.Series:
    return pd.concat(own.facts[end] for own in parts for end in ("head", "tail")).drop_duplicates()


def read_nodes(cells: Cells, ends: pd.Series, notes: list[str]) -> Statements:
    """The id is the column that holds most of the edges' `ends`. Only edges state facts."""
    if cells.header is None and len(cells.rows) and _starts_with_data(cells, ends):
        extra = [f"column {at + 1}" for at in cells.rows.columns[3:]]
        cells = replace(cells, header=["id", "name", "kind", *extra][: cells.rows.shape[1]])
    table = table_of(cells.title, cells, notes)
    if len(table.columns) < 2 or table.cells.rows.empty:
        return Statements()
    ids = {
        name: in_id_space(own, name) for name, own in table.columns.items() if own.index.is_unique
    }
    held = {name: among(own.drop_duplicates(), ends).sum() for name, own in ids.items()}
    key = max(ids, key=lambda name: (held[name], kinds.id_stem(name) == ()))
    if not held[key]:
        notes.append(f"No column of {cells.title} holds the ends of the edges, so it was not used.")
        return Statements()
    if twice := ids[key].duplicated().sum():
        notes.append(f"Nodes of {cells.title} merged with another of the same id: {twice:,}.")
    own = {name: column for name, column in table.columns.items() if name != key and len(column)}
    plain = {name: re.sub(NEO4J_TYPES, "", name) for name in own}
    if len({*plain.values()}) < len(plain):
        raise UserError(f"{cells.source} has two columns of one name but for the type.")
    table = Table(table.name, table.cells, {plain[name]: column for name, column in own.items()})
    concept = _concept_column(table)
    rest = {name: column for name, column in table.columns.items() if name != concept}
    columns = {name: _as_attribute(name, column, cells.decimal) for name, column in rest.items()}
    names = [name for name in rest if name.casefold() == "name"] or kinds.name_columns(
        rest, ("node",)
    )
    columns |= dict.fromkeys(names, Column("name"))
    found = about_rows(table, columns, ids[key], notes)
    if concept is not None:
        given = kinds.items(table.columns[concept].str.replace("[;|]|^:", "\0", regex=True), "")
        found.concepts = pairs("concepts", ids[key].reindex(given.index, fill_value=""), given)
    roles: dict = {key: "id", **dict.fromkeys(names, "name"), concept: "concept"}
    chosen = ", ".join(f"{name!r} as {role}" for name, role in roles.items() if name is not None)
    notes.append(f"Columns of {cells.title}: {chosen}.")
    return found


def _starts_with_data(cells: Cells, ends: pd.Series) -> bool:
    first = cells.rows.iloc[0, 0]
    return (ends == first).any() and first.casefold() not in ("id", "name", "node")


def _concept_column(table: Table) -> str | None:
    """`label` is a kind in Neo4j, and a name in Gephi, where it does not repeat."""
    words = {name: naming.facet(name, "") for name in table.columns}
    labels = [
        name
        for name, column in table.columns.items()
        if words[name] == {"label"}
        and (name.endswith(":LABEL") or column.nunique() < 0.7 * len(column))
    ]
    named = [name for name in words if words[name] and words[name] <= naming.KIND - {"label"}]
    return next(iter(sorted(labels + named, key=lambda name: not name.endswith(":LABEL"))), None)


def _as_attribute(name: str, cells: pd.Series, decimal: str) -> Column:
    column = (
        Column("text") if kinds.id_stem(name) is not None else kinds.own_kind(name, cells, decimal)
    )
    return structs.replace(column, kind="text") if column.kind in ("category", "list") else column
