"""A whole small fit as one loop in a graph."""

from collections.abc import Callable
from math import pi
from typing import Any

import numpy as np
import tensorflow as tf

from kge_keras.model import compiled

XLA_NUMBERS = 200_000  # in a step's batch and weights: with fewer, compiling is not repaid


def descent(loss: Callable, rate: float) -> Callable:
    """Gives `descend(start, batches, columns, setting, steps)`, which returns the weights after a
    step of Adam for each row of `batches`, or for the first `steps`, with a cosine decay. It is
    traced once for each shape.

    `loss` takes the weights, each column's rows in a batch, and the `setting`, a small array.
    Adam is written out, since tracing Keras's takes longer than these fits do.
    """

    @compiled
    def loop(start: list, batches: tf.Tensor, columns: list, *numbers: tf.Tensor) -> tf.Tensor:
        setting, steps = numbers

        def step(index: tf.Tensor, flat: tf.Tensor, mean: tf.Tensor, square: tf.Tensor) -> tuple:
            batch = [tf.gather(own, batches[index]) for own in columns]
            done = tf.cast(index, tf.float32)
            with tf.GradientTape() as tape:
                tape.watch(flat)
                total = loss(shaped(flat), batch, setting)
            slope = tape.gradient(total, flat)
            mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * tf.square(slope)
            size = rate * (1 + tf.cos(pi / tf.cast(steps, tf.float32) * done)) / 2
            size *= tf.sqrt(1 - 0.999 ** (done + 1)) / (1 - 0.9 ** (done + 1))
            return index + 1, flat - size * mean / (tf.sqrt(square) + 1e-7), mean, square

        def shaped(flat: tf.Tensor) -> list[tf.Tensor]:
            parts = tf.split(flat, [own.shape.num_elements() for own in start])
            return [tf.reshape(part, own.shape) for part, own in zip(parts, start, strict=True)]

        flat = tf.concat([tf.reshape(own, [-1]) for own in start], 0)
        state = 0, flat, tf.zeros_like(flat), tf.zeros_like(flat)
        return shaped(tf.while_loop(lambda index, *_: index < steps, step, state)[1])

    def descend(
        start: list, batches: np.ndarray, columns: list, setting: Any, steps: int = 0
    ) -> list:
        start, columns = ([*map(_tensor, own)] for own in (start, columns))
        numbers = _tensor(setting), tf.constant(steps or len(batches))
        size = batches.shape[1] * sum(own.shape[1:].num_elements() for own in columns)
        xla = size + sum(own.shape.num_elements() for own in start) > XLA_NUMBERS
        return loop(start, tf.constant(batches, tf.int32), columns, *numbers, xla=xla)

    return descend


def _tensor(column: Any) -> tf.Tensor:
    column = np.asarray(column)
    return tf.constant(
        column.astype(np.float32, copy=False) if column.dtype.kind == "f" else column
    )
