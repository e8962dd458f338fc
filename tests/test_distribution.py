import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

JOB = Path(__file__).with_name("distributed_job.py")


def run_jobs(folder, environments):
    processes = []
    for number, environment in enumerate(environments):
        (home := folder / str(number)).mkdir()
        command = [sys.executable, JOB, folder / f"{number}.json"]
        processes.append(subprocess.Popen(command, cwd=home, env=os.environ | environment))
    try:
        assert [process.wait(400) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{n}.json").read_text()) for n in range(len(processes))]


def check_the_step(found, replicas):
    assert (found["replicas"], found["steps"]) == (2, 1)
    assert found["negatives"][0] != found["negatives"][1]
    assert replicas[0] == replicas[1]
    np.testing.assert_allclose(replicas[0], found["alone"], atol=1e-5)
    assert np.abs(np.subtract(found["alone"], found["before"])).max() > 0.05
    assert set(found["are_rows"]) == {True}


def test_two_devices_take_the_step_of_one(tmp_path):
    (found,) = run_jobs(tmp_path, [{}])
    check_the_step(found, found["weights"])
    for key in ("loss", "val_loss"):
        assert found["losses"][key][-1] < 0.8 * found["losses"][key][0]


def test_two_hosts_take_the_step_of_one_and_only_the_chief_writes(tmp_path, dead_proxy):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{own.getsockname()[1]}" for own in (a, b)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    chief, worker = run_jobs(tmp_path, [{"TF_CONFIG": json.dumps(own)} for own in configs])
    check_the_step(chief, chief["weights"] + worker["weights"])
    assert chief["mrr"] > 0.6
    assert chief["in_step"] == worker["in_step"] == [[[], 0], [[0], 1], [[0, 1], 0]]
    assert [{host for _, host in own["out_of_step"]} for own in (chief, worker)] == [{0}, {1}]
    # Of an odd number of parts the chief has one more, such as two of an audit's three folds.
    assert [2, 1] in np.transpose(
        [chief["parts"][: len(worker["parts"])], worker["parts"]]
    ).tolist()
    assert sorted(path.name for path in (tmp_path / "0").iterdir()) == ["model", "run"]
    assert worker["mrr"] is None and not list((tmp_path / "1").iterdir())
