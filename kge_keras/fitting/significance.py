"""Whether a gain on held-out questions is more than chance."""

import numpy as np

MIN_Z = 1.0  # standard errors. A useless member does little harm, so the bar is low.


def reciprocal_ranks(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each row's first score among the others, each of which stands for `weights` candidates."""
    ahead = (scores[:, 1:] > scores[:, :1]) + (scores[:, 1:] == scores[:, :1]) / 2
    return 1 / (1 + (ahead * weights).sum(axis=1))


def is_gain(differences: np.ndarray) -> bool:
    return bool(differences.sum() > MIN_Z * differences.std() * np.sqrt(len(differences)))


def halves(asked: np.ndarray) -> np.ndarray:
    """0 or 1 for each row of (anchor, ...), by its anchor.

    Rows about one anchor have the same wrong answers, some of which are missing facts. A fit that
    learned those by heart would seem to gain, if it were tested on that anchor too.
    """
    return np.random.default_rng(0).permutation(asked[:, 0].max() + 1)[asked[:, 0]] % 2
