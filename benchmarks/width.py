"""Time every command and its Python twin on a generated graph, and every scorer in `fit`.

python benchmarks/width.py tiny|relations|hubs|million [--set KEY=VALUE]...
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from multiprocessing import get_context

import graphs
from sides.served import served

import kge_keras

COMMAND = [sys.executable, "-m", "kge_keras.cli"]
HEAD, RELATION, SCORED = "entity_60", "relation_0", 100
QUESTION = f"--head {HEAD} --relation {RELATION}"
MAX_SCORES = 5e8  # for `complete`
SCORERS = "TransE TransH TransR TransD RotatE DistMult ComplEx HolE RESCAL"
FITTED, RANKED = 500_000, 200  # facts


def report(task, *figures):
    print(f"{task:<22}{'   '.join(figures)}", flush=True)


def command(line, status=0):
    start = time.perf_counter()
    with open("log", "w") as log:
        child = subprocess.Popen([*COMMAND, *line.split()], stdout=log, stderr=log)
        _, ended, usage = os.wait4(child.pid, 0)
    if os.waitstatus_to_exitcode(ended) != status:
        with open("log") as log:
            sys.exit(f"{line} failed:\n{log.read()[-2000:]}")
    figures = f"{time.perf_counter() - start:7.2f} s", f"{usage.ru_maxrss * 1024 / 1e9:5.1f} GB"
    report(line if status else line.split()[0], *figures)


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def twin(task, work, calls=2):
    """The first call traces and compiles. The later ones should not."""
    report(f"Python {task}", *(f"{timed(work):8.3f} s" for _ in range(calls)))


def commands(settings, is_tiny):
    command("--help")
    for mistake in ("train --dta facts.tsv", "train --data fact.tsv", "evaluate rn"):
        command(mistake, status=2)
    command("inspect facts.tsv")
    command(f"train --data facts.tsv --out run {settings}")
    if is_tiny:
        command(f"tune --data facts.tsv --out search --trials 1 {settings}")
    for line in (
        "evaluate run",
        f"predict run {QUESTION}",
        "score run some.tsv",
        f"complete run --max-scores {MAX_SCORES}",
        f"similar run {HEAD}",
        "embeddings run --member complex --out vectors.tsv",
        "export run --to again",
    ):
        command(line)


def describe(run):
    from kge_keras.training.memory import estimate  # not above, since it imports TensorFlow

    mrr = {name: own["filtered"]["average"]["mrr"] for name, own in run.metrics["test"].items()}
    print(run.graph, *run.metrics["notes"], run.metrics["completion"], sep="\n")
    report("estimated memory", f"{estimate(run.graph, run.recipe) / 1e9:.1f} GB")
    report("test MRR", *(f"{name} {value:.3f}" for name, value in mrr.items()))


def twins(is_tiny):
    start = time.perf_counter()
    with served("saved_models/facts") as address:
        report("serve", f"{time.perf_counter() - start:7.2f} s")
        command(f"query --server {address} --model facts {QUESTION}")
        with kge_keras.Client(address, "facts") as client:
            twin("query", lambda: client.predict(HEAD, RELATION))
    twin("inspect", lambda: kge_keras.describe(kge_keras.load_graph("facts.tsv")), 1)
    twin("load", lambda: kge_keras.load("run"), 1)
    run = kge_keras.load("run")
    describe(run)
    if is_tiny:
        twin("train", lambda: kge_keras.train("facts.tsv", run.recipe, verbose=False), 1)
        twin("tune", lambda: kge_keras.tune("facts.tsv", "twin", run.recipe, trials=1), 1)
    twin("predict", lambda: run.predict(HEAD, RELATION))
    twin("score", lambda: run.score("some.tsv"))
    twin("complete", lambda: run.complete(max_scores=MAX_SCORES), 1)
    twin("similar", lambda: run.similar(HEAD))
    twin("embeddings", run.embeddings)
    twin("export", lambda: run.export("again"), 1)
    return run.graph


def scorer(name, kind, graph):
    """`fit` and `evaluate`, at 32 dimensions and with the default batches."""
    sizes, facts = (len(graph.entities), len(graph.relations)), graph.train
    facts, test = facts[:: max(1, len(facts) // FITTED)], graph.test[:RANKED]
    committee = kge_keras.Committee([kind(*sizes, 32)])
    committee.compile(kge_keras.RowAdagrad(), "softmax")
    batches = kge_keras.corrupted_batches(facts, sizes[0])
    first, later = (timed(lambda: committee.fit(batches, verbose=0)) for _ in range(2))
    ranking = timed(lambda: kge_keras.evaluate(committee, test, facts))
    report(
        f"fit {name}",
        f"first epoch {first:5.2f} s",
        f"then {len(facts) / later:9,.0f} facts/s",
        f"evaluate on {len(test)} facts {ranking:5.2f} s",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", choices=graphs.SHAPES)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    is_tiny = options.graph == "tiny"  # elsewhere, one training is enough to wait for
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        # A child's peak memory starts from its parent's, so this process stays small.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(graphs.write, (options.graph, os.path.abspath("facts.tsv")))
        with open("facts.tsv") as facts, open("some.tsv", "w") as some:
            some.writelines(next(facts) for _ in range(SCORED))
        commands(" ".join(f"--set {setting}" for setting in options.set), is_tiny)
        graph = twins(is_tiny)
        for name in SCORERS.split():
            scorer(name, getattr(kge_keras, name), graph)


if __name__ == "__main__":
    main()
