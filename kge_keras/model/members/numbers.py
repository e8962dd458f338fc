"""A member that compares the numbers and dates of a question's two ends."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.ndimage import gaussian_filter1d

from kge_keras.graph import TAIL, questions
from kge_keras.graph.descriptions import Descriptions
from kge_keras.io.migration import Arrays
from kge_keras.model.fact_index import Ids, read
from kge_keras.model.member import Context, Reason
from kge_keras.model.members.linear import NOTABLE, Linear
from kge_keras.model.newcomers import Newcomers, view

LEVELS = 255  # a number is known by its rank among its attribute's; this level stands for none
COMPARISONS, MAX_ATTRIBUTES, MIN_FACTS, SAMPLE = 3, 32, 20, 4000
GAPS = np.arange(1 - LEVELS, LEVELS)
# Small gaps get narrow bins, since being near is told by them.
BINS = np.unique(np.round(np.sign(GAPS) * 3 * np.log1p(np.abs(GAPS) / 2)), return_inverse=True)[1]


class Numbers(Linear):
    """Each directed relation has a few comparisons, of an attribute of the anchor with one of the
    candidate. A feature is the log of how much likelier their gap is in a fact than by chance.

    Ranks make scale and outliers irrelevant, and a pair that lacks a number gets 0.
    """

    FEATURES: ClassVar = {f"comparison_{at + 1}": 0.5 for at in range(COMPARISONS)}
    is_optional = holds_out = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        shape = 2 * self.num_relations, COMPARISONS
        self.levels = self.add_weight(
            (self.sizes[0], self.num_entities), "zeros", "int64", trainable=False
        )
        self.compared = self.add_weight((*shape, 2), "zeros", "int64", trainable=False)
        self.odds = self.add_weight((*shape, len(GAPS) + 1), "zeros", trainable=False)
        self.add_feature_weights()

    @classmethod
    def suits(cls, context: Context) -> bool:
        return context.described is not None and len(context.described.numbers) >= MIN_FACTS

    @classmethod
    def create(cls, name: str, context: Context) -> Self:
        assert context.described
        levels = _levels(context.described, context.described, context.sizes[0])
        self = cls(*context.sizes, [len(levels)], name=name)
        compared, odds = np.zeros(self.compared.shape, np.int64), np.zeros(self.odds.shape)
        rng = np.random.default_rng(context.recipe.seed_of(name))
        asked = pd.DataFrame(rng.permutation(questions(context.facts)))
        for directed, own in asked.groupby(1):
            anchors, _, answers = own.to_numpy()[:SAMPLE].T
            for at, (pair, curve) in enumerate(_best(levels[:, anchors], levels[:, answers])):
                compared[directed, at], odds[directed, at, :-1] = pair, curve
        for weight, value in ((self.levels, levels), (self.compared, compared), (self.odds, odds)):
            weight.assign(value)
        return self

    def read_newcomers(self, new: Descriptions, room: int, context: Context) -> Arrays:
        if not (context.described and new.has_numbers):
            return {"levels": np.full((room, self.sizes[0]), LEVELS)}
        return {"levels": _levels(context.described, new, room).T}

    def with_newcomers(self, new: Newcomers, given: dict[str, tf.Tensor]) -> Self:
        levels = tf.concat([read(self.levels), tf.transpose(given["levels"])], 1)
        levels = tf.ensure_shape(levels, [self.sizes[0], new.total])
        return view(self, num_entities=new.total, levels=levels)

    def reasons(self, asked: np.ndarray, context: Context) -> Iterator[Reason]:
        """The comparison that counts most, for or against. The tail question's is enough."""
        described = context.described
        assert described
        terms, names, compared = self.terms(asked), _attributes(described), self.compared.numpy()
        for row in np.flatnonzero(
            (np.abs(terms).max(axis=1) >= NOTABLE) & (asked[:, 1] % 2 == TAIL)
        ):
            at = np.abs(terms[row]).argmax()
            ends = zip(asked[row, ::2], names[compared[asked[row, 1], at]], strict=True)
            both = " and ".join(
                f"{described.display(e)} has {a} {described.value(e, a)}" for e, a in ends
            )
            kind, how = ("number", "usual") if terms[row, at] > 0 else ("against", "unusual")
            yield Reason(row, kind, f"{both}, which is {how} for this relation", asked[:0])

    def score_all(self, anchors: Ids, directed: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        weights = tf.gather(read(self.feature_weights), directed)[..., None, None]
        tables = tf.unstack(self._tables(anchors, directed) * weights, COMPARISONS, axis=1)
        levels = tf.gather(read(self.levels), tf.gather(read(self.compared), directed)[..., 1])
        pairs = zip(tables, tf.unstack(levels, COMPARISONS, axis=1), strict=True)
        return tf.add_n([tf.gather(table, own, axis=2, batch_dims=1) for table, own in pairs])

    def features(self, anchors: Ids, directed: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        attributes = tf.gather(read(self.compared), directed)[..., 1]
        levels = self._level(attributes[..., None], ids[:, None])
        return tf.gather(self._tables(anchors[:, None], directed)[:, :, 0], levels, batch_dims=2)

    def _tables(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        """[groups, comparisons, size, levels]: the feature of a candidate at each level."""
        attributes = tf.gather(read(self.compared), directed)[..., 0]
        own = self._level(attributes[..., None], anchors[:, None])[..., None]
        other = tf.range(LEVELS + 1, dtype=tf.int64)
        gaps = tf.where(
            (own == LEVELS) | (other == LEVELS),
            len(GAPS),
            tf.cast(other - own + LEVELS - 1, tf.int32),
        )
        return tf.gather(tf.gather(read(self.odds), directed), gaps, batch_dims=2)

    def _level(self, attributes: tf.Tensor, ids: Ids) -> tf.Tensor:
        return tf.gather(tf.reshape(read(self.levels), [-1]), self.key(attributes, ids))


def _attributes(known: Descriptions) -> pd.Index:
    return known.numbers["attribute"].value_counts().index[:MAX_ATTRIBUTES]


def _levels(known: Descriptions, own: Descriptions, count: int) -> np.ndarray:
    """[attributes, count]: where `own` numbers rank, for the attributes that most have."""
    kept = _attributes(known)
    levels = np.full((max(1, len(kept)), count), LEVELS)
    for name, rows in own.numbers[own.numbers["attribute"].isin(kept)].groupby("attribute"):
        ordered = np.sort(known.numbers["number"][known.numbers["attribute"] == name])
        ranks = sum(np.searchsorted(ordered, rows["number"], side) for side in ("left", "right"))
        found = ranks * LEVELS // (2 * len(ordered))
        levels[kept.get_loc(name), rows["id"]] = np.minimum(found, LEVELS - 1)
    return levels


def _best(anchors: np.ndarray, answers: np.ndarray) -> list[tuple[tuple[int, int], np.ndarray]]:
    """The pairs of attributes whose gap tells most in these facts, with the log-odds by gap."""
    found, has = [], [(own < LEVELS).astype(np.float32) for own in (anchors, answers)]
    for pair in map(tuple, np.argwhere(has[0] @ has[1].T >= MIN_FACTS)):
        ends = np.stack([anchors[pair[0]], answers[pair[1]]])
        left, right = ends[:, (ends < LEVELS).all(axis=0)]
        counts = [np.bincount(own, minlength=LEVELS) for own in (right, left)]
        chance = np.correlate(counts[0], counts[1], "full")
        seen = np.bincount(BINS[right - left + LEVELS - 1], minlength=BINS.max() + 1)
        expected = np.bincount(BINS, chance / len(left))
        smooth = [gaussian_filter1d(own.astype(float), 0.8) + 1 for own in (seen, expected)]
        odds = np.log(smooth[0] / smooth[1])
        found.append((seen @ odds - (expected > 0.5).sum() / 2, pair, odds[BINS]))
    found.sort(key=lambda own: -own[0])
    return [(pair, odds) for gain, pair, odds in found[:COMPARISONS] if gain > 0]
