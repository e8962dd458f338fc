"""Scorers that move the head by the relation and measure how far the tail is."""

import math

import keras
import tensorflow as tf

from kge_keras.graph import TAIL
from kge_keras.model.fact_index import Ids, read
from kge_keras.model.member import Member
from kge_keras.model.members.complex_space import ComplexSpace, multiply
from kge_keras.model.members.embedding import Embedding, Query, dots, transposed
from kge_keras.model.newcomers import view


class Distance(Embedding, abstract=True):
    """Scores −‖move(project(h)) − project(t)‖². A subclass states either, or both."""

    def project(self, entities: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        """Map vectors [groups or 1, n, ·] linearly into the space of relations [groups, ·]."""
        return entities

    def move(self, points: tf.Tensor, relation: tf.Tensor, sign: float) -> tf.Tensor:
        """Carry points from head to tail (`sign` 1) or back (−1), keeping their distances.

        By default, a translation by the first `dim` numbers of the relation's row.
        """
        return points + sign * relation[:, None, : self.dim]

    # −‖p − Pc‖² = 2 (Pᵀp) · c − ‖p‖² − ‖Pc‖²
    def query(self, anchors: tf.Tensor, relation: tf.Tensor, side: int) -> Query:
        point = self.move(self.project(anchors, relation), relation, 1.0 if side == TAIL else -1.0)
        vector = transposed(lambda entities: self.project(entities, relation), anchors, 2 * point)
        return Query(vector, -tf.reduce_sum(tf.square(point), -1))

    def candidate_term(self, candidates: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(tf.square(self.project(candidates, relation)), -1)

    @property
    def projects(self) -> bool:
        return type(self).project is not Distance.project

    def everyones_terms(self, directed: Ids) -> tf.Tensor:
        if not self.projects or directed.shape[0] == 1:
            return super().everyones_terms(directed)
        # Each directed relation once and by itself, since it makes a whole table of its own.
        asked, which = tf.unique(directed)
        terms = tf.map_fn(
            lambda directed: self.everyones_terms(directed[None])[0],
            asked,
            parallel_iterations=1,
            fn_output_signature=tf.float32,
        )
        return tf.gather(terms, which)

    def cached(self) -> Member:
        directed = tf.range(0, 2 * self.num_relations, 1 if self.reciprocal else 2)
        if self.projects and len(directed) * self.num_entities > self.count_params():
            return self  # the terms would be larger than it is
        known = self.everyones_terms(directed)
        terms = keras.Variable(known, trainable=False)

        def everyones_terms(directed: Ids) -> tf.Tensor:
            rows = directed if self.reciprocal else directed // 2
            return tf.gather(read(terms), rows % terms.shape[0])

        weights = [*self._non_trainable_variables, terms]  # so that an export keeps them
        return view(self, everyones_terms=everyones_terms, _non_trainable_variables=weights)


class TransE(Distance):
    """−‖h + r − t‖², with h, r, t in ℝᵈ (Bordes et al., 2013)."""


class TransH(Distance):
    """−‖(h − wᵀh w) + r − (t − wᵀt w)‖², with h, r, t, w in ℝᵈ (Wang et al., 2014).

    A relation's row is r, then the normal of its hyperplane, which is scaled to length 1 for w.
    """

    @property
    def relation_width(self) -> int:
        return 2 * self.dim

    def project(self, entities: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        normal = tf.math.l2_normalize(relation[:, None, self.dim :], axis=-1)
        return entities - dots(entities, normal) * normal


class TransR(Distance):
    """−‖M h + r − M t‖², with h, r, t in ℝᵈ and M in ℝᵈˣᵈ (Lin et al., 2015).

    A relation's row is r, then M row by row. M starts as the identity.
    """

    @property
    def relation_width(self) -> int:
        return self.dim + self.dim**2

    def initial_relations(self, noise: tf.Tensor) -> tf.Tensor:
        identities = tf.eye(self.dim, batch_shape=noise.shape[:1])
        return tf.concat([noise[:, : self.dim], tf.reshape(identities, [-1, self.dim**2])], axis=1)

    def project(self, entities: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        matrix = tf.reshape(relation[:, self.dim :], [-1, self.dim, self.dim])
        return dots(entities, matrix)


class TransD(Distance):
    """−‖(wᵣ wₕᵀ + I) h + r − (wᵣ wₜᵀ + I) t‖², with every vector in ℝᵈ (Ji et al., 2015).

    An entity's row is e, then wₑ; a relation's is r, then wᵣ.
    """

    @property
    def entity_width(self) -> int:
        return 2 * self.dim

    def points(self, rows: tf.Tensor) -> tf.Tensor:
        # The projection is linear in (e, wₑᵀe).
        entity, mapping = tf.split(rows, 2, axis=-1)
        return tf.concat([entity, tf.reduce_sum(entity * mapping, -1, keepdims=True)], axis=-1)

    def project(self, entities: tf.Tensor, relation: tf.Tensor) -> tf.Tensor:
        entity, amount = tf.split(entities, [self.dim, 1], axis=-1)
        return entity + amount * relation[:, None, self.dim :]


class RotatE(ComplexSpace, Distance):
    """−‖h ∘ r − t‖², with h, t in ℂᵈ and each rᵢ on the unit circle (Sun et al., 2019).

    A relation's row holds the angles. The distance is squared, unlike the original's.
    """

    @property
    def relation_width(self) -> int:
        return self.dim

    def initial_relations(self, noise: tf.Tensor) -> tf.Tensor:
        return math.pi * tf.math.erf(noise * self.dim**0.5 / self.initial_scale)  # uniform angles

    def move(self, points: tf.Tensor, relation: tf.Tensor, sign: float) -> tf.Tensor:
        angles = sign * relation[:, None]
        return multiply(points, tf.cos(angles), tf.sin(angles))
