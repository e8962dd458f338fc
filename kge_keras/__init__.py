"""Finds the facts missing from a knowledge graph, with a committee of Keras embeddings.

The public names are those of `kge_keras.api`. They load on first use, since TensorFlow takes
seconds to import and some commands need none of it.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

# With Keras already loaded there is nothing to save, and `load_model` needs our classes registered.
if TYPE_CHECKING or "keras" in sys.modules:
    from kge_keras.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        if name[0] != "_" and hasattr(api := import_module("kge_keras.api"), name):
            return getattr(api, name)
        raise AttributeError(f"module 'kge_keras' has no attribute {name!r}")
