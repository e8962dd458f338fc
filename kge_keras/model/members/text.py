"""A member that reads names and descriptions."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from scipy import sparse

from kge_keras.graph import distinct, questions, wording
from kge_keras.graph.descriptions import Descriptions
from kge_keras.graph.similarity import nearest_dense, unit_rows
from kge_keras.io.migration import Arrays
from kge_keras.model.fact_index import FactIndex, Ids, read
from kge_keras.model.member import Context, Reason
from kge_keras.model.members.linear import NOTABLE
from kge_keras.model.members.lookalikes import Lookalikes, routes
from kge_keras.model.newcomers import Newcomers, view
from kge_keras.model.sentence_encoder import encode
from kge_keras.recipes import Recipe

MEASURES = (*wording.MEASURES, "meaning")  # the last is the cosine of an encoder's vectors
OPPOSITE = {"mentions": "mentioned", "mentioned": "mentions"}
SAYINGS = {
    "words": "The texts of {} and {} share words",
    "spelling": "{} and {} are spelled alike",
    "mentions": "The text of {} names {}",
    "mentioned": "{} is named in the text of {}",
    "meaning": "The texts of {} and {} are close in meaning",
}
MIN_MAPPED, MAP_SHRINKAGE = 50, 500  # facts of a relation


class Reading(NamedTuple):
    """What the text gives, whatever the facts are."""

    lists: sparse.coo_array
    vectors: np.ndarray
    reduction: np.ndarray  # the encoder's mean vector, under its main directions


class Text(Lookalikes):
    """Scores by the likeness of texts, directly and through the facts.

    With an encoder, every candidate also has the `cosine` of its vector with the anchor's, and
    with the vector that the relation's facts lead one to expect: `mapped` and `typical`.
    """

    MEASURES, is_optional, holds_out = MEASURES, True, True
    FEATURES = routes(MEASURES) | {"cosine": 0.5, "mapped": 0.1, "typical": 0.1}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        dim, num_maps, width, directed = *self.sizes[2:], 2 * self.num_relations
        self.reduction = self.add_weight((dim + 1, width), "zeros", trainable=False)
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
        lists, vectors, reduction = described.derived[key]
        facts = distinct(context.facts, *sizes)
        maps, map_of, means = _maps(vectors, facts, sizes[1])
        own = [len(facts), lists.nnz, vectors.shape[1], len(maps), reduction.shape[1]]
        self = cls(*sizes, own, vars(recipe.likeness), name=name)
        self.facts.keys.assign(FactIndex.of_distinct(facts, *sizes).keys)
        self.lists.store(lists)
        weights = self.meanings, self.maps, self.map_of, self.means, self.reduction
        for weight, value in zip(weights, (vectors, maps, map_of, means, reduction), strict=True):
            weight.assign(value)
        return self

    @classmethod
    def _read(cls, described: Descriptions, recipe: Recipe) -> Reading:
        limits, count = recipe.likeness, len(described.names)
        k, terms = limits.length(count), described.wording
        measures = [
            *terms.measures(terms.known, k, limits.max_products),
            sparse.csr_array((count, count)),
        ]
        vectors, reduction = np.zeros((count, 0), np.float32), np.zeros((1, 0), np.float32)
        if recipe.encoder:
            vectors = encode(described.texts, recipe.encoder, described.verbose)
            vectors = _reduced(vectors, reduction := _reduction(vectors, limits.dim))
            if count <= limits.max_compared:
                measures[-1] = nearest_dense(vectors, vectors, k)
        return Reading(cls.listed(measures, limits), vectors, reduction)

    def read_newcomers(self, new: Descriptions, room: int, context: Context) -> Arrays:
        """Each is compared with the known entities, and goes on their lists too."""
        count, limits, total = self.num_entities, self.limits, self.num_entities + room
        vectors = np.zeros((room, self.meanings.shape[1]), np.float32)
        keys, amounts = np.zeros(0, np.int64), np.zeros(0, np.float32)
        if context.described and any(new.texts):
            k, own = limits.length(count), vectors[: len(new.texts)]
            found = context.described.likeness_of(new, k, limits.max_products)
            by_name = dict(zip(MEASURES, [*found, sparse.csr_array(found[0].shape)], strict=True))
            if own.size:
                own[:] = _reduced(encode(new.texts, context.recipe.encoder), self.reduction.numpy())
                if count <= limits.max_compared:
                    by_name["meaning"] = nearest_dense(own, self.meanings.numpy(), k)
            for name, rows in by_name.items():
                rows = rows.tocoo()
                by_name[name] = sparse.csr_array(
                    (rows.data, (rows.row + count, rows.col)), (total, total)
                )
            measures = [by_name[name] + by_name[OPPOSITE.get(name, name)].T for name in MEASURES]
            lists = self.listed(measures, limits, count)
            order = np.argsort(keys := lists.row.astype(np.int64) * lists.shape[1] + lists.col)
            keys, amounts = keys[order], lists.data[order]
        return {"keys": keys, "amounts": amounts, "vectors": vectors}

    def with_newcomers(self, new: Newcomers, given: dict[str, tf.Tensor]) -> Self:
        vectors = tf.ensure_shape(given["vectors"], [new.room, None])

        def products(query: tf.Tensor) -> tf.Tensor:
            return tf.concat(
                [self._products(query), tf.matmul(query, vectors, transpose_b=True)], 1
            )

        own = {"_products": products, "_meanings": new.appended(self._meanings, vectors)}
        return view(super().with_newcomers(new, given), **own)

    def reasons(self, asked: np.ndarray, context: Context) -> Iterator[Reason]:
        """Its weightiest feature that names a likeness, and any fact that the likeness leads to."""
        assert context.described
        terms, name = self.terms(asked)[:, :-3], context.described.display
        for row in np.flatnonzero(terms.max(axis=1) >= NOTABLE):
            route, measure = divmod(int(terms[row].argmax()), len(MEASURES))
            if found := self.witness(asked[row], self.ROUTES[route], measure):
                one, other, facts = found
                text = SAYINGS[MEASURES[measure]].format(name(one), name(other))
                if MEASURES[measure] == "words":
                    text += f": {', '.join(context.described.shared_words(one, other))}"
                yield Reason(row, "text", text, facts)

    def dense_scores(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        if not self.meanings.shape[1]:
            return super().dense_scores(anchors, directed)
        weights = tf.gather(read(self.feature_weights), directed)
        query = tf.reduce_sum(self._queries(anchors, directed) * weights[:, -3:, None], 1)
        return self._products(query)

    def features(self, anchors: Ids, directed: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        found = super().features(anchors, directed, ids, *prepared)
        if not self.meanings.shape[1]:
            return found
        vectors = self._meanings(ids)
        dense = tf.matmul(self._queries(anchors, directed), vectors, transpose_b=True)
        return tf.concat([found[:, :-3], dense], 1)

    def _meanings(self, ids: Ids) -> tf.Tensor:
        return tf.gather(read(self.meanings), ids)

    def _products(self, query: tf.Tensor) -> tf.Tensor:
        return tf.matmul(query, read(self.meanings), transpose_b=True)

    def _queries(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        """[questions, 3, dim], scaled so that a good candidate gets a few units from each."""
        own = self._meanings(anchors)
        maps, places = tf.unique(tf.gather(read(self.map_of), directed))
        mapped = tf.einsum("qd,mde->qme", own, tf.gather(read(self.maps), maps))
        mapped = tf.gather(mapped, places, batch_dims=1)
        return tf.stack([10 * own, mapped, tf.gather(read(self.means), directed)], 1)


def _reduction(vectors: np.ndarray, dim: int) -> np.ndarray:
    own = vectors[vectors.any(axis=1)]
    centred = own - (mean := own.mean(axis=0))
    return np.vstack([np.linalg.eigh(centred.T @ centred)[1].T[::-1][:dim], mean])


def _reduced(vectors: np.ndarray, reduction: np.ndarray) -> np.ndarray:
    """Centred, cut to the main directions, and of unit length. Zeros stay so."""
    own = (vectors - reduction[-1]) @ reduction[:-1].T * vectors.any(axis=1, keepdims=True)
    return unit_rows(own)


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
