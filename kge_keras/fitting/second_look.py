"""Fits the second look on the shortlists of validation facts."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kge_keras.fitting.descent import descent
from kge_keras.fitting.ensemble import PER_PASS, STRAIGHT, affordable_sample
from kge_keras.fitting.significance import halves, is_gain, reciprocal_ranks
from kge_keras.graph import questions
from kge_keras.model import IGNORED, Committee, Context, FactIndex, Ids
from kge_keras.model.members.second_look import SecondLook
from kge_keras.scoring import Block, Scan, hide

BATCH_SIZE, STEPS, RATE = 256, 600, 0.01


def with_second_look(
    committee: Committee, context: Context, facts: np.ndarray, known: FactIndex
) -> Committee:
    """The committee with that member, if one fitted on each half of `facts` gains on the other."""
    settings, rng = context.recipe.ensemble, np.random.default_rng(context.recipe.seed)
    asked = questions(affordable_sample(facts, known, settings))
    trained = FactIndex.of(context.facts, *context.sizes)
    inputs, *lists = Scan(committee, _describer(trained, known, settings.shortlist))(asked)
    member = SecondLook.of(context, [inputs.shape[2], settings.hidden_units, settings.shortlist])
    centres, scales = inputs.mean(axis=(0, 1)), inputs.std(axis=(0, 1)) + 0.01
    data = [tf.constant(own) for own in ((inputs - centres) / scales, asked[:, 1], *lists)]

    def logits(weights: list, inputs: tf.Tensor, directed: Ids, *lists: tf.Tensor) -> tf.Tensor:
        """Of the answer, of the wrong ones on the list, and of all the rest together."""
        scores, is_answer, own, rest = lists
        corrections = SecondLook.network(inputs, directed, *weights)
        own += tf.reduce_sum(corrections * is_answer, 1, keepdims=True)
        return tf.concat([own, scores + corrections, rest], 1)

    def loss(weights: list, batch: list, penalty: tf.Tensor) -> tf.Tensor:
        log_share = tf.nn.log_softmax(logits(weights, *batch))[:, 0]
        size = tf.add_n([tf.reduce_sum(weight**2) for weight in weights])
        return (
            tf.reduce_mean(1 - tf.exp(settings.focus * log_share)) / settings.focus + penalty * size
        )

    start, descend = member.first_weights(rng), descent(loss, RATE)

    def fit(rows: np.ndarray) -> list[tf.Tensor]:
        batches = rng.choice(rows, (STEPS, min(BATCH_SIZE, len(asked) // PER_PASS + 1)))
        return descend(start, batches, data, settings.weight_decay / len(rows))

    half, gains = halves(asked), np.zeros(len(asked))
    on_list = np.append(np.ones(settings.shortlist), 0)
    for part in (0, 1):
        rows = np.flatnonzero(half == part)
        weights, held = fit(np.flatnonzero(half != part)), [tf.gather(c, rows) for c in data]
        for sign, own in ((1, weights), (-1, [0 * weight for weight in weights])):
            gains[rows] += sign * reciprocal_ranks(logits(own, *held).numpy(), on_list)
    if not is_gain(gains * lists[1].max(axis=1)):
        return committee
    values = (*fit(np.arange(len(asked))), centres, scales)
    fitted = member.kernel, member.biases, member.output_weights, member.centres, member.scales
    for weight, value in zip(fitted, values, strict=True):
        weight.assign(value)
    whole, rows = Committee([*committee.members, member]), committee.ensemble_weights.numpy()
    straight = np.broadcast_to([1, 1, STRAIGHT], (len(rows), 1, 3))
    whole.ensemble_weights.assign(np.concatenate([rows, straight], 1))
    return whole


def _describer(trained: FactIndex, known: FactIndex, length: int) -> Callable:
    def describe(block: Block, answers: Ids) -> list[tf.Tensor]:
        ids, scores, inputs = block.shortlist(trained, length)
        wrong = hide(block.committee, known.pairs(block.anchors, block.directed))
        places = tf.maximum(ids, 0)
        is_wrong = (tf.gather(wrong, places, batch_dims=1) > IGNORED) & (ids >= 0)
        rows = tf.range(tf.size(answers))[:, None] + tf.zeros_like(ids)
        rest = hide(wrong, tf.stack([rows, places], -1)[ids >= 0])
        return [
            tf.linalg.matrix_transpose(inputs),
            tf.where(is_wrong, scores, IGNORED),
            tf.cast(ids == answers[:, None], tf.float32),
            tf.gather(block.committee, answers[:, None], batch_dims=1),
            tf.reduce_logsumexp(rest, 1, keepdims=True),
        ]

    return describe
