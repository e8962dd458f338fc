"""Write a generated graph of an awkward shape.

python benchmarks/graphs.py tiny|relations|hubs|million FILE.tsv
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class Shape(NamedTuple):
    entities: int
    relations: int
    facts: int
    hubs: int
    hub_share: float  # of the facts, whose tail is a hub


SHAPES = {
    "tiny": Shape(100, 6, 600, 1, 0.05),
    "relations": Shape(5_000, 1_500, 60_000, 10, 0.05),
    "hubs": Shape(20_000, 12, 100_000, 3, 0.5),
    "million": Shape(1_000_000, 200, 10_000_000, 20, 0.05),
}
COMMUNITY, INVERTED = 50, 0.2


def generate(shape: Shape) -> pd.DataFrame:
    """Distinct facts with something to learn.

    A relation leads from a community to the popular members of a nearby one. Some facts are also
    stated in reverse, by the relation's inverse.
    """
    rng, count, forward = np.random.default_rng(0), 2 * shape.facts, shape.relations // 2
    heads = np.arange(count) % shape.entities
    community = heads // COMMUNITY
    relations = (7 * (community % 16) + (forward * rng.random(count) ** 3).astype(int)) % forward
    popular = (COMMUNITY * rng.random(count) ** 3).astype(int)
    tails = ((community + relations % 3) * COMMUNITY + popular) % shape.entities
    tails = np.where(rng.random(count) < shape.hub_share, (heads + relations) % shape.hubs, tails)
    facts = np.stack([heads, relations, tails], axis=1)
    inverses = facts[:, ::-1] + np.array([0, forward, 0])
    is_stated = np.stack([np.ones(count, bool), rng.random(count) < INVERTED], axis=1)
    stated = pd.DataFrame(np.stack([facts, inverses], axis=1)[is_stated])
    return stated.drop_duplicates().head(shape.facts).sample(frac=1, random_state=0)


def write(name: str, path: Path) -> None:
    np.savetxt(path, generate(SHAPES[name]), "entity_%d\trelation_%d\tentity_%d")


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]))
