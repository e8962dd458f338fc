"""Run by test_devices.py in a process of its own, since devices are fixed at start-up.

The second CPU stands for a GPU, on which TensorFlow cannot place an int32 variable.
"""

import json
import os

import tensorflow as tf
from conftest import QUICK, world

import kge_keras

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
dtypes = set()


def placed(create, **options):
    value = options["initial_value"]
    value = value() if callable(value) else value
    dtype = tf.convert_to_tensor(value, options.get("dtype")).dtype
    dtypes.add(dtype.name)
    with tf.device("CPU:0" if dtype == tf.int32 else "CPU:1"):
        return create(**options | {"initial_value": value})


with tf.device("CPU:1"), tf.variable_creator_scope(placed):
    run = kge_keras.train(world(), settings=QUICK | {"members.transe.optimizer": "adagrad"})
    run.predict("person 1", "nationality")
found = {
    "dtypes": sorted(dtypes),
    "devices": sorted({weight.value.device[-5:] for weight in run.committee.weights}),
    "mrr": run.metrics["test"]["committee"]["filtered"]["average"]["mrr"],
    "growth": os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH"),
}
print(json.dumps(found))
