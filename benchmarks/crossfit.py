"""Does it matter that the calibration reuses the facts that fitted the members' weights?

python benchmarks/crossfit.py RUN

The weights are fitted on one half of the validation facts, and the calibration on the same half or
on the other. Both are measured on the test facts, and the halves then change places.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from kge_keras import load
from kge_keras.run.measures import Measures
from kge_keras.run.stages import Stages
from kge_keras.tasks.calibration import calibrate
from kge_keras.training.monitor import Monitor

run = load(sys.argv[1])
if run.metrics["folded_in"]:
    sys.exit("This run has trained on its held-out facts. Use one made from a folder of splits.")
halves = np.array_split(np.random.default_rng(0).permutation(run.graph.valid), 2)
graphs, rows = [replace(run.graph, valid=half) for half in halves], []
for weighed in graphs:
    committee = Stages(weighed, run.recipe, Monitor()).weighed(run.committee.members)
    for graph in graphs:
        calibration = calibrate(committee, graph)
        found = Measures(run.graph, committee).probabilities(calibration, 10**8)
        figures = found["classification"] | found["completion"]
        rows.append(figures | {"calibrated on": "the same" if graph is weighed else "the other"})
shown = ["accuracy", "expected_calibration_error", "mean_probability", "precision"]
print(pd.DataFrame(rows).groupby("calibrated on")[shown].mean().round(3).to_string())
