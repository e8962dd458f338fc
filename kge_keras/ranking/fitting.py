"""Fits a few coefficients for each slot or relation, shrunk towards shared ones."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from kge_keras.prefetching import prefetched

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

    @tf.function(jit_compile=True, autograph=False)
    def step(groups: tf.Tensor, *batch: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            coefficients = tf.gather(origin + shared + own, groups)
            prior = tf.reduce_sum(strength * own**2) + tf.reduce_sum(shared**2) / 10
            total = tf.reduce_mean(loss(coefficients, *batch)) + prior / count
        optimizer.apply(tape.gradient(total, [shared, own]), [shared, own])

    examples = tf.data.Dataset.range(count).shuffle(count, seed=0).repeat()
    columns = [
        tf.cast(c, tf.float32) if c.dtype.kind == "f" else tf.constant(c) for c in (groups, *data)
    ]
    batches = examples.batch(min(BATCH_SIZE, count), drop_remainder=True).take(STEPS)
    for batch in prefetched(batches.map(lambda rows: tuple(tf.gather(c, rows) for c in columns))):
        step(*batch)
    return (origin + shared + own).numpy()
