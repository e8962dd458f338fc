"""Plant false facts or doubles in a graph, and see how many `audit` or `duplicates` finds.

python benchmarks/planted.py DATA any|concept|none|doubles [--seed N] [--on-both SHARE]

Neither command reads a run's embeddings, so none are trained here. A run has only its structure
member, and so is judged from the graph alone.
"""

import argparse
import time

import numpy as np
import pandas as pd
from triples import TRIPLE, among, fillers, swap

import kge_keras
from kge_keras import Committee, Run, Structure, load_graph
from kge_keras.tasks.calibration import unfitted

FALSE_SHARE, SPLIT, MIN_FACTS = 0.05, 20, 10


def untrained(facts: pd.DataFrame) -> Run:
    graph = load_graph(facts)
    committee = Committee([Structure.of(graph.train, *graph.sizes)])
    return Run(graph, committee, unfitted(committee))


def audit(facts: pd.DataFrame, kind: str, rng: np.random.Generator) -> None:
    everyone = pd.concat([facts["head"], facts["tail"]]).unique()
    pool = fillers(facts, each_once=True) if kind == "concept" else lambda *_: everyone
    size = round(len(facts) * FALSE_SHARE / (1 - FALSE_SHARE))
    false = swap(facts.sample(size, random_state=rng), facts, pool, rng)[: size * (kind != "none")]
    run = untrained(pd.concat([facts, false], ignore_index=True))
    start = time.perf_counter()
    run.audit()
    seconds, worst = time.perf_counter() - start, run.audit(size)
    print(
        f"{seconds:.0f} s. In the worst 5%: precision {among(worst, false).mean():.3f}, mean "
        f"probability {worst['probability'].mean():.3f}, highest {worst['probability'].max():.2f}"
    )


def doubles(facts: pd.DataFrame, on_both: float, rng: np.random.Generator) -> None:
    """Each fact of a split entity goes to both halves, or else to either."""
    counts = pd.concat([facts["head"], facts["tail"]]).value_counts()
    chosen = rng.choice(counts.index[counts >= MIN_FACTS], SPLIT, replace=False)
    for number, entity in enumerate(chosen):
        draws, is_own = rng.random(len(facts)), (facts[["head", "tail"]] == entity).any(axis=1)
        one, other = draws < (1 + on_both) / 2, draws > (1 - on_both) / 2
        halves = (
            facts[is_own & own].replace(entity, f"X{2 * number + at:03}")
            for at, own in enumerate((one, other))
        )
        facts = pd.concat([facts[~is_own], *halves], ignore_index=True)
    run, start = untrained(facts), time.perf_counter()
    best = run.duplicates(2 * SPLIT)
    ends = (
        best[end].str.extract(r"^X(\d{3})$")[0].astype(float) // 2 for end in ("entity", "other")
    )
    is_planted = np.equal(*ends)
    print(
        f"{time.perf_counter() - start:.0f} s. In the top {len(best)}: {is_planted.sum()} of the "
        f"{SPLIT} pairs, and probabilities that sum to {best['probability'].sum():.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("kind", choices=("any", "concept", "none", "doubles"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--on-both", type=float, default=0.2)
    args = parser.parse_args()
    graph, rng = kge_keras.load_graph(args.data), np.random.default_rng(args.seed)
    facts = graph.labelled(graph.learned)[TRIPLE]
    doubles(facts, args.on_both, rng) if args.kind == "doubles" else audit(facts, args.kind, rng)
