"""Turns the committee's scores into probabilities. Python and the export both answer from here."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kge_keras.committee import Committee
from kge_keras.graph.schema import Schema
from kge_keras.losses import IGNORED, log_sigmoid
from kge_keras.members import Constraints, Embedding, FactIndex, Structure
from kge_keras.members.base import read
from kge_keras.ranking.evaluation import other_answers, ranks_of
from kge_keras.ranking.rows import hide, top_k
from kge_keras.ranking.scan import Block, Scan, scan_in_graph
from kge_keras.ranking.tracing import compiled
from kge_keras.slots import HEAD, TAIL

NATS = 5.0  # log-probabilities are divided by this, to be of the size of the other features
MAX_GAP = 15.0
MAX_RAISE = 1.5  # the most that a review adds to the log-odds, which keeps the search exact
KNOTS = np.array([-40, -6, -3, -1.5, -0.5, 0.5, 1.5, 4, 40], np.float32)
AGREES_FROM = 1 / 10.25  # a member agrees with what it ranks in its top ten, however 1/10 rounds


class Calibration(NamedTuple):
    """Coefficients fitted on validation facts, for the features that `Answerer` computes."""

    sharpness: np.ndarray  # [slots]: multiplies the committee's score
    verdict: np.ndarray  # [relations, features]
    threshold: np.ndarray  # [relations]: the probability from which the verdict is yes
    missing: np.ndarray  # [slots, features]: from the question that proposes a triple
    review: np.ndarray  # [slots, features]: corrects that, from the triple's other question
    ceiling: np.ndarray  # []: the chance that even a sure fact is among the held-out ones
    relation: np.ndarray  # [features]
    # What each of the schema's violations takes from the log-odds.
    verdict_schema: np.ndarray  # [relations, violations]
    review_schema: np.ndarray  # [slots, violations]
    relation_schema: np.ndarray  # [violations]
    curve: np.ndarray  # [knots]: what a completion's log-odds become at each of KNOTS
    answerable: np.ndarray  # [slots, features]: whether a question lacks an answer at all
    linked: np.ndarray  # []: the odds that a pair which is asked about lacks a relation


class Answerer:
    """Graph code on ids. The methods that take a `Block` are reducers for a scan.

    Args:
        committee: The model.
        known: The facts that are not news.
        constraints: The schema of those facts.
        calibration: The coefficients.
        num_candidates: Only the ids below this share in a question's probability.
        trained: The facts that the model learned from, if fewer than `known`. Verdicts and
            completions are computed from these, as they were when the coefficients were fitted.
        retracted: The triples that are known to be false.
    """

    def __init__(
        self,
        committee: Committee,
        known: FactIndex,
        constraints: Constraints,
        calibration: Calibration,
        num_candidates: int | None = None,
        trained: FactIndex | None = None,
        retracted: FactIndex | None = None,
    ) -> None:
        self.committee, self.known, self.calibration = committee, known, calibration
        self.num_candidates, self.trained = num_candidates, trained or known
        self.constraints, self.retracted = constraints, retracted

    def top(self, block: Block, k: tf.Tensor, include_known: bool = False) -> list[tf.Tensor]:
        """The best k ids, with −1 past the last candidate, their probabilities, and the chance
        [questions, 1] that there is an answer to find, which those of all candidates sum to."""
        scores = self.candidates_only(block, block.committee, include_known)
        ids, best = top_k(scores, k)
        shares = self._sharpness(block)[:, None] * best - self._log_total(block, scores)[:, None]
        features = self.question_features(block.anchors, block.slots)
        coefficients = tf.gather(self.calibration.answerable, block.slots)
        answerable = tf.sigmoid(tf.reduce_sum(coefficients * features, 1))
        if include_known:
            answerable = tf.where(self.known.count(block.anchors, block.slots) > 0, 1.0, answerable)
        return _shared_out(ids, shares, answerable)

    def candidates_only(self, block: Block, scores: tf.Tensor, include_known: bool) -> tf.Tensor:
        for index in (self.retracted, None if include_known else self.known):
            if index is not None:
                scores = hide(scores, index.pairs(block.anchors, block.slots))
        return scores

    def question_features(self, anchors: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """A constant, the numbers of known answers and of the anchor's facts, and violations."""
        count = tf.cast(self.known.count(anchors, slots), tf.float32)
        degree = tf.math.log1p(tf.cast(self.known.degree(anchors), tf.float32)) - 2
        own = tf.stack([tf.ones_like(count), tf.sign(count), tf.math.log1p(count), degree], 1)
        return tf.concat([own, self.constraints.of_questions(anchors, slots, count > 0)], 1)

    def violations(self, triples: tf.Tensor) -> tf.Tensor:
        return self.constraints.of_triples(self.known, triples)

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
        relations, fit = triples[:, 1], self.calibration
        logits = tf.reduce_sum(tf.gather(fit.verdict, relations) * both_sides(features, votes), 1)
        logits += tf.reduce_sum(
            tf.gather(fit.verdict_schema, relations) * self.violations(triples), 1
        )
        is_known = _among(self.known, triples)
        probability = tf.where(_among(self.retracted, triples), 0.0, tf.sigmoid(logits))
        probability = tf.where(is_known, 1.0, probability)
        votes = tf.maximum(*tf.split(votes, 2))
        return {
            "probability": probability,
            "verdict": probability >= tf.gather(fit.threshold, relations),
            "known": is_known,
            "agreement": tf.reduce_mean(tf.cast(votes >= AGREES_FROM, tf.float32), 1),
            "votes": votes,
        }

    def judge_in_graph(self, triples: tf.Tensor) -> dict[str, tf.Tensor]:
        """`judge` with its own scan, for a graph that must run without Python."""
        heads, relations, tails = tf.unstack(triples, 3, axis=1)
        evidence = scan_in_graph(
            self.committee,
            self.evidence,
            [tf.float32, tf.float32],
            tf.concat([heads, tails], 0),
            tf.concat([2 * relations + TAIL, 2 * relations + HEAD], 0),
            tf.concat([tails, heads], 0),
        )
        return self.judge(triples, *evidence)

    def prospects(
        self,
        block: Block,
        k: tf.Tensor,
        allowed: tf.Tensor | None = None,
        held_out: tf.Tensor | None = None,
    ) -> list[tf.Tensor]:
        """The best k untrained ids among those `allowed`, their log-shares, and features of the
        question that tell whether it lacks an answer at all.

        An answer that is `held_out`, where −1 is none, counts as untrained.
        """
        held_out = -tf.ones_like(block.anchors) if held_out is None else held_out
        pairs = other_answers(self.trained, block, held_out)
        scores = hide(block.committee, pairs)
        total = self._log_total(block, scores)
        if allowed is not None:
            scores = tf.where(allowed, scores, IGNORED)
        ids, best = top_k(scores[:, : self.num_candidates], k)
        shares = tf.where(ids < 0, 0.0, self._sharpness(block)[:, None] * best - total[:, None])
        degree = self.trained.degree(block.anchors) - tf.cast(held_out >= 0, tf.int32)
        degree = tf.math.log1p(tf.cast(degree, tf.float32))
        features = [tf.ones_like(total), degree - 3, *self._beside_known(block, pairs, total)]
        return [ids, shares, tf.stack(features, 1)]

    def relation_features(self, head: tf.Tensor, tail: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For one pair: features [relations, ·], which end in the violations, and its triples."""
        relations = tf.range(self.committee.num_relations)
        heads, tails = tf.fill(relations.shape, head), tf.fill(relations.shape, tail)
        triples = tf.stack([heads, relations, tails], 1)
        features = [m.call(triples) for m in self.committee.members if isinstance(m, Embedding)]
        for side, ends in ((TAIL, heads), (HEAD, tails)):
            count = tf.cast(self.trained.count(ends, 2 * relations + side), tf.float32)
            features += [tf.sign(count), tf.math.log1p(count)]
        return tf.concat([tf.stack(features, 1), self.violations(triples)], 1), triples

    def top_relations(
        self,
        heads: tf.Tensor,
        tails: tf.Tensor,
        k: int,
        judge: Callable,
        include_known: bool = False,
    ) -> list[tf.Tensor]:
        """Like `top`, for the relation that links each pair. The chance that there is one to find
        follows from what `judge`, such as `judge_in_graph`, says of the best."""
        coefficients = tf.concat([self.calibration.relation, self.calibration.relation_schema], 0)

        def scores_of(pair: list[tf.Tensor]) -> tf.Tensor:
            features, triples = self.relation_features(*pair)
            is_out = _among(self.retracted, triples)
            is_out |= _among(None if include_known else self.known, triples)
            return tf.where(is_out, IGNORED, tf.linalg.matvec(features, coefficients))

        scores = tf.map_fn(scores_of, [heads, tails], fn_output_signature=tf.float32)
        ids, best = top_k(scores, k)
        judged = judge(tf.stack([heads, tf.maximum(ids[:, 0], 0), tails], 1))
        odds = self.calibration.linked * (judged["probability"] + 1e-12)
        answerable = odds / (odds + (1 - judged["probability"]))
        return _shared_out(ids, best - tf.reduce_logsumexp(scores, 1, keepdims=True), answerable)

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


def constraints_of(committee: Committee, facts: np.ndarray, concepts: np.ndarray) -> Constraints:
    """The schema of `facts`, which hold those of the committee's structure member, if any."""
    for member in committee.members:
        if isinstance(member, Structure) and member.facts.size == 2 * len(facts):
            return member.constraints
    return Constraints.of(Schema(facts, concepts, committee.num_entities, committee.num_relations))


def _among(index: FactIndex | None, triples: tf.Tensor) -> tf.Tensor:
    heads, relations, tails = tf.unstack(triples, 3, axis=1)
    return heads < 0 if index is None else index.contains(heads, 2 * relations, tails)


def _shared_out(ids: tf.Tensor, log_shares: tf.Tensor, answerable: tf.Tensor) -> list[tf.Tensor]:
    answerable = tf.where(ids[:, :1] < 0, 0.0, answerable[:, None])
    return [ids, tf.where(ids < 0, 0.0, answerable * tf.minimum(tf.exp(log_shares), 1)), answerable]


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
