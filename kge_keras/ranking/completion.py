"""The most probable missing facts of the whole graph."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import expit, logit
from tqdm import tqdm

from kge_keras.members import FactIndex, Structure
from kge_keras.ranking.answers import MAX_RAISE, Answerer, missing_logits, reviewed_logits
from kge_keras.ranking.scan import Block, Scan
from kge_keras.slots import TRIPLE, triples, turned

FIRST_WIDTH, GROWTH = 32, 8  # prospects taken from a question, and how that grows if need be
MAX_PROSPECTS = 2**23  # held at once
REVIEWS_AT_ONCE = 2048
MAX_SIFTED, SIFTED_AT_ONCE, MIN_PROMISE = 500_000, 8192, 0.2


def most_probable(
    answerer: Answerer,
    asked: np.ndarray,
    allow: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    k: int,
    bar: tqdm,
    min_probability: float = 0.0,
    entities: np.ndarray | None = None,
    max_reviews: float = np.inf,
) -> pd.DataFrame:
    """The exact top k unknown answers, as columns head, relation, tail (ids) and probability.

    Each question proposes its best answers. From the most promising down, these are reviewed by
    their other question, until no review could lift the rest into the list. A triple that two
    questions propose gets the higher of its two probabilities.

    Args:
        answerer: The model, and the facts never to return.
        asked: Rows of (anchor, slot).
        allow: Tells which of some anchors, slots and answers are candidates.
        k: How many triples to return at most.
        bar: Counts questions.
        min_probability: Leave out triples below this.
        entities: Keep the triples that name one of these ids.
        max_reviews: Stop after about so many, though the list may then not be exact.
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

    ceiling = float(answerer.calibration.ceiling)
    scan, best = (
        Scan(answerer.committee, reduce),
        _Best(k, logit(min(1, min_probability / ceiling))),
    )

    def search(asked: np.ndarray, width: int) -> None:
        nonlocal max_reviews
        ids, logits = scan(np.insert(asked, 2, width, axis=1), bar)
        order = np.argsort(-logits, axis=None, kind="stable")
        for start in range(0, len(order), REVIEWS_AT_ONCE):
            places = order[start : start + REVIEWS_AT_ONCE]
            places = places[logits.flat[places] + MAX_RAISE > best.floor]
            if not len(places) or max_reviews <= 0:
                break
            found = np.column_stack([asked[places // width], ids.flat[places]])
            keep = allow(*found.T) & ~answerer.known.contains(*found.T).numpy()
            max_reviews -= keep.sum()
            if keep.any():
                best.add(
                    triples(*found[keep].T),
                    review(answerer, found[keep], logits.flat[places][keep]),
                )
        if max_reviews <= 0:
            return
        # A question whose last prospect is still in the running may hold more.
        unfinished = asked[(logits[:, -1] + MAX_RAISE > best.floor) & (width < num_entities)]
        bar.total += len(unfinished)
        search_all(unfinished, width * GROWTH)

    def search_all(asked: np.ndarray, width: int) -> None:
        width = min(width, num_entities)
        step = max(1, MAX_PROSPECTS // width)
        for start in range(0, len(asked), step):
            if max_reviews > 0:
                search(asked[start : start + step], width)

    search_all(asked, FIRST_WIDTH)
    table = best.table.reset_index(drop=True)
    return table[TRIPLE].assign(probability=ceiling * expit(table["logit"].astype(float)))


def review(answerer: Answerer, proposed: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """The final log-odds of rows of (anchor, slot, answer), given their question's own."""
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
