"""Our compiled steps, as gpu.py wrote them, run by JAX's XLA; and PyKEEN on the same device."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.extend
import numpy as np
from common import PAPER, checked_rows, run, seeded_table, timings

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyKEEN needs memory too
jax.config.update("jax_enable_x64", True)
backend = jax.extend.backend.get_backend()


class Steps:
    """A program's parameters are a count, the batches and the variables, which it updates."""

    def __init__(self, file):
        self.stored = stored = dict(np.load(file))
        text = str(stored["program"])
        self.program = backend.compile_and_load(text, backend.devices()[:1])
        self.batches, self.first = (
            [array for name, array in stored.items() if name.startswith(kind)]
            for kind in ("batch_", "state_")
        )
        self.table = int(stored["table"])
        self.first[self.table] = seeded_table(self.first[self.table].shape, stored["scale"])
        aliases = re.findall(r"parameter_number = (\d+) : i64}, output_index = \D+64: (\d+)", text)
        self.updated = {int(at) - 1 - len(self.batches): int(result) for at, result in aliases}

    def restart(self):
        self.state = [jax.numpy.array(array) for array in self.first]

    def __call__(self, count):
        """As in the real loop, the batches come from the host and the loss goes back to it."""
        given = jax.device_put([np.int64(count), *self.batches])
        results = self.program.execute([*given, *self.state])
        for at, result in self.updated.items():
            self.state[at] = results[result]
        return float(results[0])

    def checked(self):
        self.restart()
        return self(self.stored["checked"]), checked_rows(np.asarray(self.state[self.table]))


def measure(file):
    steps = Steps(file)
    stored, (loss, rows) = steps.stored, steps.checked()
    moved = stored["rows"] - checked_rows(steps.first[steps.table])
    repeats = np.array_equal(rows, steps.checked()[1])
    call = np.median(timings(lambda: steps(stored["count"]), 7))
    epoch = call / stored["count"] * stored["steps"]
    return {
        "seconds an epoch": epoch,
        "seconds in all": epoch * stored["epochs"],
        "error of the loss": abs(loss / stored["loss"] - 1),
        "error of the update": np.linalg.norm(rows - stored["rows"]) / np.linalg.norm(moved),
        "repeats exactly": repeats,
    }


def compare(only="*"):
    print(backend.devices()[0].device_kind)
    for file in sorted(Path().glob(f"{only} *.npz")):
        found = (f"{name} {value:.3g}" for name, value in measure(file).items())
        print(f"{file.stem}: {', '.join(found)}", flush=True)
    device = "cpu" if backend.platform == "cpu" else "cuda"
    options = json.dumps({"members": PAPER, "negatives": 32, "device": device})
    for task in ("epoch", "bare_epoch"):
        script = Path(__file__).with_name("pykeen_side.py")
        subprocess.run([sys.executable, script, task, options], check=True)


run(globals())
