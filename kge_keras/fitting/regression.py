"""Fits a few coefficients for each directed relation or relation, shrunk towards shared ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from kge_keras.fitting.named import Named
from kge_keras.model import compiled

BATCH_SIZE, STEPS, RATE = 512, 500, 0.05
SHARED = 1e6  # a shrinkage that gives all groups one value


class Prior(NamedTuple):
    """A coefficient's value when there is no evidence, and what a group pays, times the square,
    to differ from the others. With a `least`, it stays above that and moves on a log scale."""

    start: float = 0.0
    shrinkage: float = 20.0
    least: float | None = None


class Regression(NamedTuple):
    """Coefficients by name, with one set for each directed relation, each relation or the graph."""

    per: Literal["directed", "relation", "graph"]
    priors: Mapping[str, Prior]
    shared_shrinkage: float = 0.1  # holds the shared coefficients to their starts

    def start(self, num_relations: int) -> Named:
        groups = {"directed": 2 * num_relations, "relation": num_relations, "graph": 1}[self.per]
        row = np.array([prior.start for prior in self.priors.values()], np.float32)
        return Named(tuple(self.priors), np.tile(row, (groups, 1)))

    def fit(self, loss: Callable, groups: np.ndarray, num_relations: int, data: Sequence) -> Named:
        """The coefficients that minimise a loss summed over examples.

        Args:
            loss: Maps each example's coefficients, then a batch of each of `data`, to its loss.
            groups: Each example's directed relation or relation, or 0.
            data: Arrays, plain or named, with one row for each example.
        """
        start, count, priors = self.start(num_relations), len(groups), self.priors.values()
        if not count:
            return start
        shared, own = tf.Variable(tf.zeros(len(priors))), tf.Variable(tf.zeros(start.values.shape))
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(RATE, STEPS))
        optimizer.build([shared, own])
        strength = tf.constant([prior.shrinkage for prior in priors], tf.float32)
        is_bounded = tf.constant([prior.least is not None for prior in priors])
        least = tf.constant([prior.least or 0 for prior in priors], tf.float32)

        def coefficients() -> Named:
            bounded = least + (start.values - least) * tf.exp(tf.where(is_bounded, shared + own, 0))
            return Named(start.names, tf.where(is_bounded, bounded, start.values + shared + own))

        def step(index: tf.Tensor, batches: tf.Tensor, columns: list[tf.Tensor]) -> tuple:
            groups, *batch = (tf.gather(column, batches[index]) for column in columns)
            with tf.GradientTape() as tape:
                losses = loss(coefficients().rows(groups), *tf.nest.pack_sequence_as(data, batch))
                prior = tf.reduce_sum(strength * own**2)
                prior += self.shared_shrinkage * tf.reduce_sum(shared**2)
                total = tf.reduce_mean(losses) + prior / count
            optimizer.apply(tape.gradient(total, [shared, own]), [shared, own])
            return index + 1, batches, columns

        @compiled
        def descend(batches: tf.Tensor, columns: list[tf.Tensor]) -> None:
            tf.while_loop(lambda index, *_: index < STEPS, step, (0, batches, columns))

        size, rng = min(BATCH_SIZE, count), np.random.default_rng(0)
        passes = [rng.permutation(count) for _ in range(-(-STEPS * size // count))]
        batches = np.concatenate(passes)[: STEPS * size].reshape(STEPS, size)
        descend(tf.constant(batches, tf.int32), [*map(_tensor, tf.nest.flatten([groups, data]))])
        return Named(start.names, coefficients().values.numpy())


def _tensor(column: Any) -> tf.Tensor:
    column = np.asarray(column)
    return tf.constant(column.astype(np.float32) if column.dtype.kind == "f" else column)
