"""The contract of a committee's members. Nothing outside a member asks for its class."""

from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from kge_keras.errors import UserError, near_matches
from kge_keras.graph import HEAD, TAIL, Renumbering
from kge_keras.graph.descriptions import Descriptions
from kge_keras.io.migration import Arrays
from kge_keras.model.constraints import Constraints
from kge_keras.model.fact_index import Ids
from kge_keras.model.newcomers import Newcomers, view
from kge_keras.recipes import Recipe

SCORERS: dict[str, type["Member"]] = {}  # by the name that a recipe gives as `scorer`

# One element of a training data set, as `corrupted_batches` makes it:
#   heads, tails, weights  [groups, size]; padding has weight 0
#   relations              [groups]
#   negatives              [1, 1, n] for the whole batch, or [2, groups, n] by side and group
#   corrections            like negatives: added to their scores, to undo uneven sampling
#   rival_relations        [m]; present only when relations are predicted too
Batch = dict[str, tf.Tensor]


class Scores(NamedTuple):
    """One member's view of a batch. The lists hold the tail questions, then the head questions."""

    positive: list[tf.Tensor]
    negatives: list[tf.Tensor]
    side_loss: tf.Tensor  # for each fact: a penalty, and any other loss of the member's own


class Reason(NamedTuple):
    """Something that speaks for or against the triple in one `row` of those asked about."""

    row: int | np.integer
    kind: str  # one of `tasks.explain.KINDS`
    text: str
    facts: np.ndarray  # the known ones that it rests on
    confidence: float | None = None
    count: int | None = None  # type: ignore[assignment]
    cases: int | None = None
    share: float | None = None
    rule: np.ndarray | None = None  # a directed relation and a body, to be counted and put in words


class Context(NamedTuple):
    """What a run makes its members from."""

    facts: np.ndarray
    concepts: np.ndarray
    sizes: tuple[int, int]  # the numbers of entities and relations
    recipe: Recipe
    described: Descriptions | None = None

    @property
    def verbose(self) -> bool:
        return bool(self.described and self.described.verbose)


