"""Runs a search in a folder, alone or with parallel workers, and writes the best recipe."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import keras_tuner
import pandas as pd

from kge_keras.errors import UserError
from kge_keras.graph import Graph, load_graph
from kge_keras.io.formats import Source
from kge_keras.io.storage import locked, reading, save_text
from kge_keras.recipes import Recipe, load_recipe, to_toml
from kge_keras.training.devices import VISIBLE, one_gpu_each
from kge_keras.training.memory import require_memory
from kge_keras.training.sizing import fit_to
from kge_keras.tuning.hypermodel import CommitteeHyperModel, searchable
from kge_keras.tuning.tuner import make_tuner

DEFAULT_TRIALS = 20


class SearchResult(NamedTuple):
    path: Path  # best.toml
    base_mrr: float  # of the starting recipe
    best_mrr: float  # of the best trial's recipe, trained at the full budget
    trials: pd.DataFrame  # best first


def tune(
    data: Source | Graph | None,
    out: str | Path,
    recipe: str | Path | Recipe = "default",
    *,
    trials: int | None = None,
    minutes: float | None = None,
    method: str = "bayesian",
    space: str | Path | None = None,
    workers: int = 1,
) -> SearchResult:
    """Search for a better recipe, and write the winner, which may be `recipe`, to best.toml.

    Called again with the same folder, it goes on from the trials that had finished.

    Args:
        data: As for `train`.
        out: The search's folder.
        recipe: The recipe that trials vary.
        trials: Stop at this many trials in all.
        minutes: Start no trial after this long.
        method: "hyperband", "bayesian" or "random".
        space: A search space's file; by default, the shipped one.
        workers: Processes that run trials at once.
    """
    out, recipe = Path(out).expanduser(), searchable(recipe)
    graph = (
        data if isinstance(data, Graph) else load_graph(data, seed=recipe.seed, split=recipe.split)
    )
    model = CommitteeHyperModel(graph, recipe, space)
    require_memory(graph, fit_to(graph, recipe)[0], workers)
    if minutes is not None and not minutes > 0:
        raise UserError(f"The minutes must be more than 0, not {minutes}.")
    deadline = time.time() + 60 * minutes if minutes else None
    trials = trials or (None if minutes else DEFAULT_TRIALS)
    identity = {
        "data": graph.digests(),
        "recipe": asdict(replace(recipe, fixed=())),
        "space": [model.space.optional, model.space.options],
        "method": method,
    }
    with locked(out), contextlib.redirect_stdout(sys.stderr):
        scores = _open(out, identity)

        def full_score(recipe: Recipe) -> float:
            if (key := json.dumps(asdict(recipe))) not in scores:
                scores[key] = model.score(recipe)
                save_text(out / "search.json", json.dumps({**identity, "scores": scores}))
            return scores[key]

        print("Training the starting recipe.")
        base_mrr = full_score(recipe)
        if workers > 1:
            job = {"out": str(out), "method": method, "space": space and str(space)}
            tuner = _search_in_parallel(model, graph, job, workers, trials, deadline)
        else:
            tuner = make_tuner(model, out, method, trials, deadline)
            tuner.search()
        done = [t for t in tuner.oracle.get_best_trials(10**6) if t.status == "COMPLETED"]
        best = model.space.recipe(done[0].hyperparameters) if done else recipe
        # Hyperband's best score may come from a partial training.
        best_mrr = done[0].score if done and method != "hyperband" else full_score(best)
        save_text(out / "best.toml", to_toml(best if best_mrr > base_mrr else recipe))
    rows = [{"trial": t.trial_id, "val_mrr": t.score, **t.hyperparameters.values} for t in done]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["trial", "val_mrr"])
    return SearchResult(out / "best.toml", base_mrr, best_mrr, table)


def _open(out: Path, identity: dict[str, Any]) -> dict[str, float]:
    """Start a search, or check that the folder holds this one. Returns its full-budget scores."""
    path = out / "search.json"
    if not path.exists():
        if any(out.glob("[!.]*")):
            raise UserError(f"{out} is not empty, and holds no search. Choose another --out.")
        save_text(path, json.dumps({**identity, "scores": {}}))
    with reading(path):
        before = json.loads(path.read_bytes())
        before["recipe"] = asdict(load_recipe(before["recipe"]))  # with any settings added since
        changed = [part for part in identity if before[part] != identity[part]]
    if changed:
        raise UserError(
            f"The search in {out} had another {' and '.join(changed)}. Choose a new --out."
        )
    scores = before["scores"].items()
    return {json.dumps(asdict(load_recipe(json.loads(key)))): score for key, score in scores}


def _search_in_parallel(
    model: CommitteeHyperModel,
    graph: Graph,
    job: dict[str, Any],
    workers: int,
    trials: int | None,
    deadline: float | None,
) -> keras_tuner.Tuner:
    """Serve KerasTuner's oracle on loopback from one process, to workers in others."""
    out = Path(job["out"])
    graph.save(out / "job")
    save_text(out / "job" / "recipe.toml", to_toml(model.space.base))
    with socket.create_server(("127.0.0.1", 0)) as free:
        oracle = {
            "KERASTUNER_ORACLE_IP": "127.0.0.1",
            "KERASTUNER_ORACLE_PORT": str(free.getsockname()[1]),
            "no_grpc_proxy": "127.0.0.1",  # or they would look for it through `https_proxy`
        }
    job = job | {"trials": trials, "deadline": deadline}
    command = [sys.executable, "-m", "kge_keras.tuning.worker", json.dumps(job)]
    roles = {"chief": {VISIBLE: "-1"}}  # the oracle trains nothing
    roles |= {f"tuner{number}": own for number, own in enumerate(one_gpu_each(workers))}
    processes = [
        # A worker ends when its standard input closes, so none outlives a killed search.
        subprocess.Popen(
            command,
            env=os.environ | oracle | devices | {"KERASTUNER_TUNER_ID": name},
            stdin=subprocess.PIPE,
            stdout=2,
        )
        for name, devices in roles.items()
    ]
    try:
        while None in (ended := [process.poll() for process in processes])[1:] and not any(ended):
            time.sleep(0.2)
        if any(ended):
            raise UserError("A process of the search died. Repeat the command to go on.")
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    return make_tuner(model, out, job["method"])
