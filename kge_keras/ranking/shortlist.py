"""A few candidates that stand in for all of a question's wrong answers, for fitting."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kge_keras.committee import Committee
from kge_keras.losses import IGNORED, softmax_loss
from kge_keras.members import FactIndex
from kge_keras.ranking.scan import Block, Scan, hide
from kge_keras.slots import questions

HARD, RANDOM = 96, 31


class Shortlists:
    """For each question: its answer, the committee's best wrong answers, and some at random.

    Args:
        committee: Chooses the hard candidates, with its weights at the time of each call.
        known: Answers that are not wrong. It must hold the facts that are asked about.
        num_candidates: Only the ids below this take part.
        describe: Maps a block and candidates [questions, n] to values [questions, ·, n].
    """

    def __init__(
        self, committee: Committee, known: FactIndex, num_candidates: int, describe: Callable
    ) -> None:
        def reduce(block: Block, answers: tf.Tensor, numbers: tf.Tensor) -> list[tf.Tensor]:
            scores = hide(block.committee, known.pairs(block.anchors, block.slots))
            hard = tf.math.top_k(scores[:, :num_candidates], min(HARD, num_candidates))
            shape, seed = [tf.size(answers), RANDOM], [numbers[0], 0]
            drawn = tf.random.stateless_uniform(shape, seed, 0, num_candidates, tf.int32)
            drawn_scores = tf.gather(scores, drawn, batch_dims=1)
            is_easy = (drawn_scores > IGNORED) & (drawn_scores < hard.values[:, -1:])
            log_weights = [
                tf.where(hard.values > IGNORED, 0.0, IGNORED),
                tf.where(is_easy, float(np.log(num_candidates / RANDOM)), IGNORED),
            ]
            candidates = tf.concat([answers[:, None], hard.indices, drawn], 1)
            return [describe(block, candidates), tf.concat(log_weights, 1)]

        self._scan = Scan(committee, reduce)

    def __call__(self, facts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Slots, values, and the log of how many wrong answers each candidate stands for."""
        asked = questions(facts)
        values, log_weights = self._scan(np.column_stack([asked, np.arange(len(asked))]))
        return asked[:, 1], values, log_weights


def surprise(scores: tf.Tensor, log_weights: tf.Tensor) -> tf.Tensor:
    """−log of the answer's share of exp(score) among all candidates, from a shortlist's scores."""
    return softmax_loss(scores[:, 0], scores[:, 1:] + log_weights)
