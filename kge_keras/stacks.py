"""Training on many batches in one compiled call, since a call costs as much as a small step."""

from collections.abc import Callable

import tensorflow as tf

Stack = dict[str, tf.Tensor]  # batches along a first axis, with padding after the real ones


def run_steps(
    strategy: tf.distribute.Strategy, train_step: Callable, count: tf.Tensor, stack: Stack
) -> None:
    """Take `count` steps. In each, every replica takes the next batch."""

    def replica_step(index: tf.Tensor) -> None:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        place = tf.cast(index, tf.int32) * strategy.num_replicas_in_sync + replica
        train_step({name: part[place] for name, part in stack.items()})

    def step(index: tf.Tensor) -> list[tf.Tensor]:
        strategy.run(replica_step, (index,))
        return [index + 1]

    tf.while_loop(lambda index: index < count, step, [tf.zeros_like(count)], parallel_iterations=1)


def next_stack(batches: tf.data.Iterator, size: int) -> tuple[tf.Tensor, Stack]:
    """How many batches there were, up to `size`, and those batches."""

    def take(count: tf.Tensor, parts: dict, _: tf.Tensor) -> tuple:
        batch = batches.get_next_as_optional()

        def written() -> tuple:
            own = batch.get_value()
            return count + 1, {k: part.write(count, own[k]) for k, part in parts.items()}, True

        return tf.cond(batch.has_value(), written, lambda: (count, parts, False))

    empty = {
        name: tf.TensorArray(spec.dtype, size, element_shape=spec.shape)
        for name, spec in batches.element_spec.items()
    }
    count, parts, _ = tf.while_loop(
        lambda count, _, has_more: has_more & (count < size), take, (0, empty, True)
    )
    return count, {name: part.stack() for name, part in parts.items()}
