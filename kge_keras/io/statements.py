"""What some data states, in labels: the form that every reader ends in."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

import pandas as pd

from kge_keras.io.cells import TRIPLE
from kge_keras.io.values import Typed, as_numbers, type_of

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
    return _empty(part).copy(deep=False)


@cache  # making one takes as long as a question does
def _empty(part: str) -> pd.DataFrame:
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


def note_doubts(name: str, rows: pd.DataFrame, typed: Typed, notes: list[str]) -> None:
    if len(odd := rows["value"][rows["kind"] != typed.kind]):
        notes.append(f"Values of {name} kept as text, such as {odd.iloc[0][:40]!r}: {len(odd):,}.")
    if typed.doubt and typed.kind == "number":
        number = rows["number"][rows["value"] == typed.doubt].iloc[0]
        notes.append(f"In {name}, {typed.doubt} was read as {number:g}.")
    elif typed.doubt:
        notes.append(
            f"{name} was kept as text, since {typed.doubt} may put the day or the month first. "
            "Write dates as 2024-02-01, or give their format in a mapping."
        )


def with_types(given: pd.DataFrame, notes: list[str], decimal: str = ".") -> Statements:
    """Rows of entity, attribute and value, with each attribute's type and any names among them."""
    parts, named = [], {}
    for name, own in given[given["value"] != ""].groupby("attribute", sort=False):
        typed = Typed("text") if naming_rank(name) is not None else type_of(own["value"], decimal)
        rows = attribute_rows(own["entity"], name, own["value"], typed)
        parts.append(Statements(attributes=rows))
        note_doubts(repr(name), rows, typed, notes)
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
    last = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", last).casefold())
    return NAMING.index(last) if last in NAMING else None