class Member(keras.layers.Layer):
    """A layer that scores the answers to questions; higher is more plausible.

    Questions come in groups that share a directed relation: `anchors` is [groups, size], and
    `directed` is [groups]. Called on rows of (head, relation, tail) ids, the layer scores each.

    A subclass states `score_candidates`, `create` and `warm_start`; the rest has defaults. A run
    fits any trainable weights by gradient descent, with checkpoints.
    """

    # A member may score a weighted sum of `features`. These are their names and first weights;
    # its `feature_weights` [directed, features] are then fitted along with the ensemble weights.
    FEATURES: ClassVar[dict[str, float]] = {}
    has_vectors: ClassVar[bool] = False  # whether it states `vectors` and `relation_vectors`
    has_cells: ClassVar[bool] = False  # whether it also states `cell_centres` and `score_cells`
    explains: ClassVar[bool] = False  # whether it states `apply_rules`, `rule_table` and `promise`
    holds_out: ClassVar[bool] = False  # whether a fact's `features` are as if it were not given
    reranks: ClassVar[bool] = False  # whether it states `rescore`, for a shortlist
    is_optional: ClassVar[bool] = False  # whether it is left out where it does not help
    constraints: Constraints | None = None  # the schema of its facts, which tasks may share

    def __init__(self, num_entities: int, num_relations: int, **kwargs: Any) -> None:
        super().__init__(**{"name": type(self).__name__.lower(), **kwargs})
        require_positive(num_entities=num_entities, num_relations=num_relations)
        self.num_entities, self.num_relations = int(num_entities), int(num_relations)

    def __init_subclass__(cls, abstract: bool = False) -> None:
        super().__init_subclass__()
        keras.saving.register_keras_serializable("kge_keras")(cls)
        if not abstract:
            SCORERS[cls.__name__.lower()] = cls

    def score_candidates(self, anchors: Ids, directed: Ids, ids: tf.Tensor) -> tf.Tensor:
        """Score the entities [groups, size, n] as answers, at a cost that no other adds to."""
        raise NotImplementedError

    @classmethod
    def suits(cls, context: Context) -> bool:
        """Whether there is anything for it to read."""
        return True

    @classmethod
    def create(cls, name: str, context: Context) -> Self:
        """A new member, with whatever it reads directly from the facts."""
        raise NotImplementedError

    def matured(self, context: Context) -> Self:
        """An optional member may be created as a cheap pilot. If that helps, this is the whole."""
        return self

    def warm_start(self, context: Context, old_ids: Renumbering) -> Self:
        """Its successor in a changed graph, with what it has learned of the labels that remain."""
        raise NotImplementedError

    def refreshed(self, context: Context) -> Self:
        """The same with more facts, and the ids as they were."""
        entities, relations = map(np.arange, context.sizes)
        return self.warm_start(context, Renumbering(entities, relations))

    def prepare(self, anchors: Ids, directed: Ids) -> tuple:
        """Any tensors for these flat questions that both `score_all` and `features` need. A scan
        passes them to those as further arguments, so that the work is done once."""
        return ()

    def score_all(self, anchors: Ids, directed: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        """Score every entity as the answer: [groups, size, entities]."""
        everyone = tf.zeros_like(anchors)[..., None] + tf.range(self.num_entities)
        return self.score_some(anchors, directed, everyone, *prepared)

    def score_some(self, anchors: Ids, directed: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        """`score_candidates`, for questions that have been prepared."""
        return self.score_candidates(anchors, directed, ids)

    def proposals(self, *prepared: tf.Tensor) -> tuple:
        """Any candidates that it can name without a scan. Flat, each one's row, entity and
        strength; and then the row of each question, since repeated ones may share it."""
        return ()

    def cell_centres(self, cells: np.ndarray) -> tf.Tensor:
        """What stands for each cell of entities in `score_cells`, given each entity's cell."""
        raise NotImplementedError

    def score_cells(self, anchors: Ids, directed: Ids, centres: tf.Tensor) -> tf.Tensor:
        """About the mean score in each cell: [groups, size, cells]."""
        raise NotImplementedError

    def score_batch(self, batch: Batch, relation_loss: float) -> Scores:
        ends, positive, negatives = (batch["heads"], batch["tails"]), [], []
        for side, pool in zip((TAIL, HEAD), tf.unstack(batch["negatives"]) * 2, strict=False):
            answers = ends[1 - side][..., None]
            ids = tf.concat([answers, 0 * answers + pool[:, None]], -1)
            scores = self.score_candidates(ends[side], 2 * batch["relations"] + side, ids)
            positive.append(scores[..., 0])
            negatives.append(scores[..., 1:])
        return Scores(positive, negatives, tf.zeros_like(batch["weights"]))

    @property
    def is_differentiable(self) -> bool:
        return bool(self.trainable_weights)

    def row_rates(self, by_entity: tf.Tensor, by_relation: tf.Tensor) -> list[tf.Tensor | None]:
        """For each trainable weight, any factors on its rows' steps while new facts are learned."""
        return []

    @classmethod
    def widths(cls, dim: int) -> tuple[int, int]:
        """The numbers that it learns for an entity and for a relation, to budget by."""
        return 0, 0

    def cached(self) -> "Member":
        """One that ranks alike but may be faster, for as long as the weights do not change."""
        return self

    def guide(self, facts: np.ndarray) -> Arrays:
        """What it works out once, from the facts that it learned, to take newcomers in."""
        return {}

    def read_newcomers(self, new: Descriptions, room: int, context: Context) -> Arrays:
        """What it makes of their text and numbers. Only an array's length may vary."""
        return {}

    def with_newcomers(self, new: Newcomers, given: dict[str, tf.Tensor]) -> "Member":
        """A view of it that knows them too, `given` the arrays of the two methods above.

        By default it abstains, since it could not score them fairly beside the others.
        """

        def features(_: Ids, __: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
            return tf.zeros([tf.shape(ids)[0], len(self.FEATURES), tf.shape(ids)[1]])

        return view(
            self,
            num_entities=new.total,
            prepare=lambda *_: (),
            features=features,
            score_candidates=lambda _, __, ids: tf.zeros_like(ids, tf.float32),
            score_all=lambda anchors, *_: tf.zeros([*tf.unstack(tf.shape(anchors)), new.total]),
        )

    def features(self, anchors: Ids, directed: Ids, ids: Ids, *prepared: tf.Tensor) -> tf.Tensor:
        """For flat questions and candidates [questions, n]: [questions, features, n]."""
        raise NotImplementedError

    def rescore(self, inputs: tf.Tensor, directed: Ids) -> tf.Tensor:
        """What to add to a shortlist's log-products, from `Block.shortlist`'s inputs."""
        raise NotImplementedError

    def vectors(self, ids: Ids) -> tf.Tensor:
        """The entities' embeddings."""
        raise NotImplementedError

    def relation_vectors(self, ids: Ids) -> tf.Tensor:
        raise NotImplementedError

    def reasons(self, asked: np.ndarray, context: Context) -> Iterable[Reason]:
        """What it has to say of rows of (anchor, directed, answer), beyond any rules."""
        return ()

    def apply_rules(
        self, anchors: Ids, directed: Ids, min_confidence: float = 0.0
    ) -> tuple[tf.Tensor, ...]:
        """Each path that a rule finds: its question, body, confidence and entities."""
        raise NotImplementedError

    def promise(self, anchors: Ids, directed: Ids, known: Any) -> np.ndarray:
        """A cheap guess, from 0 to 1, that each question has an answer which is not `known`."""
        raise NotImplementedError

    def call(self, triples: Ids) -> tf.Tensor:
        return score_triples(self, triples)

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape[:1]

    def get_config(self) -> dict[str, Any]:
        sizes = {"num_entities": self.num_entities, "num_relations": self.num_relations}
        return {**super().get_config(), **sizes}


def score_triples(model: Any, triples: Ids) -> tf.Tensor:
    """The mean of a member's or a committee's scores in the tail and the head question."""
    heads, relations, tails = tf.unstack(tf.cast(triples, tf.int32), 3, axis=1)
    as_tail = model.score_candidates(heads[:, None], 2 * relations + TAIL, tails[:, None, None])
    as_head = model.score_candidates(tails[:, None], 2 * relations + HEAD, heads[:, None, None])
    return as_tail[:, 0, 0] / 2 + as_head[:, 0, 0] / 2


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"{name} must be at least 1. Received: {name}={size}")


def scorer_class(name: str) -> type[Member]:
    if name not in SCORERS:
        near = near_matches(name, SCORERS, 1)
        hint = f"Did you mean {near[0]}? " if near else ""
        raise UserError(f"Unknown scorer {name!r}. {hint}Known: {', '.join(sorted(SCORERS))}.")
    return SCORERS[name]
