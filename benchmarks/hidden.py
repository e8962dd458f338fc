"""Measure the model that a user gets from one file, on facts that the product never saw.

python benchmarks/hidden.py DATA OUT [--seed N]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from triples import TRIPLE, among, fillers, read, swap

import kge_keras
from kge_keras.graph.assembly import TYPE_RELATIONS
from kge_keras.graph.splits import held_out_size, hold_out

LISTED, SCORED = 1000, 3000


def hide(facts: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The facts to give, and as many hidden ones as the product will hold out for validation."""
    ends = pd.factorize(pd.concat([facts["head"], facts["tail"]]))[0].reshape(2, -1)
    ids = np.column_stack([ends[0], pd.factorize(facts["relation"])[0], ends[1]])
    size = held_out_size(len(facts) * 10 // 11)
    pinned = facts["relation"].isin(TYPE_RELATIONS).to_numpy()  # as in the validation facts
    hidden = hold_out(ids, [size], 1000 + seed, pinned)[1]
    is_hidden = among(pd.DataFrame(ids, columns=TRIPLE), pd.DataFrame(hidden, columns=TRIPLE))
    return facts[~is_hidden], facts[is_hidden]


def mrr(run: kge_keras.Run, asked: pd.DataFrame, facts: pd.DataFrame) -> float:
    vocabularies = run.graph.entities, run.graph.relations, run.graph.entities
    asked, facts = (
        np.column_stack([own.ids(t[part]) for own, part in zip(vocabularies, TRIPLE, strict=True)])
        for t in (asked, facts)
    )
    found = kge_keras.evaluate(run.committee, asked, facts)
    return found["committee"]["filtered"]["average"]["mrr"]


def verdicts(true: pd.DataFrame, false: pd.DataFrame) -> str:
    both = pd.concat([true, false], ignore_index=True)
    truth = np.arange(len(both)) < len(true)
    weight = np.where(truth, 0.5 / len(true), 0.5 / len(false))
    probability = both["probability"].to_numpy(float)
    gaps = np.bincount(np.minimum(probability * 10, 9).astype(int), weight * (probability - truth))
    accuracy = weight @ (both["verdict"].to_numpy(bool) == truth)
    return f"accuracy {accuracy:.3f}, calibration error {np.abs(gaps).sum():.3f}"


def report(run: kge_keras.Run, facts: pd.DataFrame, hidden: pd.DataFrame) -> None:
    rng = np.random.default_rng(0)
    asked = hidden.sample(min(SCORED, len(hidden)), random_state=0)
    own = run.metrics["test"]["committee"]["filtered"]["average"]["mrr"]
    print(f"MRR {mrr(run, asked, facts):.3f}; the run's own test MRR was {own:.3f}")
    true = run.score(asked)
    false = {
        name: run.score(swap(asked, facts, fillers(facts, each_once), rng))
        for name, each_once in (("by frequency", False), ("uniform", True))
    }
    for name, table in {"plausible": pd.concat(false.values()), **false}.items():
        print(f"score, against {name} false triples: {verdicts(true, table)}")
    listed = run.complete(LISTED)
    print(
        f"complete: mean probability {listed['probability'].mean():.3f}, "
        f"share hidden {among(listed, hidden).mean():.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    facts = read(args.data)
    given, hidden = hide(facts, args.seed)
    args.out.mkdir(parents=True)
    given.to_csv(args.out / "facts.tsv", sep="\t", index=False)
    start = time.perf_counter()
    options = {"out": args.out / "run", "export_dir": args.out / "model", "verbose": False}
    run = kge_keras.train(args.out / "facts.tsv", seed=args.seed, **options)
    print(
        f"{len(given):,} facts given, {len(hidden):,} hidden; {time.perf_counter() - start:.0f} s"
    )
    report(run, facts, hidden)
