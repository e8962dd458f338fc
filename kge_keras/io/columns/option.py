"""The --columns option: reading it, and writing it for a user to copy."""

import re
import shlex
from collections.abc import Mapping

from kge_keras.errors import UserError
from kge_keras.io.cells import TRIPLE, Cells

ROLES = (*TRIPLE, "weight", "truth")
Given = Mapping[str, str | int | None]  # a header's name, a number from 1, or nothing for no column


def parse_columns(columns: str | Given | None) -> dict[str, str]:
    """From "head=x_name,relation=2", or the like as a dictionary."""
    if isinstance(columns, str):
        parts = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", columns)]
        if len(columns := {role.strip().lower(): name for role, _, name in parts}) < len(parts):
            raise UserError("--columns gives one role twice.")
    given = {role: "" if own is None else str(own).strip() for role, own in (columns or {}).items()}
    for role, name in given.items():
        if role not in ROLES or (not name and role in ("head", "tail")):
            raise UserError(
                f"--columns cannot take {role!r} there. It gives a name or a number to any of "
                f"{', '.join(ROLES)}, as in head=from,relation=2,tail=to."
            )
    return given


def positions(given: dict[str, str], cells: Cells) -> dict[str, int]:
    """The place of each role that is given a column."""
    header, width = cells.header or [], cells.rows.shape[1]

    def position(name: str) -> int:
        if name.isdecimal() and 1 <= int(name) <= width:
            return int(name) - 1
        for fold in (str, str.casefold):
            if len(found := [at for at, own in enumerate(header) if fold(own) == fold(name)]) == 1:
                return found[0]
        listed = ", ".join(repr(own) for own in header if own) or "no header that names them"
        raise UserError(
            f"--columns names {name!r}, which is not one column of {cells.source}. That has "
            f"{width} columns, with {listed}."
        )

    roles = {role: position(name) for role, name in given.items() if name}
    if len({*roles.values()}) < len(roles):
        raise UserError(f"--columns gives one column of {cells.source} two roles.")
    return roles


def as_option(roles: Mapping[str, int | None], header: list[str]) -> str:
    def name(at: int | None) -> str:
        if at is None:
            return ""
        is_clear = header.count(header[at]) == 1 and re.fullmatch(r"[^\d=,][^=,]*", header[at])
        return header[at] if is_clear else str(at + 1)

    parts = (f"{role}={name(roles[role])}" for role in ROLES if role in roles)
    return f"--columns {shlex.quote(','.join(parts))}"
