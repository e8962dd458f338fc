"""A member that reads which entities share neighbours, lie near each other, or go together."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy import sparse

from kge_keras.graph import distinct, questions
from kge_keras.graph.similarity import largest, nearest, shares, tf_idf, traits_of
from kge_keras.model.fact_index import FactIndex, Ids, Table, inverse, read
from kge_keras.model.member import Context
from kge_keras.model.members.lookalikes import Evidence, Lookalikes, routes
from kge_keras.recipes import Likeness

MEASURES = (
    "profile",  # the cosine of the two entities' traits, each a directed relation and its answer
    "closeness",  # how often a short random walk from the one visits the other
)
ROUTES = ("direct", "vote", "sibling")
STEPS = 4


class Neighbours(Lookalikes):
    """Also applies rules with constants, such as speaks(x, Dutch) ⇒ lives_in(x, Netherlands), to
    the anchor's traits and to the candidate's."""

    MEASURES, ROUTES, is_optional = MEASURES, ROUTES, True
    FEATURES = routes(MEASURES, ROUTES) | {
        f"{end}_rules{power}": 0.1 for end in ("anchor", "candidate") for power in ("", "_sure")
    }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Each rule is stored under its body's trait and under its head's.
        self.by_body, self.by_head = (Table(size, ()) for size in self.sizes[2:])
        self._num_constants = self.num_entities  # which newcomers do not add to
        self.add_feature_weights()

    @classmethod
    def suits(cls, context: Context) -> bool:
        return len(context.facts) <= context.recipe.likeness.max_facts

    @classmethod
    def create(cls, name: str, context: Context) -> Self:
        limits, (count, num_relations) = context.recipe.likeness, context.sizes
        facts, k = distinct(context.facts, count, num_relations), limits.length(count)
        (anchors, _, answers), (has, traits) = questions(facts).T, traits_of(facts, count)
        ones = np.ones(len(anchors), np.float32)
        profiles, links = tf_idf(has), sparse.csr_array((ones, (anchors, answers)), (count, count))
        measures = [nearest(profiles, profiles, k, 0.02, limits.max_products)]
        lists = cls.listed([*measures, _closeness(links, k)], limits)
        by_body = _rules(has, limits)
        by_head = largest(by_body.T, limits.closest).tocoo()
        own = [len(facts), lists.nnz, by_body.nnz, by_head.nnz]
        self = cls(count, num_relations, own, vars(limits), name=name)
        self.facts.keys.assign(FactIndex.of_distinct(facts, count, num_relations).keys)
        self.lists.store(lists)
        for table, rules in ((self.by_body, by_body.tocoo()), (self.by_head, by_head)):
            table.fill(traits[rules.row] * self._num_traits + traits[rules.col], rules.data)
        return self

    @property
    def _num_traits(self) -> int:
        return 2 * self.num_relations * self._num_constants

    def _trait(self, directed: Ids, constants: Ids) -> tf.Tensor:
        trait = tf.cast(directed, tf.int64) * self._num_constants + tf.cast(constants, tf.int64)
        return tf.where(constants < self._num_constants, trait, -1)

    def evidence(self, anchors: Ids, directed: Ids) -> Iterator[Evidence]:
        yield from super().evidence(anchors, directed)
        count, first = self._num_constants, len(MEASURES) * len(ROUTES)
        rows, own_directed, answers = self.facts.neighbours(anchors)
        start = self._trait(own_directed, answers) * self._num_traits
        start += self._trait(tf.gather(directed, rows), 0)
        steps, places = self.by_body.find(start, count)
        ids = tf.cast(tf.gather(read(self.by_body.keys), places) % count, tf.int32)
        confidence = tf.gather(read(self.by_body.rows), places)
        yield from _summed(tf.gather(rows, steps), ids, first, confidence)

        start = self._trait(inverse(directed), anchors) * self._num_traits
        rows, places = self.by_head.find(start, self._num_traits)
        bodies = tf.gather(read(self.by_head.keys), places) % self._num_traits
        body_directed, constants = (
            tf.cast(own, tf.int32) for own in (bodies // count, bodies % count)
        )
        steps, ids = self.facts.answers(constants, inverse(body_directed), 16 * self.limits.fan_out)
        confidence = tf.gather(read(self.by_head.rows), tf.gather(places, steps))
        yield from _summed(tf.gather(rows, steps), ids, first + 2, confidence)


def _summed(rows: tf.Tensor, ids: Ids, feature: int, confidence: tf.Tensor) -> Iterator[Evidence]:
    """The sum of the confidences, and of a power of them, in which the surest counts most."""
    for at, amounts in enumerate((confidence, tf.square(tf.square(confidence)) * 10)):
        yield Evidence(rows, ids, tf.fill(tf.shape(rows), feature + at), amounts)


def _closeness(links: sparse.csr_array, k: int) -> sparse.csr_array:
    """The visits of walks of two steps or more. At each step only the k likeliest places go on."""
    step = largest(shares(links), k)
    where, visits = step, sparse.csr_array(links.shape, dtype=np.float32)
    for _ in range(STEPS - 1):
        where = nearest(where, step.T, k, 1e-4, 2**62)
        visits += where
    return largest(visits / (STEPS - 1), k).sqrt()


def _rules(has: sparse.csr_array, limits: Likeness) -> sparse.csr_array:
    """[traits, traits]: the share of the first trait's bearers who have the second too."""
    bearers = has.sum(axis=0)
    shared = sparse.csr_array(has.multiply(bearers > 1))
    shared.eliminate_zeros()
    bodies = sparse.csr_array(shared.T.multiply(1 / (bearers[:, None] + limits.unseen_misses)))
    rules = nearest(bodies, shared.T, limits.listed, 0.05, 2 * limits.max_products).tocoo()
    rules.data *= rules.data * (bearers[rules.row] + limits.unseen_misses) > 1.5  # seen twice
    rules.eliminate_zeros()
    return rules.tocsr()
