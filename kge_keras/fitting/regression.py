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
        return Fitter(self, loss, num_relations, min(BATCH_SIZE, len(groups)))(groups, data)


class Fitter:
    """Fits one regression any number of times. Data of the same shapes needs no more compiling,
    which takes longer than a small fit."""

    def __init__(
        self, regression: Regression, loss: Callable, num_relations: int, batch_size: int
    ) -> None:
        self.regression, self.loss, self.batch_size = regression, loss, batch_size
        self.start, self._descend = regression.start(num_relations), descent(self._total, RATE)

    def __call__(
        self, groups: np.ndarray, data: Sequence, rows: np.ndarray | None = None, steps: int = STEPS
    ) -> Named:
        """As `Regression.fit`, on any `rows` of the examples."""
        rows, rng = np.arange(len(groups)) if rows is None else rows, np.random.default_rng(0)
        if not len(rows):
            return self.start
        passes = [rng.permutation(rows) for _ in range(-(-steps * self.batch_size // len(rows)))]
        batches = np.resize(np.concatenate(passes), (STEPS, self.batch_size))
        zeros = [np.zeros(len(self.start.names)), np.zeros(self.start.values.shape)]
        self._nest, columns = data, tf.nest.flatten([groups, data])
        fitted = self._descend(zeros, batches, columns, 1 / len(rows), steps)
        return Named(self.start.names, self._coefficients(*fitted).values.numpy())

    def _coefficients(self, shared: tf.Tensor, own: tf.Tensor) -> Named:
        start, priors = self.start.values, self.regression.priors.values()
        is_bounded = tf.constant([prior.least is not None for prior in priors])
        least = tf.constant([prior.least or 0 for prior in priors], tf.float32)
        bounded = least + (start - least) * tf.exp(tf.where(is_bounded, shared + own, 0))
        return Named(self.start.names, tf.where(is_bounded, bounded, start + shared + own))

    def _total(self, weights: list, batch: list, per_example: tf.Tensor) -> tf.Tensor:
        (shared, own), (groups, *batch) = weights, batch
        fitted = self._coefficients(shared, own).rows(groups)
        losses = self.loss(fitted, *tf.nest.pack_sequence_as(self._nest, batch))
        strength = np.array([prior.shrinkage for prior in self.regression.priors.values()], "f")
        prior = tf.reduce_sum(strength * own**2)
        prior += self.regression.shared_shrinkage * tf.reduce_sum(shared**2)
        return tf.reduce_mean(losses) + prior * per_example
