"""What a table's rows are, and which column is their key."""

import re

from kge_keras.io import values
from kge_keras.io.columns import naming
from kge_keras.io.relational import kinds
from kge_keras.io.relational.table import Table

Words = tuple[str, ...]
IRREGULAR = {"people": "person", "movies": "movie", "series": "series", "species": "species"}


def singular(word: str) -> str:
    regular = re.sub(r"(?<=ss|ch|sh)es$|(?<=x)es$|(?<![su])s$", "", re.sub("ies$", "y", word))
    return IRREGULAR.get(word, regular)


def table_words(table: Table) -> Words:
    """("order", "line") for `tbl_OrderLines_2024`."""
    words = [w for w in naming.words(table.name) if w not in ("tbl", "dim", "dbo", "public")]
    return tuple(singular(word) for word in words if not word.isdigit()) or ("row",)


def stem_of(table: Table, name: str) -> Words | None:
    """What a column holds ids of, by its name. None if that is not the name of an id."""
    stem = kinds.id_stem(name, table.values(name))
    return None if stem is None else tuple(map(singular, stem))


def thing_of(table: Table, key: str) -> Words:
    """What a row is, by the key's name or else the table's."""
    stem = stem_of(table, key)
    words = tuple(w for w in (naming.words(key) if stem is None else stem) if w not in naming.NAME)
    return words if words and not words[0].isdigit() else table_words(table)


def find_key(table: Table, tables: list[Table]) -> str | None:
    """None for a table whose rows only tell of other things, such as a link table."""
    own, first = table_words(table), next(iter(table.columns))
    stems = {name: stem for name in table.columns if (stem := stem_of(table, name)) is not None}
    if len(tables) > 1 or not table.is_unique(first):
        for name, stem in stems.items():
            if stem in ((), own) and table.is_unique(name):
                return name
    if stems.get(first) in {table_words(other) for other in tables} - {own}:
        return None
    if first in stems and len(stems) > 1 and not table.is_unique(first):
        return None
    if first in stems or _can_name_rows(table, first):
        return first
    rest = [name for name in table.columns if name in stems or _can_name_rows(table, name)]
    named = (own, ("name",))
    return max(rest, key=lambda n: (table.is_unique(n), naming.words(n) in named), default=first)


def _can_name_rows(table: Table, name: str) -> bool:
    """Free text and lists cannot. Numbers and dates can if the rows count up or down by them."""
    cells = table.values(name)
    typed = values.type_of(cells)
    if typed.kind == "text":
        is_title = not naming.NAME.isdisjoint(naming.words(name))
        is_short = kinds.mean_words(cells) <= kinds.PROSE_WORDS
        is_list = kinds.separator_of(name, cells) not in ("", ",")
        return len(cells) > 0 and (is_title or (is_short and not is_list))
    order = values.as_numbers(cells, typed.kind, typed.format)
    is_ordered = order.is_monotonic_increasing or order.is_monotonic_decreasing
    return table.is_unique(name) and is_ordered
