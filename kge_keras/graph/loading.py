"""The way in: whatever the user calls their data, to a `Graph`."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from kge_keras.graph.assembly import encode, with_held_out
from kge_keras.graph.graph import Graph


def load_graph(data: str | Path, *, seed: int = 0) -> Graph:
    """Read a folder that holds train, valid and test, or split one file by `seed`."""
    path = Path(data)
    files = {"train": path}
    if path.is_dir():
        files = {split: next(path.glob(f"{split}.*")) for split in ("train", "valid", "test")}
    columns = ["head", "relation", "tail"]
    splits = {
        split: pd.read_csv(file, sep="\t", names=columns, dtype=str, na_filter=False, quoting=3)
        for split, file in files.items()
    }
    notes: list[str] = []
    graph = with_held_out(encode(path.stem, splits, notes), seed, notes)
    return replace(graph, notes=tuple(notes))
