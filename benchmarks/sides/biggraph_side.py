"""PyTorch-BigGraph, with a worker for each core."""

import json
import os
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from common import BATCH, run
from torchbiggraph.config import parse_config
from torchbiggraph.converters.import_from_tsv import convert_input_data
from torchbiggraph.train import train_and_report_stats

OPERATORS = {"TransE": "translation", "DistMult": "diagonal", "ComplEx": "complex_diagonal"}


def train(scorer, dim, **settings):
    """Returns the checkpoints' folder, and when the import of train.tsv and each epoch ended."""
    folder = tempfile.mkdtemp(dir=".")
    config = parse_config(
        {
            "entity_path": "imported",
            "edge_paths": ["imported/edges"],
            "checkpoint_path": folder,
            "checkpoint_preservation_interval": 1,
            "entities": {"all": {"num_partitions": 1}},
            "relations": [{"name": "r", "lhs": "all", "rhs": "all", "operator": OPERATORS[scorer]}],
            "dynamic_relations": True,
            "dimension": dim * (2 if scorer == "ComplEx" else 1),
            "comparator": "l2" if scorer == "TransE" else "dot",
            "global_emb": False,
            "eval_fraction": 0,
            "hogwild_delay": 0,
            "num_batch_negs": 0,
            "workers": os.cpu_count(),
            "loss_fn": "softmax",
            "lr": 0.1,
            **settings,
        }
    )
    paths = config.entity_path, config.edge_paths, [Path("train.tsv")]
    convert_input_data(config.entities, config.relations, *paths, 0, 2, 1, dynamic_relations=True)
    return Path(folder), [time.time(), *(time.time() for _ in train_and_report_stats(config))]


def epoch_seconds(scorer, dim, **settings):
    return np.diff(train(scorer, dim, num_epochs=3, **settings)[1][1:]).min()


def epoch(members, negatives):
    settings = {"loss_fn": "ranking", "batch_size": BATCH, "num_uniform_negs": negatives // 2}
    shared = [scorer for scorer in members if scorer in OPERATORS]
    return {"BigGraph": {s: epoch_seconds(s, members[s], **settings) for s in shared}}


def softmax_epoch(dim, negatives, batch_size):
    spent = epoch_seconds("ComplEx", dim, num_uniform_negs=negatives, batch_size=batch_size)
    return {"BigGraph": {"ComplEx": spent}}


def learn(dim, **settings):
    """When the data was read and each epoch ended, and files of weights laid out as ours are."""
    folder, moments = train("ComplEx", dim, **settings)
    entities, relations = (
        json.loads(Path("imported", name).read_text())
        for name in ("entity_names_all_0.json", "dynamic_rel_names.json")
    )
    files = []
    for number in range(1, len(moments)):
        kept = folder / f"epoch_{number}"
        with h5py.File(kept / f"model.v{number}.h5") as file:
            sides = file["model/relations/0/operator"]
            rows = np.hstack([sides[f"{s}/{p}"] for s in ("lhs", "rhs") for p in ("real", "imag")])
        with h5py.File(kept / f"embeddings_all_0.v{number}.h5") as file:
            table = file["embeddings"][:]
        files.append(str(kept / "weights.npz"))
        np.savez(files[-1], entities, relations, table, rows)
    return moments, files


if __name__ == "__main__":  # its workers import this file
    run(globals())
