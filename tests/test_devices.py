"""What can be checked of training on a GPU, without one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from oracles import FORMULAS, random_facts
from tensorflow.python.framework import kernels

from kge_keras import Committee
from kge_keras.model.member import SCORERS
from kge_keras.recipes import Stage
from kge_keras.training import devices
from kge_keras.training.loop import Trainer

JOB = Path(__file__).with_name("second_device_job.py")


def has_kernel(node, device):
    def accepts(constraint):
        given = node.attr[constraint.name]
        return set(given.list.type or [given.type]) <= set(constraint.allowed_values.list.type)

    return any(
        kernel.device_type in (device, "DEFAULT") and all(map(accepts, kernel.constraint))
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def nodes_without_a_kernel(function, *arguments):
    graph = tf.function(function, autograph=False).get_concrete_function(*arguments).graph
    graph = graph.as_graph_def()
    nodes = [*graph.node, *(node for own in graph.library.function for node in own.node_def)]
    return {node.op for node in nodes if node.op != "Placeholder" and not has_kernel(node, "GPU")}


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build has no GPU kernels")
@pytest.mark.parametrize(
    ("optimizer", "loss"), [("adam", "softmax"), ("adagrad", "likelihood"), ("adam", "adversarial")]
)
def test_every_op_of_the_train_step_has_a_gpu_kernel(optimizer, loss):
    options = {"reciprocal": loss == "softmax", "regularization": 0.1, "regularizer": "n3"}
    committee = Committee([scorer(20, 3, 4, **options) for scorer in map(SCORERS.get, FORMULAS)])
    stage = Stage(optimizer=optimizer, loss=loss, decay=True, relation_loss=1, rival_relations=2)
    trainer = Trainer(committee, random_facts(0, 20, 3, 50), 20, stage)
    stack = next(iter(trainer.sampler.multi_batches(tf.data.Dataset.range(1))))
    assert not nodes_without_a_kernel(trainer._steps.steps, *stack)

    ids = tf.Variable([1, 2], dtype=tf.int32)
    assert "ResourceGather" in nodes_without_a_kernel(lambda: tf.gather(ids, [0]))


def test_a_whole_run_has_no_int32_variable_and_works_on_a_second_device(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "TF_FORCE_GPU_ALLOW_GROWTH"}
    done = subprocess.run([sys.executable, JOB], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = json.loads(done.stdout)
    assert "int32" not in found["dtypes"] and {"int64", "float32"} <= set(found["dtypes"])
    assert found["devices"] == ["CPU:1"] and b"Training on CPU:1." in done.stderr
    assert found["mrr"] > 0.6 and found["growth"] == "true"


def test_a_gpu_that_cannot_be_used_is_reported_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(devices, "PROBE", "print('W0 gpu.cc:9] Cannot dlopen some GPU libraries.')")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(devices.VISIBLE, raising=False)
    strategy = tf.distribute.get_strategy()
    assert len(devices.describe_devices(strategy)) == 1
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4 (UUID: 1)'")
    program.chmod(0o755)
    warning = devices.describe_devices(strategy)[1]
    assert "cannot use this machine's NVIDIA L4." in warning and "Cannot dlopen" in warning
    monkeypatch.setenv(devices.VISIBLE, "-1")
    assert len(devices.describe_devices(strategy)) == 1


@pytest.mark.parametrize(
    ("count", "visible", "expected"),
    [(0, None, [None] * 3), (4, None, ["0", "1", "2"]), (2, "5,GPU-a", ["5", "GPU-a", "5"])],
)
def test_tuning_workers_get_a_gpu_each(monkeypatch, count, visible, expected):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind] * count)
    monkeypatch.setattr(os, "environ", {devices.VISIBLE: visible} if visible else {})
    assert [own.get(devices.VISIBLE) for own in devices.one_gpu_each(3)] == expected
