"""A search space: a TOML file of settings and the values to try."""

from dataclasses import replace
from pathlib import Path

import keras_tuner

from kge_keras.errors import UserError
from kge_keras.recipes import Recipe, load_recipe
from kge_keras.recipes.files import flatten, read_toml

SHIPPED = Path(__file__).with_name("space.toml")


class Space:
    """Turns hyperparameters into variations of the `base` recipe."""

    def __init__(self, base: Recipe, path: str | Path | None = None) -> None:
        self.base, self._is_shipped = base, path is None
        table = read_toml(Path(path or SHIPPED))
        self.optional = table.pop("optional", [])
        self.options = flatten(table, ranges={"min", "max"})
        if path is None:  # the shipped space serves any recipe, whichever members it has
            self.optional = [name for name in self.optional if name in base.members]
            self.options = {key: own for key, own in self.options.items() if _suits(base, key)}
        try:
            self._check()
        except (TypeError, ValueError) as error:
            raise UserError(f"{path}: {error}") from error

    def recipe(self, hp: keras_tuner.HyperParameters) -> Recipe:
        settings = {}
        for key, values in self.options.items():
            if isinstance(values, list):
                choice = hp.Choice(key, values)
                settings[key] = bool(choice) if isinstance(values[0], bool) else choice
            else:
                low, high = values["min"], values["max"]
                kind = hp.Int if isinstance(low, int) and isinstance(high, int) else hp.Float
                sampling = "log" if values.get("log") else "linear"
                settings[key] = kind(key, low, high, sampling=sampling)
        recipe = load_recipe(self.base, settings)
        if self._is_shipped:  # its sizes are not the user's, so they yield to the budget
            recipe = replace(recipe, fixed=self.base.fixed)
        left_out = [name for name in self.optional if not hp.Boolean(f"use_{name}", True)]
        kept = [name for name in recipe.members if name not in left_out]
        return load_recipe(recipe, {"members": kept or list(recipe.members)})

    def _check(self) -> None:
        if not self.options and not self.optional:
            raise ValueError("the search space is empty.")
        for key, values in self.options.items():
            is_range = isinstance(values, dict) and set(values) - {"log"} == {"min", "max"}
            if not is_range and not (isinstance(values, list) and values):
                raise ValueError(f"{key} must be a list of choices or {{ min = ..., max = ... }}.")
            if not is_range and any(isinstance(value, float) for value in values):
                values[:] = map(float, values)  # KerasTuner wants choices of one type
            for value in (values["min"], values["max"]) if is_range else values:
                load_recipe(self.base, {key: value})
        named = {key.split(".")[1] for key in self.options if key.startswith("members.")}
        if strays := set(self.optional) - named - set(self.base.members):
            raise ValueError(
                f"optional names no member of the recipe: {', '.join(sorted(strays))}."
            )
        self.recipe(keras_tuner.HyperParameters())


def _suits(recipe: Recipe, key: str) -> bool:
    if not key.startswith("members."):
        return True
    _, name, setting = key.split(".")
    member = recipe.members.get(name)
    return member is not None and (setting != "relation_loss" or member.rival_relations > 0)
