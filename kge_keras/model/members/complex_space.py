"""Complex vectors, stored as their real parts followed by their imaginary parts."""

import tensorflow as tf

from kge_keras.model.members.embedding import Embedding


class ComplexSpace(Embedding, abstract=True):
    """Entities in ℂᵈ."""

    @property
    def entity_width(self) -> int:
        return 2 * self.dim

    def squared_moduli(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.add(*tf.split(tf.square(rows), 2, axis=-1))


def multiply(vectors: tf.Tensor, real: tf.Tensor, imaginary: tf.Tensor) -> tf.Tensor:
    """Multiply coordinate by coordinate."""
    x, y = tf.split(vectors, 2, axis=-1)
    return tf.concat([x * real - y * imaginary, x * imaginary + y * real], axis=-1)
