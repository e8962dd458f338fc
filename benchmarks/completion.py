"""Time `complete`, and compare its precision with that of one member's raw scores.

python benchmarks/completion.py RUN
"""

import subprocess
import sys
import time

import numpy as np
import pandas as pd

from kge_keras.cli.quiet import import_tensorflow

import_tensorflow()

import tensorflow as tf

from kge_keras import Committee, load
from kge_keras.members import FactIndex
from kge_keras.ranking.scan import Scan, hide
from kge_keras.run.measures import LISTED, Measures
from kge_keras.slots import questions, triples

run = load(sys.argv[1])
graph = run.graph
if run.metrics["folded_in"]:
    sys.exit("This run has trained on its test facts. Use one made from a folder of splits.")

start = time.perf_counter()
command = [sys.executable, "-m", "kge_keras.cli", "complete", run.path, "-k", str(LISTED)]
subprocess.run(command, capture_output=True, check=True)
print(f"complete -k {LISTED}: {time.perf_counter() - start:.0f} s", flush=True)
found = Measures(graph, run.committee).probabilities(run.calibration, np.inf)
print(f"Coverage {found['coverage']:.3f}; {found['completion']}", flush=True)

member = next(own for own in run.committee.members if own.name == "complex")
given = np.concatenate([graph.train, graph.valid])
known = FactIndex.of(given, len(graph.entities), len(graph.relations))


def best_answers(block, width):
    return tf.math.top_k(hide(block.members[0], known.pairs(block.anchors, block.slots)), width[0])


# A triple answers two questions, so the top k come from the 2k questions with the best answers.
scan, asked = Scan(Committee([member]), best_answers), np.unique(questions(given)[:, :2], axis=0)
asked = asked[np.argsort(-scan(np.insert(asked, 2, 1, axis=1))[0][:, 0])[: 2 * LISTED]]
width = min(LISTED, len(graph.entities))
scores, ids = scan(np.insert(asked, 2, width, axis=1))
listed = pd.DataFrame(triples(*np.repeat(asked, width, axis=0).T, ids.ravel()))
listed = listed.iloc[np.argsort(-scores.ravel())].drop_duplicates().head(LISTED)
print(
    f"By ComplEx's raw score: precision {len(listed.merge(pd.DataFrame(graph.test))) / LISTED:.3f}"
)
