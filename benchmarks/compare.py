"""Run kge_keras and its peers in turn on the same work, and print the ratios.

python benchmarks/compare.py [WORK ...] [--data FOLDER]

Each peer is installed into .peers/NAME, the first time.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np
from sides.common import PAPER
from tabulate import tabulate

from kge_keras.graph import load_graph

HERE = Path(__file__).resolve().parent
PEERS = {
    "pykeen": ["pykeen"],
    "torchkge": ["torchkge"],
    "ampligraph": ["ampligraph"],
    "biggraph": ["torchbiggraph", "setuptools<81"],
}
GOAL = 0.70
# For each side, the quickest way to the goal that a search on validation facts found.
LEARNING = {
    "our": {
        **{"dim": 128, "epochs": 8, "batch_size": 2048, "group_size": 4, "regularization": 0.003},
        **{"negatives": 512, "by_frequency": 0.5},
        **{"optimizer": "adam", "learning_rate": 0.03, "decay": True},
    },
    "biggraph": {
        **{"dim": 200, "num_epochs": 9, "batch_size": 1024, "lr": 0.3},
        **{"num_uniform_negs": 256, "num_batch_negs": 256},
    },
}


class Bench:
    """Runs the sides on graphs that it writes, as ids, into a scratch folder."""

    def __init__(self, scratch, data):
        self.scratch, self.data = scratch, data

    def run(self, side, graph, task, **options):
        python, folder = self._python(side), self._folder(graph)
        script = HERE / "sides" / f"{side}_side.py"
        self.started = time.time()
        command = [python, script, task, json.dumps(options)]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{script.name} failed in {task}:\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    def each(self, sides, *task, **options):
        return {way: own for s in sides for way, own in self.run(s, *task, **options).items()}

    def _python(self, side):
        if side == "our":
            return sys.executable
        python = HERE.parent / ".peers" / side / "bin" / "python"
        if not (installed := python.with_name(".installed")).exists():
            venv.create(python.parents[1], with_pip=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[side]], check=True)
            installed.touch()
        return python

    def _folder(self, name):
        if not (folder := self.scratch / name).exists():
            folder.mkdir()
            graph = load_graph(self.data / name if self.data else name)
            splits = {part: getattr(graph, part) for part in ("train", "valid", "test")}
            np.savez(folder / "graph.npz", **splits)
            for part, facts in splits.items():
                np.savetxt(folder / f"{part}.tsv", facts, "%d", "\t")
        return folder


def show(title, seconds, scale=1):
    """Each way's time and, in brackets, how many times as long it takes as the first way."""
    first = next(iter(seconds.values()))

    def cell(own, key):
        digits = np.format_float_positional(scale * own[key], 3, fractional=False, trim="-")
        return f"{digits} ({own[key] / first[key]:.1f}×)"

    rows = [
        [way, *(cell(own, k) if k in own else "" for k in first)] for way, own in seconds.items()
    ]
    print(f"\n{title}\n{tabulate(rows, ['', *first], 'github')}", flush=True)


def epoch(bench):
    # BigGraph shares its negatives as we do, so fewer would not make it faster.
    for negatives, sides in ((32, PEERS), (1, [peer for peer in PEERS if peer != "biggraph"])):
        found = bench.each(["our", *sides], "wn18", "epoch", members=PAPER, negatives=negatives)
        show(f"Seconds for a WN18 epoch, with negatives for each fact: {negatives}", found)


def softmax(bench):
    for size in (1024, 4096):
        options = {"dim": 100, "negatives": 512, "batch_size": size}
        found = bench.each(["our", "biggraph"], "fb15k-237", "softmax_epoch", **options)
        show(f"Seconds for an FB15k-237 epoch, softmax over 512 a side, batches of {size}", found)


def learning(bench):
    found = {}
    for name, side in (("ours", "our"), ("BigGraph", "biggraph")):
        (read, *ended), files = bench.run(side, "fb15k", "learn", **LEARNING[side])
        ended = ended[-4:]  # ranking 100,000 questions after every epoch would take long
        started, mrr = bench.started, np.array(bench.run("our", "fb15k", "mrr", files=files[-4:]))
        if not mrr[0] < GOAL <= mrr.max():
            sys.exit(f"{name} did not pass the goal in its last epochs: {mrr.round(3)}")
        first = np.argmax(mrr >= GOAL)
        found[f"{name}: {mrr[first]:.3f} in epoch {len(files) - 3 + first}"] = {
            "from the start of Python": ended[first] - started,
            "once the facts are read": ended[first] - read,
        }
    show(f"Seconds to a filtered validation MRR of {GOAL} on FB15k, with ComplEx", found)


def ranking(bench):
    found = bench.each(
        ["our", "pykeen", "torchkge", "ampligraph"], "wn18", "ranking", members=PAPER
    )
    show("Microseconds a question in filtered ranking on WN18", found, 1e6)
    found = bench.each(["our", "pykeen"], "wn18", "metrics", weights="complex.npz", count=300)
    rows = [{"": side} | own for side, own in found.items()]
    print(f"\nBoth evaluators on one model\n{tabulate(rows, 'keys', 'github', floatfmt='.6g')}")


def question(bench):
    found = bench.each(["our", "pykeen"], "wn18", "question", members=PAPER)
    show("Milliseconds for one top-10 question on WN18, the median", found, 1e3)


def top_triples(bench):
    found = bench.each(["our", "pykeen"], "codex-s", "top_triples", k=1000)
    show("Seconds for the top 1,000 raw scores over all pairs of CoDEx-S", found)


def main():
    works = {w.__name__: w for w in (epoch, softmax, learning, ranking, question, top_triples)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(works)}")
    parser.add_argument("--data", type=Path, help="holds wn18 and the rest; else they download")
    options = parser.parse_args()
    if unknown := set(options.works) - set(works):
        parser.error(f"unknown work: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.works or works:
            works[name](Bench(Path(scratch), options.data))


if __name__ == "__main__":
    main()
