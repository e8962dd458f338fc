"""The loss of a committee on a batch."""

from collections.abc import Sequence

import tensorflow as tf

from kge_keras.graph import HEAD, TAIL
from kge_keras.model.losses import IGNORED, CorruptionLoss, product_of_sigmoids
from kge_keras.model.member import Batch, Scores


def fact_losses(
    views: Sequence[Scores], ensemble_weights: tf.Tensor, loss: CorruptionLoss, batch: Batch
) -> tf.Tensor:
    """[groups, size], from some members' scores and their weights [directed, members, 3]."""
    losses, scale = tf.add_n([view.side_loss for view in views]), 1 / loss.temperature
    for side, answers in ((TAIL, batch["tails"]), (HEAD, batch["heads"])):
        pairs = [(view.positive[side], view.negatives[side]) for view in views]
        if loss.joint:
            weights = tf.gather(ensemble_weights, 2 * batch["relations"] + side)
            pairs = [tuple(product_of_sigmoids(s, weights) for s in zip(*pairs, strict=True))]
        pool = side % batch["negatives"].shape[0]
        is_answer = batch["negatives"][pool][:, None] == answers[..., None]
        correction = batch["corrections"][pool][:, None] if loss.corrected else 0.0
        for positive, negatives in pairs:
            negatives = tf.where(is_answer, IGNORED, negatives * scale + correction)
            losses += loss.call(positive * scale, negatives) / 2
    return losses
