"""The most probable missing facts of the whole graph."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import expit, logit
from tqdm import tqdm

from kge_keras.ranking.answers import Answerer, missing_logits
from kge_keras.ranking.scan import Block, Scan
from kge_keras.slots import triples

TRIPLE = ["head", "relation", "tail"]
FIRST_WIDTH, GROWTH = 32, 8


def most_probable(
    answerer: Answerer,
    asked: np.ndarray,
    allow: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    k: int,
    bar: tqdm,
    min_probability: float = 0.0,
    entities: np.ndarray | None = None,
) -> pd.DataFrame:
    """The exact top k unknown answers, as columns head, relation, tail (ids) and probability.

    A triple that answers two of the questions gets the higher of its two probabilities.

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

    scan, best = Scan(answerer.committee, reduce), _Best(k, logit(min_probability))
    width = min(FIRST_WIDTH, num_entities)
    while len(asked):
        last = np.empty(len(asked))
        for places, (ids, logits) in scan.blocks(np.insert(asked, 2, width, axis=1)):
            last[places] = logits[:, -1]
            rows, columns = np.nonzero((logits >= best.floor) & (ids >= 0))
            found = *asked[places[rows]].T, ids[rows, columns]
            keep = allow(*found)
            best.add(triples(*found)[keep], logits[rows, columns][keep])
            bar.update(len(places))
        # A question whose last prospect is still in the running may hold more.
        best.settle()
        asked = asked[(last > best.floor) & (width < num_entities)]
        bar.total += len(asked)
        width = min(width * GROWTH, num_entities)
    table = best.table.reset_index(drop=True)
    return table[TRIPLE].assign(probability=expit(table["logit"].astype(float)))


class _Best:
    """The k distinct triples with the highest logits so far, and the logit needed to join them."""

    def __init__(self, k: int, floor: float) -> None:
        self.k, self.floor = k, floor
        self._waiting = [(np.empty((0, 3), np.int32), np.empty(0, np.float32))]
        self.table = pd.DataFrame()
        self.settle()

    def add(self, found: np.ndarray, logits: np.ndarray) -> None:
        self._waiting.append((found, logits))
        self._count += len(logits)
        if self._count >= self.k:
            self.settle()

    def settle(self) -> None:
        found, logits = (np.concatenate(part) for part in zip(*self._waiting, strict=True))
        table = pd.DataFrame(found, columns=TRIPLE).assign(logit=logits)
        table = table.sort_values(["logit", *TRIPLE], ascending=[False, True, True, True])
        self.table = table.drop_duplicates(TRIPLE).head(self.k)
        self._waiting = [(self.table[TRIPLE].to_numpy(), self.table["logit"].to_numpy())]
        self._count = 0
        if len(self.table) == self.k:
            self.floor = self.table["logit"].iloc[-1]
