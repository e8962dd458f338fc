"""Finds the most probable missing facts without reranking every triple."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import expit, logit
from tqdm import tqdm

from kge_keras.graph import questions, triples, turned
from kge_keras.io.cells import TRIPLE
from kge_keras.scoring import Block
from kge_keras.tasks import suggest
from kge_keras.tasks.knowledge import NATS, Knowledge
from kge_keras.tasks.suggest import KNOTS, MAX_RAISE, bent, first_logits, propose, reranked_logits

FIRST_WIDTH, GROWTH = 32, 8  # candidates taken from a question, and how that grows if need be
MAX_CANDIDATES = 2**23  # held at once
RERANKED_AT_ONCE = 2048
# Where scores are flat, nearly every triple is in the running. So only so many are reranked, for
# each question asked and for each row wanted.
PER_QUESTION, PER_ROW = 2, 50


class Search:
    """The top k unknown triples that some questions propose.

    From the most promising down, the proposals are reranked by their other question, until that
    could lift no more into the list. A triple that two questions propose gets the higher of its
    two probabilities. The list `is_exact` unless the allowance for reranking runs out first.

    Args:
        allow: Tells which of some anchors, directed relations and answers are candidates.
        named: Keep the triples that name one of these ids; with None, all.
        least: The lowest probability to list.
        bar: Counts questions.
    """

    def __init__(
        self, knowledge: Knowledge, allow: Callable, named: Any, k: int, least: float, bar: tqdm
    ) -> None:
        self.knowledge, self.allow, self.k, self.bar, self.is_exact = knowledge, allow, k, bar, True
        self._size, self._curve = knowledge.committee.num_entities, knowledge.calibration["curve"]
        self._ceiling = float(expit(self._curve["ceiling"][0]))
        # The log-odds that are needed to join the list, and the list so far.
        self._floor = self._logits(least) if least else -np.inf
        self._best = pd.DataFrame(np.empty((0, 3), np.int32), columns=TRIPLE).assign(
            logit=0.0, turn=0
        )
        # Of each triple that was reranked: its question's turn, and its log-odds.
        self.num_asked, self._reranked = 0, [np.empty((2, 0))]
        chosen = None if named is None else tf.constant(np.isin(np.arange(self._size), named))

        def reduce(block: Block, width: tf.Tensor) -> list[tf.Tensor]:
            allowed = None
            if chosen is not None:
                ends = block.anchors[:, None], tf.maximum(block.ids, 0)
                allowed = tf.logical_or(*(tf.gather(chosen, own) for own in ends))
            ids, *found = propose(knowledge, block, width[0], allowed, -tf.ones_like(width))
            logits = first_logits(knowledge.calibration["missing"].rows(block.directed), *found)
            return [ids, tf.where(ids < 0, -np.inf, logits)]

        self._scan = knowledge.scan(reduce)

    def ask_next(self, asked: np.ndarray) -> None:
        """Take up rows of (anchor, directed). Questions are numbered in turn, over all calls."""
        self._ask(np.column_stack([asked, self.num_asked + np.arange(len(asked))]))
        self.num_asked += len(asked)

    def yields(self, softness: float) -> np.ndarray:
        """For each question so far, about how many of its triples are good enough for the list."""
        turns, logits = np.concatenate(self._reranked, axis=1)
        floor = max(self._floor, logits.min(initial=0))
        return np.bincount(turns.astype(int), expit((logits - floor) / softness), self.num_asked)

    def share_found_since(self, turn: int) -> float:
        """Of the list's k places, those that later questions filled, or could still fill."""
        is_open = len(self._best) < self.k and self._floor == -np.inf
        return 1.0 if is_open else (self._best["turn"] >= turn).sum() / self.k

    def _ask(self, asked: np.ndarray, done: int = 0) -> None:
        """For rows of (anchor, directed, turn), whose first `done` candidates have been seen to."""
        width = min(done * GROWTH or FIRST_WIDTH, self._size)
        step = max(1, MAX_CANDIDATES // width)
        asked = asked[np.argsort(asked[:, 1], kind="stable")] if self.knowledge.retriever else asked
        for part in (asked[at : at + step] for at in range(0, len(asked), step)):
            ids, logits = self._scan(np.insert(part[:, :2], 2, width, axis=1), self.bar)
            if not self._rerank(part, ids[:, done:], logits[:, done:]):
                self.is_exact = False
            elif width < self._size:  # a question whose last is still in the running may hold more
                unfinished = part[logits[:, -1] + MAX_RAISE > self._floor]
                self.bar.total += len(unfinished)
                self._ask(unfinished, width)

    def table(self) -> pd.DataFrame:
        """Columns head, relation and tail, as ids, and probability."""
        logits = bent(self._curve, self._best["logit"].to_numpy(np.float32)).numpy().astype(float)
        table = self._best[TRIPLE].assign(probability=self._ceiling * expit(logits))
        return table.reset_index(drop=True)

    def _rerank(self, asked: np.ndarray, ids: np.ndarray, logits: np.ndarray) -> bool:
        """Whether the allowance sufficed."""
        knowledge, order = self.knowledge, np.argsort(-logits, axis=None, kind="stable")
        allowance = PER_QUESTION * len(asked) + PER_ROW * self.k
        # Only the first round may overdraw a small allowance, which keeps small searches exact.
        step = min(RERANKED_AT_ONCE, allowance) if self.num_asked else RERANKED_AT_ONCE
        for start in range(0, len(order), step):
            rows, columns = np.divmod(order[start : start + step], ids.shape[1])
            found, first = np.c_[asked[rows, :2], ids[rows, columns]], logits[rows, columns]
            if not (keep := first + MAX_RAISE > self._floor).any():
                break
            if allowance <= 0:
                return False
            found, first, turns = found[keep], first[keep], asked[rows[keep], 2]
            fitted = knowledge.calibration["rerank"].rows(found[:, 1])
            violations = suggest.schema_features(knowledge, found)
            keep = self.allow(*found.T) & ~knowledge.known.contains(*found.T).numpy()
            reach = first + fitted.dot(violations).numpy() + MAX_RAISE
            keep = np.flatnonzero(keep & (reach > self._floor))
            allowance -= len(keep)
            if len(keep):
                evidence = knowledge.scan_features(turned(found[keep]))
                own = first[keep], evidence, violations.rows(keep)
                final = reranked_logits(fitted.rows(keep), *own)
                # Where a graph lacks little, the fit meets no rivals, and is sure of any guess.
                # But a question's candidates can only share out the answers that it lacks.
                most = knowledge.calibration["lacking"]
                lacking = most["bias"][0] + most["answers"][0] * np.expm1(evidence["answers"])
                cap = self._logits(lacking * np.exp(NATS * evidence["share"], dtype=float))
                self._add(triples(*found[keep].T), np.minimum(final, cap), turns[keep])
        return True

    def _logits(self, probability: Any) -> np.ndarray:
        curved = logit(np.minimum(1, probability / self._ceiling))
        return np.interp(curved, bent(self._curve, KNOTS), KNOTS, None, np.inf)

    def _add(self, found: np.ndarray, logits: np.ndarray, turns: np.ndarray) -> None:
        self._reranked.append(np.stack([turns, logits]))
        new = pd.DataFrame(found, columns=TRIPLE).assign(logit=logits, turn=turns)
        table = pd.concat([self._best, new[logits >= self._floor]])
        table["turn"] = table.groupby(TRIPLE)["turn"].transform("min")
        table = table.sort_values(["logit", *TRIPLE], ascending=[False, True, True, True])
        self._best = table.drop_duplicates(TRIPLE).head(self.k)
        if len(self._best) == self.k:
            self._floor = self._best["logit"].iloc[-1]


def logits_of(knowledge: Knowledge, given: np.ndarray) -> np.ndarray:
    """The log-odds by which a search would order these unknown triples."""

    def reduce(block: Block, answers: tf.Tensor) -> tf.Tensor:
        allowed = block.ids == answers[:, None]
        _, *found = propose(knowledge, block, 1, allowed, -tf.ones_like(answers))
        return first_logits(knowledge.calibration["missing"].rows(block.directed), *found)[:, 0]

    first = knowledge.scan(reduce, answered=True)(asked := questions(given))
    fitted = knowledge.calibration["rerank"].rows(asked[:, 1])
    evidence = knowledge.scan_features(turned(asked)), suggest.schema_features(knowledge, asked)
    return np.maximum(*np.split(reranked_logits(fitted, first, *evidence).numpy(), 2))
