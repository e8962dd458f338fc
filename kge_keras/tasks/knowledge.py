"""What every task draws on: the committee, the known facts and the calibration."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from kge_keras.fitting import Named, Prior
from kge_keras.graph import Graph, Schema
from kge_keras.graph.type_features import type_features
from kge_keras.model import (
    VIOLATIONS,
    Committee,
    Constraints,
    FactIndex,
    Ids,
    compiled,
    log_sigmoid,
)
from kge_keras.model.members.structure import Structure
from kge_keras.scoring import Block, Index, Retriever, Scan, hide, other_answers, ranks_of

NATS = 5.0  # log-probabilities are divided by this, to be of the size of the other features
MAX_GAP = 15.0
EVIDENCE = ("share", "rank", "answered", "answers", "gap")
Calibration = dict[str, Named]  # each regression's coefficients, with a row for each group


@dataclass(frozen=True)
class Knowledge:
    """Graph code on ids. The methods that take a `Block` are reducers for a scan.

    The committee must not be trained any further: parts of its answers are computed only once.
    """

    graph: Graph
    committee: Committee
    calibration: Calibration
    known: FactIndex  # the facts that are not news
    trained: FactIndex  # those that the model learned from, which the features count
    constraints: Constraints
    retracted: FactIndex | None = None  # the triples that are known to be false
    suspects: FactIndex | None = None  # the known facts that are too doubtful to cite
    num_candidates: int | None = None  # only the ids below this share in a question's probability
    retriever: Retriever | None = None  # with none, every entity is scored

    @classmethod
    def of(
        cls,
        graph: Graph,
        committee: Committee,
        calibration: Calibration,
        known: np.ndarray,
        trained: np.ndarray,
    ) -> "Knowledge":
        """`trained` are among the `known` facts."""
        index = FactIndex.of(known, *graph.sizes)
        learned = index if len(trained) == len(known) else FactIndex.of(trained, *graph.sizes)
        held = (member.constraints for member in committee.members if member.constraints)
        constraints = next((own for own in held if own.num_facts == len(known)), None)
        constraints = constraints or Constraints.of(Schema(known, graph.concepts, *graph.sizes))
        retracted = FactIndex.of(graph.retracted, *graph.sizes) if len(graph.retracted) else None
        return cls(graph, committee, calibration, index, learned, constraints, retracted)

    def evidence(self, block: Block, answers: Ids) -> tuple[Named, Named]:
        """What one question says of a triple: `EVIDENCE`, and each member's reciprocal rank."""
        others = other_answers(self.trained, block, answers)
        own = block.places(tf.stack([tf.range(tf.size(answers)), answers], 1))
        places, limit = block.places(others), self.num_candidates
        score = self.inverse_temperature(block) * tf.gather_nd(block.committee, own)
        rivals = self.log_total(block, hide(block.committee, tf.concat([places, own], 0)))
        lead = tf.clip_by_value(score - rivals, -4 * MAX_GAP, MAX_GAP)
        rank, *ranks = (
            tf.cast(ranks_of(block, own[:, 1], scores, places, limit)[:, 1], tf.float32)
            for scores in (block.committee, *block.members)
        )
        features = {"share": log_sigmoid(lead) / NATS, "rank": -tf.math.log(rank) / NATS}
        votes = Named(self.vote_names, 1 / tf.stack(ranks, 1))
        return Named.of(features | self.beside_known(block, others, places, score)), votes

    def scan(self, reduce: Callable, answered: bool = False) -> Scan:
        return Scan(self.committee, reduce, self.retriever, answered)

    def retrieving(self, index: Index | None) -> "Knowledge":
        """The same, with only retrieved candidates scored if there is an index."""
        if not index:
            return self
        retriever = Retriever(self.committee, index, self.trained, self.num_candidates)
        return replace(self, retriever=retriever, num_candidates=None)

    def for_best(self, k: int) -> "Knowledge":
        """A list that is long beside the retrieved candidates is made from all."""
        return self.exact if self.retriever and 4 * k > self.retriever.settings.probed else self

    @cached_property
    def exact(self) -> "Knowledge":
        return replace(self, retriever=None) if self.retriever else self

    @property
    def vote_names(self) -> tuple[str, ...]:
        return tuple(f"vote_{member.name}" for member in self.committee.members)

    @cached_property
    def scan_evidence(self) -> Scan:
        """Maps rows of (anchor, directed, answer) to their `evidence`."""
        return self.scan(self.evidence, answered=True)

    @cached_property
    def scan_features(self) -> Scan:
        """The same without the members' ranks, which cost as much again."""
        return self.scan(lambda block, answers: self.evidence(block, answers)[0], answered=True)

    def violations(self, triples: Ids | np.ndarray) -> Named:
        found = self.constraints.of_triples(self.known, tf.cast(triples, tf.int32))
        return Named(VIOLATIONS, found)

    def is_retracted(self, triples: Ids) -> tf.Tensor:
        return self.retracted.holds(triples) if self.retracted else triples[:, 0] < 0

    def is_suspect(self, facts: np.ndarray) -> np.ndarray:
        if not (self.suspects and len(facts)):
            return np.zeros(len(facts), bool)
        return self.suspects.holds(facts).numpy()

    @cached_property
    def reasoner(self) -> Any:
        """The member that has rules. A committee with none gets the simplest."""
        own = next((member for member in self.committee.members if member.explains), None)
        return own or Structure.of(self.known.triples(), *self.graph.sizes, max_hops=1)

    @cached_property
    def usual(self) -> tf.Variable:
        """[directed, 2]: the number of questions, and the share that have a usual fact's answer."""
        directed = 2 * len(self.graph.relations)
        fills = type_features(self.graph.facts, self.graph.concepts[:0], *self.graph.sizes)
        asked = np.maximum(fills.sign().sum(axis=0)[np.arange(directed) ^ 1], 1)
        shares = fills.power(2).sum(axis=0) / np.maximum(fills.sum(axis=0), 1) / asked
        return tf.Variable(np.stack([asked, shares], 1), dtype=tf.float32)

    def inverse_temperature(self, block: Block) -> tf.Tensor:
        return self.calibration["softmax"].rows(block.directed)["inverse_temperature"]

    def log_total(self, block: Block, scores: tf.Tensor) -> tf.Tensor:
        # The two reductions stay outside XLA, where they would be five times slower.
        scores, factor = scores[:, : self.num_candidates], self.inverse_temperature(block)
        top = tf.reduce_max(scores, 1)
        shares = _shares(scores, top, factor, xla=block.xla)
        total = tf.reduce_sum(shares if block.counts is None else shares * block.counts, 1)
        return factor * top + tf.math.log(total)

    def beside_known(
        self, block: Block, pairs: tf.Tensor, places: tf.Tensor, score: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Whether and how many answers are known, and how `score` compares with theirs. `places`
        are the block's for those `pairs`."""
        rows, size = pairs[:, 0], tf.size(score)
        count = tf.math.unsorted_segment_sum(tf.ones_like(rows, tf.float32), rows, size)
        usual = tf.math.unsorted_segment_mean(
            tf.gather_nd(block.committee, places), places[:, 0], size
        )
        gap = tf.clip_by_value(score - self.inverse_temperature(block) * usual, -MAX_GAP, MAX_GAP)
        return counted(count) | {"gap": tf.sign(count) * gap / NATS}


def counted(count: tf.Tensor, prefix: str = "") -> dict[str, tf.Tensor]:
    count = tf.cast(count, tf.float32)
    return {f"{prefix}answered": tf.sign(count), f"{prefix}answers": tf.math.log1p(count)}


def violation_priors(shrinkage: float) -> dict[str, Prior]:
    """Held-out facts hold too few violations to overrule a rate that was measured on all facts. A
    wrong concept is another matter, since the members know much of it already."""
    return {name: Prior(1, shrinkage, 0.5 * (name != "wrong_concept")) for name in VIOLATIONS}


@compiled
def _shares(scores: tf.Tensor, top: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return tf.exp((scores - top[:, None]) * factor[:, None])
