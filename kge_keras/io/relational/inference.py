"""Infers the mapping of some tables, around what the user has fixed."""

from collections.abc import Iterator
from itertools import combinations, permutations

import pandas as pd
from msgspec.structs import replace

from kge_keras.errors import UserError
from kge_keras.io import values
from kge_keras.io.columns import naming
from kge_keras.io.relational import kinds
from kge_keras.io.relational.keys import find_key, stem_of, table_words, thing_of
from kge_keras.io.relational.mapping import LINKING, Column, Mapping
from kge_keras.io.relational.references import KIN, Key, refers_to
from kge_keras.io.relational.table import Table
from kge_keras.io.values import among

Place = tuple[str, str]  # a table's name and a column's


class Inference:
    """Each step decides some columns of every table, and may draw on the steps before it."""

    def __init__(self, tables: list[Table], fixed: Mapping, notes: list[str]) -> None:
        self.tables, self.notes = {table.name: table for table in tables}, notes
        self.found = {(t, name): column for t, own in fixed.items() for name, column in own.items()}
        self.fixed, self.keys = set(self.found), dict[str, Key]()

    def mapping(self) -> Mapping:
        steps = self._key, self._names, self._references, self._own_kinds, self._link
        for step in steps:
            for table in self.tables.values():
                step(table)
        self._share_categories()
        self._keep_ids_apart()
        return {
            t: {name: self.found[t, name] for name in table.columns if (t, name) in self.found}
            for t, table in self.tables.items()
        }

    def _key(self, table: Table) -> None:
        if len(given := self._of_kind(table, "key")) > 1:
            raise UserError(f"The mapping gives {table.name} several keys: {', '.join(given)}.")
        key = given[0] if given else find_key(table, [*self.tables.values()])
        if (
            key is not None
            and self.found.setdefault((table.name, key), Column("key")).kind == "key"
        ):
            self.keys[table.name] = Key(table, key)

    def _names(self, table: Table) -> None:
        if (key := self.keys.get(table.name)) and not self._of_kind(table, "name"):
            is_id = stem_of(*key) is not None or table.values(key.name).str.contains(r"\d").all()
            columns = {name: own for name, own in self._open(table) if stem_of(table, name) is None}
            for name in kinds.name_columns(columns, thing_of(*key)):
                if is_id or "name" in naming.words(name):
                    self.found[table.name, name] = Column("name")

    def _references(self, table: Table) -> None:
        for name, cells in self._open(table):
            is_id, separator = stem_of(table, name) is not None, ""
            if kinds.is_prose(name) and not is_id:
                continue
            to, fitting = refers_to(table, name, cells, self.keys)
            key = self.keys.get(to)
            ids = key.table.columns[key.name] if key else cells[:0]
            if not among(cells, ids).all() and (is_id or not values.is_measure(cells)):  # noqa: SIM102
                if separator := kinds.separator_of(name, cells, ids):
                    cells = kinds.items(cells, separator)
                    to, fitting = refers_to(table, name, cells, self.keys)
            to = to or self._named_in(table, cells)
            if to or (is_id and (kinds.is_category(cells) or table.name not in self.keys)):
                self.found[table.name, name] = Column("reference", to, separator=separator)
                if not to and (others := [own for own in fitting if own != table.name]):
                    self.notes.append(
                        f"{table.name}.{name} was joined to no table, though the keys of "
                        f"{' or '.join(others)} would fit. A mapping can join it."
                    )
            elif is_id:  # the row's own id in some other system
                self.found[table.name, name] = Column("text", separator=separator)

    def _named_in(self, table: Table, cells: pd.Series) -> str:
        """A table whose display names the cells hold, and which no other column refers to."""
        joined = {self.found[table.name, name].to for name in self._of_kind(table, "reference")}
        for other in self.tables.values():
            names = self._of_kind(other, "name")
            if other.name not in {table.name, *joined} and len(names) == 1:
                held = values.share(among(cells.drop_duplicates(), other.columns[names[0]]))
                if held >= 0.8 and other.is_unique(names[0]):
                    return other.name
        return ""

    def _own_kinds(self, table: Table) -> None:
        known = [t.columns[n] for t in self.tables.values() for n in self._of_kind(t, "name")]
        for name, cells in self._open(table):
            column = kinds.own_kind(name, cells, table.cells.decimal)
            # A copy of other rows' names would make a second entity of each.
            is_copy = column.kind == "category" and any(among(cells, n).mean() > 0.8 for n in known)
            self.found[table.name, name] = Column("text") if is_copy else column

    def _link(self, table: Table) -> None:
        """A row that only pairs two things is a fact between them, and no entity."""
        if table.name in self.keys and (other := self._in_place_of_key(table)):
            self.found[table.name, self.keys.pop(table.name).name] = other
        references = self._of_kind(table, "reference")
        if table.name in self.keys or len(references) < 2:
            return
        heads, is_pair = table.values(references[0]), len(references) == 2
        for name in self._of_kind(table, "category", "list", "text", "number", "date"):
            cells, place = table.values(name), (table.name, name)
            is_relation = naming.relation_score(name) or (
                naming.words(name) in (("role",), ("category",))
                and 2 * cells.nunique() <= len(cells)
            )
            if place in self.fixed:
                continue
            if is_pair and is_relation and self.found[place].kind == "category":
                self.found[place] = Column("relation")
            elif cells.groupby(heads.reindex(cells.index).array).nunique().max() > 1:
                self.found[place] = Column("skip")  # it tells of the pair, and not of the head
        if (
            is_pair
            and len(self.tables) > 1
            and (end := (table.name, references[1])) not in self.fixed
        ):
            self.found[end] = replace(self.found[end], relation=table.name)

    def _in_place_of_key(self, table: Table) -> Column | None:
        """What a seeming key really is, if it only numbers the links or names another's rows."""
        key = self.keys[table.name]
        is_referred_to = any(own.to == table.name for own in self.found.values())
        if (table.name, key.name) in self.fixed or is_referred_to or self._of_kind(table, "name"):
            return None
        if stem_of(*key) != ():
            is_link = len(self._of_kind(table, "reference")) > 1 and not table.is_unique(key.name)
            others = {
                t: k for t, k in self.keys.items() if k is not key and k.table.is_unique(k.name)
            }
            to, _ = refers_to(table, key.name, table.values(key.name), others)
            return Column("reference", to) if to else Column("category") if is_link else None
        ends = [self.found[table.name, name].to for name in self._of_kind(table, "reference")]
        signs = sum(table_words(self.tables[to])[-1] in table_words(table) for to in ends if to)
        is_bare = len(table.columns) == 3 and all(ends)
        return Column("skip") if len(ends) == 2 and signs + is_bare >= 2 else None

    def _share_categories(self) -> None:
        """A short text that seldom repeats is still a category if others have its values."""
        places = [p for p, own in self.found.items() if own.kind in ("key", "category", "list")]
        labels = pd.concat([pd.Series(dtype=str), *map(self._labels, places)])
        categories = {name for t, name in places if self.found[t, name].kind == "category"}
        for place, column in self.found.items():
            is_plain = not kinds.is_prose(place[1]) and kinds.id_stem(place[1]) is None
            if column == Column("text") and is_plain and place not in self.fixed:  # noqa: SIM102
                if (
                    place[1] in categories
                    or values.share(among(self._labels(place), labels)) >= 0.2
                ):
                    self.found[place] = Column("category")

    def _keep_ids_apart(self) -> None:
        """Numbers and flags get a prefix, and so do the ids that another kind of thing has too."""
        places = [
            p for p, own in self.found.items() if own.kind in ("key", *LINKING) and not own.to
        ]
        labels = {place: self._labels(place) for place in places}
        keys = {place for place in places if self.found[place].kind == "key"}
        ids = {p for p in places if stem_of(self.tables[p[0]], p[1]) is not None}
        things = {p: "_".join(thing_of(self.tables[p[0]], p[1])) for p in keys | ids}
        for one, other in combinations(sorted(ids - keys), 2):
            if one[0] == other[0] and _name_one_thing(things[one], things[other]):
                things[one] = things[other] = one[0]
        clashing = {
            things[one]
            for one, other in permutations(places, 2)
            if ({one, other} <= keys or {one, other} <= ids or one in keys & ids)
            and things[one] != things.get(other)
            and among(labels[one], labels[other]).any()
        }
        for place in set(places) - self.fixed:
            own = labels[place]
            is_flag = values.is_truth(own) or own.str.fullmatch("[A-Za-z]").all()
            if (
                values.is_whole(own)
                or (is_flag and place not in keys)
                or things.get(place) in clashing
            ):
                self.found[place] = replace(self.found[place], prefix=things.get(place, place[1]))

    def _open(self, table: Table) -> Iterator[tuple[str, pd.Series]]:
        """The columns that are not yet decided. An empty one stays so."""
        for name in table.columns:
            if (table.name, name) not in self.found and len(cells := table.values(name)):
                yield name, cells

    def _of_kind(self, table: Table, *wanted: str) -> list[str]:
        found = ((name, self.found.get((table.name, name))) for name in table.columns)
        return [name for name, column in found if column and column.kind in wanted]

    def _labels(self, place: Place) -> pd.Series:
        cells = self.tables[place[0]].values(place[1])
        return kinds.items(cells, self.found[place].separator).drop_duplicates()


def _name_one_thing(one: str, other: str) -> bool:
    """As `follower` and `followee` do, or `from_user` and `to_user`."""
    rests = [{*naming.words(own)} - naming.SIDES - KIN - {"child"} for own in (one, other)]
    return rests[0] == rests[1] or (one[:-1] == other[:-1] and len(one) > 4)
