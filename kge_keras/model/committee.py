"""The Keras model: a product of experts, in log space."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from kge_keras.model.fact_index import Ids
from kge_keras.model.losses import IGNORED, product_of_sigmoids
from kge_keras.model.member import Batch, Member, score_triples
from kge_keras.model.newcomers import Newcomers, view
from kge_keras.model.objective import fact_losses
from kge_keras.model.trainable import Trainable


@keras.saving.register_keras_serializable("kge_keras")
class Committee(Trainable):
    """Multiplies its members' sigmoids. Called on rows of (head, relation, tail) ids, it gives
    the logarithm of that product.

    `ensemble_weights` holds each member's w, a and b by directed relation. They start at 1, 1 and
    0, the paper's product; `fit` leaves them alone, and a run learns them on validation facts.

    >>> from kge_keras import ComplEx, LazyAdam, TransE, corrupted_batches
    >>> facts = [[0, 0, 1], [1, 0, 2], [2, 1, 0]]
    >>> committee = Committee([TransE(3, 2, dim=8), ComplEx(3, 2, dim=8)])
    >>> committee.compile(optimizer=LazyAdam(0.01))
    >>> history = committee.fit(corrupted_batches(facts, num_entities=3), epochs=2, verbose=0)
    >>> committee(tf.constant(facts)).shape
    TensorShape([3])
    """

    def __init__(self, members: Sequence[Member], **kwargs: Any) -> None:
        sizes = {(member.num_entities, member.num_relations) for member in members}
        if len(sizes) != 1:
            raise ValueError(
                "A committee needs one or more members with the same numbers of entities and "
                f"relations. Received: {sorted(sizes)}"
            )
        names = [member.name for member in members]
        if len({*names, "committee"}) <= len(names):
            raise ValueError(f"Give each member its own `name`, not 'committee'. Received: {names}")
        super().__init__(*sizes.pop(), **{"name": "committee", **kwargs})
        self.members = list(members)
        self.ensemble_weights = self.add_weight(
            shape=(2 * self.num_relations, len(members), 3),
            initializer=lambda shape, dtype: tf.broadcast_to([1.0, 1.0, 0.0], shape),
            trainable=False,
            name="ensemble_weights",
        )
        self.built = True

    # These two are no properties, since Keras would save the members under their names.
    def first_members(self) -> list[Member]:
        """Those that score every entity. Any other reranks the best of their product."""
        return [member for member in self.members if not member.reranks]

    def reranker(self) -> Member | None:
        return next((member for member in self.members if member.reranks), None)

    def with_members(self, members: Sequence[Member]) -> "Committee":
        """Their committee, with the weights of their namesakes here, and no optimizer."""
        names, committee = [member.name for member in self.members], Committee(members)
        places = [names.index(member.name) for member in members]
        committee.ensemble_weights.assign(self.ensemble_weights.numpy()[:, places])
        return committee

    def cached(self) -> "Committee":
        """One for ranking only, which shares its tables with this."""
        return self.with_members([member.cached() for member in self.members])

    def with_newcomers(self, new: Newcomers, given: dict[str, dict]) -> "Committee":
        """A view for ranking that knows them too, `given` each member's arrays by its name."""
        members = [member.with_newcomers(new, given[member.name]) for member in self.members]
        is_there = tf.range(new.total) < new.num_known + new.count

        def present(scores: tf.Tensor) -> tf.Tensor:
            return tf.where(is_there, scores, IGNORED)

        return view(self, members=members, num_entities=new.total, present=present)

    def present(self, scores: tf.Tensor) -> tf.Tensor:
        """Scores [..., entities], with the ids that no entity has out of the running."""
        return scores

    def ensemble_weights_of(self, directed: Ids) -> tf.Tensor:
        return tf.gather(self.ensemble_weights.value, directed)

    def score_candidates(self, anchors: Ids, directed: Ids, ids: tf.Tensor) -> tf.Tensor:
        scores = [member.score_candidates(anchors, directed, ids) for member in self.members]
        return product_of_sigmoids(scores, self.ensemble_weights_of(directed))

    def call(self, triples: Ids) -> tf.Tensor:
        return score_triples(self, triples)

    def fact_losses(self, batch: Batch) -> tf.Tensor:
        if not isinstance(batch, dict):
            raise ValueError("A committee trains on the data set that `corrupted_batches` returns.")
        # A member that only reads the training facts would see the answers, so it sits this out.
        places = [i for i, member in enumerate(self.members) if member.is_differentiable]
        views = [self.members[i].score_batch(batch, self.relation_loss) for i in places]
        weights = tf.gather(self.ensemble_weights.value, places, axis=1)
        return fact_losses(views, weights, self.loss, batch)

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"name": self.name, "members": members}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Committee":
        members = [keras.saving.deserialize_keras_object(member) for member in config["members"]]
        return cls(members, name=config["name"])
