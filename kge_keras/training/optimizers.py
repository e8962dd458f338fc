"""Keras optimizers whose work grows with the rows in a batch, not with the table."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


class RowOptimizer(keras.optimizers.Optimizer):
    """Sums the gradients of repeated rows, then has `update_rows` move those rows alone.

    `row_rates` may hold, for each of the first variables, a factor on each row's steps.
    """

    row_rates: Sequence[tf.Tensor | None] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        keras.saving.register_keras_serializable("kge_keras")(cls)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        # int64, since TensorFlow cannot place an int32 variable on a GPU.
        self._state = [
            [self.add_variable(variable.shape[:1], dtype="int64", name=f"position_{i}")]
            + [
                self.add_variable(shape, name=f"{name}_{i}")
                for name, shape in self.state_shapes(variable.shape).items()
            ]
            for i, variable in enumerate(variables)
        ]

    def state_shapes(self, shape: tuple) -> dict[str, tuple]:
        """The state kept for a variable of this shape."""
        raise NotImplementedError

    def update_rows(
        self, gradient: tf.Tensor, state: list[tf.Tensor], learning_rate: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The step to subtract from some rows, and their new state."""
        raise NotImplementedError

    def update_step(self, gradient: Any, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        index = self._get_variable_index(variable)
        position, *state = (part.value for part in self._state[index])
        if not isinstance(gradient, tf.IndexedSlices):
            step, updated = self.update_rows(gradient, state, learning_rate)
            for part, value in zip(state, updated, strict=True):
                part.assign(value)
            variable.assign_sub(step)
            return
        # Each row elects one of its positions in the batch to collect its gradients. Unlike
        # tf.unique, this keeps every shape static and needs no sort.
        rows, count = gradient.indices, tf.size(gradient.indices)
        places = tf.range(count, dtype=tf.int64)
        position.scatter_update(tf.IndexedSlices(places, rows))
        elected = tf.gather(position, rows)
        summed = tf.gather(tf.math.unsorted_segment_sum(gradient.values, elected, count), elected)
        before = [tf.gather(part, rows) for part in state]
        step, updated = self.update_rows(summed, before, learning_rate)
        if index < len(self.row_rates) and self.row_rates[index] is not None:
            step *= _by_row(tf.gather(self.row_rates[index], rows), step)
        # Repeats of a row write the same values.
        for part, value in zip(state, updated, strict=True):
            part.scatter_update(tf.IndexedSlices(value, rows))
        is_elected = _by_row(elected == places, step)
        variable.scatter_add(tf.IndexedSlices(tf.where(is_elected, -step, 0.0), rows))


class LazyAdam(RowOptimizer):
    """Adam on the touched rows alone, as TensorFlow Addons had it.

    The bias correction follows the global step, and other rows keep their moments.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def state_shapes(self, shape: tuple) -> dict[str, tuple]:
        return {"momentum": shape, "velocity": shape}

    def update_rows(
        self, gradient: tf.Tensor, state: list[tf.Tensor], learning_rate: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        momentum = self.beta_1 * state[0] + (1 - self.beta_1) * gradient
        velocity = self.beta_2 * state[1] + (1 - self.beta_2) * tf.square(gradient)
        time = tf.cast(self.iterations + 1, tf.float32)
        rate = learning_rate * tf.sqrt(1 - self.beta_2**time) / (1 - self.beta_1**time)
        return rate * momentum / (tf.sqrt(velocity) + self.epsilon), [momentum, velocity]

    def get_config(self) -> dict[str, Any]:
        own = {"beta_1": self.beta_1, "beta_2": self.beta_2, "epsilon": self.epsilon}
        return {**super().get_config(), **own}


class RowAdagrad(RowOptimizer):
    """Adagrad with one accumulator for each row: the sum of its mean squared gradients."""

    def __init__(self, learning_rate: Any = 0.1, epsilon: float = 1e-10, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.epsilon = epsilon

    def state_shapes(self, shape: tuple) -> dict[str, tuple]:
        return {"accumulator": shape[:1]}

    def update_rows(
        self, gradient: tf.Tensor, state: list[tf.Tensor], learning_rate: tf.Tensor
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        total = state[0] + tf.reduce_mean(tf.square(gradient), list(range(1, len(gradient.shape))))
        rate = learning_rate / (tf.sqrt(total) + self.epsilon)
        return _by_row(rate, gradient) * gradient, [total]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon}


OPTIMIZERS: dict[str, type[RowOptimizer]] = {"adam": LazyAdam, "adagrad": RowAdagrad}


def _by_row(values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return values[(..., *[None] * (len(like.shape) - 1))]
