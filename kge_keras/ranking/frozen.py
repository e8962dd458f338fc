"""Spares each question the work that weights which no longer change allow to be done once."""

import tensorflow as tf

from kge_keras.committee import Committee
from kge_keras.members import Distance, Member
from kge_keras.members.base import read


class Frozen(Member):
    """Ranks as `member` does, but looks the candidates' own terms up instead of computing them."""

    def __init__(self, member: Distance, terms: tf.Tensor) -> None:
        super().__init__(member.num_entities, member.num_relations, name=member.name)
        self.member = member
        self.terms = self.add_weight(terms.shape, "zeros", trainable=False, name="terms")
        self.terms.assign(terms)

    def score_all(self, anchors: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        member = self.member
        query, _ = member.ask_either_side(anchors, slots)
        rows = (slots if member.reciprocal else slots // 2) % self.terms.shape[0]
        return query.scores(member.everyone(), tf.gather(read(self.terms), rows))


def freeze(committee: Committee) -> Committee:
    """A committee for ranking only, which shares its tables with `committee`."""
    frozen = Committee([_frozen(m) if isinstance(m, Distance) else m for m in committee.members])
    frozen.say.assign(committee.say)
    return frozen


def _frozen(member: Distance) -> Member:
    slots = tf.range(0, 2 * member.num_relations, 1 if member.reciprocal else 2)
    if member.projects and len(slots) * member.num_entities > member.count_params():
        return member  # the terms would be larger than it is
    return Frozen(member, member.everyones_terms(slots))
