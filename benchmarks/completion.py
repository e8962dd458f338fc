"""Time `complete`, and compare its precision with that of one member's raw scores.

python benchmarks/completion.py RUN
"""

import subprocess
import sys
import time

import numpy as np
import pandas as pd

from kge_keras import load, top_triples
from kge_keras.run.learning import search_bound
from kge_keras.run.measures import LISTED, Measures

run = load(sys.argv[1])
graph = run.graph
if run.metrics["folded_in"]:
    sys.exit("This run has trained on its test facts. Use one made from a folder of splits.")

start = time.perf_counter()
command = [sys.executable, "-m", "kge_keras.cli", "complete", run.path, "-k", str(LISTED)]
subprocess.run(command, capture_output=True, check=True)
print(f"complete -k {LISTED}: {time.perf_counter() - start:.0f} s", flush=True)
measures = Measures(graph, run.committee)
for bound in (np.inf, search_bound(graph, run.index)):
    found = measures.probabilities(run.calibration, bound, run.index)
    print(f"Coverage {found['coverage']:.3f}; {found['completion']}", flush=True)

member = next(own for own in run.committee.members if own.name == "complex")
given = np.concatenate([graph.train, graph.valid])
listed = top_triples(member, LISTED, given).drop(columns="score").set_axis(range(3), axis=1)
hits = len(listed.merge(pd.DataFrame(graph.test)))
print(f"By ComplEx's raw score: precision {hits / LISTED:.3f}")
