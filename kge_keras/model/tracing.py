"""Graphs that are traced by hand, so that TensorFlow has no retracing to warn of."""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

Traced: TypeAlias = tf.types.experimental.ConcreteFunction


def traced(function: Callable, *inputs: tuple | tf.TensorSpec) -> Traced:
    """The graph of a function. A bare shape stands for a tensor of ids."""
    specs = [s if isinstance(s, tf.TensorSpec) else tf.TensorSpec(s, tf.int32) for s in inputs]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def compiled(function: Callable, jit: bool = True) -> Callable:
    """The function as a graph, under XLA if `jit`, unless it is called with `xla=False`.

    It is traced and compiled once for each shape, however many graphs call it.
    """
    # Even False would leave a mark of XLA in an export.
    graphs = [tf.function(function, jit_compile=on, autograph=False) for on in (None, jit or None)]

    def call(*arguments: Any, xla: bool = True) -> Any:
        return graphs[xla].get_concrete_function(*arguments)(*arguments)

    return call
