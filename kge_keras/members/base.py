"""What every member of a committee can do, and what every embedding shares."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from kge_keras.errors import UserError
from kge_keras.slots import HEAD, TAIL

SCORERS: dict[str, type["Embedding"]] = {}


class Member(keras.layers.Layer):
    """A layer that scores the answers to questions; higher is more plausible.

    Questions come in groups that share a slot: `anchors` is [groups, size], `slots` is [groups].
    Called on rows of (head, relation, tail) ids, the layer gives one score for each.
    """

    def __init__(self, num_entities: int, num_relations: int, **kwargs: Any) -> None:
        super().__init__(**{"name": type(self).__name__.lower(), **kwargs})
        require_positive(num_entities=num_entities, num_relations=num_relations)
        self.num_entities = int(num_entities)
        self.num_relations = int(num_relations)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        keras.saving.register_keras_serializable("kge_keras")(cls)

    def score_all(self, anchors: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """Score every entity as the answer: [groups, size, entities]."""
        raise NotImplementedError

    def score_answers(self, anchors: tf.Tensor, slots: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        """Score one answer to each question: [groups, size]."""
        raise NotImplementedError

    def call(self, triples: tf.Tensor) -> tf.Tensor:
        return mean_of_both_questions(self.score_answers, triples)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[:1]

    def get_config(self) -> dict[str, Any]:
        sizes = {"num_entities": self.num_entities, "num_relations": self.num_relations}
        return {**super().get_config(), **sizes}


class Query(NamedTuple):
    """Questions as a member sees them. An answer scores `vector · answer + offset`."""

    vector: tf.Tensor  # [groups, size, width]
    offset: tf.Tensor | None = None  # [groups, size]

    def scores(self, candidates: tf.Tensor, terms: tf.Tensor | None) -> tf.Tensor:
        """For candidates [groups or 1, n, ·] and their own terms: [groups, size, n]."""
        scores = dots(self.vector, candidates)
        scores = scores if self.offset is None else scores + self.offset[..., None]
        return scores if terms is None else scores + terms[:, None]


class Embedding(Member):
    """A member with one row of numbers for each entity and each relation.

    Every score is `query · candidate`, plus a term of the query alone and a term of the relation
    and the candidate alone. Training, ranking and the export all derive from that, so scoring many
    candidates is one matrix product. To add a scorer, subclass `Bilinear` or `Distance`.

    Args:
        num_entities: Number of entity ids.
        num_relations: Number of relation ids.
        dim: Dimension of the embedding space.
        reciprocal: Give each relation a second row, which answers its head questions.
        regularizer: "l2" or "n3", applied to the rows of each training fact.
        regularization: Weight of that penalty.
        initial_scale: Expected length of an entity's row before training.
        seed: Seed of the initial rows.
    """

    def __init__(
        self,
        num_entities: int,
        num_relations: int,
        dim: int = 100,
        *,
        reciprocal: bool = False,
        regularizer: str = "l2",
        regularization: float = 0.0,
        initial_scale: float = 1.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_entities, num_relations, **kwargs)
        require_positive(dim=dim)
        if regularizer not in ("l2", "n3"):
            raise ValueError(f"regularizer must be 'l2' or 'n3'. Received: {regularizer!r}")
        self.dim = dim
        self.reciprocal = reciprocal
        self.regularizer = regularizer
        self.regularization = regularization
        self.initial_scale = initial_scale
        self.seed = seed

        seeds = keras.random.SeedGenerator(seed)

        def noise(shape: tuple[int, int], dtype: str) -> tf.Tensor:
            deviation = initial_scale / self.entity_width**0.5
            return keras.random.normal(shape, stddev=deviation, dtype=dtype, seed=seeds)

        self.entities = self.add_weight(
            shape=(num_entities, self.entity_width), initializer=noise, name="entities"
        )
        self.relations = self.add_weight(
            shape=(num_relations * (2 if reciprocal else 1), self.relation_width),
            initializer=lambda shape, dtype: self.initial_relations(noise(shape, dtype)),
            name="relations",
        )
        self.built = True

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__()
        if not abstract:
            SCORERS[cls.__name__.lower()] = cls

    # What a scorer states.

    @property
    def entity_width(self) -> int:
        """Numbers in an entity's row."""
        return self.dim

    @property
    def relation_width(self) -> int:
        """Numbers in a relation's row."""
        return self.entity_width

    def initial_relations(self, noise: tf.Tensor) -> tf.Tensor:
        """The relation table before training, given noise of its shape."""
        return noise

    def vectors(self, rows: tf.Tensor) -> tf.Tensor:
        """The vectors that queries multiply, from rows of the entity table."""
        return rows

    def squared_moduli(self, rows: tf.Tensor) -> tf.Tensor:
        """The squared size of each coordinate, which the regularizers act on."""
        return tf.square(rows)

    def query(self, anchors: tf.Tensor, relation: tf.Tensor, side: int) -> Query:
        """Ask for the `side` end, given vectors [groups, size, ·] and rows [groups, ·]."""
        raise NotImplementedError

    def candidate_term(self, candidates: tf.Tensor, relation: tf.Tensor) -> tf.Tensor | None:
        """Any part of the score that the anchor has no say in: [groups or 1, candidates]."""
        return None

    # What follows from it.

    @classmethod
    def widths(cls, dim: int) -> tuple[int, int]:
        """Numbers in an entity's row and in a relation's, without making rows of that size."""
        small = cls(1, 1, 1)
        small.dim = dim
        return small.entity_width, small.relation_width

    def entity_vectors(self, ids: tf.Tensor) -> tf.Tensor:
        return self.vectors(tf.gather(read(self.entities), ids))

    def everyone(self) -> tf.Tensor:
        return self.vectors(read(self.entities))[None]

    def relation_rows(self, slots: tf.Tensor) -> tf.Tensor:
        return tf.gather(read(self.relations), slots if self.reciprocal else slots // 2)

    def ask(self, anchors: tf.Tensor, relation: tf.Tensor, side: int) -> Query:
        """Like `query`, but a reciprocal row treats a head question as a tail question."""
        return self.query(anchors, relation, TAIL if self.reciprocal else side)

    def against(self, query: Query, relation: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        """Score candidates [groups or 1, n, ·] for every question: [groups, size, n]."""
        return query.scores(candidates, self.candidate_term(candidates, relation))

    def paired(self, query: Query, relation: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        """Score each question's own answer [groups, size, ·]: [groups, size]."""
        terms = query.offset, self.candidate_term(answers, relation)
        return sum((t for t in terms if t is not None), tf.reduce_sum(query.vector * answers, -1))

    def penalty(self, rows: tf.Tensor) -> tf.Tensor:
        squares = self.squared_moduli(rows)
        # The constant keeps the square root's gradient finite at zero.
        sizes = squares * tf.sqrt(squares + 1e-20) if self.regularizer == "n3" else squares
        return self.regularization * tf.reduce_sum(sizes, -1)

    def score_all(self, anchors: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        query, _ = self.ask_either_side(anchors, slots)
        return query.scores(self.everyone(), self.everyones_terms(slots))

    def everyones_terms(self, slots: tf.Tensor) -> tf.Tensor | None:
        return self.candidate_term(self.everyone(), self.relation_rows(slots))

    def score_answers(self, anchors: tf.Tensor, slots: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        return self.paired(*self.ask_either_side(anchors, slots), self.entity_vectors(answers))

    def ask_either_side(self, anchors: tf.Tensor, slots: tf.Tensor) -> tuple[Query, tf.Tensor]:
        vectors, relation = self.entity_vectors(anchors), self.relation_rows(slots)
        tail = self.ask(vectors, relation, TAIL)
        if self.reciprocal:
            return tail, relation
        head, asks_head = self.ask(vectors, relation, HEAD), (slots % 2 == HEAD)[:, None]
        offset = None if tail.offset is None else tf.where(asks_head, head.offset, tail.offset)
        return Query(tf.where(asks_head[..., None], head.vector, tail.vector), offset), relation

    def get_config(self) -> dict[str, Any]:
        names = ("dim", "reciprocal", "regularizer", "regularization", "initial_scale", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def read(weight: keras.Variable) -> tf.Tensor:
    """A weight as a tensor, without a copy.

    Once rows have been gathered from a variable itself, TensorFlow copies all of it at every read.
    """
    return tf.convert_to_tensor(weight.value)


def dots(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """All dot products of [groups or 1, m, d] with [groups or 1, n, d]: [groups, m, n]."""
    if left.shape[0] == 1 != right.shape[0]:
        return tf.linalg.matrix_transpose(dots(right, left))
    if right.shape[0] != 1:
        return tf.matmul(left, right, transpose_b=True)
    # One large product; broadcasting would copy the shared side for every group.
    flat = tf.matmul(tf.reshape(left, [-1, left.shape[-1]]), tf.squeeze(right, 0), transpose_b=True)
    return tf.reshape(flat, [tf.shape(left)[0], tf.shape(left)[1], tf.shape(right)[1]])


def transposed(linear: Callable, like: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
    """Apply the transpose of a linear map whose inputs have the shape of `like`.

    A linear map's gradient is its transpose, so a scorer never states its algebra backwards.
    """
    point = tf.zeros_like(like)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(point)
        image = linear(point)
    return tape.gradient(image, point, output_gradients=vectors)


def mean_of_both_questions(score_answers: Callable, triples: tf.Tensor) -> tf.Tensor:
    """Score triples by the mean of their tail and head questions."""
    heads, relations, tails = tf.unstack(tf.cast(triples, tf.int32), 3, axis=1)
    as_tail = score_answers(heads[:, None], 2 * relations + TAIL, tails[:, None])
    as_head = score_answers(tails[:, None], 2 * relations + HEAD, heads[:, None])
    return as_tail[:, 0] / 2 + as_head[:, 0] / 2


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{name} must be at least 1. Received: {name}={size}")


def scorer_class(name: str) -> type[Embedding]:
    if name not in SCORERS:
        raise UserError(f"Unknown scorer {name!r}. Known: {', '.join(sorted(SCORERS))}.")
    return SCORERS[name]
