"""Pairs of entities that are probably one thing.

Some entities are split in two as decoys, to learn how a double's facts look in this graph. Names
and attributes then raise or lower those odds. Only pairs with something in common are compared.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from kge_keras.fitting.decoys import MIN_DECOYS, decoy_odds
from kge_keras.graph import Graph, record_matching, twins
from kge_keras.graph.record_matching import NAME_LEVELS, Records
from kge_keras.io.progress import progress_bar
from kge_keras.model import Context

SPLIT = 0.1  # the share of the entities that are split in one round
DECOYS, ROUNDS = 2000, (2, 10)  # that are wanted, and the least and the most rounds
PRIOR = 0.005  # doubles for each entity
LISTED, MAX_PAIRS = 20, 2_000_000  # for each entity, and in all
MIN_ODDS = 1e-4  # from the facts alone: a double need not share any
OTHER_CONCEPT = -3.0  # on the log-odds of two that were given different concepts
NAMES = {
    record_matching.SAME: "the same name",
    record_matching.SLIP: "nearly the same name",
    record_matching.WITHIN: "one name within the other",
}


def duplicates(graph: Graph, context: Context, k: int) -> pd.DataFrame:
    """Columns entity and other as ids, probability, and reason. The entity has more facts."""
    assert context.described
    count, budget = len(graph.entities), context.recipe.likeness.max_products
    listed, seed = int(np.clip(MAX_PAIRS // count, 2, LISTED)), context.recipe.seed_of("duplicates")
    records = Records(context.described)
    rounds = int(np.clip(2 * DECOYS / (SPLIT * count), *ROUNDS))
    with progress_bar("comparing", rounds + 2, "passes", context.verbose) as bar:
        profiles = twins.Profiles(graph.facts, count, budget, seed)
        pairs = _distinct(profiles.pairs(listed), records.pairs(listed // 4 + 1, budget))
        bar.update()
        rng, decoys = np.random.default_rng(seed), []
        for _ in range(rounds):
            facts, chosen = twins.split(graph.facts, count, SPLIT, rng)
            if len(chosen):
                halves = twins.Profiles(facts, count + len(chosen), budget, seed)
                decoys += [*halves.features(np.stack([chosen, count + np.arange(len(chosen))], 1))]
            bar.update()
        odds = np.full(len(pairs), MIN_ODDS)
        if len(pairs) and len(decoys) >= MIN_DECOYS:
            features = np.concatenate([profiles.features(pairs), decoys])
            found = decoy_odds(features, np.arange(len(features)) >= len(pairs), seed)
            odds = np.maximum(odds, found[: len(pairs)] * PRIOR * count / len(decoys))
        bar.update()

    levels, (by_values, agrees) = records.name_levels(pairs), records.by_values(pairs)
    logits = np.log(odds) + by_values + _by_names(levels, odds) + _by_concepts(graph, pairs)
    logits[_are_among(pairs, graph.decided_pairs())] = -np.inf
    logits = _exclusive(logits, pairs)
    best = np.argsort(-logits, kind="stable")[:k]
    best = best[np.isfinite(logits[best])]
    ends = pairs[best]
    shared = profiles.has[ends[:, 0]].multiply(profiles.has[ends[:, 1]]).sum(axis=1)
    degrees = profiles.degrees[ends]
    ends = np.where(degrees[:, :1] < degrees[:, 1:], ends[:, ::-1], ends)
    reasons = []
    for at, both, (fewer, more) in zip(best, shared, np.sort(degrees), strict=True):
        same = ", ".join(records.attributes[agrees[[at]].indices][:3])
        parts = (
            NAMES.get(levels[at]),
            same and f"the same {same}",
            f"{both:.0f} of their {more:.0f} and {fewer:.0f} facts in common",
        )
        reasons.append("; ".join(filter(None, parts)))
    columns = {"entity": ends[:, 0], "other": ends[:, 1], "probability": expit(logits[best])}
    return pd.DataFrame(columns | {"reason": pd.array(reasons, str)})


def _exclusive(logits: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """A thing seldom has two doubles, so its pairs compete, unless each is beyond doubt."""
    chances = expit(logits)
    rivals = np.bincount(pairs.ravel(), np.repeat(chances, 2))[pairs].max(axis=1) - chances
    return logits - np.log1p(2 * np.maximum(rivals, 0))


def _by_names(levels: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Siblings have like names too. So chance is judged among the pairs whose facts look alike."""
    is_named, weights = levels >= 0, np.sqrt(np.minimum(odds, 0.1))
    chance = np.bincount(levels[is_named], weights[is_named], len(NAME_LEVELS)) + 1e-9
    chance = np.maximum(chance / chance.sum(), record_matching.RAREST)
    return np.where(is_named, np.log(NAME_LEVELS / chance)[levels], 0)


def _by_concepts(graph: Graph, pairs: np.ndarray) -> np.ndarray:
    shape = len(graph.entities), len(graph.concept_labels) + 1
    has = sparse.csr_array((np.ones(len(graph.concepts)), tuple(graph.concepts.T)), shape)
    are_given = has.sum(axis=1)[pairs].all(axis=1)
    return OTHER_CONCEPT * (
        are_given & (has[pairs[:, 0]].multiply(has[pairs[:, 1]]).sum(axis=1) == 0)
    )


def _distinct(*pairs: np.ndarray) -> np.ndarray:
    """Each once, with the lower id first."""
    keys = np.unique(_keys(np.concatenate(pairs)))
    return np.stack(np.divmod(keys, 2**31), 1)


def _are_among(pairs: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.isin(_keys(pairs), _keys(others))


def _keys(pairs: np.ndarray) -> np.ndarray:
    return np.sort(pairs, 1).astype(np.int64) @ [2**31, 1]
