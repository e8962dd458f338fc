"""Each entity as one vector."""

import tensorflow as tf

from kge_keras.model import Committee, Ids


def embed(committee: Committee, ids: Ids) -> tf.Tensor:
    """The members' vectors side by side, each scaled so that every member counts alike."""
    rows = [tf.math.l2_normalize(m.vectors(ids), -1) for m in committee.members if m.has_vectors]
    return tf.concat(rows, -1) / len(rows) ** 0.5 if rows else tf.zeros([tf.size(ids), 1])
