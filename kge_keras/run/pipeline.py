"""The main job: from facts to a run folder and a SavedModel."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from kge_keras.errors import UserError
from kge_keras.graph import Graph, load_graph
from kge_keras.graph.revising import revised
from kge_keras.graph.variety import varied
from kge_keras.io.downloads import require_source
from kge_keras.io.formats import Source
from kge_keras.io.pretrained import locate_encoder
from kge_keras.io.storage import replacing, save_arrays, save_text
from kge_keras.io.tables import write_table
from kge_keras.model.sharing import sharing
from kge_keras.recipes import Recipe, load_recipe
from kge_keras.run.folder import RunFolder
from kge_keras.run.learning import learn, search_bound
from kge_keras.run.lineage import default_folder, require_continues, served_k
from kge_keras.run.measures import retrieval_loss
from kge_keras.run.report import write_report
from kge_keras.run.review import LEAST, PAIRS, SUGGESTIONS, SUSPECTS, Review
from kge_keras.run.run import Run, load
from kge_keras.run.stages import Stages
from kge_keras.run.warm_start import WarmStart, plan_update
from kge_keras.tasks.audit import MIN_FACTS, suspicions
from kge_keras.tasks.calibration import to_arrays
from kge_keras.tasks.embed import embed
from kge_keras.training.devices import describe_devices, speed_of
from kge_keras.training.distribution import default_strategy, from_every_replica, is_chief
from kge_keras.training.memory import fits, require_memory
from kge_keras.training.monitor import Monitor
from kge_keras.training.sizing import fit_to


def train(
    data: Source | Graph | None = None,
    recipe: str | Path | Recipe | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    export_dir: str | Path | None = None,
    resume: bool = False,
    start_from: str | Path | None = None,
    add: Source | None = None,
    decisions: Source | None = None,
    seed: int | None = None,
    encoder: str | Path | None = None,
    minutes: float | None = None,
    strategy: tf.distribute.Strategy | None = None,
    verbose: bool = True,
    **reading: Any,
) -> Run | None:
    """Train, measure and export a committee. On a worker that is not the chief, returns None.

    Args:
        data: Whatever `load_graph` takes, or a `Graph`. With none, the sample graph.
        recipe: "default", "paper", a TOML file or a `Recipe`. An update keeps the earlier run's.
        settings: Changes to the recipe, such as {"members.complex.dim": 64}.
        out: The run folder, which must be new; by default runs/NAME-N.
        export_dir: Gets the SavedModel as its next version. By default it is saved_models/NAME,
            or for an update, where the earlier run was exported. It must not serve another graph.
        resume: Continue the unfinished run in `out`, with the same data and settings.
        start_from: A finished run to update. `data` is the whole graph as it now stands.
        add: In place of `data`, facts to add to that run's.
        decisions: Rows of head, relation, tail and decision, on that run's suggestions or facts.
        seed: Fixes the split and the training, in place of the recipe's seed.
        encoder: A pretrained sentence encoder for the text: a Hugging Face name or a folder.
        minutes: About the longest that the embeddings train for. More buys larger ones.
        strategy: By default, every host in TF_CONFIG or else every local GPU.
        verbose: Show notes and progress on standard error.
        **reading: The options of `load_graph`, such as `table`, `columns` and `split`.
    """
    strategy = strategy or default_strategy()  # before any other use of TensorFlow
    require_source(data, start_from, add, decisions)
    parent = load(start_from) if start_from else None
    given = {"seed": seed, "encoder": encoder and str(encoder), "split": reading.pop("split", None)}
    given["minutes"] = minutes
    settings = {**(settings or {}), **{key: own for key, own in given.items() if own is not None}}
    recipe = load_recipe(recipe or (parent.recipe if parent else "default"), settings)
    if recipe.encoder:
        locate_encoder(recipe.encoder)  # so that a wrong name does not wait for the training
    reading |= {"seed": recipe.seed, "split": recipe.split}
    if parent:
        graph = revised(parent.graph, data, add, decisions, **reading)
    else:
        graph = data if isinstance(data, Graph) else load_graph(data, **reading)
    graph, earlier = plan_update(graph, parent, recipe) if parent else (graph, None)
    recipe, notes = (recipe, []) if earlier else _sized(graph, recipe, strategy)
    if parent:
        export_dir = export_dir or parent.exported.parent
    require_memory(graph, recipe)
    folder = RunFolder(out) if out else RunFolder.by_default(graph.name, resume)
    if not is_chief(strategy):
        checkpoints = folder.checkpoints if resume else None
        _compute(Stages(graph, recipe, Monitor(), checkpoints, strategy), earlier)
        return None

    export_dir = Path(export_dir or default_folder(graph)).expanduser()
    _require_writable(export_dir)
    require_continues(graph, export_dir)
    monitor = Monitor(folder.logs, verbose)
    origin = str(parent.path.resolve()) if parent else None
    with folder.writing(graph, recipe, origin, resume) as state:
        monitor.say(
            f"{graph.name}: {len(graph.entities):,} entities, {len(graph.relations):,} relations; "
            f"{len(graph.train):,} facts to train on, {len(graph.valid):,} to validate on and "
            f"{len(graph.test):,} to test on."
        )
        for note in (*graph.notes, *notes, *(describe_devices(strategy) if verbose else ())):
            monitor.say(note)
        try:
            stages = Stages(graph, recipe, monitor, folder.checkpoints, strategy)
            run, wrong = _compute(stages, earlier, folder)
            run.metrics["notes"] += notes
            monitor.say("Saving the run.")
            _save(run, wrong)
            monitor.summary(graph, partial(embed, run.committee), run.metrics)
            review = _review(run, wrong is not None)
            write_report(graph, run.metrics, run.completions, review, folder.report)
            state["completions"] = run.completions.attrs
            state["exported"] = str(run.export(export_dir, served_k(export_dir)).absolute())
        except KeyboardInterrupt:
            advice = folder.how_to_resume()
            raise KeyboardInterrupt(f"Stopped, with progress saved. {advice}") from None
        finally:
            monitor.close()
    return run


def _sized(graph: Graph, recipe: Recipe, strategy: tf.distribute.Strategy) -> tuple[Recipe, list]:
    """Unless the recipe gives a speed, the members grow with the machine, as memory allows."""
    speed = recipe.speed or speed_of(strategy)
    while True:
        sized, notes = fit_to(graph, replace(recipe, speed=speed))
        if recipe.speed or speed == 1 or all(from_every_replica(strategy, fits(graph, sized))):
            return sized, notes
        speed /= 2


def _compute(
    stages: Stages, earlier: WarmStart | None, folder: RunFolder | None = None
) -> tuple[Run, np.ndarray | None]:
    """All that the hosts of a cluster do together: the run, and any audit of its facts."""
    graph, recipe, wrong = stages.graph, stages.recipe, None
    with sharing(stages.strategy):
        committee, calibration, metrics, index = learn(stages, earlier)
        if MIN_FACTS <= len(graph.facts) <= recipe.audit.max_facts:
            # First, so that no suspect is cited for a suggestion.
            wrong = suspicions(graph, committee, stages.context)
        parts: dict = {
            "recipe": recipe,
            "index": index,
            "wrong": wrong,
            "described": stages.described,
        }
        run = Run(graph, committee, calibration, folder, stages.monitor.verbose, **parts)
        run.metrics = metrics | ({"retrieval": retrieval_loss(run.knowledge)} if index else {})
        run.completions = run.complete(max_scores=search_bound(graph, index))
    return run, wrong


def _save(run: Run, wrong: np.ndarray | None) -> None:
    folder = run.folder
    with replacing(folder.model) as draft:
        run.committee.save(draft)
    save_arrays(folder.calibration, **to_arrays(run.calibration))
    if ranks := run.metrics.pop("ranks", None):
        save_arrays(folder.ranks, **ranks)
    if run.index:
        save_arrays(folder.index, **run.index.arrays)
    if wrong is not None:
        save_arrays(folder.audit, wrong=wrong)
    save_text(folder.metrics, json.dumps(run.metrics))
    run.metrics = folder.read_metrics()
    write_table(run.completions, folder.completions)


def _review(run: Run, is_audited: bool) -> Review:
    suggestions, suspects, pairs = varied(run.completions, SUGGESTIONS), None, None
    if is_audited:
        suspects = run.audit(SUSPECTS).query(f"probability >= {LEAST}")
    if len(run.graph.facts) <= run.recipe.audit.max_facts:
        pairs = run.duplicates(PAIRS).query(f"probability >= {LEAST}")
    asked = run.graph.ids(pd.concat([suggestions, suspects]))
    return Review(suggestions, suspects, pairs, run.explainer(asked) if len(asked) else None)


def _require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(
            f"Cannot export to {folder}: {existing} is not a folder that you can write."
        )
