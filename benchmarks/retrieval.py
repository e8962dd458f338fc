"""Compare retrieval, and a bounded search, with scoring everything.

python benchmarks/retrieval.py RUN answers|bounded|whole [--max-scores N]

answers  What retrieving loses, and the time of a question and of 10,000 triples. A run with no
         index is given one.
bounded  How much of the exact list a search within --max-scores finds, and how much sooner.
whole    The time and the memory of the whole graph's list.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from triples import TRIPLE

from kge_keras import load
from kge_keras.run.measures import retrieval_loss
from kge_keras.run.protocol import ModelSpec, predict_request
from kge_keras.scoring.retrieval import build_index
from kge_keras.serving.session import Loaded

SCORED, EXACTLY, ASKED = 10_000, 200, 50


def timed(work, *arguments, **options):
    start = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - start, result


def median_ms(work, rows):
    return 1000 * np.median([timed(work, *row)[0] for row in rows])


def answers(run):
    graph = run.graph
    if not run.index:
        members = [member for member in run.committee.members if member.has_cells]
        mrr = {
            name: own["filtered"]["average"]["mrr"] for name, own in run.metrics["valid"].items()
        }
        best = max(members, key=lambda member: mrr[member.name])
        run.index = build_index(best, graph.train, run.recipe.retrieval, 0)
    print(retrieval_loss(run.knowledge), flush=True)
    triples = graph.labelled(np.random.default_rng(0).permutation(graph.facts)[:SCORED])[TRIPLE]
    asked = triples.to_numpy()[:ASKED, :2]
    for exact, count in ((False, SCORED), (True, EXACTLY)):
        run.score(triples[:1], exact)
        each = timed(run.score, triples[:count], exact)[0] / count * 1000
        one = median_ms(lambda *own, exact=exact: run.predict(*own, exact=exact), asked)
        print(f"exact={exact}: a question {one:.2f} ms; each of {count:,} triples {each:.2f} ms")
    with tempfile.TemporaryDirectory() as folder:
        loaded, spec = Loaded(run.export(Path(folder))), ModelSpec(signature_name="predict_tails")
        requests = [[predict_request(spec, {"head": [h], "relation": [r]})] for h, r in asked]
        print(f"A question to the SavedModel: {median_ms(loaded.predict, requests):.2f} ms")


def bounded(run, max_scores):
    run.complete(10, max_scores=1)  # so that neither pays for the tracing
    (short, found), (long, exact) = (
        timed(run.complete, max_scores=own, exact=True) for own in (max_scores, np.inf)
    )
    share = len(found[TRIPLE].merge(exact[TRIPLE])) / len(exact)
    print(f"{share:.1%} of the exact list, from {found.attrs['share']:.1%} of the questions,")
    print(f"in {short:.1f} s beside {long:.1f} s: {long / short:.1f} times as fast")


def whole(run):
    seconds, found = timed(run.complete)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(found, f"{seconds / 60:.1f} minutes, {peak:.1f} GB; {found.attrs}", sep="\n")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run")
parser.add_argument("task", choices=["answers", "bounded", "whole"])
parser.add_argument("--max-scores", type=float, default=2e8)
args = parser.parse_args()
loaded_run = load(args.run, verbose=args.task == "whole")
if args.task == "bounded":
    bounded(loaded_run, args.max_scores)
else:
    {"answers": answers, "whole": whole}[args.task](loaded_run)
