"""The Keras model: a product of experts, in log space."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from kge_keras.losses import IGNORED, LOSSES, CorruptionLoss, log_sigmoid, softmax_loss
from kge_keras.members import Bilinear, Embedding, Member
from kge_keras.members.base import dots, mean_of_both_questions
from kge_keras.prefetching import prefetched
from kge_keras.slots import HEAD, TAIL
from kge_keras.stacks import next_stack, run_steps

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
    side_loss: tf.Tensor  # the penalty and the relation prediction, for each fact


def product_of_sigmoids(scores: Sequence[tf.Tensor], say: tf.Tensor) -> tf.Tensor:
    """Σ w · log σ(a · s + b) over the members, with `say` [groups, members, 3] holding w, a, b."""
    total = 0.0
    for position, score in enumerate(scores):
        column = (slice(None),) + (None,) * (score.shape.rank - 1)
        weight, slope, shift = (part[column] for part in tf.unstack(say[:, position], 3, axis=1))
        total += weight * log_sigmoid(slope * score + shift)
    return total


@keras.saving.register_keras_serializable("kge_keras")
class Committee(keras.Model):
    """Multiplies its members' sigmoids. Called on rows of (head, relation, tail) ids, it gives
    the logarithm of that product.

    `say` holds each member's w, a and b for each slot. They start at 1, 1 and 0, which is the
    paper's product; `fit` leaves them alone, and `ranking.say` learns them on validation facts.

    >>> from kge_keras import ComplEx, LazyAdam, TransE, corrupted_batches
    >>> facts = [[0, 0, 1], [1, 0, 2], [2, 1, 0]]
    >>> committee = Committee([TransE(3, 2, dim=8), ComplEx(3, 2, dim=8)])
    >>> committee.compile(optimizer=LazyAdam(0.01))
    >>> history = committee.fit(corrupted_batches(facts, num_entities=3), epochs=2, verbose=0)
    >>> committee(tf.constant(facts)).shape
    TensorShape([3])
    """

    jit_compile: bool
    train_function: Any

    def __init__(self, members: Sequence[Member], **kwargs: Any) -> None:
        super().__init__(**{"name": "committee", **kwargs})
        sizes = {(member.num_entities, member.num_relations) for member in members}
        if len(sizes) != 1:
            raise ValueError(
                "A committee needs one or more members with the same numbers of entities and "
                f"relations. Received: {sorted(sizes)}"
            )
        names = [member.name for member in members]
        if len({*names, "committee"}) <= len(names):
            raise ValueError(f"Give each member its own `name`, not 'committee'. Received: {names}")
        self.members = list(members)
        self.num_entities, self.num_relations = sizes.pop()
        self.say = self.add_weight(
            shape=(2 * self.num_relations, len(members), 3),
            initializer=lambda shape, dtype: tf.broadcast_to([1.0, 1.0, 0.0], shape),
            trainable=False,
            name="say",
        )
        self.relation_loss = 0.0
        self.loss_mean = keras.metrics.Mean(name="loss")
        self.built = True

    def say_of(self, slots: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.say.value, slots)

    def score_answers(self, anchors: tf.Tensor, slots: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        scores = [member.score_answers(anchors, slots, answers) for member in self.members]
        return product_of_sigmoids(scores, self.say_of(slots))

    def call(self, triples: tf.Tensor) -> tf.Tensor:
        return mean_of_both_questions(self.score_answers, triples)

    def compile(
        self,
        optimizer: Any = "adam",
        loss: CorruptionLoss | str = "likelihood",
        relation_loss: float = 0.0,
        **kwargs: Any,
    ) -> None:
        """Set up training, by default under XLA.

        Args:
            optimizer: Any Keras optimizer. `LazyAdam` and `RowAdagrad` touch only a batch's rows.
            loss: "likelihood" trains the members together. The other names in `losses.LOSSES`
                train each on its own scores. Instances of those classes work too.
            relation_loss: Weight of predicting each fact's relation, for bilinear members. It
                needs batches made with `rival_relations`.
            **kwargs: As for `keras.Model.compile`.
        """
        if isinstance(loss, str) and loss in LOSSES:
            loss = LOSSES[loss]()
        if not isinstance(loss, CorruptionLoss):
            raise ValueError(f"loss must be one of {sorted(LOSSES)}. Received: {loss!r}")
        # Keras cannot run several steps per call, or under XLA, with more than one replica.
        if self.distribute_strategy.num_replicas_in_sync == 1 and not kwargs.get("run_eagerly"):
            kwargs = {"jit_compile": True, "steps_per_execution": 32, **kwargs}
        if kwargs.get("metrics") or kwargs.get("weighted_metrics"):
            raise ValueError("A batch has no labels for Keras metrics. Use `kge_keras.evaluate`.")
        # Given the loss, Keras would try it on labels and predictions.
        super().compile(optimizer=optimizer, **kwargs)
        self.loss, self.relation_loss = loss, relation_loss

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As `keras.Model.fit`, on the data set from `corrupted_batches`, which shuffles itself.

        Under a `MirroredStrategy`, each replica takes a whole batch.
        """
        if isinstance(x, tf.data.Dataset) and isinstance(x.element_spec, dict):
            x = prefetched(x.map(self._checked), 64)
        x = self._whole_batches(x, kwargs, "steps_per_epoch")
        if (validation := kwargs.get("validation_data")) is not None:
            kwargs["validation_data"] = self._whole_batches(validation, kwargs, "validation_steps")
        return super().fit(x, *args, **{"shuffle": False, **kwargs})

    def _whole_batches(self, batches: Any, options: dict[str, Any], steps_key: str) -> Any:
        """Keras would cut each batch up among the replicas, and its pool of negatives with it."""
        strategy = self.distribute_strategy
        if strategy.num_replicas_in_sync == 1 or not isinstance(batches, tf.data.Dataset):
            return batches
        if steps_key not in options:
            options[steps_key] = max(1, len(batches) // strategy.num_replicas_in_sync)
        return strategy.distribute_datasets_from_function(lambda _: batches.repeat())

    def _checked(self, batch: Batch) -> Batch:
        """Refuse ids beyond the tables, which XLA would clamp without a word."""
        entities = [tf.reduce_max(batch[key]) for key in ("heads", "tails", "negatives")]
        largest = [tf.reduce_max(entities), tf.reduce_max(batch["relations"])]
        message = "An id is beyond the members' num_entities or num_relations."
        tf.debugging.assert_less(largest, [self.num_entities, self.num_relations], message)
        return batch

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [self.loss_mean]

    def train_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        gradients = self._gradients
        if self.distribute_strategy.num_replicas_in_sync > 1:
            # The exchange between replicas cannot be compiled, but all that comes before it can.
            gradients = tf.function(gradients, jit_compile=True, autograph=False)
        losses, rows = gradients(batch)
        self.optimizer.apply(rows, self.trainable_weights)
        return self._report(losses, batch)

    def test_step(self, batch: Batch) -> dict[str, tf.Tensor]:
        return self._report(self.fact_losses(batch), batch)

    def _gradients(self, batch: Batch) -> tuple[tf.Tensor, list[tf.IndexedSlices]]:
        with tf.GradientTape() as tape:
            losses = self.fact_losses(batch)
            mean = tf.reduce_mean(losses * batch["weights"])
            share = mean / self.distribute_strategy.num_replicas_in_sync
        return losses, tape.gradient(share, self.trainable_weights)

    def _report(self, losses: tf.Tensor, batch: Batch) -> dict[str, tf.Tensor]:
        self.loss_mean.update_state(losses, sample_weight=batch["weights"])
        return {"loss": self.loss_mean.result()}

    def fact_losses(self, batch: Batch) -> tf.Tensor:
        """The loss of each fact in the batch: [groups, size]."""
        if not isinstance(batch, dict):
            raise ValueError("A committee trains on the data set that `corrupted_batches` returns.")
        # A member that reads the training facts would see the answers, so it sits this out.
        learners = [i for i, member in enumerate(self.members) if isinstance(member, Embedding)]
        views = [self._scores(self.members[i], batch) for i in learners]
        losses = tf.add_n([view.side_loss for view in views])
        sharpness = 1 / self.loss.temperature
        for side, answers in ((TAIL, batch["tails"]), (HEAD, batch["heads"])):
            pairs = [(view.positive[side], view.negatives[side]) for view in views]
            if self.loss.joint:
                say = tf.gather(self.say_of(2 * batch["relations"] + side), learners, axis=1)
                pairs = [tuple(product_of_sigmoids(s, say) for s in zip(*pairs, strict=True))]
            pool = side % batch["negatives"].shape[0]
            is_answer = batch["negatives"][pool][:, None] == answers[..., None]
            correction = batch["corrections"][pool][:, None] if self.loss.corrected else 0.0
            for positive, negatives in pairs:
                negatives = tf.where(is_answer, IGNORED, negatives * sharpness + correction)
                losses += self.loss.call(positive * sharpness, negatives) / 2
        return losses

    def _scores(self, member: Embedding, batch: Batch) -> Scores:
        heads, tails, pools = _gather_once(
            member.entity_vectors, [batch["heads"], batch["tails"], batch["negatives"]]
        )
        pools = tf.unstack(pools)
        sides = (TAIL, HEAD) if member.reciprocal else (TAIL,)
        slots = [2 * batch["relations"] + side for side in sides]
        if predicts_relations := self.relation_loss and isinstance(member, Bilinear):
            if "rival_relations" not in batch:
                raise ValueError("relation_loss needs batches made with `rival_relations`.")
            rival_slots = tf.concat([2 * batch["rival_relations"] + side for side in sides], 0)
            slots.append(rival_slots)
        rows = _gather_once(member.relation_rows, slots)
        positive: list[tf.Tensor] = []
        negatives, side_loss = [], tf.zeros_like(batch["weights"])
        for side, anchors, answers in ((TAIL, heads, tails), (HEAD, tails, heads)):
            relation = rows[side % len(sides)]
            query = member.ask(anchors, relation, side)
            is_new = side in sides  # without reciprocals, both questions score a fact alike
            positive.append(member.paired(query, relation, answers) if is_new else positive[0])
            negatives.append(member.against(query, relation, pools[side % len(pools)]))
            if member.regularization:
                side_loss += member.penalty(anchors)
                if isinstance(member, Bilinear):  # else shrinking entities would grow relations
                    side_loss += member.penalty(relation)[:, None] / 2
            if predicts_relations and is_new:
                rivals = dots(member.relation_query(anchors, answers), rows[-1][None])
                is_own = rival_slots == slots[side][:, None, None]
                loss = softmax_loss(positive[-1], tf.where(is_own, IGNORED, rivals))
                side_loss += self.relation_loss * loss / len(sides)
        return Scores(positive, negatives, side_loss)

    def make_train_function(self, force: bool = False) -> None:
        """Keras would call XLA once for each of the `steps_per_execution`."""
        if self.train_function is not None and not force:
            return
        super().make_train_function(force)
        if not self.jit_compile or self.run_eagerly or self.steps_per_execution == 1:
            return
        steps = partial(run_steps, self.distribute_strategy, self.train_step)

        @tf.function(autograph=False)
        def train_on_stack(batches: tf.data.Iterator) -> tuple[tf.Tensor, dict]:
            count, stack = next_stack(batches, self.steps_per_execution)
            tf.function(steps, jit_compile=True, autograph=False)(count, stack)
            return count, self.get_metrics_result()

        def train_function(batches: Any, one_by_one: Any = self.train_function) -> dict:
            if not isinstance(getattr(batches, "element_spec", None), dict):
                return one_by_one(batches)
            count, logs = train_on_stack(batches)
            if not count:
                raise StopIteration
            return logs

        self.train_function = train_function

    def make_predict_function(self, force: bool = False) -> None:
        # XLA would pass over ids that are out of range, and cannot compile every member.
        trains_under_xla, self.jit_compile = self.jit_compile, False
        super().make_predict_function(force)
        self.jit_compile = trains_under_xla

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        return {"name": self.name, "members": members}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Committee":
        members = [keras.saving.deserialize_keras_object(member) for member in config["members"]]
        return cls(members, name=config["name"])

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_weights)

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        loss = keras.saving.serialize_keras_object(self.loss)
        return config and {**config, "loss": loss, "relation_loss": self.relation_loss}


def _gather_once(gather: Any, ids: list[tf.Tensor]) -> list[tf.Tensor]:
    """Fetch several tensors of ids in one go, so that the table gets one sparse gradient."""
    flat = [tf.reshape(part, [-1]) for part in ids]
    rows = tf.split(gather(tf.concat(flat, 0)), [part.shape[0] for part in flat])
    return [tf.reshape(r, [*part.shape, r.shape[-1]]) for r, part in zip(rows, ids, strict=True)]
