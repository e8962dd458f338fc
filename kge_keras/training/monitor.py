"""Tells the terminal and TensorBoard how a run is going."""

import sys
from pathlib import Path

import tensorflow as tf
from tqdm import tqdm

from kge_keras.progress import progress_bar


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

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
