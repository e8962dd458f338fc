"""Compare an update by 5% new facts with training from scratch.

python benchmarks/update.py DATA OUT
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from kge_keras.graph import load_graph

data, out = sys.argv[1], Path(sys.argv[2])
graph, rng = load_graph(data), np.random.default_rng(0)

# The earlier graph lacks 1% of the entities, from the smaller half, and then random facts.
degree = np.bincount(graph.train[:, ::2].ravel(), minlength=len(graph.entities))
later = rng.permutation(np.flatnonzero(degree <= np.median(degree)))[: len(degree) // 100]
(out / "earlier").mkdir(parents=True)
for split in ("train", "valid", "test"):
    facts = rng.permutation(getattr(graph, split))
    facts = facts[~np.isin(facts[:, ::2], later).any(axis=1)][: round(len(facts) / 1.05)]
    vocabularies = graph.entities, graph.relations, graph.entities
    table = pd.DataFrame(
        [own.labels[ids] for own, ids in zip(vocabularies, facts.T, strict=True)]
    ).T
    table.to_csv(out / "earlier" / f"{split}.tsv", sep="\t", header=False, index=False)


def train(name, *options):
    command = [sys.executable, "-m", "kge_keras.cli", "train", *options, "--out", out / name]
    start = time.perf_counter()
    subprocess.run(
        [*command, "--export-dir", out / "models"], stdout=subprocess.DEVNULL, check=True
    )
    took, metrics = (
        time.perf_counter() - start,
        json.loads((out / name / "metrics.json").read_text()),
    )
    mrr = metrics["test"]["committee"]["filtered"]["average"]["mrr"]
    print(f"{name}: {took:.0f} s, filtered test MRR {mrr:.4f}", flush=True)


train("scratch", "--data", data)
train("before", "--data", out / "earlier")
train("update", "--data", data, "--from", out / "before")
