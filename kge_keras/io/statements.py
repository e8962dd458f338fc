"""What some data states, in labels: the form that every reader ends in."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from kge_keras.io.cells import TRIPLE
from kge_keras.io.values import Typed, as_numbers, doubt_note, type_of

COLUMNS = {
    "facts": TRIPLE,
    "false": TRIPLE,
    "names": ["label", "name"],
    "relation_names": ["label", "name"],
    "concepts": ["entity", "concept"],
    "attributes": ["entity", "attribute", "value", "kind", "number"],
}
# The attributes that give a display name, best first, by the end of their own name.
NAMING = ("preflabel", "label", "displayname", "name", "title")


def no_rows(part: str) -> pd.DataFrame:
    table = pd.DataFrame(columns=COLUMNS[part], dtype=str)
    return table.astype({"number": float}) if part == "attributes" else table


@dataclass
class Statements:
    """Tables with the `COLUMNS`. Facts may also have a `weight`, and be marked `undirected`.

    Of several names for a label, the first counts. `prefixes` abbreviate IRIs.
    """

    facts: pd.DataFrame = field(default_factory=lambda: no_rows("facts"))
    false: pd.DataFrame = field(default_factory=lambda: no_rows("false"))
    names: pd.DataFrame = field(default_factory=lambda: no_rows("names"))
    relation_names: pd.DataFrame = field(default_factory=lambda: no_rows("relation_names"))
    concepts: pd.DataFrame = field(default_factory=lambda: no_rows("concepts"))
    attributes: pd.DataFrame = field(default_factory=lambda: no_rows("attributes"))
    prefixes: dict[str, str] = field(default_factory=dict)


def joined(parts: Iterable[Statements]) -> Statements:
    whole, parts = Statements(), list(parts)
    for name in COLUMNS:
        if tables := [table for part in parts if len(table := getattr(part, name))]:
            setattr(whole, name, pd.concat(tables) if len(tables) > 1 else tables[0])
    for part in parts:
        whole.prefixes = part.prefixes | whole.prefixes
    return whole


def pairs(part: str, labels: pd.Series, values: pd.Series | str) -> pd.DataFrame:
    """Distinct names or concepts, without the empty ones."""
    first, second = COLUMNS[part]
    table = pd.DataFrame({first: labels, second: values}, dtype=str)
    return table[(table != "").all(axis=1)].drop_duplicates()


def attribute_rows(entities: pd.Series, name: str, values: pd.Series, typed: Typed) -> pd.DataFrame:
    """One attribute's rows. A value that is not of its type is kept as text."""
    numbers = as_numbers(values, typed.kind, typed.format)
    kinds = pd.Series(typed.kind, values.index, str).where(numbers.notna(), "text")
    columns = entities.array, name, values.array, kinds.array, numbers.array
    return pd.DataFrame(dict(zip(COLUMNS["attributes"], columns, strict=True)))


def with_types(rows: pd.DataFrame, notes: list[str], decimal: str = ".") -> Statements:
    """Rows of entity, attribute and value, with each attribute's type and any names among them."""
    parts, named = [], {}
    for name, own in rows[rows["value"] != ""].groupby("attribute", sort=False):
        typed = Typed("text") if naming_rank(name) is not None else type_of(own["value"], decimal)
        if typed.doubt:
            notes.append(doubt_note(repr(name), typed))
        parts.append(
            Statements(attributes=attribute_rows(own["entity"], name, own["value"], typed))
        )
        rank = naming_rank(name)
        # A title that many share is a job's or a courtesy.
        if rank is not None and (
            NAMING[rank] != "title" or own["value"].nunique() > 0.8 * len(own)
        ):
            named[rank, name] = Statements(names=pairs("names", own["entity"], own["value"]))
    whole = joined([*parts, *(named[key] for key in sorted(named))])
    whole.names = whole.names.drop_duplicates("label")
    return whole


def naming_rank(attribute: str) -> int | None:
    last = attribute.replace("#", "/").replace(":", "/").rpartition("/")[2]
    last = last.casefold().replace("_", "").replace(" ", "")
    return NAMING.index(last) if last in NAMING else None
