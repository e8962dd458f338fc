"""What every embedding shares: a scorer states its algebra once, and all else follows."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from kge_keras.graph import HEAD, TAIL, Renumbering
from kge_keras.io.migration import Arrays
from kge_keras.model.encoders import EntityEncoder, Lookup
from kge_keras.model.fact_index import Ids, Stored
from kge_keras.model.member import Batch, Context, Member, Scores, require_positive
from kge_keras.model.members import placement
from kge_keras.model.newcomers import Newcomers, view

OPTIONS = ("dim", "reciprocal", "regularizer", "regularization", "initial_scale")


class Query(NamedTuple):
    """Questions as a member sees them. An answer scores `vector · answer + offset`."""

    vector: tf.Tensor  # [groups, size, width]
    offset: tf.Tensor | None = None  # [groups, size]

    def scores(self, candidates: tf.Tensor, terms: tf.Tensor | None) -> tf.Tensor:
        """For candidates [groups or 1, n, ·] and their own terms: [groups, size, n]."""
        scores = dots(self.vector, candidates)
        scores = scores if self.offset is None else scores + self.offset[..., None]
        return scores if terms is None else scores + terms[:, None]


class Gathered(NamedTuple):
    """A batch's rows. The last three have an entry for each side that has rows of its own, and
    `directed` and `rows` then one for any rival relations."""

    ends: list[tf.Tensor]  # heads, tails
    directed: list[tf.Tensor]
    rows: list[tf.Tensor]
    scores: list[tf.Tensor]


class Embedding(Stored, Member, abstract=True):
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
        encoder: Gives the entities' rows, in place of a table.
    """

    has_vectors = has_cells = is_differentiable = True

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
        encoder: EntityEncoder | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_entities, num_relations, **kwargs)
        require_positive(dim=dim)
        if regularizer not in ("l2", "n3"):
            raise ValueError(f"regularizer must be 'l2' or 'n3'. Received: {regularizer!r}")
        self.dim, self.reciprocal = dim, reciprocal
        self.initial_scale, self.seed = initial_scale, seed
        self.regularizer, self.regularization = regularizer, regularization
        seeds = keras.random.SeedGenerator(seed)

        def noise(shape: tuple[int, int], dtype: str) -> tf.Tensor:
            deviation = initial_scale / self.entity_width**0.5
            return keras.random.normal(shape, stddev=deviation, dtype=dtype, seed=seeds)

        self._has_table = encoder is None
        self.encoder = encoder or Lookup(num_entities, self.entity_width, noise)
        if (shape := (self.encoder.count, self.encoder.width)) != (num_entities, self.entity_width):
            raise ValueError(
                f"encoder must give {num_entities, self.entity_width}. Received: {shape}"
            )
        self.relations = Lookup(
            num_relations * (2 if reciprocal else 1),
            self.relation_width,
            lambda shape, dtype: self.initial_relations(noise(shape, dtype)),
        )
        self.built = True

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

    def points(self, rows: tf.Tensor) -> tf.Tensor:
        """The vectors that queries multiply, from the encoder's rows."""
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

    def own_losses(self, batch: Batch, facts: Gathered, relation_loss: float) -> tf.Tensor:
        """What each fact costs besides its corruptions: by default, its entities' penalty."""
        if not self.regularization:
            return tf.zeros_like(batch["weights"])
        return self.penalty(facts.ends[0]) + self.penalty(facts.ends[1])

    # What follows from it.

    @classmethod
    def create(cls, name: str, context: Context) -> Self:
        options = {key: getattr(context.recipe.members[name], key) for key in OPTIONS}
        return cls(*context.sizes, seed=context.recipe.seed_of(name), name=name, **options)

    def warm_start(self, context: Context, old_ids: Renumbering) -> Self:
        heir = self.create(self.name, context)
        heir.encoder.inherit(self.encoder, old_ids.entities)
        rows = old_ids.directed if self.reciprocal else old_ids.relations
        heir.relations.inherit(self.relations, rows)
        return heir

    def refreshed(self, context: Context) -> Self:
        return self

    def row_rates(self, by_entity: tf.Tensor, by_relation: tf.Tensor) -> list[tf.Tensor | None]:
        return [*self.encoder.row_rates(by_entity), tf.repeat(by_relation, 1 + self.reciprocal)]

    @classmethod
    def widths(cls, dim: int) -> tuple[int, int]:
        small = cls(1, 1, 1)  # so that no rows of that size are made
        small.dim = dim
        return small.entity_width, small.relation_width

    def vectors(self, ids: Ids) -> tf.Tensor:
        return self.encoder.encode(ids)

    def relation_vectors(self, ids: Ids) -> tf.Tensor:
        """A reciprocal relation's second row follows its first."""
        sides = (TAIL, HEAD) if self.reciprocal else (TAIL,)
        return tf.concat([self.relation_rows(2 * ids + side) for side in sides], -1)

    def entity_points(self, ids: Ids) -> tf.Tensor:
        return self.points(self.encoder.encode(ids))

    def everyone(self) -> tf.Tensor:
        return self.points(self.encoder.encode_all())[None]

    def relation_rows(self, directed: Ids) -> tf.Tensor:
        return self.relations.encode(directed if self.reciprocal else directed // 2)

    def ask(self, anchors: tf.Tensor, relation: tf.Tensor, side: int) -> Query:
        """Like `query`, but a reciprocal row treats a head question as a tail question."""
        return self.query(anchors, relation, TAIL if self.reciprocal else side)

    def paired(self, query: Query, relation: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        """Score each question's own answer [groups, size, ·]: [groups, size]."""
        terms = query.offset, self.candidate_term(answers, relation)
        return sum((t for t in terms if t is not None), tf.reduce_sum(query.vector * answers, -1))

    def penalty(self, rows: tf.Tensor) -> tf.Tensor:
        squares = self.squared_moduli(rows)
        # The constant keeps the square root's gradient finite at zero.
        sizes = squares * tf.sqrt(squares + 1e-20) if self.regularizer == "n3" else squares
        return self.regularization * tf.reduce_sum(sizes, -1)

    def score_all(self, anchors: Ids, directed: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        return self.scan(self.ask_either_side(anchors, directed)[0], directed)

    def scan(self, query: Query, directed: Ids) -> tf.Tensor:
        return query.scores(self.everyone(), self.everyones_terms(directed))

    def guide(self, facts: np.ndarray) -> Arrays:
        return {"placement": placement.fit(self, facts)}

    def with_newcomers(self, new: Newcomers, given: dict[str, tf.Tensor]) -> Member:
        points = placement.place(self, new, given["placement"])

        def scan(query: Query, directed: Ids) -> tf.Tensor:
            terms = self.candidate_term(points[None], self.relation_rows(directed))
            return tf.concat([self.scan(query, directed), query.scores(points[None], terms)], 2)

        everyone = new.appended(self.entity_points, points)
        return view(self, num_entities=new.total, entity_points=everyone, scan=scan)

    def everyones_terms(self, directed: Ids) -> tf.Tensor | None:
        return self.candidate_term(self.everyone(), self.relation_rows(directed))

    def score_candidates(self, anchors: Ids, directed: Ids, ids: Ids) -> tf.Tensor:
        (vector, offset), relation = self.ask_either_side(anchors, directed)
        answers = self.entity_points(ids)
        scores = tf.matmul(answers, vector[..., None])[..., 0]
        scores = scores if offset is None else scores + offset[..., None]
        flat = tf.reshape(answers, [tf.shape(ids)[0], -1, answers.shape[-1]])
        terms = self.candidate_term(flat, relation)
        return scores if terms is None else scores + tf.reshape(terms, tf.shape(ids))

    def cell_centres(self, cells: np.ndarray) -> tf.Tensor:
        return tf.math.unsorted_segment_mean(self.everyone()[0], cells, cells.max() + 1)

    def score_cells(self, anchors: Ids, directed: Ids, centres: tf.Tensor) -> tf.Tensor:
        query, relation = self.ask_either_side(anchors, directed)
        return query.scores(centres[None], self.candidate_term(centres[None], relation))

    def score_batch(self, batch: Batch, relation_loss: float) -> Scores:
        ids = [batch["heads"], batch["tails"], batch["negatives"]]
        *ends, pools = _gather_once(self.entity_points, ids)
        sides, pools = (TAIL, HEAD) if self.reciprocal else (TAIL,), tf.unstack(pools)
        directed = [2 * batch["relations"] + side for side in sides]
        if relation_loss and "rival_relations" in batch:
            directed.append(tf.concat([2 * batch["rival_relations"] + side for side in sides], 0))
        rows = _gather_once(self.relation_rows, directed)
        positive, negatives = [], []
        for side in (TAIL, HEAD):
            relation, pool = rows[side % len(sides)], pools[side % len(pools)]
            query = self.ask(ends[side], relation, side)
            negatives.append(query.scores(pool, self.candidate_term(pool, relation)))
            if side in sides:  # without reciprocals, both questions score a fact alike
                positive.append(self.paired(query, relation, ends[1 - side]))
        own = self.own_losses(batch, Gathered(ends, directed, rows, positive), relation_loss)
        return Scores((positive * 2)[:2], negatives, own)

    def ask_either_side(self, anchors: Ids, directed: Ids) -> tuple[Query, tf.Tensor]:
        return self.ask_from(self.entity_points(anchors), directed)

    def ask_from(self, vectors: tf.Tensor, directed: Ids) -> tuple[Query, tf.Tensor]:
        relation = self.relation_rows(directed)
        tail = self.ask(vectors, relation, TAIL)
        if self.reciprocal:
            return tail, relation
        head, asks_head = self.ask(vectors, relation, HEAD), (directed % 2 == HEAD)[:, None]
        offset = None if tail.offset is None else tf.where(asks_head, head.offset, tail.offset)
        return Query(tf.where(asks_head[..., None], head.vector, tail.vector), offset), relation

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in (*OPTIONS, "seed")}
        if not self._has_table:
            own["encoder"] = keras.saving.serialize_keras_object(self.encoder)
        return {**super().get_config(), **own}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        encoder = keras.saving.deserialize_keras_object(config.get("encoder"))
        return cls(**config | {"encoder": encoder})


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


def _gather_once(gather: Any, ids: list[tf.Tensor]) -> list[tf.Tensor]:
    """Fetch several tensors of ids in one go, so that the table gets one sparse gradient."""
    flat = [tf.reshape(part, [-1]) for part in ids]
    rows = tf.split(gather(tf.concat(flat, 0)), [part.shape[0] for part in flat])
    return [tf.reshape(r, [*part.shape, r.shape[-1]]) for r, part in zip(rows, ids, strict=True)]
