"""Turns the committee's scores into probabilities. Python and the export both answer from here."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kge_keras.committee import Committee
from kge_keras.losses import IGNORED, log_sigmoid
from kge_keras.members import Embedding, FactIndex
from kge_keras.members.base import read
from kge_keras.ranking.evaluation import other_answers, ranks_of
from kge_keras.ranking.rows import hide, top_k
from kge_keras.ranking.scan import Block, Scan
from kge_keras.ranking.tracing import compiled
from kge_keras.slots import HEAD, TAIL

NATS = 5.0  # log-probabilities are divided by this, to be of the size of the other features
MAX_GAP = 15.0
MAX_RAISE = 1.5  # the most that a review adds to the log-odds, which keeps the search exact
AGREES_FROM = 0.1  # a member agrees with a triple that it ranks in its top ten


class Calibration(NamedTuple):
    """Coefficients fitted on validation facts, for the features that `Answerer` computes."""

    sharpness: np.ndarray  # [slots]: multiplies the committee's score
    verdict: np.ndarray  # [relations, features]
    threshold: np.ndarray  # []: the probability from which the verdict is yes
    missing: np.ndarray  # [slots, features]: from the question that proposes a triple
    review: np.ndarray  # [slots, features]: corrects that, from the triple's other question
    ceiling: np.ndarray  # []: the chance that even a sure fact is among the held-out ones
    relation: np.ndarray  # [features]


class Answerer:
    """Graph code on ids. The methods that take a `Block` are reducers for a scan.

    Args:
        committee: The model.
        known: The facts that are not news.
        calibration: The coefficients.
        num_candidates: Only the ids below this share in a question's probability.
        trained: The facts that the model learned from, if fewer than `known`. Verdicts and
            completions are computed from these, as they were when the coefficients were fitted.
    """

    def __init__(
        self,
        committee: Committee,
        known: FactIndex,
        calibration: Calibration,
        num_candidates: int | None = None,
        trained: FactIndex | None = None,
    ) -> None:
        self.committee, self.known, self.calibration = committee, known, calibration
        self.num_candidates, self.trained = num_candidates, trained or known

    def top(self, block: Block, k: tf.Tensor, include_known: bool = False) -> list[tf.Tensor]:
        """The best k ids, with −1 past the last candidate, and their shares of the question."""
        scores = block.committee
        if not include_known:
            scores = hide(scores, self.known.pairs(block.anchors, block.slots))
        ids, best = top_k(scores, k)
        shares = self._sharpness(block)[:, None] * best - self._log_total(block, scores)[:, None]
        return [ids, tf.where(ids < 0, 0.0, tf.minimum(tf.exp(shares), 1))]

    def evidence(self, block: Block, answers: tf.Tensor) -> list[tf.Tensor]:
        """What one question says of a triple: features, and each member's reciprocal rank."""
        others = other_answers(self.trained, block, answers)
        own = tf.stack([tf.range(tf.size(answers)), answers], 1)
        score = self._sharpness(block) * tf.gather_nd(block.committee, own)
        rivals = self._log_total(block, hide(block.committee, tf.concat([others, own], 0)))
        lead = tf.clip_by_value(score - rivals, -4 * MAX_GAP, MAX_GAP)
        ranks = [
            tf.cast(
                ranks_of(answers, scores, others, block.xla, self.num_candidates)[:, 1], tf.float32
            )
            for scores in (block.committee, *block.members)
        ]
        features = [log_sigmoid(lead) / NATS, -tf.math.log(ranks[0]) / NATS]
        features += self._beside_known(block, others, score)
        return [tf.stack(features, 1), 1 / tf.stack(ranks[1:], 1)]

    @cached_property
    def features(self) -> Scan:
        """Maps rows of (anchor, slot, answer) to the features of `evidence` alone."""
        return Scan(self.committee, lambda block, answers: self.evidence(block, answers)[:1])

    def judge(
        self, triples: tf.Tensor, features: tf.Tensor, votes: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Verdicts, from the `evidence` of the triples' tail questions and then head questions."""
        heads, relations, tails = tf.unstack(triples, 3, axis=1)
        coefficients = tf.gather(self.calibration.verdict, relations)
        probability = tf.sigmoid(tf.reduce_sum(coefficients * both_sides(features, votes), 1))
        is_known = self.known.contains(heads, 2 * relations, tails)
        probability = tf.where(is_known, 1.0, probability)
        votes = tf.maximum(*tf.split(votes, 2))
        return {
            "probability": probability,
            "verdict": probability >= self.calibration.threshold,
            "known": is_known,
            "agreement": tf.reduce_mean(tf.cast(votes >= AGREES_FROM, tf.float32), 1),
            "votes": votes,
        }

    def prospects(
        self, block: Block, k: tf.Tensor, allowed: tf.Tensor | None = None
    ) -> list[tf.Tensor]:
        """The best k untrained ids among those `allowed`, their log-shares, and features of the
        question that tell whether it lacks an answer at all."""
        pairs = self.trained.pairs(block.anchors, block.slots)
        scores = hide(block.committee, pairs)
        total = self._log_total(block, scores)
        if allowed is not None:
            scores = tf.where(allowed, scores, IGNORED)
        ids, best = top_k(scores[:, : self.num_candidates], k)
        shares = tf.where(ids < 0, 0.0, self._sharpness(block)[:, None] * best - total[:, None])
        degree = tf.math.log1p(tf.cast(self.trained.degree(block.anchors), tf.float32))
        features = [tf.ones_like(total), degree - 3, *self._beside_known(block, pairs, total)]
        return [ids, shares, tf.stack(features, 1)]

    def relation_features(self, head: tf.Tensor, tail: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For one pair: features [relations, ·], and which relations are known to link it."""
        relations = tf.range(self.committee.num_relations)
        heads, tails = tf.fill(relations.shape, head), tf.fill(relations.shape, tail)
        triples = tf.stack([heads, relations, tails], 1)
        features = [m.call(triples) for m in self.committee.members if isinstance(m, Embedding)]
        for side, ends in ((TAIL, heads), (HEAD, tails)):
            count = tf.cast(self.trained.count(ends, 2 * relations + side), tf.float32)
            features += [tf.sign(count), tf.math.log1p(count)]
        return tf.stack(features, 1), self.known.contains(heads, 2 * relations, tails)

    def top_relations(
        self, heads: tf.Tensor, tails: tf.Tensor, k: int, include_known: bool = False
    ) -> list[tf.Tensor]:
        """Like `top`, for the relation that links each pair."""

        def scores_of(pair: list[tf.Tensor]) -> tf.Tensor:
            features, is_known = self.relation_features(*pair)
            scores = tf.linalg.matvec(features, self.calibration.relation)
            return scores if include_known else tf.where(is_known, IGNORED, scores)

        scores = tf.map_fn(scores_of, [heads, tails], fn_output_signature=tf.float32)
        ids, best = top_k(scores, k)
        shares = tf.exp(best - tf.reduce_logsumexp(scores, 1, keepdims=True))
        return [ids, tf.where(ids < 0, 0.0, shares)]

    def embed(self, ids: tf.Tensor) -> tf.Tensor:
        """The members' rows side by side, each scaled so that every member counts alike."""
        tables = [read(m.entities) for m in self.committee.members if isinstance(m, Embedding)]
        rows = [tf.math.l2_normalize(tf.gather(table, ids), axis=-1) for table in tables]
        return tf.concat(rows, -1) / len(rows) ** 0.5

    def _sharpness(self, block: Block) -> tf.Tensor:
        return tf.gather(self.calibration.sharpness, block.slots)

    def _log_total(self, block: Block, scores: tf.Tensor) -> tf.Tensor:
        # The two reductions stay outside XLA, where they would be five times slower.
        scores, sharpness = scores[:, : self.num_candidates], self._sharpness(block)
        top = tf.reduce_max(scores, 1)
        total = tf.reduce_sum(_shares(scores, top, sharpness, xla=block.xla), 1)
        return sharpness * top + tf.math.log(total)

    def _beside_known(self, block: Block, pairs: tf.Tensor, score: tf.Tensor) -> list[tf.Tensor]:
        """Whether and how many answers are known, and how `score` compares with theirs."""
        rows, size = pairs[:, 0], tf.size(score)
        count = tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.float32), rows, size)
        usual = tf.math.unsorted_segment_mean(tf.gather_nd(block.committee, pairs), rows, size)
        gap = tf.clip_by_value(score - self._sharpness(block) * usual, -MAX_GAP, MAX_GAP)
        return [tf.sign(count), tf.math.log1p(count), tf.sign(count) * gap / NATS]


