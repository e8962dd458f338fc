"""Which table a column refers to."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from kge_keras.io import values
from kge_keras.io.columns import naming
from kge_keras.io.relational.keys import singular, stem_of, table_words, thing_of
from kge_keras.io.relational.table import Table
from kge_keras.io.values import among

# Numbers from 1 fit many keys by chance, so such a column is joined only if its name says so.
KIN = {"parent", "previous", "next", "successor", "predecessor", "reply"}
ROLES = {"manager", "boss", "supervisor", "reports", "mentor", "owner", "author", "creator", "rep"}
ROLES |= {"assignee", "assigned", "lead", "head", "by", "mother", "father", "spouse", "friend"}
ROLES |= {"mgr", "follower", "followee", "followed", "following", "sender", "recipient"}
PEOPLE = {"user", "employee", "person", "staff", "member", "account"}
PREPOSITIONS = {"to", "by", "via", "from", "of"}


class Key(NamedTuple):
    table: Table
    name: str


def refers_to(
    table: Table, name: str, cells: pd.Series, keys: Mapping[str, Key]
) -> tuple[str, list[str]]:
    """The table whose key the cells hold, or "", and any tables that would fit by chance."""
    labels, stem = cells.drop_duplicates(), stem_of(table, name)
    is_whole = values.is_whole(labels)
    held = {
        own: values.share(among(labels, key.table.columns[key.name])) for own, key in keys.items()
    }
    # `orders` lists orders if it holds words, but counts them if it holds numbers.
    words = naming.words(name) if is_whole else tuple(map(singular, naming.words(name)))
    words = words if stem is None else stem
    lengths = {own: _naming_length(words, key) for own, key in keys.items()}
    if named := [own for own in keys if lengths[own] and held[own] > (0 if stem else 0.5)]:
        return max(named, key=lambda own: (lengths[own], held[own])), []
    if is_whole:
        fitting = [own for own in keys if held[own] >= 0.95]
        is_pointer = stem is not None or {*words} & (PREPOSITIONS | KIN | ROLES)
        if not is_pointer:
            fitting = [own for own in fitting if _is_far_from_one(keys[own])] * (len(labels) > 1)
            return fitting[0] if len(fitting) == 1 else "", []
        return _by_role(table, {*words}, fitting, keys), fitting
    fitting = [own for own in keys if held[own] >= (0.5 if own == table.name else 0.8)]
    return "" if values.is_measure(labels) else max(fitting, key=held.__getitem__, default=""), []


def _naming_length(words: tuple[str, ...], key: Key) -> int:
    """How many of the last words say what the key's rows are, as in `billing_customer`."""
    things = thing_of(*key), table_words(key.table)
    return max(len(own) * (words[-len(own) :] == own or words == ("".join(own),)) for own in things)


def _by_role(table: Table, words: set[str], fitting: list[str], keys: Mapping[str, Key]) -> str:
    """The one among the `fitting` tables that a column such as `reportsTo` or `shipVia` means."""
    itself = [own for own in fitting if own == table.name]
    people = [own for own in fitting if table_words(keys[own].table)[-1] in PEOPLE]
    starts = tuple(word for word in words if len(word) > 3)
    things = {thing_of(*key) for key in keys.values()}
    is_lone_link = len(keys) == 1 and table.name not in keys
    guesses = (
        itself if words & KIN else [],
        (people or itself) if words & ROLES else [],
        [own for own in fitting if own != table.name and own.casefold().startswith(starts)],
        [own for own in fitting if _is_far_from_one(keys[own])],
        fitting * (is_lone_link and things.isdisjoint(stem_of(table, n) for n in table.columns)),
    )
    return next((own[0] for own in guesses if len(own) == 1), "")


def _is_far_from_one(key: Key) -> bool:
    ids = key.table.values(key.name)
    is_id = stem_of(*key) is not None and values.is_whole(ids)
    return is_id and values.as_numbers(ids, "number").min() > 10 * max(10, len(ids))
