"""What one column is, by its own name and values."""

import re
from collections.abc import Collection

import pandas as pd

from kge_keras.io import values
from kge_keras.io.cells import ITEM
from kge_keras.io.columns import naming
from kge_keras.io.relational.mapping import Column
from kge_keras.io.values import among, share

ENOUGH_ROWS = 20  # in a smaller table, a category need not repeat
MIN_REPEATED = 0.25  # of a category's cells, whose value another row has too
PROSE_WORDS = 6
IDS = naming.ID | {"code", "no", "nr", "ref", "sku"}
PROSE = {"description", "desc", "note", "notes", "comment", "comments", "summary", "abstract"}
PROSE |= {"overview", "bio", "biography", "text", "remarks", "definition", "plot", "review"}
CONTACT = {"address", "street", "phone", "telephone", "mobile", "fax", "extension", "email", "mail"}
CONTACT |= {"zip", "zipcode", "postal", "postcode", "url", "website", "homepage", "path", "isbn"}
ADDRESS = r"\S+@\S+\.\w+|www\.\S+|\+?[\d(][\d ()./-]{7,}\d"
BRACKETS = "[]"  # stands for the separator of ['a', 'b'], or of a format's own lists


def id_stem(name: str, cells: pd.Series | None = None) -> tuple[str, ...] | None:
    """("supplier",) for `supplierID`, () for `id`, and None for a name that is not an id's."""
    words = naming.words(name)
    if words and not _is_contact(name):
        if words[-1] in IDS:
            return words[:-1]
        if words[0] == "id":
            return words[1:]
        if (
            cells is not None
            and re.fullmatch(".{4,}id|.{3,}no", words[-1])
            and values.is_whole(cells)
        ):
            return (*words[:-1], words[-1][:-2])
    return None


def items(cells: pd.Series, separator: str) -> pd.Series:
    """Each cell's items, under its line. A format's own lists are always taken apart."""
    if separator == BRACKETS:
        cells = cells.str.replace(r"""^[\[{]\s*['"]?|['"]?\s*[\]}]$""", "", regex=True)
        between = r"""['"]\s*,\s*['"]""" if cells.str.contains("['\"]\\s*,").any() else ","
        cells = cells.mask(
            ~cells.str.startswith(ITEM), cells.str.replace(between, ITEM, regex=True)
        )
    elif separator:
        cells = cells.str.replace(separator, ITEM, regex=False)
    if cells.str.contains(ITEM, regex=False).any():
        cells = cells.str.split(ITEM, regex=False).explode().astype(str).str.strip()
        cells = cells[~values.states_nothing(cells)]
    return cells[cells != ""]


def separator_of(name: str, cells: pd.Series, ids: Collection[str] = ()) -> str:
    """What parts the items of a list, or "" if the cells are no lists. Items may be `ids`."""
    cells = cells.iloc[:: len(cells) // 20_000 + 1]
    if cells.str.startswith(ITEM).any() or share(cells.str.fullmatch(r"\[.*\]|\{[^:]*\}")) > 0.5:
        return BRACKETS
    for separator in "|;,":
        several = cells[cells.str.contains(separator, regex=False)].drop_duplicates()
        parts = items(several, separator)
        if parts.empty or mean_words(parts) > 4:
            continue
        is_usual = separator != "," and len(several) >= 0.01 * cells.nunique()
        if is_usual or share(among(parts, ids)) >= 0.5:
            return separator
        # The parts of "Paris, France" keep their places, but the items of a list move about.
        everything = items(cells.drop_duplicates().reset_index(drop=True), separator)
        places = everything.groupby(level=0).cumcount().groupby(everything.array).nunique()
        is_plural = (
            name.casefold().endswith("s")
            and share(cells.str.contains(separator, regex=False)) >= 0.3
        )
        if is_plural or share(parts.map(places) > 1) >= 0.15:
            return separator
    return ""


def own_kind(name: str, cells: pd.Series, decimal: str) -> Column:
    """A column that is no key, name or reference."""
    if share(cells.str.fullmatch("(0x|\\\\x)[0-9A-Fa-f]{64,}")) > 0.5:  # a picture or the like
        return Column("skip")
    if _is_contact(name):
        return Column("text")
    typed = values.type_of(cells, decimal)
    if typed.kind != "text" or typed.doubt:
        return Column(typed.kind, format=typed.format)  # type: ignore[arg-type]
    if is_prose(name) or share(cells.str.fullmatch(ADDRESS)) > 0.5:
        return Column("text")
    if separator := separator_of(name, cells):
        return Column("list", separator=separator)
    return Column("category" if is_category(cells) else "text")


def is_prose(name: str) -> bool:
    """Whether the name is that of free text, an address or the like."""
    return _is_contact(name) or not PROSE.isdisjoint(naming.words(name)[-1:])


def _is_contact(name: str) -> bool:
    """`address`, `address_2` and `postal_code`, but not `address_city` or `page_count`."""
    words = [word for word in naming.words(name) if word.isalpha()]
    return not CONTACT.isdisjoint([w for w in words if w not in ("code", "number", "line")][-1:])


def is_category(cells: pd.Series) -> bool:
    repeated = share(cells.duplicated(keep=False))
    if mean_words(cells) > PROSE_WORDS:
        return repeated > 0.9
    return len(cells) < ENOUGH_ROWS or repeated >= MIN_REPEATED


def name_columns(columns: dict[str, pd.Series], thing: tuple[str, ...]) -> list[str]:
    """The one column, or the first and last name, that would do as the rows' display name."""

    def rank(name: str) -> int:
        words, cells = {*naming.words(name)}, columns[name]
        rest = words - {*thing, "full", "display"}
        if cells.nunique() < 0.7 * len(cells) or mean_words(cells) > 20 or values.is_measure(cells):
            return 0
        if rest == {"name"}:
            return 4
        if words and rest in ({"label"}, {"title"}, set()):
            return 3
        if name.casefold().endswith(("name", "title")) and name == next(iter(columns)):
            return 2
        return "title" in rest or (words == {*thing, "description"} and mean_words(cells) < 4)

    parts = [
        name
        for pattern in ("(first|given|fore)name", "(last|family|sur)name")
        for name in columns
        if re.fullmatch(pattern, "".join(naming.words(name)))
    ]
    best = max(columns, key=rank, default=None)
    if len(parts) == 2 and best and rank(best) < 4:
        return parts
    return [best] if best and rank(best) else []


def mean_words(cells: pd.Series) -> float:
    """Scripts without spaces count a word for every few letters."""
    cells = cells.iloc[:: len(cells) // 2000 + 1]
    return share(
        cells.str.count("[ \xa0]") + 1 + cells.str.count("[\u3040-\u9fff\u0e00-\u0e7f]") / 3
    )
