"""Time a training epoch and filtered evaluation beside PyKEEN, and compare the two evaluators.

python benchmarks/speed.py --peer-python PATH [--data wn18]
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from kge_keras.cli.quiet import import_tensorflow

import_tensorflow()

from kge_keras import Committee, corrupted_batches, load_graph
from kge_keras.members import SCORERS, FactIndex
from kge_keras.ranking.evaluation import Evaluator, summarize
from kge_keras.recipes import Stage
from kge_keras.training.loop import Trainer

DIMS = {"TransE": 50, "TransR": 50, "DistMult": 100, "ComplEx": 100}
BATCH, NEGATIVES, COMPARED = 512, 16, 300


def seconds(work, repeats):
    """The best of several runs, after one that compiles."""
    work()
    moments = [time.perf_counter()]
    for _ in range(repeats):
        work()
        moments.append(time.perf_counter())
    return np.diff(moments).min()


def ours(graph, name):
    sizes = len(graph.entities), len(graph.relations)
    member = SCORERS[name.lower()](*sizes, DIMS[name], seed=0)
    committee, sampling = (
        Committee([member]),
        {"batch_size": BATCH, "negatives": NEGATIVES, "group_size": 32},
    )
    trainer = Trainer(committee, graph.train, sizes[0], Stage(loss="margin", **sampling))
    batches = corrupted_batches(graph.train, sizes[0], **sampling)
    evaluator = Evaluator(committee, FactIndex.of(graph.facts, *sizes), [member.name])
    return {
        "epoch": seconds(trainer.epoch, 5),
        "fit": seconds(lambda: committee.fit(batches, epochs=3, verbose=0), 1) / 3,
        "questions": 2 * len(graph.test) / seconds(lambda: evaluator.ranks(graph.test), 2),
        "weights": member.get_weights(),
        "metrics": summarize(evaluator.ranks(graph.test[:COMPARED]))[member.name]["filtered"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="wn18")
    parser.add_argument("--peer-python", required=True, help="an interpreter that has PyKEEN")
    options = parser.parse_args()
    graph = load_graph(options.data)
    own = {name: ours(graph, name) for name in DIMS}
    with tempfile.TemporaryDirectory() as folder:
        entities, relations = own["ComplEx"]["weights"]
        arrays = {"train": graph.train, "known": graph.facts, "test": graph.test[:COMPARED]}
        np.savez(path := Path(folder, "work.npz"), entities=entities, relations=relations, **arrays)
        side = Path(__file__).with_name("pykeen_side.py")
        command = [options.peer_python, "-W", "ignore", side, path, json.dumps(DIMS), str(BATCH)]
        peer = json.loads(subprocess.check_output(command))

    rows = []
    for name in DIMS:
        a, b = own[name], peer[name]
        best = min(b["epoch"].values())
        rows.append([name, a["epoch"], a["fit"], *b["epoch"].values(), best / a["epoch"]])
        rows[-1] += [a["questions"], b["questions"], a["questions"] / b["questions"]]
    titles = ["", "epoch s", "by fit", *(f"PyKEEN {key}" for key in b["epoch"]), "ratio to best"]
    print(tabulate(rows, [*titles, "questions/s", "PyKEEN", "ratio"], floatfmt=".3f"))
    print(f"\nBoth evaluators on our ComplEx, {COMPARED} test facts, filtered:")
    rows = [
        [side, key, own["ComplEx"]["metrics"][side][key], value]
        for side, found in peer["metrics"].items()
        for key, value in found.items()
    ]
    print(tabulate(rows, ["", "", "ours", "PyKEEN"], floatfmt=".6f"))


if __name__ == "__main__":
    main()
