"""Which questions to search next, where not all can be."""

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.model.sharing import shared
from kge_keras.scoring.scan import AT_ONCE
from kge_keras.tasks.knowledge import Knowledge
from kge_keras.tasks.search import Search

SIFTED_AT_ONCE = 16_384  # questions
FIRST_ROUND, GROWTH = 20_000, 1.5  # the most questions at first; of all asked, with each round
FIRST_SHARE = 0.2  # of the allowance
SETTLED = 0.01  # the share of the list that a round changes, once more rounds are not worth it
SOFTNESS = 0.5  # in log-odds: a near miss tells of where the list's facts are, too


def search_promising(search: Search, asked: np.ndarray, most: int, until_settled: bool) -> None:
    """Search up to `most` of these rows of (anchor, directed).

    The first round takes those that a rule answers, and some of every directed relation. Each
    later one takes those that look like the questions which have given most to the list.
    """
    if (most := min(most, len(asked))) < 1:
        return
    features, before = _features(search.knowledge, asked), search.num_asked
    done = _first_round(asked, features[:, 0], min(FIRST_ROUND, int(FIRST_SHARE * most) + 1))
    search.ask_next(asked[done])
    while count := min(int(GROWTH * len(done)) + 1, most) - len(done):
        hopes = _hopes(features, asked[:, 1], done, search.yields(SOFTNESS)[before:])
        hopes[done] = -np.inf
        chosen, start = np.sort(np.argpartition(-hopes, count - 1)[:count]), search.num_asked
        search.ask_next(asked[chosen])
        done = np.append(done, chosen)
        if until_settled and len(done) > FIRST_ROUND and search.share_found_since(start) <= SETTLED:
            return


def _features(knowledge: Knowledge, asked: np.ndarray) -> np.ndarray:
    """What is cheap to know of each question. The first column is what the rules promise."""
    known, missing = knowledge.known, knowledge.calibration["missing"]

    def describe(rows: np.ndarray) -> list[np.ndarray]:
        anchors, directed = tf.unstack(tf.constant(rows, tf.int32), axis=1)
        counts = known.count(anchors, directed), known.degree(anchors)
        promise = knowledge.reasoner.promise(anchors, directed, known)
        return [np.column_stack([promise, *counts, missing.rows(directed)["bias"]]).astype("f")]

    parts = np.array_split(asked, len(asked) // SIFTED_AT_ONCE + 1)
    return np.concatenate([own for (own,) in shared(describe, parts, AT_ONCE)])


def _first_round(asked: np.ndarray, promise: np.ndarray, count: int) -> np.ndarray:
    drawn = np.random.default_rng(0).permutation(len(asked))[: 100 * count]
    turns = pd.Series(drawn).groupby(asked[drawn, 1]).cumcount()
    varied = drawn[np.argsort(turns, kind="stable")[: count // 2]]
    promising = np.argpartition(-promise, count - 1)[:count]
    promising = promising[np.argsort(-promise[promising], kind="stable")]
    return pd.unique(np.append(varied, promising))[:count]


def _hopes(
    features: np.ndarray, directed: np.ndarray, done: np.ndarray, yields: np.ndarray
) -> np.ndarray:
    """What each question is expected to give, by trees that are fitted on those that are done."""
    from sklearn.ensemble import HistGradientBoostingRegressor  # not above: it takes a second

    given, size = np.sqrt(yields), directed.max() + 1
    totals, counts = (np.bincount(directed[done], own, size) for own in (given, None))
    features = np.column_stack(
        [features, ((totals + given.mean()) / (counts + 1)).astype("f")[directed]]
    )
    own = features[done]
    # A question must not see its own yield in its relation's mean.
    own[:, -1] = (totals[directed[done]] - given + given.mean()) / counts[directed[done]]
    trees = HistGradientBoostingRegressor(
        max_iter=40, learning_rate=0.15, max_leaf_nodes=16, early_stopping=False
    )
    return trees.fit(own, given).predict(features)