@compiled
def _shares(scores: tf.Tensor, top: tf.Tensor, sharpness: tf.Tensor) -> tf.Tensor:
    return tf.exp((scores - top[:, None]) * sharpness[:, None])


def both_sides(features: tf.Tensor, votes: tf.Tensor) -> tf.Tensor:
    """A constant, the tail question's `evidence` and the head question's, in one row."""
    both = tf.concat(tf.split(tf.concat([features, tf.math.log(votes) / NATS], 1), 2), 1)
    # Near the top of a ranking a step counts for more than far down it, hence the curves.
    return tf.concat([tf.ones_like(both[:, :1]), both, 2 * tf.tanh(both)], 1)


def missing_logits(coefficients: tf.Tensor, shares: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
    """The log-odds that candidates are missing facts. They rise with the share, by design."""
    level = tf.reduce_sum(coefficients[:, 1:] * features, 1, keepdims=True)
    return tf.exp(coefficients[:, :1]) * shares + level


def reviewed_logits(coefficients: tf.Tensor, logits: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
    """Log-odds from `missing_logits`, corrected by the other question's `evidence`."""
    inputs = tf.concat([tf.ones_like(logits)[:, None], logits[:, None] / NATS, features], 1)
    return logits + MAX_RAISE - tf.nn.softplus(-tf.reduce_sum(coefficients * inputs, 1))
