"""Recipes: the settings of a run, as TOML. Nothing here imports TensorFlow."""

from kge_keras.recipes.files import differences, load_recipe, to_toml
from kge_keras.recipes.settings import (
    Ensemble,
    Likeness,
    MemberRecipe,
    PathSettings,
    Recipe,
    Retrieval,
    Rules,
    Sampling,
    Stage,
)
