"""Losses that compare a fact's score with the scores of its corruptions.

Each is a Keras loss called as `loss(positive, negatives)`, with the corruptions on the last axis.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import tensorflow as tf

# The score of a corruption that must not count, because it is the fact itself.
IGNORED = -1e30


def log_sigmoid(scores: tf.Tensor) -> tf.Tensor:
    """log σ, finite even for infinite scores."""
    scores = tf.maximum(scores, IGNORED)
    below = tf.minimum(scores, 0.0)
    u = tf.exp(2 * below - scores)  # exp(−|s|), with the right gradient at 0
    # log(1 + u) as a ratio fitted on [0, 1]. Its relative error, 3e-8, is below float32's own,
    # and under XLA it takes a third of the time.
    numerator = u * (1 + u * (0.8682854157 + u * 0.1241623325))
    return below - numerator / (1 + u * (1.3682839113 + u * (0.4750000651 + u * 0.0312105632)))


def product_of_sigmoids(scores: Sequence[tf.Tensor], weights: tf.Tensor) -> tf.Tensor:
    """Σ w · log σ(a · s + b) over the members; `weights` [groups, members, 3] hold w, a, b."""
    total = 0.0
    for position, score in enumerate(scores):
        column = (slice(None),) + (None,) * (score.shape.rank - 1)
        weight, slope, shift = (own[column] for own in tf.unstack(weights[:, position], 3, 1))
        total += weight * log_sigmoid(slope * score + shift)
    return total


def softmax_loss(positive: tf.Tensor, negatives: tf.Tensor) -> tf.Tensor:
    top = tf.stop_gradient(tf.maximum(positive, tf.reduce_max(negatives, -1)))
    total = tf.exp(positive - top) + tf.reduce_sum(tf.exp(negatives - top[..., None]), -1)
    return tf.math.log(total) + top - positive


class CorruptionLoss(keras.losses.Loss):
    """A committee divides its scores by `temperature` before it calls the loss."""

    joint: ClassVar[bool] = False  # on the committee's score, or on each member's own
    corrected: ClassVar[bool] = False  # whether a corruption stands for those not drawn

    def __init__(self, temperature: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = temperature

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        keras.saving.register_keras_serializable("kge_keras")(cls)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "temperature": self.temperature}


class Margin(CorruptionLoss):
    """The mean over corruptions of max(0, margin − positive + negative)."""

    def __init__(self, margin: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.margin = margin

    def call(self, positive: tf.Tensor, negatives: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.nn.relu(self.margin - positive[..., None] + negatives), -1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margin": self.margin}


class Logistic(CorruptionLoss):
    """−log σ(positive) − the mean over corruptions of log σ(−negative).

    It suits the bilinear members: a distance never scores above 0.
    """

    def call(self, positive: tf.Tensor, negatives: tf.Tensor) -> tf.Tensor:
        return tf.nn.softplus(-positive) + tf.reduce_mean(tf.nn.softplus(negatives), -1)


class SelfAdversarial(CorruptionLoss):
    """`Logistic`, with each corruption weighted by its softmax (Sun et al., 2019)."""

    def call(self, positive: tf.Tensor, negatives: tf.Tensor) -> tf.Tensor:
        weights = tf.stop_gradient(tf.nn.softmax(negatives))
        return tf.nn.softplus(-positive) + tf.reduce_sum(weights * tf.nn.softplus(negatives), -1)


class SampledSoftmax(CorruptionLoss):
    """−log of the fact's share of exp(score) among itself and its corruptions.

    Each corruption is weighted by how rarely it is drawn, to estimate the full softmax.
    """

    corrected = True

    def call(self, positive: tf.Tensor, negatives: tf.Tensor) -> tf.Tensor:
        return softmax_loss(positive, negatives)


class CommitteeLikelihood(SampledSoftmax):
    """The paper's equations 6 to 8: the sampled softmax of the committee's log-product."""

    joint, corrected = True, False


LOSSES: dict[str, type[CorruptionLoss]] = {
    "margin": Margin,
    "logistic": Logistic,
    "adversarial": SelfAdversarial,
    "softmax": SampledSoftmax,
    "likelihood": CommitteeLikelihood,
}
