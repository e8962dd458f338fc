"""A few candidates that stand in for all of a question's wrong answers, for fitting."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from kge_keras.graph import questions
from kge_keras.model import IGNORED, Committee, FactIndex, Ids, softmax_loss
from kge_keras.recipes import Ensemble
from kge_keras.scoring import Block, Scan, hide, top_k


class Shortlists:
    """For each question: its answer, the committee's best wrong answers, and some at random.

    Each call adds the committee's present mistakes to those of earlier calls. Otherwise a fit
    would forget why it had learned to avoid them.

    Args:
        committee: Chooses the hard candidates.
        facts: The facts to ask about.
        known: Answers that are not wrong, `facts` among them.
        num_candidates: Only the ids below this take part.
        describe: Maps a block and candidates [questions, n] to values [questions, ..., n].
    """

    def __init__(
        self,
        committee: Committee,
        facts: np.ndarray,
        known: FactIndex,
        num_candidates: int,
        describe: Callable,
        settings: Ensemble,
    ) -> None:
        num_hard, num_drawn = settings.hard_negatives, settings.random_negatives

        def reduce(block: Block, answers: Ids, seeds: tf.Tensor, *kept: tf.Tensor) -> list:
            scores = hide(block.committee, known.pairs(block.anchors, block.directed))
            earlier = tf.stack(kept, 1)
            earlier_scores = tf.gather(scores, earlier, batch_dims=1)
            rows = tf.repeat(tf.range(tf.size(answers)), len(kept))
            scores = hide(scores, tf.stack([rows, tf.reshape(earlier, [-1])], 1))
            new, new_scores = top_k(scores[:, :num_candidates], min(num_hard, num_candidates))
            is_wrong = tf.concat([earlier_scores, new_scores], 1) > IGNORED
            hard = tf.where(is_wrong, tf.concat([earlier, new], 1), answers[:, None])

            shape, seed = [tf.size(answers), num_drawn], [seeds[0], len(kept)]
            drawn = tf.random.stateless_uniform(shape, seed, 0, num_candidates, tf.int32)
            drawn_scores = tf.gather(scores, drawn, batch_dims=1)
            is_easy = (drawn_scores > IGNORED) & (drawn_scores < new_scores[:, -1:])
            share = float(np.log(num_candidates / num_drawn))
            log_weights = [tf.where(is_wrong, 0.0, IGNORED), tf.where(is_easy, share, IGNORED)]
            candidates = tf.concat([answers[:, None], hard, drawn], 1)
            return [hard, describe(block, candidates), tf.concat(log_weights, 1)]

        self._scan, self._asked = Scan(committee, reduce), questions(facts)
        self._hard = self._asked[:, :1]  # a question's own entity is a favourite mistake

    def __call__(self) -> tuple:
        """Slots, values, and the log of how many wrong answers each candidate stands for."""
        columns = [self._asked, np.arange(len(self._asked)), self._hard]
        self._hard, values, log_weights = self._scan(np.column_stack(columns))
        return self._asked[:, 1], values, log_weights


def negative_log_likelihood(scores: tf.Tensor, log_weights: tf.Tensor) -> tf.Tensor:
    """−log of the answer's share of exp(score) among all candidates, from a shortlist's scores."""
    return softmax_loss(scores[:, 0], scores[:, 1:] + log_weights)
