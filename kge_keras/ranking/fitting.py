"""Fits a few coefficients for each slot or relation, shrunk towards shared ones."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from kge_keras.ranking.tracing import compiled

BATCH_SIZE, STEPS, RATE = 512, 500, 0.05


def floats(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.float32)


def fit_shrunk(
    loss: Callable[..., tf.Tensor],
    start: Sequence[float] | np.ndarray,
    groups: np.ndarray,
    num_groups: int,
    data: Sequence[np.ndarray],
    shrinkage: float | Sequence[float],
) -> np.ndarray:
    """Coefficients [num_groups, len(start)] that minimise a loss summed over examples.

    A group pays `shrinkage` times its squared distance from the shared coefficients, so one with
    few examples stays near them. The shared ones are held to `start` more loosely.

    Args:
        loss: Maps each example's coefficients, then a batch of each of `data`, to its loss.
        start: The coefficients when there is no evidence.
        groups: Each example's group.
        data: Arrays with one row for each example.
    """
    origin = np.tile(floats(start), (num_groups, 1))
    count = len(groups)
    if not count:
        return origin
    shared, own = tf.Variable(tf.zeros(len(start))), tf.Variable(tf.zeros(origin.shape))
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(RATE, STEPS))
    optimizer.build([shared, own])
    strength = tf.constant(shrinkage, tf.float32)

    def step(index: tf.Tensor, batches: tf.Tensor, columns: list[tf.Tensor]) -> tuple:
        groups, *batch = (tf.gather(column, batches[index]) for column in columns)
        with tf.GradientTape() as tape:
            coefficients = tf.gather(origin + shared + own, groups)
            prior = tf.reduce_sum(strength * own**2) + tf.reduce_sum(shared**2) / 10
            total = tf.reduce_mean(loss(coefficients, *batch)) + prior / count
        optimizer.apply(tape.gradient(total, [shared, own]), [shared, own])
        return index + 1, batches, columns

    @compiled
    def descend(batches: tf.Tensor, columns: list[tf.Tensor]) -> None:
        tf.while_loop(lambda index, *_: index < STEPS, step, (0, batches, columns))

    size, rng = min(BATCH_SIZE, count), np.random.default_rng(0)
    passes = [rng.permutation(count) for _ in range(-(-STEPS * size // count))]
    batches = np.concatenate(passes)[: STEPS * size].reshape(STEPS, size)
    columns = [tf.constant(floats(c) if c.dtype.kind == "f" else c) for c in (groups, *data)]
    descend(tf.constant(batches, tf.int32), columns)
    return (origin + shared + own).numpy()
