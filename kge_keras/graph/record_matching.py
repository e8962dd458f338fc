"""What two entities' names and attributes say of their being one thing (Fellegi and Sunter, 1969).

Each comparison gives the log of how much likelier its outcome is for a double than by chance.
"""

import re
import unicodedata

import numpy as np
import pandas as pd
from rapidfuzz import fuzz, process, utils
from rapidfuzz.distance import DamerauLevenshtein
from scipy import sparse

from kge_keras.graph.descriptions import Descriptions
from kge_keras.graph.similarity import nearest, one_hot, tf_idf

# How alike two names are: the same, a slip apart, the one within the other, or none of those.
# These are the shares of doubles at each level.
NAME_LEVELS = np.array([0.45, 0.25, 0.15, 0.15])
SAME, SLIP, WITHIN, OTHER = range(4)
SLIP_EVERY = 5  # letters
# Among things that look alike, no level is rarer than this by chance.
RAREST = np.array([1e-5, 2e-4, 2e-3, 0.5])
AGREES = 0.8  # the chance that a double agrees on an attribute which both have
MAX_VALUES = 8.0  # the most that attributes add or take away, since they are not independent


class Records:
    def __init__(self, described: Descriptions) -> None:
        self.described, count = described, len(described.names)
        self.names = np.array([*map(_plain, described.names)], object)
        rows = described.values
        self.attributes, kinds = np.unique(rows["attribute"].to_numpy(object), return_inverse=True)
        values, distinct = pd.MultiIndex.from_arrays([kinds, rows["value"].map(_plain)]).factorize()
        ones = np.ones(len(rows), np.float32)
        self.has = sparse.csr_array((ones, (rows["id"], values)), (count, len(distinct))).sign()
        self.filled = sparse.csr_array(
            (ones, (rows["id"], kinds)), (count, len(self.attributes))
        ).sign()
        self.kind_of = np.asarray(distinct.get_level_values(0), int)

    def pairs(self, k: int, budget: int) -> np.ndarray:
        """Rows of two ids, for those with like names or with rare values in common."""
        tables = [(tf_idf(self.has), 0.3)]
        if any(self.names):
            tables.append((self.described.wording.known.runs, 0.4))
        found = [nearest(rows, rows, k, least, budget).tocoo() for rows, least in tables]
        named = pd.Series(np.arange(len(self.names)))[self.names != ""]
        earlier = named.groupby(self.names[named]).shift().dropna().astype(int)
        same = np.stack([earlier.index, earlier], 1)
        return np.concatenate([same, *(np.stack(own.coords, 1) for own in found)])

    def name_levels(self, pairs: np.ndarray) -> np.ndarray:
        """−1 where one has no name."""
        if not len(pairs):
            return np.zeros(0, int)
        one, other = self.names[pairs.T]
        # A word that both have, such as "language", is no sign that the rest is a slip.
        apart = [
            (" ".join(sorted({*a} - {*b})), " ".join(sorted({*b} - {*a})))
            for a, b in zip(map(str.split, one), map(str.split, other), strict=True)
        ]
        edits = np.array([DamerauLevenshtein.distance(*own) for own in apart])
        lengths = np.array([min(map(len, own)) for own in apart])
        within = process.cpdist(one, other, scorer=fuzz.token_set_ratio) == 100
        # CYP3A4 and CYP3A5, or Henry IV and Henry VI, are a letter apart on purpose.
        codes = np.array(
            [" ".join(re.findall(r"\w*\d\w*|\b[ivx]+\b|\b\w\b", own)) for own in self.names]
        )
        is_numbered = np.not_equal(*codes[pairs.T])
        joined = np.array([own.replace(" ", "") for own in self.names], object)
        is_same = (edits == 0) | np.equal(*joined[pairs.T])
        cases = [
            (one == "") | (other == ""),
            is_same,
            is_numbered,
            edits <= np.minimum(lengths // SLIP_EVERY, 2),
            within,
        ]
        return np.select(cases, [-1, SAME, OTHER, SLIP, WITHIN], OTHER)

    def by_values(self, pairs: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """The log-ratio of each pair's attributes, and [pairs, attributes]: those that agree."""
        bearers, holders = self.has.sum(axis=0), self.filled.sum(axis=0)[self.kind_of]
        chance = np.minimum((bearers - 1 + 0.1) / holders, AGREES)  # that another has this value
        of_kind = one_hot(self.kind_of, len(self.attributes)).astype(float)
        shared = self.has[pairs[:, 0]].multiply(self.has[pairs[:, 1]]).tocsr()
        agrees = (shared @ of_kind).sign()
        differs = self.filled[pairs[:, 0]].multiply(self.filled[pairs[:, 1]]) - agrees
        usual = np.minimum((chance * bearers / holders) @ of_kind, AGREES)
        total = shared @ np.log(AGREES / chance) / np.sqrt(np.maximum(shared.sum(axis=1), 1))
        total += differs @ np.log((1 - AGREES) / (1 - usual))
        return np.clip(total, -MAX_VALUES, MAX_VALUES), agrees.tocsr()


def _plain(text: str) -> str:
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return " ".join(utils.default_process(bare).split())
