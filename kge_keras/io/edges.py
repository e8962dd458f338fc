"""A list of facts or edges, one to a row, as statements."""

import re
from dataclasses import dataclass, field

import pandas as pd

from kge_keras.io import values
from kge_keras.io.cells import TRIPLE, Cells
from kge_keras.io.columns import header, naming
from kge_keras.io.columns.choice import Chooser, Roles
from kge_keras.io.columns.option import ROLES
from kge_keras.io.statements import Statements, pairs

LINK = "linked_to"  # the relation of an edge list


@dataclass
class EdgeReader:
    """Reads the files of one graph. Those without a header all get the first one's order.

    `given` is from `parse_columns`. With `every_row`, each row gives a triple as it stands.
    """

    notes: list[str]
    given: dict[str, str] = field(default_factory=dict)
    every_row: bool = False
    _order: dict[str, str] = field(default_factory=dict)

    def read(self, cells: Cells, is_network: bool = False) -> Statements:
        """In a format made for networks, an edge need not have a relation."""
        cells = self._with_header(cells)
        if cells.rows.empty:
            return Statements()
        given = self.given if cells.header else self._order | self.given
        chooser = Chooser(cells, given, is_network, self.every_row)
        roles = chooser.choose()
        if not cells.header:
            self._order = {role: str(roles.get(role, -1) + 1 or "") for role in TRIPLE}
        advice = " Give head, relation and tail in each row, or add --table for a wide table."
        self._refuse_strays(cells, roles, advice, chooser.is_told)
        positions = {role: roles[role] for role in TRIPLE if role in roles}
        notes = None if self.every_row else self.notes
        facts = header.filled_columns(cells, positions, "" if cells.header else advice, notes)
        self._say_choice(cells, roles, facts)
        if "relation" not in roles:
            facts.insert(1, "relation", LINK)
        return Statements(facts) if self.every_row else self._statements(cells, roles, facts)

    def _with_header(self, cells: Cells) -> Cells:
        names = {name.casefold() for name in self.given.values() if name and not name.isdecimal()}

        def is_header(row: list[str]) -> bool:
            return (bool(names) and names <= {*map(str.casefold, row)}) or header.names_a_triple(
                row
            )

        filled = (cells.rows.head(200) != "").sum(axis=1)
        width = 2 if len(filled) and filled.median() <= 2 and filled.iloc[-1] <= 2 else 3
        return header.with_header(
            cells, width, is_header, self.notes, header.names_some_of_a_triple
        )

    def _refuse_strays(self, cells: Cells, roles: Roles, advice: str, is_told: bool) -> None:
        last = max([*roles.values(), *(at for at, name in enumerate(cells.header or ()) if name)])
        beyond = list(cells.rows.columns[last + 1 :])
        if cells.header:
            advice = " The header names no such column. Does a label hold the separator, unquoted?"
        elif is_told and (cells.short_rows is None or cells.short_rows.empty):
            beyond = []  # a whole column may go unused, but not the ends of some longer rows
        header.refuse_cells_in(cells, beyond, advice.strip())

    def _say_choice(self, cells: Cells, roles: Roles, facts: pd.DataFrame) -> None:
        names, order = (
            cells.header or [],
            [r for r in dict.fromkeys([*ROLES, *roles]) if r in roles],
        )
        shown = {r: repr(names[roles[r]]) if names else f"column {roles[r] + 1}" for r in order}
        is_named = all(own.casefold() == repr(role) for role, own in shown.items())
        is_usual = not names and sorted(roles, key=roles.__getitem__) == TRIPLE
        if not (is_named or is_usual) or "relation" not in roles:
            chosen = ", ".join(f"{own} as {role.replace('_', ' ')}" for role, own in shown.items())
            edges = "" if "relation" in roles else f" Each row is a fact of {LINK}."
            self.notes.append(f"Columns of {cells.title}: {chosen}.{edges}")
        if unused := [name for at, name in enumerate(names) if name and at not in roles.values()]:
            weights = [name for name in unused if naming.WEIGHT & {*naming.words(name)}]
            hint = f" To train by a confidence: --columns weight={weights[0]}" if weights else ""
            listed, hint = ", ".join(map(repr, unused)), hint * (not self.every_row)
            self.notes.append(f"Columns of {cells.title} that were not used: {listed}.{hint}")
        if not names and len(facts) and _first_row_stands_alone(facts):
            self.notes.append(
                f"The first row of {cells.title} ({', '.join(facts.iloc[0])}) was read as a fact. "
                "If it is a header, give its names to --columns; for a wide table, add --table."
            )

    def _statements(self, cells: Cells, roles: Roles, facts: pd.DataFrame) -> Statements:
        more = {r: cells.rows[at].loc[facts.index] for r, at in roles.items() if r not in TRIPLE}
        found = Statements()
        for end in ("head", "tail") if cells.header else ():
            facts[end] = in_id_space(facts[end], (cells.header or [])[roles[end]])
        for end, other in (("head", "tail"), ("tail", "head")):
            if values.is_whole(facts[other].head(1000)):
                facts[end] = values.without_point(facts[end])
        if "head_kind" in more and "tail_kind" in more:
            self._keep_kinds_apart(facts, more["head_kind"], more["tail_kind"])
        for part, facet in (("names", "name"), ("concepts", "kind")):
            ends = [end for end in ("head", "tail") if f"{end}_{facet}" in more]
            if own := [pairs(part, facts[end], more[f"{end}_{facet}"]) for end in ends]:
                setattr(found, part, pd.concat(own))
        if "relation_name" in more:
            found.relation_names = pairs("names", facts["relation"], more["relation_name"])
        if "direction" in more:
            facts["undirected"] = more["direction"].str.lower().isin(["undirected", "mutual"])
        if "weight" in more:
            facts["weight"] = _weights(cells, more["weight"])
        if "truth" in more:
            is_true = _truths(
                cells, more["truth"], cells.header[roles["truth"]] if cells.header else ""
            )
            found.false, facts = facts.loc[~is_true, TRIPLE], facts[is_true]
            self.notes.append(f"Rows of {cells.title} marked false: {len(found.false):,}.")
        if "weight" in more and (is_void := facts["weight"] == 0).any():
            self.notes.append(
                f"Rows of {cells.title} skipped for a weight of 0: {is_void.sum():,}."
            )
            facts = facts[~is_void]
        found.facts = facts
        return found

    def _keep_kinds_apart(self, facts: pd.DataFrame, *kinds: pd.Series) -> None:
        """Gene 7 and disease 7 are two entities."""
        labels = pd.concat([facts["head"], facts["tail"]])
        typed = pd.DataFrame({"label": labels.array, "kind": pd.concat(kinds).array})
        typed = typed[typed["label"].str.isdecimal() & (typed["kind"] != "")].drop_duplicates()
        if typed["label"].duplicated().any():
            for end, kind in zip(("head", "tail"), kinds, strict=True):
                facts[end] = facts[end].mask(facts[end].str.isdecimal(), kind + ":" + facts[end])
            self.notes.append("Things of different kinds share ids, so each is labelled kind:id.")


