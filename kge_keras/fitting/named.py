"""Features and coefficients that go by name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf


@dataclass(frozen=True)
class Named:
    """An array or tensor whose last axis has names. To `tf.nest`, only the values are a leaf."""

    names: tuple[str, ...]
    values: Any

    @classmethod
    def of(cls, columns: Mapping[str, Any]) -> "Named":
        return cls(tuple(columns), tf.stack(list(columns.values()), -1))

    def __getitem__(self, name: str) -> Any:
        return self.values[..., self.names.index(name)]

    def __or__(self, other: "Named") -> "Named":
        return Named(self.names + other.names, tf.concat([self.values, other.values], -1))

    def rows(self, ids: Any) -> "Named":
        return Named(self.names, tf.gather(self.values, ids))

    def select(self, names: Iterable[str]) -> tf.Tensor:
        places = [self.names.index(name) for name in names]
        if places == list(range(places[0], places[-1] + 1)):  # whose gradient needs no scatter
            return self.values[..., places[0] : places[-1] + 1]
        return tf.gather(self.values, places, axis=-1)

    def dot(self, features: "Named") -> tf.Tensor:
        """The sum of the features, each times its coefficient here. One that has none counts 0."""
        names = [name for name in features.names if name in self.names]
        if not names:
            return tf.zeros_like(features.values[..., 0])
        return tf.reduce_sum(self.select(names) * features.select(names), -1)

    def __tf_flatten__(self) -> tuple:
        return self.names, (self.values,)

    @classmethod
    def __tf_unflatten__(cls, names: tuple[str, ...], leaves: tuple) -> "Named":
        return cls(names, *leaves)
