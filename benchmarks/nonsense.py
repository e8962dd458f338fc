"""How often `score` says yes to false triples, on a graph that is clean or has errors planted.

python benchmarks/nonsense.py hetionet|schema|sample OUT [--data FILE] [--plant backwards|random]

`--data` is Hetionet's edges, or schema.org as Turtle. The product gets that one file alone.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from triples import TRIPLE, among, read, reverse, swap

import kge_keras

PLANTED, ASKED, LARGE = 0.01, 4000, 100
SAMPLE_TAILS = {
    "in_time_zone": "zone",
    "has_time_zone": "zone",
    "on_continent": "continent",
    "speaks": "language",
    "uses_currency": "currency",
}


def concepts(name: str, facts: pd.DataFrame) -> pd.Series:
    """Each entity's true concept, from what is known of these graphs."""
    entities = pd.Series(index=pd.concat([facts["head"], facts["tail"]]).unique(), dtype=object)
    if name == "hetionet":
        return entities.index.to_series().str.split("::").str[0]
    if name == "schema":
        types = facts[facts["relation"].str.endswith("#type")]
        kinds = types["tail"].str.extract("#(Class|Property)$")[0].fillna("member")
        return entities.fillna(kinds.groupby(types["head"]).min()).fillna("outside")
    kinds = facts["relation"].map(SAMPLE_TAILS).set_axis(facts["tail"]).dropna()
    entities[facts.loc[facts["relation"] == "in_country", "head"].unique()] = "city"
    return entities.fillna(kinds.groupby(level=0).first()).fillna("country")


def plant(facts: pd.DataFrame, how: str, rng: np.random.Generator) -> pd.DataFrame:
    """The facts, with a hundredth of each relation's number added wrong."""
    chosen = facts.groupby("relation").sample(frac=PLANTED, random_state=0)
    anyone = pd.concat([facts["head"], facts["tail"]]).unique()
    wrong = reverse(chosen) if how == "backwards" else swap(chosen, facts, lambda *_: anyone, rng)
    return pd.concat([facts, wrong]).drop_duplicates()


def report(run: kge_keras.Run, facts: pd.DataFrame, concept: pd.Series) -> None:
    rng, sizes = np.random.default_rng(0), facts["relation"].value_counts()
    mutual = pd.Series(among(reverse(facts), facts)).groupby(facts["relation"]).mean()
    asked = facts.sample(frac=1, random_state=0).groupby("relation").head(ASKED // len(sizes))
    members = {kind: own.index.to_numpy() for kind, own in concept.groupby(concept)}
    outsiders = {
        (relation, end): concept.index[~concept.isin(concept[own[end]])].to_numpy()
        for relation, own in facts.groupby("relation")
        for end in ("head", "tail")
    }
    kinds = {
        "reversed": reverse(asked[asked["relation"].map(mutual) < 0.05]),
        "wrong concept": swap(asked, facts, lambda r, end, _: outsiders[r, end], rng),
        "right concept": swap(asked, facts, lambda r, end, old: members[concept[old]], rng),
    }
    for kind, table in kinds.items():
        scored = run.score(table[TRIPLE]).query("not known")
        yes = scored["verdict"].astype(float).groupby(scored["relation"]).mean()
        worst = yes[sizes[yes.index] >= LARGE].idxmax()
        print(
            f"{kind}: yes to {np.average(yes, weights=sizes[yes.index]):.1%}; "
            f"worst {yes[worst]:.1%} ({worst.split('/')[-1]})"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph", choices=("hetionet", "schema", "sample"))
    parser.add_argument("out", type=Path)
    parser.add_argument("--data")
    parser.add_argument("--plant", choices=("backwards", "random"))
    args = parser.parse_args()
    facts = read(args.data)
    given = plant(facts, args.plant, np.random.default_rng(0)) if args.plant else facts
    options = {"out": args.out / "run", "export_dir": args.out / "model", "verbose": False}
    report(kge_keras.train(given, **options), facts, concepts(args.graph, facts))
