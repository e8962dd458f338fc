"""Recipes: the settings of a run, as TOML. Nothing here imports TensorFlow."""

from kge_keras.recipes.files import differences, load_recipe, to_table, to_toml
from kge_keras.recipes.settings import MemberRecipe, Recipe, Sampling, Stage

__all__ = [
    "MemberRecipe",
    "Recipe",
    "Sampling",
    "Stage",
    "differences",
    "load_recipe",
    "to_table",
    "to_toml",
]
