"""Entity encoders, which turn ids into the vectors that a scorer sees."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kge_keras.model.fact_index import Ids, Stored, read


class EntityEncoder(keras.layers.Layer):
    """Gives each of `count` entities `width` numbers. A subclass states `encode`."""

    def __init__(self, count: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count, self.width, self.built = count, width, True

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        keras.saving.register_keras_serializable("kge_keras")(cls)

    def encode(self, ids: Ids) -> tf.Tensor:
        """[..., width] for ids of any shape."""
        raise NotImplementedError

    def encode_all(self) -> tf.Tensor:
        return self.encode(tf.range(self.count))

    def inherit(self, earlier: Any, old_ids: np.ndarray) -> None:
        """Take over what an earlier graph's encoder learned. `old_ids` are −1 for new entities."""
        for own, old in zip(self.trainable_weights, earlier.trainable_weights, strict=True):
            own.assign(old)

    def row_rates(self, rates: tf.Tensor) -> list[tf.Tensor | None]:
        """For each trainable weight, `rates` if it has a row for each entity."""
        return [None] * len(self.trainable_weights)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "count": self.count, "width": self.width}


class Lookup(Stored, EntityEncoder):
    """A table with a learned row for each id. Relations have one too."""

    def __init__(self, count: int, width: int, initializer: Any = "zeros", **kwargs: Any) -> None:
        super().__init__(count, width, **kwargs)
        self.table = self.add_weight((count, width), initializer, name="table")

    def encode(self, ids: Ids) -> tf.Tensor:
        return tf.gather(read(self.table), ids)

    def encode_all(self) -> tf.Tensor:
        return read(self.table)

    def inherit(self, earlier: Any, old_ids: np.ndarray) -> None:
        rows = earlier.table.numpy()[old_ids]
        self.table.assign(np.where(old_ids[:, None] >= 0, rows, self.table.numpy()))

    def row_rates(self, rates: tf.Tensor) -> list[tf.Tensor | None]:
        return [rates]
