"""Simulate a curator who knows the hidden facts, on the run that hidden.py left in OUT.

python benchmarks/review.py DATA OUT

It also tests whether `explain` is faithful: the members that read the graph lose the facts that
it cites, or as many other facts about the same two entities.
"""

import argparse
from pathlib import Path

import numpy as np
from hidden import hide
from triples import TRIPLE, among, read

import kge_keras
from kge_keras.graph import is_among
from kge_keras.model import Context
from kge_keras.scoring import Evaluator

ROUNDS, EACH, EXPLAINED = 5, 200, 100


def faithfulness(run: kge_keras.Run, listed) -> None:
    graph, rng = run.graph, np.random.default_rng(0)
    # Suggestions that share no entity, so that all their facts can be taken away at once.
    asked, seen = [], set()
    for triple in graph.ids(listed):
        if len(asked) < EXPLAINED and not seen & {*triple[::2]}:
            asked.append(triple)
            seen |= {*triple[::2]}
    asked, cited, others = np.array(asked), [], []
    for at, own in run.explainer(asked)["facts"].groupby(level=0):
        cited.append(np.unique(np.concatenate([*own]), axis=0))
        nearby = graph.facts[np.isin(graph.facts[:, ::2], asked[at, ::2]).any(axis=1)]
        nearby = nearby[~is_among(nearby, cited[-1], *graph.sizes)]
        others.append(rng.permutation(nearby)[: len(cited[-1])])
    for title, removed in (("no", [asked[:0]]), ("the cited", cited), ("as many other", others)):
        facts = graph.facts[~is_among(graph.facts, np.concatenate(removed), *graph.sizes)]
        context = Context(
            facts, graph.concepts, graph.sizes, run.recipe, run.explainer.context.described
        )
        committee = run.committee.with_members(
            [m.refreshed(context) for m in run.committee.members]
        )
        ranks = Evaluator(committee, run.knowledge.known, ["committee"]).ranks(asked)
        mrr = np.mean(1 / ranks["committee"]["filtered"])
        print(f"MRR of {len(asked)} suggestions, with {title} facts removed: {mrr:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    hidden, run = hide(read(args.data), 0)[1], kge_keras.load(args.out / "run")
    first = run.complete(ROUNDS * EACH)
    listed, found = first[:EACH], 0
    for turn in range(1, ROUNDS + 1):
        found += (is_true := among(listed, hidden)).sum()
        plain = among(first[: turn * EACH], hidden).sum()
        print(
            f"Round {turn}: {found} found, or {plain} by reading on. Its mean probability was "
            f"{listed['probability'].mean():.2f}, and {is_true.mean():.2f} were true.",
            flush=True,
        )
        if turn < ROUNDS:
            decisions = listed[TRIPLE].assign(decision=np.where(is_true, "accept", "reject"))
            options = {"settings": {"audit.max_facts": 0}, "verbose": False}
            out = args.out / f"round-{turn}"
            run = kge_keras.train(start_from=run.path, decisions=decisions, out=out, **options)
            listed = run.completions[:EACH]
    faithfulness(kge_keras.load(args.out / "run"), first)
