"""Work on a matrix with one row of scores for each question."""

import tensorflow as tf

from kge_keras.model import IGNORED

CHUNK, LONG_ROW = 32, 8192


def hide(scores: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    """Put the candidates in rows of (question, entity) out of the running."""
    return tf.tensor_scatter_nd_update(scores, pairs, tf.fill(tf.shape(pairs)[:1], IGNORED))


def top_k(scores: tf.Tensor, k: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """Exactly k ids and scores for each row. Hidden candidates, and those lacking, have id −1."""
    width = scores.shape[1]
    if width > LONG_ROW:
        # The best k lie in the k chunks with the highest maxima, which are much cheaper to find.
        chunks = tf.reshape(_widened(scores, -width % CHUNK), [-1, -(-width // CHUNK), CHUNK])
        kept = tf.math.top_k(tf.reduce_max(chunks, 2), tf.minimum(k, chunks.shape[1])).indices
        kept = tf.sort(kept)  # so that ties still go to the lowest id
        scores = tf.reshape(tf.gather(chunks, kept, batch_dims=1), [tf.shape(scores)[0], -1])
    values, ids = tf.math.top_k(_widened(scores, tf.maximum(k - width, 0)), k)
    if width > LONG_ROW:
        places = tf.minimum(ids // CHUNK, tf.shape(kept)[1] - 1)
        ids = tf.gather(kept, places, batch_dims=1) * CHUNK + ids % CHUNK
    return tf.where(values > IGNORED, ids, -1), values


def _widened(scores: tf.Tensor, extra: tf.Tensor | int) -> tf.Tensor:
    return tf.pad(scores, [[0, 0], [0, extra]], constant_values=IGNORED)
