"""Tells the terminal and TensorBoard how a run is going."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorboard.plugins import projector
from tqdm import tqdm

from kge_keras.graph import Graph
from kge_keras.progress import progress_bar
from kge_keras.ranking.answers import Answerer
from kge_keras.storage import replacing, save_text

LOGGED = ("mrr", "hits@1", "hits@3", "hits@10")
MAX_PROJECTED = 5000  # the entities with the most facts; the browser is slow with more


class Monitor:
    """Logs each stage as a TensorBoard run of its own, so that members share their charts."""

    def __init__(self, logs: Path | None = None, verbose: bool = False) -> None:
        self.logs, self.verbose = logs, verbose
        self._writers: dict[str, tf.summary.SummaryWriter] = {}

    def say(self, message: str) -> None:
        if self.verbose:
            tqdm.write(message, file=sys.stderr)

    def bar(self, name: str, total: float, unit: str) -> tqdm:
        return progress_bar(name, total, unit, self.verbose)

    def scalars(self, run: str, step: int, figures: dict[str, float]) -> None:
        if self.logs is None or not figures:
            return
        if run not in self._writers:
            self._writers[run] = tf.summary.create_file_writer(
                str(self.logs / run), flush_millis=2000
            )
        with self._writers[run].as_default():
            for tag, value in figures.items():
                tf.summary.scalar(tag, value, step)

    def summary(self, graph: Graph, answerer: Answerer, metrics: dict[str, Any]) -> None:
        """Log the finished committee: its metrics, its members' weights and its entities."""
        if self.logs is None:
            return
        step = max(metrics["best_epochs"].values(), default=0)
        if "valid" in metrics:
            figures = metrics["valid"]["committee"]["filtered"]["average"]
            self.scalars("committee", step, {f"validation/{key}": figures[key] for key in LOGGED})
        shares = pd.DataFrame(
            share for sides in metrics["influence"].values() for share in sides.values()
        )
        for member, share in shares.mean().items():
            self.scalars(str(member), step, {"member_weight": share})
        self._project(self.logs, graph, answerer)

    def _project(self, logs: Path, graph: Graph, answerer: Answerer) -> None:
        degree = np.bincount(graph.facts[:, ::2].ravel())
        ids = np.argsort(-degree, kind="stable")[:MAX_PROJECTED]
        labels = [" ".join(label.split()) for label in graph.entities.display(ids)]
        save_text(logs / "entities.tsv", "".join(f"{label}\n" for label in labels))
        with replacing(logs / "vectors.bytes") as draft:
            vectors = answerer.embed(ids).numpy()
            draft.write_bytes(vectors.tobytes())
        config = projector.ProjectorConfig()
        config.embeddings.add(
            tensor_name="entities",
            tensor_shape=vectors.shape,
            tensor_path="vectors.bytes",
            metadata_path="entities.tsv",
        )
        projector.visualize_embeddings(str(logs), config)

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
