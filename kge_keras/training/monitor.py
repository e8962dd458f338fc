"""Tells the terminal and TensorBoard how a run is going."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorboard.plugins import projector
from tqdm import tqdm

from kge_keras.errors import UserError
from kge_keras.graph import Graph
from kge_keras.io.storage import save_text

MAX_PROJECTED = 5000  # the entities with the most facts; the browser is slow with more


class Monitor:
    """Logs each stage as a TensorBoard run of its own, so that members share their charts."""

    def __init__(self, logs: Path | None = None, verbose: bool = False) -> None:
        self.logs, self.verbose = logs, verbose
        self._last_step = 1
        self._writers: dict[str, tf.summary.SummaryWriter] = {}

    def say(self, message: str) -> None:
        if self.verbose:
            tqdm.write(message, file=sys.stderr)

    def scalars(self, run: str, step: int, figures: dict[str, float]) -> None:
        if self.logs is None or not figures:
            return
        self._last_step = max(self._last_step, step)
        with self._writing():
            if run not in self._writers:
                folder = str(self.logs / run)
                self._writers[run] = tf.summary.create_file_writer(folder, flush_millis=2000)
            with self._writers[run].as_default():
                for tag, value in figures.items():
                    tf.summary.scalar(tag, value, step)

    def level(self, run: str, figures: dict[str, float]) -> None:
        """Log figures that have no epochs, as level lines across the members' charts."""
        for step in (0, self._last_step):
            self.scalars(run, step, figures)

    def summary(self, graph: Graph, embed: Callable, metrics: dict[str, Any]) -> None:
        """Log the finished committee's weights and entities."""
        if self.logs is None:
            return
        shares = [share for sides in metrics["influence"].values() for share in sides.values()]
        for member, share in pd.DataFrame(shares).mean().items():
            self.level(str(member), {"member_weight": share})
        with self._writing():
            self._project(self.logs, graph, embed)

    def _project(self, logs: Path, graph: Graph, embed: Callable) -> None:
        degree = np.bincount(graph.facts[:, ::2].ravel())
        ids = np.argsort(-degree, kind="stable")[:MAX_PROJECTED]
        labels = [" ".join(label.split()) for label in graph.entities.display(ids)]
        save_text(logs / "entities.tsv", "".join(f"{label}\n" for label in labels))
        # A checkpoint, since the projector may take a file of raw floats for text.
        tf.train.Checkpoint(entities=tf.Variable(embed(ids))).save(str(logs / "vectors"))
        config = projector.ProjectorConfig()
        name = "entities/.ATTRIBUTES/VARIABLE_VALUE"
        config.embeddings.add(tensor_name=name, metadata_path="entities.tsv")
        projector.visualize_embeddings(str(logs), config)

    def close(self) -> None:
        while self._writers:
            with suppress(tf.errors.OpError):  # it would hide the error that ended the run
                self._writers.popitem()[1].close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            cause = error.message.splitlines()[0].rpartition("; ")[2]
            raise UserError(f"Cannot write {self.logs}: {cause}") from error
