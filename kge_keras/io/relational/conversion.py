"""Tables and their mapping to statements."""

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.io import values
from kge_keras.io.cells import TRIPLE
from kge_keras.io.columns import naming
from kge_keras.io.columns.header import MAX_DITTO
from kge_keras.io.relational import keys, kinds
from kge_keras.io.relational.mapping import LINKING, Column, Mapping, of_kind
from kge_keras.io.relational.table import Table
from kge_keras.io.statements import Statements, attribute_rows, joined, note_doubts, pairs
from kge_keras.io.values import among


class Converter:
    def __init__(self, tables: list[Table], mapping: Mapping, notes: list[str]) -> None:
        self.tables, self.mapping, self.notes = {own.name: own for own in tables}, mapping, notes

    def statements(self) -> Statements:
        return joined(map(self._of_table, self.tables.values()))

    def _of_table(self, table: Table) -> Statements:
        columns = self.mapping[table.name]
        if skipped := ", ".join(map(repr, of_kind(columns, "skip"))):
            self.notes.append(f"Columns of {table.cells.title} that were not used: {skipped}.")
        if len(of_kind(columns, "skip")) == len(columns):
            return Statements()
        if not (candidates := of_kind(columns, "key") or of_kind(columns, "reference")):
            raise UserError(f"The mapping gives {table.name} neither a key nor a reference.")
        heads = self._heads(table, head := candidates[0])
        parts = [about_rows(table, columns, heads, self.notes)]
        for name in (own for own in of_kind(columns, *LINKING) if own != head):
            tails = self._labels(table, name)
            tails = tails[tails.index.isin(heads.index)]
            relations = pd.Series(columns[name].relation or name, tails.index, str)
            if columns[name].kind == "reference" and (named := of_kind(columns, "relation")):
                own = table.columns[named[0]].reindex(tails.index)
                relations = own.fillna(columns[name].relation or name)
            ends = heads.loc[tails.index].array, relations.array, tails.array
            facts = pd.DataFrame(dict(zip(TRIPLE, ends, strict=True)))
            parts.append(Statements(facts))
        if columns[head].kind == "key" and len(self.tables) > 1:
            concept = "_".join(keys.thing_of(table, head))
            parts.append(Statements(concepts=pairs("concepts", heads, concept)))
        return joined(parts)

    def _heads(self, table: Table, name: str) -> pd.Series:
        cells, heads = table.cells, self._labels(table, name)
        if len(twice := heads.index[heads.index.duplicated()]):
            raise cells.error(twice[0], f"{name!r} holds a list, so it cannot name the row.")
        if len(
            headless := cells.rows.index[(cells.rows != "").any(axis=1)].difference(heads.index)
        ):
            if len(headless) > MAX_DITTO * len(cells.rows):
                more = f"Fill any merged cells. Rows like this: {len(headless):,}."
                raise cells.error(headless[0], f"the head, {name!r}, is missing. {more}")
            self.notes.append(f"Rows of {cells.title} that lack {name!r}: {len(headless):,}.")
        if self.mapping[table.name][name].kind == "key" and not table.is_unique(name):
            twice = heads.duplicated().sum()
            self.notes.append(f"Rows of {cells.title} merged by a repeated {name!r}: {twice:,}.")
        if bare := len(heads.index.difference(table.stating)):
            self.notes.append(f"Rows of {cells.title} with a head and nothing else: {bare:,}.")
        return heads

    def _labels(self, table: Table, name: str) -> pd.Series:
        column = self.mapping[table.name][name]
        cells = kinds.items(table.columns[name], column.separator)
        if column.to:
            cells, column = self._referred(cells, self.tables[column.to], f"{table.name}.{name}")
        return f"{column.prefix}:" + cells if column.prefix else cells

    def _referred(self, cells: pd.Series, table: Table, place: str) -> tuple[pd.Series, Column]:
        """The keys that the cells give, as such or by display name, and the column of those."""
        if not (key := of_kind(columns := self.mapping[table.name], "key")):
            raise UserError(f"In the mapping, {place} refers to {table.name}, which has no key.")
        ids = table.columns[key[0]]
        if not among(cells, ids).all():
            by_name = pd.Series(ids.array, _names(table, columns).loc[ids.index].array)
            by_name = by_name[~by_name.index.duplicated(keep=False)]
            cells = cells.where(
                among(cells, ids) | ~among(cells, by_name.index), cells.map(by_name)
            )
        if len(lost := cells[~among(cells, ids)]):
            example = f"such as {lost.iloc[0][:40]!r}"
            self.notes.append(f"Values of {place} not in {table.name}, {example}: {len(lost):,}.")
        return cells, columns[key[0]]


def about_rows(
    table: Table, columns: dict[str, Column], heads: pd.Series, notes: list[str]
) -> Statements:
    """The display names and attributes of the rows, whose labels are `heads`."""
    parts = [Statements(names=pairs("names", heads, _names(table, columns).loc[heads.index]))]
    for name in of_kind(columns, "text", "number", "date"):
        column, place = columns[name], f"{table.name}.{name}"
        cells = kinds.items(table.columns[name], column.separator)
        cells, typed = (
            cells[cells.index.isin(heads.index)],
            values.Typed(column.kind, column.format),
        )
        try:
            rows = attribute_rows(heads.loc[cells.index], column.relation or name, cells, typed)
        except ValueError as error:
            raise UserError(f"The mapping's format for {place} is wrong: {error}") from error
        parts.append(Statements(attributes=rows))
        guess = values.type_of(cells, table.cells.decimal)
        note_doubts(place, rows, guess if guess[:2] == typed[:2] else typed, notes)
    return joined(parts)


def _names(table: Table, columns: dict[str, Column]) -> pd.Series:
    """Each row's display name. Several columns are joined, with a family name last."""

    def is_family(name: str) -> bool:
        return any(word.startswith(("last", "family", "sur")) for word in naming.words(name))

    whole = pd.Series("", table.cells.rows.index, str)
    for name in sorted(of_kind(columns, "name"), key=is_family):
        items = kinds.items(table.columns[name], "")
        whole += " " + items[~items.index.duplicated()].reindex(whole.index, fill_value="")
    return whole.str.strip()
