"""What the sides of compare.py share. Each runs in its own environment, in the graph's folder:

python SIDE.py TASK '{"option": ...}'

A task gives a figure for each way of doing it, which is printed as a line of JSON.
"""

import json
import sys
import time

import numpy as np

BATCH = 512
PAPER = {"TransE": 50, "TransR": 50, "DistMult": 100, "ComplEx": 100}
SLICE = 10  # the slowest sides train on one fact in so many, and their time is scaled up


def graph():
    """Rows of ids in train, valid, test and known, and the sizes (entities, relations)."""
    with np.load("graph.npz") as stored:
        parts = {name: stored[name].astype(np.int64) for name in ("train", "valid", "test")}
    known = np.concatenate(list(parts.values()))
    return {**parts, "known": known}, (int(known[:, ::2].max()) + 1, int(known[:, 1].max()) + 1)


def seeded_table(shape, scale):
    return np.float32(scale) * np.random.default_rng(0).standard_normal(tuple(shape), np.float32)


def checked_rows(table):
    return table[:: len(table) // 256]


def timings(work, repeats):
    """The seconds of each run, after one that warms up."""
    work()
    moments = [time.perf_counter()]
    for _ in range(repeats):
        work()
        moments.append(time.perf_counter())
    return np.diff(moments)


def seconds(work, repeats=1):
    return float(timings(work, repeats).min())


def latency(ask, repeats):
    """The median seconds of `ask(head, relation)`, on questions from random test facts."""
    asked = iter(np.random.default_rng(0).choice(graph()[0]["test"], repeats + 1)[:, :2].tolist())
    return float(np.median(timings(lambda: ask(*map(str, next(asked))), repeats)))


def run(tasks):
    print("\n" + json.dumps(tasks[sys.argv[1]](**json.loads(sys.argv[2]))))
