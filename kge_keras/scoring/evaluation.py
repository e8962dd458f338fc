"""Where the true answers rank, and the metrics of those ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from kge_keras.errors import UserError
from kge_keras.graph import questions
from kge_keras.model import Committee, FactIndex, Ids, compiled
from kge_keras.scoring.scan import Block, Scan

SETTINGS = ("raw", "filtered")
# name -> setting -> ranks [2, facts] of the tail questions, then of the head questions
Ranks = dict[str, dict[str, np.ndarray]]


class Evaluator:
    """Ranks each fact's head and tail among all entities.

    The filtered setting skips the other answers in `known`. Tied candidates share their mean
    rank. A NaN ranks behind every number, and an answer that scores NaN ranks last.

    Args:
        committee: The model. Its weights may change between calls.
        known: The true facts.
        names: Whom to rank with; by default "committee" and each member.
        num_candidates: Rank among the ids below this only.
    """

    def __init__(
        self,
        committee: Committee,
        known: FactIndex,
        names: Sequence[str] = (),
        num_candidates: int | None = None,
    ) -> None:
        everyone = ["committee", *(member.name for member in committee.members)]
        self.names = list(names or everyone)

        def reduce(block: Block, answers: Ids) -> list[tf.Tensor]:
            others = other_answers(known, block, answers, num_candidates)
            scores = dict(zip(everyone[1:], block.members, strict=True))
            if "committee" in self.names:  # asking for it computes it
                scores["committee"] = block.committee
            ranked = (scores[name] for name in self.names)
            return [ranks_of(block, answers, own, others, num_candidates) for own in ranked]

        self._scan = Scan(committee, reduce)

    def ranks(self, facts: np.ndarray, bar: tqdm | None = None) -> Ranks:
        return {
            name: dict(zip(SETTINGS, ranks.T.reshape(2, 2, -1), strict=True))
            for name, ranks in zip(self.names, self._scan(questions(facts), bar), strict=True)
        }


def evaluate(committee: Committee, facts: np.ndarray, known: np.ndarray) -> dict[str, Any]:
    """Metrics as [name]["raw" or "filtered"]["head", "tail" or "average"]["mrr", "mr", "hits@k"].

    `facts` and `known` are rows of (head, relation, tail) ids.
    """
    if not len(facts):
        raise UserError("There are no facts to evaluate on.")
    index = FactIndex.of(known, committee.num_entities, committee.num_relations)
    return summarize(Evaluator(committee, index).ranks(np.asarray(facts)))


def summarize(ranks: Ranks, chosen: Any = slice(None)) -> dict[str, Any]:
    """The metrics of the chosen facts."""
    return {
        name: {
            setting: {
                "head": metrics(both[1, chosen]),
                "tail": metrics(both[0, chosen]),
                "average": metrics(both[:, chosen]),
            }
            for setting, both in by_setting.items()
        }
        for name, by_setting in ranks.items()
    }


def metrics(ranks: np.ndarray) -> dict[str, float]:
    hits = {f"hits@{k}": float(np.mean(ranks <= k)) for k in range(1, 11)}
    return {"mrr": float(np.mean(1 / ranks)), "mr": float(np.mean(ranks)), **hits}


def other_answers(
    known: FactIndex, block: Block, answers: Ids, limit: int | None = None
) -> tf.Tensor:
    """Rows of (question, entity) for the known answers below `limit`, except the given ones."""
    rows, others = known.answers(block.anchors, block.directed)
    wanted = (others != tf.gather(answers, rows)) & (others < (limit or known.num_entities))
    return tf.stack([rows, others], 1)[wanted]


def ranks_of(
    block: Block, answers: Ids, scores: tf.Tensor, others: tf.Tensor, limit: int | None
) -> tf.Tensor:
    """Raw and filtered ranks [questions, 2] among the columns below `limit`. `answers` are columns,
    and `others` rows of (question, column). Among retrieved candidates, they are estimates."""
    target = tf.gather(scores, answers, batch_dims=1)
    rows = others[:, 0]
    skipped = _halves_ahead(tf.gather_nd(scores, others), tf.gather(target, rows))
    if block.counts is None:
        raw = _all_ahead(scores, target, limit, xla=block.xla)
    else:
        counts = tf.cast(tf.round(block.counts), tf.int32)
        skipped *= tf.gather_nd(counts, others)
        raw = tf.reduce_sum(counts * _halves_ahead(scores, target[:, None]), 1)
    raw -= _halves_ahead(target, target)
    skipped = tf.math.unsorted_segment_sum(skipped, rows, tf.size(answers))
    return 1 + tf.cast(tf.stack([raw, raw - skipped], 1), tf.float64) / 2


@compiled
def _all_ahead(scores: tf.Tensor, target: tf.Tensor, limit: int | None) -> tf.Tensor:
    return tf.reduce_sum(_halves_ahead(scores[:, :limit], target[:, None]), 1)


def _halves_ahead(scores: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """2 for a candidate ahead of the target, and 1 for a tie."""
    ahead = (scores > target) | tf.math.is_nan(target)
    return tf.cast(ahead, tf.int32) + tf.cast(ahead | (scores == target), tf.int32)
