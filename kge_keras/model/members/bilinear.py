"""Scorers that multiply the head, the relation and the tail."""

import tensorflow as tf

from kge_keras.graph import TAIL
from kge_keras.model.losses import IGNORED, softmax_loss
from kge_keras.model.member import Batch
from kge_keras.model.members.complex_space import ComplexSpace, multiply
from kge_keras.model.members.embedding import Embedding, Gathered, Query, dots, transposed


class Bilinear(Embedding, abstract=True):
    """Scores `transform(h, r) · t`. A subclass states `transform` and nothing else."""

    def transform(self, heads: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        """Map heads [groups, size, ·] by relations [groups, ·]; linear in each of the two."""
        raise NotImplementedError

    def query(self, anchors: tf.Tensor, relation: tf.Tensor, side: int) -> Query:
        if side == TAIL:
            vector = self.transform(anchors, relation)
        else:
            vector = transposed(lambda heads: self.transform(heads, relation), anchors, anchors)
        return Query(vector)

    def own_losses(self, batch: Batch, facts: Gathered, relation_loss: float) -> tf.Tensor:
        if relation_loss and "rival_relations" not in batch:
            raise ValueError("relation_loss needs batches made with `rival_relations`.")
        losses, sides = super().own_losses(batch, facts, relation_loss), len(facts.scores)
        for side, score in enumerate(facts.scores):
            if self.regularization:  # else shrinking entities would grow relations
                losses += self.penalty(facts.rows[side])[:, None] / sides
            if relation_loss:
                query = self.relation_query(facts.ends[side], facts.ends[1 - side])
                is_own = facts.directed[-1] == facts.directed[side][:, None, None]
                rivals = tf.where(is_own, IGNORED, dots(query, facts.rows[-1][None]))
                losses += relation_loss * softmax_loss(score, rivals) / sides
        return losses

    def relation_query(self, heads: tf.Tensor, tails: tf.Tensor) -> tf.Tensor:
        """For each pair [groups, size, ·], the vector whose product with a relation's row is the
        triple's score."""
        shape = tf.shape(heads)
        heads, tails = (tf.reshape(ends, [-1, 1, ends.shape[-1]]) for ends in (heads, tails))
        like = tf.zeros([tf.shape(heads)[0], self.relation_width])
        vector = transposed(lambda relation: self.transform(heads, relation), like, tails)
        return tf.reshape(vector, [shape[0], shape[1], self.relation_width])


class RESCAL(Bilinear):
    """hᵀ M t, with h, t in ℝᵈ and M in ℝᵈˣᵈ (Nickel et al., 2011)."""

    @property
    def relation_width(self) -> int:
        return self.dim**2

    def transform(self, heads: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        return tf.matmul(heads, tf.reshape(relation, [-1, self.dim, self.dim]))


class DistMult(Bilinear):
    """hᵀ diag(r) t, with h, r, t in ℝᵈ (Yang et al., 2015)."""

    def transform(self, heads: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        return heads * relation[:, None]


class HolE(Bilinear):
    """rᵀ (h ⋆ t), with h, r, t in ℝᵈ and ⋆ the circular correlation (Nickel et al., 2016).

    That equals (h ∗ r)ᵀ t, with ∗ the circular convolution: a product of spectra.
    """

    def transform(self, heads: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        def spectrum(rows: tf.Tensor) -> tf.Tensor:
            return tf.signal.fft(tf.complex(rows, tf.zeros_like(rows)))

        return tf.math.real(tf.signal.ifft(spectrum(heads) * spectrum(relation)[:, None]))


class ComplEx(ComplexSpace, Bilinear):
    """Re(hᵀ diag(r) t̄), with h, r, t in ℂᵈ (Trouillon et al., 2016)."""

    def transform(self, heads: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        return multiply(heads, *tf.split(relation[:, None], 2, axis=-1))
