"""From facts to a calibrated and measured model."""

from typing import NamedTuple

import numpy as np

from kge_keras.graph import Graph
from kge_keras.io.pretrained import SUGGESTED
from kge_keras.model import Committee
from kge_keras.run.measures import Measures
from kge_keras.run.stages import Stages
from kge_keras.run.warm_start import WarmStart
from kge_keras.scoring.diagnostics import influence, spearman
from kge_keras.scoring.retrieval import Index, build_index
from kge_keras.tasks.calibration import calibrate
from kge_keras.tasks.knowledge import Calibration

LIST_SCORES = 5 * 10**8  # the triples scored for a list of completions, which bounds its time
MIN_LIST_QUESTIONS, RETRIEVED_QUESTIONS = 2000, 12_000


class Learned(NamedTuple):
    committee: Committee
    calibration: Calibration
    metrics: dict
    retrieval: Index | None  # on a large graph


def learn(stages: Stages, earlier: WarmStart | None) -> Learned:
    """The final model, and all that is fitted to it or measured of it."""
    graph, recipe, monitor = stages.graph, stages.recipe, stages.monitor
    inherited, pretrained = None, {}

    def measure_pretrained(committee: Committee) -> None:
        pretrained.update(Measures(graph, committee, monitor.verbose).ranking())

    if earlier:
        members, fresh = earlier.run.committee.members, earlier.fresh
        heirs = (member.warm_start(stages.context, earlier.old_ids) for member in members)
        committee = Committee([stages.refresh(m, graph.train, fresh, "update") for m in heirs])
        if not (inherited := earlier.hand_fit_to(committee) if earlier.keeps_fit else None):
            committee = stages.weighed(committee.members)
    else:
        committee = stages.fit(stages.new_members(), measure_pretrained)

    measures = Measures(graph, committee, monitor.verbose, brief=bool(inherited))
    is_unchanged = pretrained and not stages.best_epochs["finetuning"]
    ranking = pretrained if is_unchanged else measures.ranking()
    index = _index(stages, committee, ranking)
    if not inherited:
        monitor.say("Calibrating the probabilities.")
    calibration = inherited or calibrate(committee, graph, recipe.seed, index)

    folds_in, keeps_test = len(graph.learned) > len(graph.train), "test" not in graph.drawn
    asked = graph.valid if len(graph.valid) else graph.train
    shares: dict[str, dict] = {}
    for directed, share in influence(committee, asked).items():
        relation, side = divmod(directed, 2)
        shares.setdefault(graph.relations.labels[relation], {})[("tail", "head")[side]] = share
    metrics = {
        **ranking,
        "pretrained": {split: (pretrained or ranking)[split] for split in measures.splits},
        "correlation": spearman(committee, asked),
        "influence": shares,
        "best_epochs": stages.best_epochs,
        "drift": earlier.drift if earlier and inherited else 0.0,
        "folded_in": folds_in,
        "notes": _caveats(graph, measures, folds_in, bool(inherited))
        + _on_members(stages, committee),
    }
    if not keeps_test:
        metrics |= measures.probabilities(calibration, search_bound(graph, index), index)
    final = stages.fold_in(committee) if folds_in else committee
    if keeps_test:
        if folds_in:
            measures = Measures(graph, final, monitor.verbose, bool(inherited), folded=True)
            metrics |= measures.ranking()
        # `evaluate` can still measure the completions, with no bound on its time.
        metrics |= measures.probabilities(calibration, 0, index)
    return Learned(final, calibration, metrics, index)


def search_bound(graph: Graph, index: Index | None) -> int:
    if index:
        return RETRIEVED_QUESTIONS * index.settings.width
    return max(LIST_SCORES, MIN_LIST_QUESTIONS * len(graph.entities))


def _index(stages: Stages, committee: Committee, ranking: dict) -> Index | None:
    """Of the embedding that ranks the validation facts best, if the graph is large."""
    graph, settings = stages.graph, stages.recipe.retrieval
    members = [member for member in committee.members if member.has_cells]
    if len(graph.entities) < settings.min_entities or not members:
        return None
    stages.monitor.say("Building the index that candidates are retrieved from.")
    if found := ranking.get("valid"):
        members.sort(key=lambda member: -found[member.name]["filtered"]["average"]["mrr"])
    return build_index(members[0], graph.train, settings, stages.recipe.seed_of("retrieval"))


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
    members = measures.committee.first_members()
    weights = measures.committee.ensemble_weights.numpy()[:, : len(members), 0]
    heard = np.flatnonzero(weights.any(axis=0))
    if len(heard) == 1 < len(members):
        notes.append(
            f"{members[heard[0]].name} alone ranked the validation facts better than the weighted "
            "committee, so it has all the weight."
        )
    if folds_in and "test" in graph.drawn:
        notes.append("The metrics were taken before the held-out facts were folded into the model.")
    return notes


def _on_members(stages: Stages, committee: Committee) -> list[str]:
    notes, names = [], [member.name for member in committee.members]
    if stages.left_out:
        notes.append(f"Left out for gaining nothing on validation: {', '.join(stages.left_out)}.")
    has_text = len(stages.graph.entities.names) or (stages.graph.attributes["kind"] == "text").any()
    if not stages.recipe.encoder and ("text" in names or (has_text and "text" in stages.left_out)):
        notes.append(
            "The text was read word by word. To read it for meaning too, install the extra "
            f"[encoder] and add: --encoder {SUGGESTED}"
        )
    elif stages.recipe.encoder and "text" not in (*names, *stages.left_out):
        notes.append("The encoder was not used: that needs text, validation facts and a new fit.")
    return notes
