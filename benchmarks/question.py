"""The median time of one question to a run. It works under release 0.1.0 too.

python benchmarks/question.py RUN...
"""

import sys
import time

import numpy as np

import kge_keras

ASKED = 200

for path in sys.argv[1:]:
    run, times = kge_keras.load(path), []
    graph = run.graph
    for head, relation, _ in np.random.default_rng(0).permutation(graph.test)[:ASKED]:
        start = time.perf_counter()
        run.predict(graph.entities.labels[head], graph.relations.labels[relation])
        times.append(time.perf_counter() - start)
    print(f"{path}: {1000 * np.median(times):.1f} ms", flush=True)
