"""Compare ten small updates in a row with one update, on facts that the product never saw.

python benchmarks/chain.py DATA OUT [--share 0.08]
"""

import argparse
from pathlib import Path

import numpy as np
from hidden import LISTED, hide, mrr
from triples import among, read

import kge_keras

UPDATES = 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("out", type=Path)
parser.add_argument("--share", type=float, default=0.08, help="of the facts, which come later")
args = parser.parse_args()
facts = read(args.data)
given, hidden = hide(facts, 0)
given = given.sample(frac=1, random_state=0)
sizes = np.linspace((1 - args.share) * len(given), len(given), UPDATES + 1).round().astype(int)


def train(name: str, size: int, earlier: kge_keras.Run | None = None) -> kge_keras.Run:
    folders = {"out": args.out / name, "export_dir": args.out / "model"}
    return kge_keras.train(
        given[:size], start_from=earlier and earlier.path, verbose=False, **folders
    )


def show(title: str, run: kge_keras.Run) -> None:
    found = among(run.complete(LISTED), hidden).sum()
    print(f"{title}: MRR {mrr(run, hidden, facts):.3f}, {found} hidden facts listed", flush=True)


show("From scratch", train("scratch", sizes[-1]))
run = first = train("first", sizes[0])
show("One update", train("once", sizes[-1], first))
for number, size in enumerate(sizes[1:], 1):
    run = train(f"update-{number}", size, run)
show("Ten updates", run)
