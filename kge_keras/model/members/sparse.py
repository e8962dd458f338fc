"""The base of the members whose features are zero for most of a question's candidates."""

from typing import Any

import tensorflow as tf

from kge_keras.model.fact_index import Ids, read
from kge_keras.model.members.linear import Linear


class Sparse(Linear, abstract=True):
    """States `_of_pairs`: distinct keys of (question, candidate), each with a row of features."""

    _of_pairs: Any

    def prepare(self, anchors: Ids, directed: Ids) -> tuple:
        """Each question is taken once, since those about hubs cost most, and recur."""
        keys, repeats = tf.unique(self.key(directed, anchors))
        directed, anchors = (
            tf.cast(own, tf.int32) for own in (keys // self.num_entities, keys % self.num_entities)
        )
        return anchors, directed, repeats, *self._of_pairs(anchors, directed)

    def score_all(self, anchors: Ids, directed: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        shape = tf.shape(anchors)
        prepared = prepared or self.prepare(
            tf.reshape(anchors, [-1]), tf.repeat(directed, shape[1])
        )
        anchors, directed, repeats, keys, _ = prepared
        terms = self.proposals(*prepared)[2]
        scores = tf.reshape(self.dense_scores(anchors, directed), [-1])
        scores = tf.tensor_scatter_nd_add(scores, keys[:, None], terms)
        scores = tf.gather(tf.reshape(scores, [-1, self.num_entities]), repeats)
        return tf.reshape(scores, [shape[0], shape[1], self.num_entities])

    def proposals(self, *prepared: tf.Tensor) -> tuple:
        _, directed, repeats, keys, values = prepared
        rows, ids = (
            tf.cast(own, tf.int32) for own in (keys // self.num_entities, keys % self.num_entities)
        )
        weights = tf.gather(tf.gather(read(self.feature_weights), directed), rows)
        return rows, ids, tf.reduce_sum(values * weights, 1), repeats

    def features(self, anchors: Ids, directed: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        _, _, repeats, keys, values = prepared or self.prepare(anchors, directed)
        wanted = self.key(repeats[:, None], ids)
        # The keys are distinct and come first, so a wanted key that is absent numbers past them.
        places = tf.unique(tf.concat([keys, tf.reshape(wanted, [-1])], 0)).idx[tf.size(keys) :]
        places = tf.reshape(tf.minimum(places, tf.size(keys)), tf.shape(wanted))
        return tf.linalg.matrix_transpose(tf.gather(tf.pad(values, [[0, 1], [0, 0]]), places))

    def dense_scores(self, anchors: Ids, directed: Ids) -> tf.Tensor:
        """[questions, entities], from any further features, which every candidate has."""
        return tf.zeros([tf.size(anchors), self.num_entities])
