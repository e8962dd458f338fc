"""The order of a run's stages, from facts to a measured model."""

from typing import Any, NamedTuple

import numpy as np

from kge_keras.committee import Committee
from kge_keras.graph import Graph
from kge_keras.ranking.answers import Calibration
from kge_keras.ranking.calibration import calibrate
from kge_keras.ranking.diagnostics import influence, spearman
from kge_keras.run.measures import Measures
from kge_keras.training.inheritance import Inheritance
from kge_keras.training.stages import Stages

LIST_SCORES = 5 * 10**8  # the triples scored for a list of completions, which bounds its time
MIN_LIST_QUESTIONS = 2000


class Learned(NamedTuple):
    committee: Committee
    calibration: Calibration
    metrics: dict[str, Any]


def learn(graph: Graph, stages: Stages, earlier: Inheritance | None = None) -> Learned:
    recipe, monitor = stages.recipe, stages.monitor
    embeddings, epochs = [stages.new_member(name) for name in recipe.members], {}
    for member in embeddings:
        if earlier:
            earlier.bequeath_rows(member)
            stages.refresh(member, graph.train, earlier.fresh, "update")
        else:
            epochs[member.name] = stages.pretrain(member)
    committee = stages.assemble(embeddings, graph.train, earlier.rules() if earlier else None)
    inherited = earlier.bequeath_fit(committee) if earlier and earlier.keeps_fit else None
    if not inherited:
        stages.weigh(committee)

    measures = Measures(graph, committee, monitor.verbose, brief=bool(inherited))
    ranking = pretrained = measures.ranking()
    if recipe.finetuning.epochs and not earlier:
        epochs["finetuning"] = stages.finetune(committee)
        if epochs["finetuning"]:
            ranking = measures.ranking()
    if not inherited:
        monitor.say("Calibrating the probabilities.")
    calibration = inherited or calibrate(committee, graph, recipe.seed)

    folds_in, keeps_test = len(graph.learned) > len(graph.train), "test" not in graph.drawn
    asked = graph.valid if len(graph.valid) else graph.train
    shares: dict[str, dict] = {}
    for slot, share in influence(committee, asked).items():
        shares.setdefault(graph.relations.labels[slot // 2], {})[("tail", "head")[slot % 2]] = share
    metrics = {
        **ranking,
        "pretrained": {split: pretrained[split] for split in measures.splits},
        "correlation": spearman(committee, asked),
        "influence": shares,
        "best_epochs": epochs,
        "drift": earlier.drift if earlier and inherited else 0.0,
        "folded_in": folds_in,
        "notes": _caveats(graph, measures, folds_in, bool(inherited)),
    }
    if not keeps_test:
        metrics |= measures.probabilities(calibration, search_bound(graph))
    # A new model around the same members also leaves the optimizer's state behind.
    final = _fold_in(graph, stages, committee) if folds_in else Committee(committee.members)
    final.say.assign(committee.say)
    if keeps_test:
        if folds_in:
            measures = Measures(graph, final, monitor.verbose, bool(inherited), folded=True)
            metrics |= measures.ranking()
        # `evaluate` can still measure the completions, with no bound on its time.
        metrics |= measures.probabilities(calibration, 0)
    return Learned(final, calibration, metrics)


def search_bound(graph: Graph) -> int:
    return max(LIST_SCORES, MIN_LIST_QUESTIONS * len(graph.entities))


def _fold_in(graph: Graph, stages: Stages, measured: Committee) -> Committee:
    stages.monitor.say("Folding the held-out facts in.")
    embeddings = measured.members[: len(stages.recipe.members)]
    for member in embeddings:
        is_held_out = np.arange(len(graph.learned)) >= len(graph.train)
        stages.refresh(member, graph.learned, is_held_out, "all_facts")
    if not stages.recipe.structure:
        return Committee(embeddings)
    committee = stages.assemble(embeddings, graph.learned, measured.members[-1].rule_table())
    committee.members[-1].feature_weights.assign(measured.members[-1].feature_weights)
    return committee


def _caveats(graph: Graph, measures: Measures, folds_in: bool, inherited: bool) -> list[str]:
    notes = [
        f"The {name} metrics are from a sample of {len(facts):,} facts."
        for name, facts in measures.splits.items()
        if len(facts) < len(getattr(graph, name))
    ]
    if not len(graph.test):
        notes.append("No facts could be held out for testing, so accuracy was not measured.")
    if inherited:
        notes.append("The members' weights and the calibration are those of the earlier run.")
    elif len(graph.learnable_valid) < 100:
        notes.append(
            f"With {len(graph.learnable_valid)} validation facts, the members' weights and the "
            "probabilities are rough: rely on the order alone."
        )
    members = measures.committee.members
    heard = np.flatnonzero(measures.committee.say.numpy()[..., 0].any(axis=0))
    if len(heard) == 1 < len(members):
        notes.append(
            f"{members[heard[0]].name} alone ranked the validation facts better than the weighted "
            "committee, so it has the whole say."
        )
    if folds_in and "test" in graph.drawn:
        notes.append("The metrics were taken before the held-out facts were folded into the model.")
    return notes
