"""How alike entities' names and texts are, word by word and letter by letter."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kge_keras.graph.similarity import largest, nearest, shares

MEASURES = (
    "words",  # the cosine of the two texts
    "spelling",  # the cosine of the names' runs of letters
    "mentions",  # how much of the other's name is in one's text
    "mentioned",  # the same the other way round
)
STEM = 6  # letters of a word that count, so that its ending does not
UNSPACED = "[\u0e00-\u0eff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+"


class Terms(NamedTuple):
    """A row for each entity."""

    words: sparse.csr_array
    runs: sparse.csr_array
    names: sparse.csr_array  # the words of its name, each by its rarity


class Wording:
    """The terms of a graph's entities. Those of any others are weighted as these are."""

    def __init__(self, names: list[str], texts: list[str]) -> None:
        # Imported only now, since it takes a second.
        from sklearn.feature_extraction.text import TfidfVectorizer

        def fitted(terms: Callable, texts: list[str]) -> tuple:
            counter = TfidfVectorizer(analyzer=terms, sublinear_tf=True, dtype=np.float32)
            rows = counter.fit_transform([*texts, "a"])  # it refuses to find no terms at all
            return counter, sparse.csr_array(rows[:-1])

        (self._words, words), (self._runs, runs) = fitted(_stems, texts), fitted(_runs, names)
        # A name of rare words tells more than one that many texts hold.
        holders = np.maximum(words.sign().sum(axis=0), 1)
        self._rarity = np.log(len(names) / holders) / np.log(len(names) + 1)
        self.known = Terms(words, runs, self._named(names))

    def terms(self, names: list[str], texts: list[str]) -> Terms:
        words, runs = self._words.transform(texts), self._runs.transform(names)
        return Terms(sparse.csr_array(words), sparse.csr_array(runs), self._named(names))

    def measures(self, own: Terms, k: int, budget: int) -> list[sparse.csr_array]:
        """For each of `MEASURES`, [own, known]: each one's k most similar."""
        known, is_same = self.known, own is self.known

        def mentions(left: Terms, right: Terms) -> sparse.csr_array:
            found = nearest(left.words.sign(), shares(right.names), 8 * k, 0.45, budget, is_same)
            return found.power(2).multiply(np.minimum(right.names.sum(axis=1), 1))

        named = mentions(own, known)
        cosines = [nearest(own[at], known[at], k, 0.1, budget, is_same) for at in (0, 1)]
        return [
            *cosines,
            largest(named, k),
            largest((named if is_same else mentions(known, own)).T, k),
        ]

    def shared(self, text: str, other: str, most: int = 4) -> list[str]:
        """The rarest words of the first text that are in the other too."""
        stems, places = {*_stems(other)}, self._words.vocabulary_
        words = {stem: word for word in _words(text) if (stem := _stem(word)) in stems}
        return [
            words[own] for own in sorted(words, key=lambda own: -self._rarity[places[own]])[:most]
        ]

    def _named(self, names: list[str]) -> sparse.csr_array:
        return sparse.csr_array(self._words.transform(names).sign().multiply(self._rarity))


def _words(text: str) -> list[str]:
    """In a script without spaces, each two characters stand for a word."""
    text = re.sub(UNSPACED, lambda run: " ".join(["", *_windows(run[0], 2), ""]), _plain(text))
    return re.findall(r"[^\s!-/:-@\[-`{-~]+", text)


def _stem(word: str) -> str:
    return word[:STEM] if word.isalpha() else word


def _stems(text: str) -> list[str]:
    return [*map(_stem, _words(text))]


def _runs(name: str) -> list[str]:
    padded = f" {_plain(name)} " if name else ""
    return _windows(padded, 2) if re.search(UNSPACED, name) else _windows(padded, 4)


def _windows(text: str, width: int) -> list[str]:
    return [text[at : at + width] for at in range(max(bool(text), len(text) - width + 1))]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
