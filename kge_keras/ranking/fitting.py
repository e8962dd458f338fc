"""Fits a few coefficients for each slot or relation, shrunk towards shared ones."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from kge_keras.members.constraints import VIOLATIONS
from kge_keras.ranking.tracing import compiled

BATCH_SIZE, STEPS, RATE = 512, 500, 0.05
# Held-out facts hold few violations, too few to overrule a rate measured on all facts. A wrong
# concept is another matter, since the members know much of it already.
LEAST_STRICT = np.array([0.5 * (name != "wrong_concept") for name in VIOLATIONS], np.float32)


def floats(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.float32)


def strictness(free: tf.Tensor) -> tf.Tensor:
    """The weights [..., violations] that free coefficients stand for: 1 where those are 0."""
    return LEAST_STRICT + (1 - LEAST_STRICT) * tf.exp(free)


def fit_shrunk(
    loss: Callable[..., tf.Tensor],
    start: Sequence[float] | np.ndarray,
    groups: np.ndarray,
    num_groups: int,
    data: Sequence[np.ndarray],
    shrinkage: float | Sequence[float],
    shared_shrinkage: float = 0.1,
) -> np.ndarray:
    """Coefficients [num_groups, len(start)] that minimise a loss summed over examples.

    A group pays `shrinkage` times its squared distance from the shared coefficients, so one with
    few examples stays near them. The shared ones are held to `start` by `shared_shrinkage`.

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
            prior = tf.reduce_sum(strength * own**2) + shared_shrinkage * tf.reduce_sum(shared**2)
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
