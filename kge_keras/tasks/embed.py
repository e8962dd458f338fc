"""Each entity or relation as one vector."""

import tensorflow as tf

from kge_keras.model import Committee, Ids


def embed(committee: Committee, ids: Ids, relations: bool = False) -> tf.Tensor:
    """The members' vectors side by side, each scaled so that every member counts alike."""
    kinds = (
        m.relation_vectors if relations else m.vectors for m in committee.members if m.has_vectors
    )
    rows = [tf.math.l2_normalize(vectors(ids), -1) for vectors in kinds]
    return tf.concat(rows, -1) / len(rows) ** 0.5 if rows else tf.zeros([tf.size(ids), 1])
