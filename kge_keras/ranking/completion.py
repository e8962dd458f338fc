"""The most probable missing facts of the whole graph."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import expit, logit
from tqdm import tqdm

from kge_keras.members import FactIndex, Structure
from kge_keras.ranking.answers import KNOTS, MAX_RAISE, Answerer, missing_logits, reviewed_logits
from kge_keras.ranking.scan import Block, Scan
from kge_keras.slots import TRIPLE, triples, turned

FIRST_WIDTH, GROWTH = 32, 8  # prospects taken from a question, and how that grows if need be
MAX_PROSPECTS = 2**23  # held at once
REVIEWS_AT_ONCE = 2048
# Where scores are flat, nearly every triple is in the running. So reviews are limited, for each
# question asked and for each row wanted.
REVIEWS_PER_QUESTION, REVIEWS_PER_ROW = 2, 50
MAX_SIFTED, SIFTED_AT_ONCE, MIN_PROMISE = 500_000, 8192, 0.2


def most_probable(
    answerer: Answerer,
    asked: np.ndarray,
    allow: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    k: int,
    bar: tqdm,
    min_probability: float = 0.0,
    entities: np.ndarray | None = None,
) -> pd.DataFrame:
    """The top k unknown answers, as columns head, relation, tail (ids) and probability.

    Each question proposes its best answers. From the most promising down, these are reviewed by
    their other question, until no review could lift the rest into the list. A triple that two
    questions propose gets the higher of its two probabilities. The list is exact unless the
    reviews run out first, which `attrs["exact"]` tells.

    Args:
        answerer: The model, and the facts never to return.
        asked: Rows of (anchor, slot).
        allow: Tells which of some anchors, slots and answers are candidates.
        k: How many triples to return at most.
        bar: Counts questions.
        min_probability: Leave out triples below this.
        entities: Keep the triples that name one of these ids.
    """
    num_entities = answerer.committee.num_entities
    chosen = None if entities is None else tf.constant(np.isin(np.arange(num_entities), entities))

    def reduce(block: Block, width: tf.Tensor) -> list[tf.Tensor]:
        allowed = None if chosen is None else tf.gather(chosen, block.anchors)[:, None] | chosen
        ids, shares, features = answerer.prospects(block, width[0], allowed)
        logits = missing_logits(
            tf.gather(answerer.calibration.missing, block.slots), shares, features
        )
        return [ids, tf.where(ids < 0, -np.inf, logits)]

    ceiling, curve = float(answerer.calibration.ceiling), answerer.calibration.curve
    least = np.interp(logit(min(1, min_probability / ceiling)), curve, KNOTS, -np.inf, np.inf)
    scan, best = Scan(answerer.committee, reduce), _Best(k, float(least))

    def search(asked: np.ndarray, done: int, width: int) -> bool:
        """Review each question's prospects from number `done` to `width`, and then any more."""
        ids, logits = (part[:, done:] for part in scan(np.insert(asked, 2, width, axis=1), bar))
        order = np.argsort(-logits, axis=None, kind="stable")
        allowance = REVIEWS_PER_QUESTION * len(asked) + REVIEWS_PER_ROW * k
        for start in range(0, len(order), REVIEWS_AT_ONCE):
            rows, columns = np.divmod(order[start : start + REVIEWS_AT_ONCE], width - done)
            found, own = np.column_stack([asked[rows], ids[rows, columns]]), logits[rows, columns]
            if not (keep := own + MAX_RAISE > best.floor).any():
                break
            if allowance <= 0:
                return False
            found, own = found[keep], own[keep]
            penalty = schema_penalty(answerer, found)
            keep = allow(*found.T) & ~answerer.known.contains(*found.T).numpy()
            keep &= own + penalty + MAX_RAISE > best.floor
            allowance -= keep.sum()
            if keep.any():
                reviewed = review(answerer, found[keep], own[keep]) + penalty[keep]
                best.add(triples(*found[keep].T), reviewed)
        # A question whose last prospect is still in the running may hold more.
        unfinished = asked[(logits[:, -1] + MAX_RAISE > best.floor) & (width < num_entities)]
        bar.total += len(unfinished)
        return search_all(unfinished, width, width * GROWTH)

    def search_all(asked: np.ndarray, done: int, width: int) -> bool:
        width = min(width, num_entities)
        step = max(1, MAX_PROSPECTS // width)
        ends = [search(asked[at : at + step], done, width) for at in range(0, len(asked), step)]
        return all(ends)

    is_exact = search_all(asked, 0, FIRST_WIDTH)
    table = best.table.reset_index(drop=True)
    bent = np.interp(table["logit"], KNOTS, curve)
    table = table[TRIPLE].assign(probability=ceiling * expit(bent))
    table.attrs["exact"] = is_exact
    return table


def schema_penalty(answerer: Answerer, proposed: np.ndarray) -> np.ndarray:
    """What the schema takes from the log-odds of rows of (anchor, slot, answer)."""
    violations = answerer.violations(tf.constant(triples(*proposed.T), tf.int32)).numpy()
    return (answerer.calibration.review_schema[proposed[:, 1]] * violations).sum(axis=1)


def review(answerer: Answerer, proposed: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """The log-odds of rows of (anchor, slot, answer), given their question's own."""
    (features,) = answerer.features(turned(proposed))
    return reviewed_logits(answerer.calibration.review[proposed[:, 1]], logits, features).numpy()


class _Best:
    """The k distinct triples with the highest logits so far, and the logit needed to join them."""

    def __init__(self, k: int, floor: float) -> None:
        self.k, self.floor = k, floor
        self.table = pd.DataFrame(np.empty((0, 3), np.int32), columns=TRIPLE).assign(logit=0.0)

    def add(self, found: np.ndarray, logits: np.ndarray) -> None:
        new = pd.DataFrame(found, columns=TRIPLE).assign(logit=logits)[logits >= self.floor]
        table = pd.concat([self.table, new])
        table = table.sort_values(["logit", *TRIPLE], ascending=[False, True, True, True])
        self.table = table.drop_duplicates(TRIPLE).head(self.k)
        if len(self.table) == self.k:
            self.floor = self.table["logit"].iloc[-1]


def most_promising(
    structure: Structure, known: FactIndex, asked: np.ndarray, count: int
) -> np.ndarray:
    """The questions for which the most confident rules give an answer that is not known.

    Rules cost far less than scoring every entity. Questions that they leave alike go by chance.
    """
    asked = asked[np.random.default_rng(0).permutation(len(asked))[: max(count, MAX_SIFTED)]]
    promise = np.zeros(len(asked), np.float32)
    for start in range(0, len(asked), SIFTED_AT_ONCE):
        anchors, slots = tf.unstack(
            tf.constant(asked[start : start + SIFTED_AT_ONCE], tf.int32), axis=1
        )
        rows, _, confidence, paths = structure.apply_rules(anchors, slots, MIN_PROMISE)
        is_new = ~known.contains(paths[:, 0], tf.gather(slots, rows), paths[:, -1])
        np.maximum.at(promise, start + rows[is_new].numpy(), confidence[is_new].numpy())
    return asked[np.argsort(-promise, kind="stable")[:count]]
