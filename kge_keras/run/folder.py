"""The run folder: its files, its format version and its lock. No TensorFlow here."""

import itertools
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from kge_keras.errors import UserError
from kge_keras.graph import Graph
from kge_keras.io.storage import locked, reading, save_text
from kge_keras.recipes import Recipe, differences, load_recipe, to_toml

FORMAT = 2
RUNS = Path("runs")


class RunFolder:
    """`run.json` is written first, and says "finished" once every other file is in place."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.manifest = self.path / "run.json"
        self.config = self.path / "config.toml"
        self.model = self.path / "model.keras"
        self.calibration = self.path / "calibration.npz"
        self.audit = self.path / "audit.npz"
        self.index = self.path / "index.npz"
        self.ranks = self.path / "ranks.npz"
        self.metrics = self.path / "metrics.json"
        self.completions = self.path / "completions.tsv"
        self.report = self.path / "report.html"
        self.logs = self.path / "logs"
        self.checkpoints = self.path / "checkpoints"

    @classmethod
    def by_default(cls, name: str, resume: bool) -> "RunFolder":
        """The first free runs/NAME-N, or to resume, the last unfinished one."""
        folders = (cls(RUNS / f"{name}-{number}") for number in itertools.count(1))
        if not resume:
            return next(folder for folder in folders if not folder.path.exists())
        manifests = sorted(RUNS.glob(f"{name}-[0-9]*/run.json"), key=lambda p: p.stat().st_mtime)
        for folder in (cls(manifest.parent) for manifest in reversed(manifests)):
            if not folder.state()["finished"]:
                return folder
        raise UserError(f"There is no unfinished run of {name} in {RUNS}/. Name one with --out.")

    def state(self) -> dict[str, Any]:
        if not self.manifest.is_file():
            raise UserError(f"{self.path} is not a run folder: it has no {self.manifest.name}.")
        with reading(self.manifest):
            state = json.loads(self.manifest.read_bytes())
            is_newer = state["format"] > FORMAT
        if is_newer:
            raise UserError(
                f"{self.path} has format {state['format']}, and this kge_keras reads up to "
                f"{FORMAT}. Upgrade kge_keras."
            )
        return state

    def require_finished(self) -> None:
        if not self.state()["finished"]:
            raise UserError(f"{self.path} has not finished training. {self.how_to_resume()}")

    def how_to_resume(self) -> str:
        return f"To go on, repeat the train command with: --out {self.path} --resume"

    def read_metrics(self) -> dict[str, Any]:
        with reading(self.metrics):
            return json.loads(self.metrics.read_bytes())

    def read_completions(self) -> pd.DataFrame:
        with reading(self.completions):
            table = pd.read_csv(self.completions, sep="\t", dtype=str, keep_default_na=False)
        figures = table.filter(regex="^(probability|agreement|vote_.*)$").astype(float)
        table = table.assign(**figures, **table.filter(["entailed"]).eq("True"))
        table.attrs = self.state().get("completions", {})
        return table

    @contextmanager
    def writing(
        self, graph: Graph, recipe: Recipe, parent: str | None, resume: bool
    ) -> Iterator[dict[str, Any]]:
        """Hold the folder for one training, and mark it finished if that ends well.

        What is added to the yielded state is recorded then.
        """
        state = {"format": FORMAT, "finished": False, "data": graph.digests(), "from": parent}
        self._check_free(resume)
        with locked(self.path):
            self._check_free(resume)  # again, now that no one else can change it
            if self.manifest.exists():
                self._check_same(state, recipe)
            else:
                save_text(self.config, to_toml(recipe))
                save_text(self.manifest, json.dumps(state, indent=1))
            graph.save(self.path)
            yield state
            save_text(self.manifest, json.dumps(state | {"finished": True}, indent=1))
            shutil.rmtree(self.checkpoints, ignore_errors=True)
            for leftover in self.path.glob(".partial-*"):
                leftover.unlink()

    def _check_free(self, resume: bool) -> None:
        if self.manifest.exists() or resume:
            if self.state()["finished"]:
                raise UserError(f"{self.path} holds a finished run. Choose another --out.")
            if not resume:
                raise UserError(f"{self.path} holds an unfinished run. {self.how_to_resume()}")
        elif self.path.is_file() or any(self.path.glob("[!.]*")):
            raise UserError(f"{self.path} already exists and is not empty. Choose another --out.")

    def _check_same(self, state: dict[str, Any], recipe: Recipe) -> None:
        before = self.state()
        old, new = before["data"], state["data"]
        changed = [f"the {part}" for part in old | new if old.get(part) != new.get(part)]
        if before["from"] != state["from"]:
            changed.append(f"--from: {before['from']} -> {state['from']}")
        if changed := changed or differences(load_recipe(self.config), recipe):
            raise UserError(
                f"Cannot resume {self.path}, since these changed: {'; '.join(changed)}."
            )