def in_id_space(ids: pd.Series, name: str) -> pd.Series:
    """Under Neo4j's `:ID(Person)` or `:START_ID(Person)`, the number 7 is `Person:7`."""
    space = re.search(r"ID\((.+)\)$", name)
    return ids.mask(ids.str.isdecimal(), f"{space[1]}:" + ids) if space else ids


def _weights(cells: Cells, column: pd.Series) -> pd.Series:
    stated = column[(column != "") & ~values.states_nothing(column)]
    weights = values.as_numbers(stated.str.replace(",", "."), "number")
    if len(bad := stated[~weights.between(0, 1)]):
        raise cells.error(bad.index[0], f"the weight {bad.iloc[0][:80]!r} is not from 0 to 1.")
    return weights.reindex(column.index, fill_value=1.0)


def _truths(cells: Cells, column: pd.Series, name: str) -> pd.Series:
    """A row with no mark is true. Under a name such as `negated`, yes means false."""
    marks = values.truths(column[column != ""])
    if len(bad := column[marks.index[marks.isna()]]):
        raise cells.error(bad.index[0], f"{bad.iloc[0][:80]!r} is neither true nor false.")
    is_reversed = bool(naming.FALSITY & {*naming.words(name)})
    return (marks.astype(bool) ^ is_reversed).reindex(column.index, fill_value=True)


def _first_row_stands_alone(table: pd.DataFrame) -> bool:
    """Whether the first row shares no label with rows that, unlike it, repeat their labels."""
    below = table.iloc[1:]
    shared = any((below[role] == label).any() for role, label in table.iloc[0].items())
    return not shared and any(below[role].head(1000).duplicated().any() for role in table)
