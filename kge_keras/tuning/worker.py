"""One process of a parallel search: KerasTuner's variables tell whether it is the oracle."""

import json
import os
import sys
import threading
from pathlib import Path

from kge_keras.run.startup import import_tensorflow

import_tensorflow()

from kge_keras.graph import Graph
from kge_keras.tuning.hypermodel import CommitteeHyperModel
from kge_keras.tuning.tuner import make_tuner


def end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    job = json.loads(sys.argv[1])
    out = Path(job["out"])
    model = CommitteeHyperModel(Graph.load(out / "job"), out / "job" / "recipe.toml", job["space"])
    make_tuner(model, out, job["method"], job["trials"], job["deadline"]).search()
