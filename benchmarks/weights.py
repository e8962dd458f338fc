"""Does a low weight keep wrong facts from doing harm?

python benchmarks/weights.py FOLDER OUT

Adds half as many wrong facts as the train split has, and trains with and without their weights.
The optional members are left out.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from triples import fillers, swap

import kge_keras

graph, out = kge_keras.load_graph(sys.argv[1]), Path(sys.argv[2])
train, valid, test, facts = (
    graph.labelled(own).iloc[:, :3] for own in (graph.train, graph.valid, graph.test, graph.facts)
)
rng = np.random.default_rng(0)
wrong = swap(train.sample(frac=0.5, random_state=0), facts, fillers(train, False), rng)
(data := out / "data").mkdir(parents=True)
splits = {"train": pd.concat([train, wrong.assign(sure=0.1)]), "valid": valid, "test": test}
for name, table in splits.items():
    table.reindex(columns=[*train, "sure"]).to_csv(data / f"{name}.csv", index=False)
for name, columns in (("unweighted", None), ("weighted", "weight=sure")):
    options = {"out": out / name, "export_dir": out / "model", "verbose": False}
    found = kge_keras.train(data, None, {"optional": []}, columns=columns, **options).metrics[
        "test"
    ]
    print(name, *(f"{m} {own['filtered']['average']['mrr']:.3f}" for m, own in found.items()))
