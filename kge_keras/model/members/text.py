"""A member that reads names and descriptions."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from kge_keras.graph import distinct, questions
from kge_keras.graph.descriptions import Descriptions
from kge_keras.graph.similarity import largest, nearest, nearest_dense, shares, tf_idf
from kge_keras.model.fact_index import FactIndex, Ids, read
from kge_keras.model.member import Context
from kge_keras.model.members.lookalikes import Lookalikes, routes
from kge_keras.model.sentence_encoder import encode
from kge_keras.recipes import Recipe

MEASURES = (
    "words",  # the cosine of the two texts
    "spelling",  # the cosine of the names' runs of letters
    "mentions",  # how much of the other's name is in one's text
    "mentioned",  # the same the other way round
    "meaning",  # the cosine of a pretrained encoder's vectors
)
STEM = 6  # letters of a word that count, so that its ending does not
UNSPACED = "[\u0e00-\u0eff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+"
MIN_MAPPED, MAP_SHRINKAGE = 50, 500  # facts of a relation


class Reading(NamedTuple):
    """What the text gives, whatever the facts are."""

    lists: sparse.coo_array
    vectors: np.ndarray


class Text(Lookalikes):
    """Scores by the likeness of texts, directly and through the facts.

    With an encoder, every candidate also has the `cosine` of its vector with the anchor's, and
    with the vector that the relation's facts lead one to expect: `mapped` and `typical`.
    """

    MEASURES, is_optional = MEASURES, True
    FEATURES = routes(MEASURES) | {"cosine": 0.5, "mapped": 0.1, "typical": 0.1}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        dim, num_maps, directed = *self.sizes[2:], 2 * self.num_relations
        self.meanings = self.add_weight((self.num_entities, dim), "zeros", trainable=False)
        self.maps = self.add_weight((num_maps, dim, dim), "zeros", trainable=False)
        self.map_of = self.add_weight((directed,), "zeros", "int64", trainable=False)
        self.means = self.add_weight((directed, dim), "zeros", trainable=False)
        self.add_feature_weights()

    @classmethod
    def suits(cls, context: Context) -> bool:
        texts = context.described.texts if context.described else []
        return len({*texts}) > max(2, len(texts) / 20)

    @classmethod
    def create(cls, name: str, context: Context) -> Self:
        described, recipe, sizes = context.described, context.recipe, context.sizes
        assert described
        if (key := (cls, recipe.encoder, recipe.likeness)) not in described.derived:
            described.derived[key] = cls._read(described, recipe)
        lists, vectors = described.derived[key]
        facts = distinct(context.facts, *sizes)
        maps, map_of, means = _maps(vectors, facts, sizes[1])
        own = [len(facts), lists.nnz, vectors.shape[1], len(maps)]
        self = cls(*sizes, own, vars(recipe.likeness), name=name)
        self.facts.keys.assign(FactIndex.of_distinct(facts, *sizes).keys)
        self.lists.store(lists)
        weights = self.meanings, self.maps, self.map_of, self.means
        for weight, value in zip(weights, (vectors, maps, map_of, means), strict=True):
            weight.assign(value)
        return self

    @classmethod
    def _read(cls, described: Descriptions, recipe: Recipe) -> Reading:
        limits, count = recipe.likeness, len(described.names)
        k, budget = limits.length(count), limits.max_products
        texts, names = (_counts(own, _stems) for own in (described.texts, described.names))
        words, runs = tf_idf(texts), tf_idf(_counts(described.names, _runs))
        # A name of rare words tells more than one that many texts hold.
        rarity = np.log(count / np.maximum(texts.sign().sum(axis=0), 1)) / np.log(count + 1)
        names = sparse.csr_array(names.sign().multiply(rarity))
        found = nearest(texts.sign(), shares(names), 8 * k, 0.45, budget)
        found = found.power(2).multiply(np.minimum(names.sum(axis=1), 1))
        measures = [nearest(own, own, k, 0.1, budget) for own in (words, runs)]
        measures += [largest(found, k), largest(found.T, k), sparse.csr_array((count, count))]
        vectors = np.zeros((count, 0), np.float32)
        if recipe.encoder:
            vectors = _reduced(
                encode(described.texts, recipe.encoder, described.verbose), limits.dim
            )
            if count <= limits.max_compared:
                measures[-1] = nearest_dense(vectors, k)
        return Reading(cls.listed(measures, limits), vectors)

    def dense_scores(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        if not self.meanings.shape[1]:
            return super().dense_scores(anchors, directed)
        weights = tf.gather(read(self.feature_weights), directed)
        query = tf.reduce_sum(self._queries(anchors, directed) * weights[:, -3:, None], 1)
        return tf.matmul(query, read(self.meanings), transpose_b=True)

    def features(self, anchors: Ids, directed: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        found = super().features(anchors, directed, ids, *prepared)
        if not self.meanings.shape[1]:
            return found
        vectors = tf.gather(read(self.meanings), ids)
        dense = tf.matmul(self._queries(anchors, directed), vectors, transpose_b=True)
        return tf.concat([found[:, :-3], dense], 1)

    def _queries(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        """[questions, 3, dim], scaled so that a good candidate gets a few units from each."""
        own = tf.gather(read(self.meanings), anchors)
        maps, places = tf.unique(tf.gather(read(self.map_of), directed))
        mapped = tf.einsum("qd,mde->qme", own, tf.gather(read(self.maps), maps))
        mapped = tf.gather(mapped, places, batch_dims=1)
        return tf.stack([10 * own, mapped, tf.gather(read(self.means), directed)], 1)


def _stems(text: str) -> list[str]:
    """In a script without spaces, each two characters stand for a word."""
    text = re.sub(UNSPACED, lambda run: " ".join(["", *_windows(run[0], 2), ""]), _plain(text))
    return [
        word[:STEM] if word.isalpha() else word for word in re.findall(r"[^\s!-/:-@\[-`{-~]+", text)
    ]


def _runs(name: str) -> list[str]:
    padded = f" {_plain(name)} " if name else ""
    return _windows(padded, 2) if re.search(UNSPACED, name) else _windows(padded, 4)


def _windows(text: str, width: int) -> list[str]:
    return [text[at : at + width] for at in range(max(bool(text), len(text) - width + 1))]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _counts(texts: list[str], terms: Callable) -> sparse.csr_array:
    counter = HashingVectorizer(analyzer=terms, n_features=2**22, norm=None, alternate_sign=False)
    return sparse.csr_array(counter.transform(texts), dtype=np.float32)


def _reduced(vectors: np.ndarray, dim: int) -> np.ndarray:
    """Centred, cut to the main directions, and of unit length. Zeros stay so."""
    has_text = np.abs(vectors).sum(axis=1) > 0
    centred = (vectors - vectors[has_text].mean(axis=0)) * has_text[:, None]
    directions = np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    return normalize(centred @ directions[:, :dim])


def _maps(vectors: np.ndarray, facts: np.ndarray, num_relations: int) -> tuple[np.ndarray, ...]:
    """By directed relation, the linear discriminants that tell an anchor's answer from another's,
    and any answer from any entity. Relations with few facts share a map of zeros."""
    dim, asked = vectors.shape[1], questions(facts)
    maps, map_of = [np.zeros((dim, dim))], np.zeros(2 * num_relations, np.int64)
    means = np.zeros((2 * num_relations, dim))
    precision = 1 / (vectors.var(axis=0) + 0.1 / max(1, dim))
    asked = asked[np.argsort(asked[:, 1], kind="stable")]
    for own in np.split(asked, np.flatnonzero(np.diff(asked[:, 1])) + 1) if dim else ():
        anchors, answers, directed = vectors[own[:, 0]], vectors[own[:, 2]], own[0, 1]
        means[directed] = answers.sum(axis=0) / (len(own) + MIN_MAPPED) * precision
        if len(own) >= MIN_MAPPED:
            covariance = anchors.T @ (answers - answers.mean(axis=0)) / (len(own) + MAP_SHRINKAGE)
            map_of[directed] = len(maps)
            maps.append(precision[:, None] * covariance * precision / 4)
    return np.stack(maps), map_of, means / 4
