"""The main job: from facts to a run folder and a SavedModel."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kge_keras.committee import Committee
from kge_keras.errors import UserError
from kge_keras.graph import Graph, load_graph
from kge_keras.graph.formats import Source
from kge_keras.members import Embedding, Member, Structure
from kge_keras.ranking.answers import Calibration
from kge_keras.ranking.calibration import calibrate
from kge_keras.ranking.correlation import spearman
from kge_keras.ranking.say import fit_say
from kge_keras.recipes import Recipe, load_recipe
from kge_keras.run.folder import RunFolder
from kge_keras.run.measures import Measures
from kge_keras.run.report import write_report
from kge_keras.run.run import Run
from kge_keras.storage import replacing, save_arrays, save_text
from kge_keras.tables import write_table
from kge_keras.training.monitor import Monitor
from kge_keras.training.sizing import fit_to
from kge_keras.training.stages import Stages

MAX_COMPLETION_SCORES = 10**9  # bounds the time that the lists of a training take


def train(
    data: Source | Graph | None = None,
    recipe: str | Path | Recipe = "default",
    settings: Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    export_dir: str | Path | None = None,
    resume: bool = False,
    seed: int | None = None,
    verbose: bool = True,
    **reading: Any,
) -> Run:
    """Train, measure and export a committee. The result's `exported` is the SavedModel's folder.

    Args:
        data: A file, a folder of splits, a benchmark's name, a DataFrame or a `Graph`. With none,
            the sample graph.
        recipe: "default", "paper", a TOML file or a `Recipe`.
        settings: Changes to the recipe, such as {"members.complex.dim": 64}.
        out: The run folder, which must be new; by default runs/NAME-N.
        export_dir: Gets the SavedModel as its next version; by default saved_models/NAME.
        resume: Continue the unfinished run in `out`, with the same data and settings.
        seed: Fixes the split and the training, in place of the recipe's seed.
        verbose: Show notes and progress on standard error.
        **reading: `table`, `concepts` and `names`, as for `load_graph`.
    """
    recipe = load_recipe(recipe, {**(settings or {}), **({} if seed is None else {"seed": seed})})
    graph = data if isinstance(data, Graph) else load_graph(data, seed=recipe.seed, **reading)
    recipe, notes = fit_to(graph, recipe)
    folder = RunFolder(out) if out else RunFolder.by_default(graph.name, resume)
    export_dir = Path(export_dir or Path("saved_models", graph.name)).expanduser()
    _require_writable(export_dir)
    monitor = Monitor(folder.logs, verbose)
    with folder.writing(graph, recipe, None, resume):
        monitor.say(
            f"{graph.name}: {len(graph.entities):,} entities, {len(graph.relations):,} relations; "
            f"{len(graph.train):,} facts to train on, {len(graph.valid):,} to validate on and "
            f"{len(graph.test):,} to test on."
        )
        for note in (*graph.notes, *notes):
            monitor.say(note)
        try:
            committee, calibration, metrics = _learn(graph, recipe, monitor, folder)
            metrics["notes"] = notes + metrics["notes"]
            monitor.say("Saving the run.")
            with replacing(folder.model) as draft:
                committee.save(draft)
            save_arrays(folder.calibration, calibration)
            save_text(folder.metrics, json.dumps(metrics))
            run = Run(folder, graph, committee, calibration, verbose)
            run.completions = run.complete(max_scores=MAX_COMPLETION_SCORES)
            write_table(run.completions, folder.completions)
            write_report(run, run.completions, folder.report)
            run.exported = run.export(export_dir)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(
                f"Stopped, with progress saved. {folder.how_to_resume()}"
            ) from None
        finally:
            monitor.close()
    return run


def _learn(
    graph: Graph, recipe: Recipe, monitor: Monitor, folder: RunFolder
) -> tuple[Committee, Calibration, dict[str, Any]]:
    stages = Stages(graph, recipe, monitor, folder.checkpoints)
    embeddings = [stages.new_member(name) for name in recipe.members]
    epochs = {member.name: stages.pretrain(member).best_epoch for member in embeddings}
    committee = _assemble(embeddings, graph.train, graph, recipe, monitor)
    if recipe.learn_say:
        monitor.say("Weighing the members on the validation facts.")
        fit_say(committee, graph.learnable_valid, stages.known, graph.num_trained_entities)

    measures = Measures(graph, committee, monitor.verbose)
    ranking = pretrained = measures.ranking()
    if recipe.finetuning.epochs:
        epochs["finetuning"] = stages.finetune(committee).best_epoch
        if epochs["finetuning"]:
            ranking = measures.ranking()
    monitor.say("Calibrating the probabilities.")
    calibration = calibrate(committee, graph, recipe.seed)
    folds_in = graph.split_by_seed and len(graph.facts) > len(graph.train)
    metrics = {
        **ranking,
        "pretrained": {split: pretrained[split] for split in measures.splits},
        # Otherwise `evaluate` can still measure the completions, with no bound on its time.
        **measures.probabilities(calibration, MAX_COMPLETION_SCORES if folds_in else 0),
        "correlation": spearman(committee, graph.valid if len(graph.valid) else graph.train),
        "best_epochs": epochs,
        "folded_in": folds_in,
        "notes": _caveats(graph, measures, folds_in),
    }
    if folds_in:
        monitor.say("Folding the held-out facts in.")
        for member in embeddings:
            stages.fold_in(member, graph.facts)
        measured, committee = committee, _assemble(embeddings, graph.facts, graph, recipe, monitor)
        committee.say.assign(measured.say)
        if recipe.structure:
            committee.members[-1].feature_weights.assign(measured.members[-1].feature_weights)
    # A fresh model around the same members leaves the optimizer's state behind.
    final = Committee(committee.members)
    final.say.assign(committee.say)
    return final, calibration, metrics


def _assemble(
    embeddings: list[Embedding], facts: np.ndarray, graph: Graph, recipe: Recipe, monitor: Monitor
) -> Committee:
    members: list[Member] = list(embeddings)
    if recipe.structure:
        monitor.say("Mining rules.")
        sizes = len(graph.entities), len(graph.relations)
        members.append(Structure.of(facts, *sizes, graph.concepts, recipe.max_hops, recipe.seed))
    return Committee(members)


def _caveats(graph: Graph, measures: Measures, folds_in: bool) -> list[str]:
    notes = [
        f"The {name} metrics are from a sample of {len(facts):,} facts."
        for name, facts in measures.splits.items()
        if len(facts) < len(getattr(graph, name))
    ]
    if not len(graph.test):
        notes.append("No facts could be held out for testing, so accuracy was not measured.")
    if len(graph.learnable_valid) < 100:
        notes.append(
            f"With {len(graph.learnable_valid)} validation facts, the members' weights and the "
            "probabilities are rough: rely on the order alone."
        )
    if folds_in:
        notes.append("The metrics were taken before the held-out facts were folded into the model.")
    return notes


def _require_writable(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UserError(
            f"Cannot export to {folder}: {existing} is not a folder that you can write."
        )
