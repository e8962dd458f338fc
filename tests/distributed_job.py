"""Run by test_distribution.py in a process of its own, since devices are fixed at start-up."""

import json
import os
import sys

import numpy as np
import tensorflow as tf

if "TF_CONFIG" not in os.environ:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

from conftest import QUICK, world
from oracles import random_facts

import kge_keras
from kge_keras import Committee, ComplEx, LazyAdam, TransR, corrupted_batches
from kge_keras.model import sharing
from kge_keras.recipes import Stage
from kge_keras.training.distribution import default_strategy
from kge_keras.training.loop import Trainer

on_hosts = "TF_CONFIG" in os.environ
strategy = default_strategy() if on_hosts else tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
found = {"replicas": strategy.num_replicas_in_sync}


def committee():
    return Committee([TransR(40, 3, 4, seed=1), ComplEx(40, 3, 4, seed=2)])


def flat(weights):
    return np.concatenate([np.ravel(weight) for weight in weights]).tolist()


# One step, and the same step on one device with the replicas' batches joined.
facts = random_facts(0, 40, 3, 64)[:60]
stage = Stage(batch_size=60, pool="fact", negatives=5, loss="likelihood", optimizer="adagrad")
trainer = Trainer(committee(), facts, 40, stage, 0, strategy)
_, stack = next(iter(trainer.sampler.multi_batches(tf.data.Dataset.range(1))))
found["negatives"] = [part.numpy().tolist() for part in stack["negatives"]]
found["steps"], found["before"] = trainer.sampler.steps, flat(committee().trainable_weights)
found["are_rows"], update_step = [], trainer.committee.optimizer.update_step


def watched(gradient, *rest):
    """Notes whether what the replicas exchanged is still some rows, and not a whole table."""
    found["are_rows"].append(isinstance(gradient, tf.IndexedSlices))
    update_step(gradient, *rest)


trainer.committee.optimizer.update_step = watched
trainer.epoch()
copies = [strategy.experimental_local_results(w.value) for w in trainer.committee.trainable_weights]
found["weights"] = [flat(own) for own in zip(*copies, strict=True)]
alone = Trainer(committee(), facts, 40, stage).committee
axes = {"negatives": 1, "corrections": 1}
alone.train_step({k: tf.concat(tf.unstack(v), axes.get(k, 0)) for k, v in stack.items()})
found["alone"] = flat(alone.trainable_weights)

if on_hosts:
    options = {"out": "run", "export_dir": "model", "verbose": False}
    settings = QUICK | {"members": "complex", "audit.max_facts": 1000, "optional": []}
    threaded, found["parts"] = sharing._threaded, []

    def counted(work, parts, at_once):
        found["parts"] += [len(parts)] * bool(sharing._cluster.get())
        return threaded(work, parts, at_once)

    sharing._threaded = counted
    run = kge_keras.train(world(), settings=settings, **options)
    sharing._threaded = threaded
    host = json.loads(os.environ["TF_CONFIG"])["task"]["index"]

    def doers(parts):
        return [
            [own.tolist() for own in done]
            for done in sharing.shared(lambda part: [part, np.int8(host)], parts)
        ]

    with sharing.sharing(strategy):
        found["in_step"] = doers([np.arange(n) for n in range(3)])
        found["out_of_step"] = doers([np.arange(1 + host), np.arange(1)])
    found["mrr"] = run and run.metrics["test"]["committee"]["filtered"]["average"]["mrr"]
else:
    with strategy.scope():
        model = committee()
        model.compile(LazyAdam(0.05))
    batches = corrupted_batches(facts, 40, batch_size=16, group_size=2)
    found["losses"] = model.fit(batches, validation_data=batches, epochs=8, verbose=0).history
with open(sys.argv[1], "w") as file:
    json.dump(found, file)
