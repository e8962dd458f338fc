"""The base of the members that score a weighted sum of features, and store what they read."""

from typing import Any, Self

import numpy as np
import tensorflow as tf

from kge_keras.graph import Renumbering, rows_of
from kge_keras.model.fact_index import Ids, read
from kge_keras.model.member import Context, Member

IDS = tf.TensorSpec([None], tf.int32)
NOTABLE = 0.5  # a feature that adds this much to a score is worth telling of


class Linear(Member, abstract=True):
    """`sizes` are those of its tables. A subclass makes these, then calls `add_feature_weights`."""

    def __init__(self, num_entities: int, num_relations: int, sizes: list, **kwargs: Any) -> None:
        super().__init__(num_entities, num_relations, **kwargs)
        self.sizes = [int(size) for size in sizes]

    def add_feature_weights(self) -> None:
        self.feature_weights = self.add_weight(
            shape=(2 * self.num_relations, len(self.FEATURES)),
            initializer=lambda shape, dtype: tf.broadcast_to([*self.FEATURES.values()], shape),
            trainable=False,
            name="feature_weights",
        )
        self.built = True

    def warm_start(self, context: Context, old_ids: Renumbering) -> Self:
        return self.handed_to(self.create(self.name, context), old_ids)

    def handed_to(self, heir: Self, old_ids: Renumbering) -> Self:
        heir.feature_weights.assign(rows_of(self.feature_weights.numpy(), old_ids.directed))
        return heir

    def score_candidates(self, anchors: Ids, directed: Ids, ids: tf.Tensor) -> tf.Tensor:
        return self.score_some(anchors, directed, ids)

    def score_some(self, anchors: Ids, directed: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        directed = tf.repeat(directed, tf.shape(anchors)[1])
        flat = tf.reshape(ids, [-1, tf.shape(ids)[2]])
        features = self.features(tf.reshape(anchors, [-1]), directed, flat, *prepared)
        weights = tf.gather(read(self.feature_weights), directed)[..., None]
        return tf.reshape(tf.reduce_sum(features * weights, 1), tf.shape(ids))

    def terms(self, asked: np.ndarray) -> np.ndarray:
        """[rows, features]: what each adds to the score of a row of (anchor, directed, answer)."""
        features = self.features(*tf.constant(asked.T[:2]), tf.constant(asked[:, 2:]))[..., 0]
        return features.numpy() * self.feature_weights.numpy()[asked[:, 1]]

    def key(self, rows: tf.Tensor, entities: Ids) -> tf.Tensor:
        return tf.cast(rows, tf.int64) * self.num_entities + tf.cast(entities, tf.int64)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "sizes": list(self.sizes)}
