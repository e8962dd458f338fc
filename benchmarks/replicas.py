"""Compare the final MRR on one device, on two logical devices and on two worker processes.

python benchmarks/replicas.py DATA
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

JOB = """
import sys, tensorflow as tf
data, out, devices = sys.argv[1:]
if devices == "1":
    from kge_keras.cli import main
    sys.exit(main(["train", "--data", data, "--out", out + "/run", "--export-dir", out + "/model"]))
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import kge_keras
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
kge_keras.train(data, out=out + "/run", export_dir=out + "/model", strategy=strategy)
"""


def measure(title, devices, environments):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-c", JOB, sys.argv[1], out, str(devices)]
        jobs = [subprocess.Popen(command, env=os.environ | own, stdout=2) for own in environments]
        if any([job.wait() for job in jobs]):  # noqa: C419 (every job is waited for)
            sys.exit(f"{title} failed")
        metrics = json.loads(Path(out, "run", "metrics.json").read_text())
    print(f"{metrics['test']['committee']['filtered']['average']['mrr']:.4f}  {title}", flush=True)


with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
    cluster = {"worker": [f"127.0.0.1:{own.getsockname()[1]}" for own in (a, b)]}
configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
measure("one device", 1, [{}])
measure("two logical devices", 2, [{}])
measure("two workers", 1, [{"TF_CONFIG": json.dumps(own)} for own in configs])
