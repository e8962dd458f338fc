"""Keras's `fit`, made to work on batches of facts with their negatives."""

from typing import Any

import keras
import tensorflow as tf

from kge_keras.model.losses import LOSSES, CorruptionLoss
from kge_keras.model.member import Batch
from kge_keras.model.multistep import MultiStep, next_batches, prefetched


class Trainable(keras.Model):
    """Trains a model that states `fact_losses`, and knows nothing of what it is made of."""

    jit_compile: bool
    train_function: Any

    def __init__(self, num_entities: int, num_relations: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_entities, self.num_relations = num_entities, num_relations
        self.relation_loss, self.loss_mean = 0.0, keras.metrics.Mean(name="loss")

    def fact_losses(self, batch: Batch) -> tf.Tensor:
        """The loss of each fact in the batch: [groups, size]."""
        raise NotImplementedError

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
        is_whole = not args and kwargs.get("steps_per_epoch") is None
        if hasattr(x, "in_calls") and is_whole and self._takes_many_steps:
            kwargs["steps_per_epoch"] = len(x)
            x = x.in_calls(self.steps_per_execution)
            x = x.map(lambda count, several: (count, self._checked(several)))
        elif isinstance(x, tf.data.Dataset) and isinstance(x.element_spec, dict):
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

    @property
    def _takes_many_steps(self) -> bool:
        return (
            self.compiled
            and self.jit_compile
            and not self.run_eagerly
            and self.steps_per_execution > 1
        )

    def make_train_function(self, force: bool = False) -> None:
        """Keras would call XLA once for each of the `steps_per_execution`."""
        if self.train_function is not None and not force:
            return
        super().make_train_function(force)
        if not self._takes_many_steps:
            return
        steps, one_by_one = MultiStep(self, self.distribute_strategy), self.train_function

        @tf.function(autograph=False)
        def train_on_next(batches: tf.data.Iterator) -> tuple[tf.Tensor, tf.Tensor]:
            count, several = next_batches(batches, self.steps_per_execution)
            return count, steps(count, several)

        def train_function(batches: Any) -> dict:
            spec = getattr(batches, "element_spec", None)
            if isinstance(spec, tuple) and isinstance(spec[-1], dict):
                return {"loss": steps(*next(batches))}
            if not isinstance(spec, dict):
                return one_by_one(batches)
            count, loss = train_on_next(batches)
            if not count:
                raise StopIteration
            return {"loss": loss}

        self.train_function = train_function

    def make_predict_function(self, force: bool = False) -> None:
        # XLA would pass over ids that are out of range, and cannot compile every member.
        trains_under_xla, self.jit_compile = self.jit_compile, False
        super().make_predict_function(force)
        self.jit_compile = trains_under_xla

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_weights)

    def get_compile_config(self) -> dict[str, Any]:
        config = super().get_compile_config()
        loss = keras.saving.serialize_keras_object(self.loss)
        return config and {**config, "loss": loss, "relation_loss": self.relation_loss}
