"""Compare answers about new entities, from a few facts, with those of a model retrained on them.

python benchmarks/newcomers.py DATA OUT

5% of the entities are withheld. Half of each one's facts are its context, and the rest are asked,
from both ends. Any display names are given as attributes. Runs in OUT are used again.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from triples import TRIPLE

import kge_keras
from kge_keras.graph.splits import held_out_size, hold_out

WITHHELD, ASKED, LISTED, TIMED = 0.05, 2000, 300, 30


def parts(graph: kge_keras.Graph) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    facts, is_new = rng.permutation(graph.facts), rng.random(len(graph.entities)) < WITHHELD
    theirs = is_new[facts[:, ::2]].any(axis=1)
    rest, theirs = facts[~theirs], facts[theirs]
    owners = np.where(is_new[theirs[:, 0]], theirs[:, 0], theirs[:, 2])
    is_given = pd.Series(owners).groupby(owners).cumcount().to_numpy() % 2 == 0
    sizes = [held_out_size(len(rest)) // 2, 100]
    train, valid, test = hold_out(rest, sizes, 0, np.zeros(len(rest), bool))
    context, asked = theirs[is_given], theirs[~is_given]
    asked = asked[np.isin(asked[:, ::2], np.concatenate([train, context])[:, ::2]).all(axis=1)]
    asked = asked[np.isin(asked[:, 1], train[:, 1])]
    context = context[np.isin(context[:, 1], train[:, 1])]
    return {"train": train, "valid": valid, "test": test, "context": context, "asked": asked}


def trained(graph: kge_keras.Graph, out: Path, **splits: pd.DataFrame) -> kge_keras.Run:
    if not (out / "run").exists():
        (out / "data").mkdir(parents=True, exist_ok=True)
        for name, table in splits.items():
            table.to_csv(out / "data" / f"{name}.tsv", sep="\t", index=False)
        entities, concepts = graph.concepts.T
        own = graph.entities.labels[entities], np.array(graph.concept_labels, object)[concepts]
        sides = {"concepts": [*zip(*own, strict=True)], "names": [*graph.entities.names.items()]}
        sides = {
            name: pd.DataFrame(rows).set_axis(["id", name[:-1]], axis=1)
            for name, rows in sides.items()
            if rows
        }
        kge_keras.train(
            out / "data",
            out=out / "run",
            export_dir=out / "model",
            settings={"audit.max_facts": 0},
            **sides,
        )
    return kge_keras.load(out / "run")


def reciprocal_ranks(run: kge_keras.Run, asked: pd.DataFrame, true: set, **options) -> np.ndarray:
    """[tails then heads, facts]. An answer past the first `LISTED` counts as 0."""
    found = np.zeros((2, len(asked)))
    for side, part in enumerate(("tail", "head")):
        answers = run.predict_many(asked.assign(**{part: ""}), LISTED, **options)
        wanted = asked[part].to_numpy()[answers["question"] - 1] == answers[part]
        is_other = np.array([row in true for row in zip(*map(answers.get, TRIPLE), strict=True)])
        answers = answers[wanted | ~is_other]
        ranks = (answers.groupby("question").cumcount() + 1)[wanted]
        found[side, answers["question"][ranks.index] - 1] = 1 / ranks
    return found


def milliseconds(questions: list[dict], run: kge_keras.Run) -> float:
    times = []
    for question in questions:
        start = time.perf_counter()
        run.predict(**question)
        times.append(time.perf_counter() - start)
    return 1000 * float(np.median(times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    graph = kge_keras.load_graph(args.data)
    tables = {name: graph.labelled(own)[TRIPLE] for name, own in parts(graph).items()}
    context, asked = tables.pop("context"), tables.pop("asked")[:ASKED]
    true = {*zip(*map(graph.labelled(graph.facts).get, TRIPLE), strict=True)}
    without = trained(graph, args.out / "without", **tables)
    whole = tables | {"train": pd.concat([tables["train"], context])}
    retrained = trained(graph, args.out / "retrained", **whole)

    is_new = np.stack([without.graph.entities.ids(asked[end]) < 0 for end in ("head", "tail")])
    names = [(label, "name", name) for label, name in graph.entities.names.items()]
    names = pd.DataFrame(names, columns=["entity", "attribute", "value"])
    names = names[names["entity"].isin(context[["head", "tail"]].to_numpy().ravel())]
    given = {"context": context, "attributes": names if len(names) else None}
    ranks = reciprocal_ranks(without, asked, true, **given)
    best = reciprocal_ranks(retrained, asked, true)
    for title, chosen in (("all", is_new | True), ("asked about", is_new), ("answer", ~is_new)):
        own, other = ranks[chosen].mean(), best[chosen].mean()
        print(f"{title:<12} MRR {own:.3f}, retrained {other:.3f}: {own / other:.0%}")

    alone, beside = (
        reciprocal_ranks(without, tables["test"], true, include_known=True, **own).mean()
        for own in ({}, given)
    )
    print(f"Other facts  MRR {beside:.3f} with the newcomers as candidates, {alone:.3f} without")

    about = asked[is_new[0]].drop_duplicates("head")[:TIMED]
    new = [
        {"head": head, "relation": relation, "context": context[(context == head).any(axis=1)]}
        for head, relation, _ in about.to_numpy()
    ]
    usual = [{"head": h, "relation": r} for h, r, _ in tables["test"][:TIMED].to_numpy()]
    print(f"One question: {milliseconds(new, without):.1f} ms, or ordinarily", end=" ")
    print(f"{milliseconds(usual, without):.1f} ms")
