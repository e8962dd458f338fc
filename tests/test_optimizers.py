import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from kge_keras import LazyAdam, RowAdagrad

REFERENCE = json.loads((Path(__file__).parent / "data" / "lazy_adam.json").read_text())


def tables_after_each_step(optimizer, xla):
    table = keras.Variable(np.float32(REFERENCE["table"]))
    optimizer.build([table])

    @tf.function(jit_compile=xla)
    def apply(gradients, rows):
        optimizer.apply([tf.IndexedSlices(gradients, rows)], [table])

    for step in REFERENCE["steps"]:
        apply(tf.constant(step["gradients"]), tf.constant(step["rows"]))
        yield step, table.numpy()


@pytest.mark.parametrize("xla", [False, True])
def test_lazy_adam_matches_tensorflow_addons(xla):
    options = {key: REFERENCE[key] for key in ("learning_rate", "beta_1", "beta_2", "epsilon")}
    for step, table in tables_after_each_step(LazyAdam(**options), xla):
        np.testing.assert_allclose(table, step["table_after"], atol=1e-6)


@pytest.mark.parametrize("xla", [False, True])
def test_row_adagrad_sums_repeats_and_keeps_one_accumulator_a_row(xla):
    expected = np.array(REFERENCE["table"])
    accumulator = np.zeros((len(expected), 1))
    for step, table in tables_after_each_step(RowAdagrad(0.3), xla):
        gradient = np.zeros_like(expected)
        np.add.at(gradient, step["rows"], step["gradients"])
        accumulator += (gradient**2).mean(1, keepdims=True)
        expected -= 0.3 * gradient / (np.sqrt(accumulator) + 1e-10)
        np.testing.assert_allclose(table, expected, atol=1e-6)


def test_lazy_adam_is_adam_on_a_dense_gradient():
    ours, theirs = keras.Variable(np.ones(3, "float32")), keras.Variable(np.ones(3, "float32"))
    lazy, adam = LazyAdam(0.1), keras.optimizers.Adam(0.1)
    for gradient in np.random.default_rng(0).normal(size=(4, 3)).astype("float32"):
        lazy.apply([tf.constant(gradient)], [ours])
        adam.apply([tf.constant(gradient)], [theirs])
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-6)
