"""Training on many batches in one compiled call, since a call costs as much as a small step."""

from typing import Any

import tensorflow as tf

from kge_keras.model.tracing import compiled

MultiBatch = dict[str, tf.Tensor]  # batches along a first axis, with padding after the real ones


class MultiStep:
    """Takes `count` of a model's steps, and gives its mean loss so far. Each replica takes the
    next batch. Both `fit` and a run's own loop train through this."""

    def __init__(self, model: Any, strategy: tf.distribute.Strategy, jit: bool = True) -> None:
        self.model, self.strategy = model, strategy
        # The exchange between replicas cannot be compiled.
        self._graph = compiled(self.steps, jit and strategy.num_replicas_in_sync == 1)

    def __call__(self, count: tf.Tensor, batches: MultiBatch) -> tf.Tensor:
        return self._graph(count, batches)

    def steps(self, count: tf.Tensor, batches: MultiBatch) -> tf.Tensor:
        def replica_step(index: tf.Tensor) -> None:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            place = tf.cast(index, tf.int32) * self.strategy.num_replicas_in_sync + replica
            self.model.train_step({name: part[place] for name, part in batches.items()})

        def step(index: tf.Tensor) -> list[tf.Tensor]:
            self.strategy.run(replica_step, (index,))
            return [index + 1]

        tf.while_loop(lambda i: i < count, step, [tf.zeros_like(count)], parallel_iterations=1)
        return self.model.loss_mean.result()


def next_batches(batches: tf.data.Iterator, size: int) -> tuple[tf.Tensor, MultiBatch]:
    """How many batches there were, up to `size`, and those batches."""

    def take(count: tf.Tensor, parts: dict, _: tf.Tensor) -> tuple:
        batch = batches.get_next_as_optional()

        def written() -> tuple:
            own = batch.get_value()
            return count + 1, {k: part.write(count, own[k]) for k, part in parts.items()}, True

        return tf.cond(batch.has_value(), written, lambda: (count, parts, False))

    specs = batches.element_spec.items()
    empty = {key: tf.TensorArray(own.dtype, size, element_shape=own.shape) for key, own in specs}
    count, parts, _ = tf.while_loop(lambda n, _, more: more & (n < size), take, (0, empty, True))
    return count, {name: part.stack() for name, part in parts.items()}


def prefetched(dataset: tf.data.Dataset, elements: int = 2) -> tf.data.Dataset:
    """Prefetch, without autotuning: dropping an iterator waits for the autotuner's sleep to end."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.prefetch(elements).with_options(options)
