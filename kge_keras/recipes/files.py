"""Reads, overrides and writes recipes."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w

from kge_keras.errors import UserError, near_matches
from kge_keras.recipes.settings import MemberRecipe, Recipe, Stage

SHIPPED = {name: Path(__file__).with_name(f"{name}.toml") for name in ("default", "paper")}
SIZED = ("batch_size", "dim", "epochs", "negatives", "check_facts")  # fitted to a graph, unless set
SECTIONS = {own.name: type(own.default) for own in fields(Recipe) if is_dataclass(own.default)}
FINETUNING = {"loss": "likelihood", "optimizer": "adam", "learning_rate": 0.001, "epochs": 0}


def load_recipe(
    recipe: str | Path | Recipe | dict = "default", settings: Mapping[str, Any] | None = None
) -> Recipe:
    """A shipped recipe or a TOML file, with `settings` such as {"members.transe.dim": 64} on top.

    "pretraining.KEY" sets a key for every member, and "members" chooses them by name.
    """
    table = asdict(recipe) if isinstance(recipe, Recipe) else recipe
    table = dict(table) if isinstance(table, dict) else _read(table)
    # Membership first, so that the other settings reach the members that it adds.
    for key, value in sorted((settings or {}).items(), key=lambda item: item[0] != "members"):
        _override(table, key, value)
    shared = _section(table.pop("pretraining", {}), "pretraining")
    _build(MemberRecipe, shared, "pretraining.")
    members = {
        name: _build(
            MemberRecipe, {"scorer": name, **shared, **_section(own, name)}, f"members.{name}."
        )
        for name, own in _section(table.pop("members", {}), "members").items()
    }
    finetuning = FINETUNING | _section(table.pop("finetuning", {}), "finetuning")
    parts = {"members": members, "finetuning": _build(Stage, finetuning, "finetuning.")}
    for name, kind in SECTIONS.items():
        parts[name] = _build(kind, _section(table.get(name, {}), name), f"{name}.")
    return _build(Recipe, table | parts, "")


def to_toml(recipe: Recipe) -> str:
    return tomli_w.dumps(asdict(recipe))


def differences(before: Recipe, after: Recipe) -> list[str]:
    """Each setting that differs, as "key: before -> after"."""
    old, new = (flatten(asdict(replace(own, fixed=()))) for own in (before, after))
    if list(before.members) != list(after.members):
        return [f"members: {', '.join(before.members)} -> {', '.join(after.members)}"]
    return [f"{key}: {old[key]} -> {new[key]}" for key in old if old[key] != new[key]]


def flatten(table: dict, prefix: str = "", ranges: Collection = ()) -> dict[str, Any]:
    """By dotted keys. A table with one of the keys of `ranges` counts as a value."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, dict) and value.keys().isdisjoint(ranges)
        flat |= flatten(value, f"{prefix}{key}.", ranges) if is_table else {prefix + key: value}
    return flat


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}") from error


def _read(recipe: str | Path) -> dict[str, Any]:
    path = SHIPPED.get(str(recipe), Path(recipe))
    if not path.is_file():
        raise UserError(f"The recipe {str(recipe)!r} is not {', '.join(SHIPPED)} or a TOML file.")
    table = read_toml(path)
    if "base" not in table:
        return table
    base = table.pop("base")
    if base not in list(SHIPPED):
        raise UserError(f"{path}: base must be one of {', '.join(SHIPPED)}, not {base!r}.")
    merged = _read(base)
    if isinstance(members := table.get("members"), dict):  # even an empty table adds its member
        merged["members"] |= {name: {} for name in members if name not in merged["members"]}
    for key, value in flatten(table).items():
        _override(merged, key, value)
    return merged


def _override(table: dict[str, Any], key: str, value: Any) -> None:
    members = _section(table.setdefault("members", {}), "members")
    if key == "members":
        names = value if isinstance(value, list | tuple) else str(value).split(",")
        names = [str(name).strip().lower() for name in names]
        # Whoever names a member wants it, however small.
        table["members"] = {name: members.get(name, {}) | {"min_dim": 0} for name in names}
        return
    *path, last = key.split(".")
    is_sized = last in SIZED and path not in (["finetuning"], ["ensemble"])
    if is_sized and isinstance(fixed := table.get("fixed", ()), list | tuple):
        table["fixed"] = [*fixed, key]
    if path == ["pretraining"]:
        for name, own in members.items():
            _section(own, name).pop(last, None)
    for part in path:
        table = _section(table.setdefault(part, {}), part)
    table[last] = value


def _section(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{name} must be a table of settings, not {value!r}.")
    return value


def _build(kind: Any, values: dict[str, Any], prefix: str) -> Any:
    known = [option.name for option in fields(kind)]
    for key in values:
        if key not in known:
            near = near_matches(key, known, 1)
            hint = f"Did you mean {prefix}{near[0]}?" if near else f"Known: {', '.join(known)}."
            if kind is Recipe and hasattr(MemberRecipe, key):
                hint = f"Did you mean pretraining.{key}?"
            raise UserError(f"Unknown setting {prefix}{key}. {hint}")
    try:
        return kind(**values)
    except UserError as error:
        raise UserError(f"{prefix}{error}") from None
