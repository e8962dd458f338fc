"""A finished run, read from its folder."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from kge_keras.committee import Committee
from kge_keras.graph import Graph
from kge_keras.ranking.answers import Calibration
from kge_keras.recipes import load_recipe
from kge_keras.run.completer import Completer
from kge_keras.run.folder import RunFolder
from kge_keras.run.measures import Measures
from kge_keras.run.migration import calibration_of_format_1
from kge_keras.serving.export import export
from kge_keras.serving.versions import DEFAULT_K
from kge_keras.storage import load_arrays, reading


class Run(Completer):
    """Answers questions, as its bases describe, and knows how it was trained and measured."""

    completions: pd.DataFrame  # the list that `train` wrote; only on the run that it returns

    def __init__(
        self,
        folder: RunFolder,
        graph: Graph,
        committee: Committee,
        calibration: Calibration,
        verbose: bool = False,
    ) -> None:
        self.folder, self.path = folder, folder.path
        self.recipe, self.metrics = load_recipe(folder.config), folder.read_metrics()
        super().__init__(graph, committee, calibration, verbose=verbose, trained=graph.learned)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {self.graph!r})"

    @property
    def exported(self) -> Path:
        """The SavedModel that training wrote."""
        return Path(self.folder.state()["exported"])

    def evaluate(self) -> dict[str, Any]:
        """The metrics, measured afresh and with the precision of the whole list of completions.

        For held-out facts that the model has since been trained on, it gives the stored metrics.
        """
        if "test" in self.graph.drawn:
            return self.metrics
        measures = Measures(self.graph, self.committee, self.verbose, folded=True)
        return self.metrics | measures.ranking() | measures.probabilities(self.calibration, np.inf)

    def export(self, to: str | Path, k: int = DEFAULT_K) -> Path:
        """Write a SavedModel that gives k answers a question as the next version under `to`."""
        return export(self.answerer, self.graph, Path(to).expanduser(), k)


def load(path: str | Path, verbose: bool = False) -> Run:
    """Open a run folder. The class of any scorer of your own must be imported first."""
    folder = RunFolder(path)
    folder.require_finished()
    with reading(folder.model):
        committee = keras.models.load_model(folder.model, compile=False)
    arrays = load_arrays(folder.calibration)
    with reading(folder.calibration):
        is_old = folder.state()["format"] == 1
        calibration = (
            calibration_of_format_1([*arrays.values()]) if is_old else Calibration(**arrays)
        )
    return Run(folder, Graph.load(folder.path), committee, calibration, verbose)
