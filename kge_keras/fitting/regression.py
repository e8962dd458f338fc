"""Fits a few coefficients for each directed relation or relation, shrunk towards shared ones."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from kge_keras.fitting.descent import descent
from kge_keras.fitting.named import Named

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
        strength = tf.constant([prior.shrinkage for prior in priors], tf.float32)
        is_bounded = tf.constant([prior.least is not None for prior in priors])
        least = tf.constant([prior.least or 0 for prior in priors], tf.float32)

        def coefficients(shared: tf.Tensor, own: tf.Tensor) -> Named:
            bounded = least + (start.values - least) * tf.exp(tf.where(is_bounded, shared + own, 0))
            return Named(start.names, tf.where(is_bounded, bounded, start.values + shared + own))

        def total(weights: list[tf.Tensor], batch: list[tf.Tensor], _: tf.Tensor) -> tf.Tensor:
            (shared, own), (groups, *batch) = weights, batch
            losses = loss(
                coefficients(shared, own).rows(groups), *tf.nest.pack_sequence_as(data, batch)
            )
            prior = tf.reduce_sum(strength * own**2)
            prior += self.shared_shrinkage * tf.reduce_sum(shared**2)
            return tf.reduce_mean(losses) + prior / count

        size, rng = min(BATCH_SIZE, count), np.random.default_rng(0)
        passes = [rng.permutation(count) for _ in range(-(-STEPS * size // count))]
        batches = np.concatenate(passes)[: STEPS * size].reshape(STEPS, size)
        zeros = [np.zeros(len(priors)), np.zeros(start.values.shape)]
        fitted = descent(total, RATE)(zeros, batches, tf.nest.flatten([groups, data]))
        return Named(start.names, coefficients(*fitted).values.numpy())
