"""Finds faults with no labels, by planting decoys and learning to tell them from the rest."""

import warnings

import numpy as np
from scipy.special import logit

MAX_REAL = 50_000  # real rows that are fitted on
MANY = 8000  # decoys: with more, half of them are enough for a fit
MIN_DECOYS = 20
MIN_TAIL = 0.25  # the share of the decoys, at least, by which faults are counted
# Real rows that look just like decoys are taken to be faults with a chance between these two: the
# higher once they are well over `FEW` of all, since any sound data has a few oddities.
TRUST, FEW = (0.3, 0.99), 0.015


def decoy_odds(features: np.ndarray, is_decoy: np.ndarray, seed: int) -> np.ndarray:
    """Each row's odds of being a decoy, by boosted trees and a network fitted on other rows."""
    # Imported only now, since they take a second.
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.neural_network import MLPClassifier

    rng, decoys = np.random.default_rng(seed), is_decoy.sum()
    logits = np.full(len(features), -np.inf)
    features = np.sign(features) * np.log1p(3 * np.abs(features))
    features = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-3)
    share = min(1, MAX_REAL / max(1, (~is_decoy).sum()))
    is_drawn = is_decoy | (rng.random(len(features)) < share)
    folds = rng.permutation(len(features)) % (count := 2 if decoys > MANY else 3)
    for is_held in (folds == fold for fold in range(count)):
        rows = is_drawn & ~is_held
        if len({*is_decoy[rows]}) < 2 or not is_held.any():
            continue
        trees = HistGradientBoostingClassifier(
            max_iter=int(np.clip(decoys // 8, 40, 120)),
            max_leaf_nodes=int(np.clip(decoys // 100, 6, 24)),
            l2_regularization=5,
            max_features=0.5,
            max_bins=63,
            early_stopping=False,
            random_state=seed,
        )
        batch_size = int(np.clip(rows.sum() // 40, 1, 512))
        network = MLPClassifier(
            64,
            alpha=0.03,
            batch_size=batch_size,
            learning_rate_init=0.005,
            max_iter=15,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore"):  # it is stopped early on purpose
            fitted = [own.fit(features[rows], is_decoy[rows]) for own in (trees, network)]
        found = [own.predict_proba(features[is_held].astype(float))[:, 1] for own in fitted]
        logits[is_held] = logit(np.clip(found, 1e-9, 1 - 1e-9)).mean(axis=0)
    return share * np.exp(logits)


def number_of_faults(real: np.ndarray, decoys: np.ndarray) -> float:
    """About how many real rows are faults like these decoys, given the odds of both.

    Faults are taken to look as decoys do. So among the rows that look most like those, where sound
    rows hardly come, real rows are to decoys as all faults are to all decoys. Of all such tails,
    the one with the lowest upper bound on that ratio counts. The very end is no guide: it holds
    the decoys that were made from faults, which are wrong twice over.
    """
    is_decoy = np.argsort(-np.concatenate([real, decoys]), kind="stable") >= len(real)
    planted, found = np.maximum(np.cumsum(is_decoy), 1e-9), np.cumsum(~is_decoy) + 1
    upper = found / planted * (1 + 3 / np.sqrt(found) + 3 / np.sqrt(planted))
    upper[planted < MIN_TAIL * len(decoys)] = np.inf
    return float((found / planted)[np.argmin(upper)] * len(decoys))


def chances(odds: np.ndarray, ratio: float, prevalence: float) -> np.ndarray:
    """The chance that a real row is a fault, from its odds of being a decoy, the faults for each
    decoy, and the share of all things that those faults would be."""
    trust = np.interp(prevalence**2 / (prevalence**2 + FEW**2), (0, 1), TRUST)
    expected = odds * ratio
    return trust * expected / np.cbrt(1 + expected**3)
