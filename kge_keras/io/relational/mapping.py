"""What each column of each table is, and the TOML file that says so."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
import tomli_w
from msgspec.structs import replace

from kge_keras.errors import UserError, near_matches
from kge_keras.io.storage import save_text
from kge_keras.recipes.files import read_toml

Kind = Literal[
    "key", "reference", "category", "list", "relation", "name", "text", "number", "date", "skip"
]
LINKING = ("reference", "category", "list")  # the kinds whose values are the tails of facts
INTRODUCTION = """\
# What each column is: key, reference, category, list, relation, name, text, number, date or skip.
# A column may also have: to (the table that it refers to), prefix (of its labels), separator (of
# the items in a cell), relation (a name in place of the header's), format ("," or "%d/%m/%Y").
"""


class Column(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    kind: Kind
    to: str = ""
    prefix: str = ""
    separator: str = ""
    relation: str = ""
    format: str = ""

    def __post_init__(self) -> None:
        if self.to and self.kind != "reference":
            raise ValueError("only a reference has `to`")
        if self.kind == "list" and not self.separator:
            raise ValueError('a list needs its separator, as in { kind = "list", separator = "," }')
        if self.kind == "number" and self.format not in ("", ".", ","):
            raise ValueError('the format of a number is its decimal mark, "." or ","')


Mapping = dict[str, dict[str, Column]]  # by table, and then by column


def of_kind(columns: dict[str, Column], *kinds: str) -> list[str]:
    return [name for name, column in columns.items() if column.kind in kinds]


def fitted_to(mapping: Mapping, headers: dict[str, list[str]], is_strict: bool) -> Mapping:
    """The part of a mapping that these tables have. If it `is_strict`, they must have it all."""
    if len(headers) == 1 == len(mapping):  # a single file may be renamed
        (now,), (columns,) = headers, mapping.values()
        mapping = {
            now: {n: replace(c, to=now) if c.to in mapping else c for n, c in columns.items()}
        }

    def find(name: str, among: Collection[str], what: str) -> str | None:
        alike = (own for own in among if own.casefold() == name.casefold())
        found = name if name in among else next(alike, None)
        if found is None and is_strict:
            near = " or ".join(map(repr, near_matches(name, among, 3) or list(among)[:10]))
            raise UserError(f"The mapping has {name!r}, which is no {what}. Is it {near}?")
        return found

    kept: Mapping = {}
    for given, columns in mapping.items():
        if (table := find(given, headers, "table")) is None:
            continue
        for own, column in columns.items():
            name = find(own, headers[table], f"column of {table}")
            to = column.to and find(column.to, headers, "table")
            if name is not None and to is not None:
                kept.setdefault(table, {})[name] = replace(column, to=to)
    return kept


def to_plain(mapping: Mapping) -> dict[str, dict[str, Any]]:
    """Ready for JSON. A column with nothing but its kind is that word."""
    return {
        table: {name: own if len(own) > 1 else own["kind"] for name, own in columns.items()}
        for table, columns in msgspec.to_builtins(mapping).items()
    }


def read_mapping(source: str | Path | dict) -> Mapping:
    """From a TOML file, or what `to_plain` gives."""
    plain = source if isinstance(source, dict) else read_toml(Path(source).expanduser())
    place = "The mapping" if isinstance(source, dict) else source
    mapping: Mapping = {}
    for table, columns in plain.items():
        if not isinstance(columns, dict):
            raise UserError(f"{place}: {table} must stand under its table's name, as in [orders].")
        for name, own in columns.items():
            try:
                column = msgspec.convert({"kind": own} if isinstance(own, str) else own, Column)
            except msgspec.ValidationError as error:
                kinds = f" The kinds are {', '.join(get_args(Kind))}." * ("kind" in str(error))
                raise UserError(f"{place}: {table}.{name}: {error}.{kinds}") from None
            mapping.setdefault(table, {})[name] = column
    return mapping


def write_mapping(plain: dict[str, dict[str, Any]], path: str | Path) -> None:
    """One line for each column. An existing file may hold someone's edits, so it stays."""

    def line(name: str, value: Any) -> str:
        if isinstance(value, str):
            return tomli_w.dumps({name: value}).strip()
        fields = ", ".join(line(*own) for own in value.items())
        return line(name, "").removesuffix('""') + f"{{ {fields} }}"

    if not plain:
        raise UserError("Only tables have a mapping. Add --table.")
    text = INTRODUCTION + "".join(
        f"\n{tomli_w.dumps({table: {}})}" + "".join(f"{line(*own)}\n" for own in columns.items())
        for table, columns in plain.items()
    )
    path = Path(path).expanduser()
    if path.exists() and not (path.is_file() and path.read_text("utf-8", "replace") == text):
        raise UserError(f"{path} exists. Write the mapping to another file, or delete that first.")
    save_text(path, text)
