"""All tasks' coefficients together: fitting, storing and carrying them over."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from kge_keras.fitting import Named, Regression
from kge_keras.graph import Graph, Renumbering, rows_of
from kge_keras.graph.corruption import Corrupter
from kge_keras.io.migration import Arrays
from kge_keras.model import Committee, FactIndex
from kge_keras.scoring import Index, affordable_facts
from kge_keras.tasks import classify, predict, relate, suggest
from kge_keras.tasks.knowledge import Calibration, Knowledge

MAX_FACTS, MAX_QUESTIONS = 4000, 16_000
MAX_SCORES = 5 * 10**8  # ranked for one fit


def calibrate(
    committee: Committee, graph: Graph, seed: int = 0, index: Index | None = None
) -> Calibration:
    """With no validation facts, this gives coefficients that merely keep the committee's order.
    With an `index`, they are fitted on the candidates that it retrieves."""
    rng, limit = np.random.default_rng(seed), graph.num_trained_entities
    scanned = affordable_facts(len(graph.entities), MAX_SCORES, 250)
    most = min(MAX_FACTS, affordable := MAX_QUESTIONS if index else scanned)
    facts, calibration = rng.permutation(graph.learnable_valid)[:most], unfitted(committee)
    if not len(facts):
        return calibration
    # Test facts that the final model will know must not pass for false triples.
    given = graph.facts if "test" in graph.drawn else np.concatenate([graph.train, graph.valid])
    known = FactIndex.of(given, *graph.sizes)
    calibration |= predict.fit_softmax(committee, facts[:scanned], known, limit)
    # As for a user's question, the triple in hand is news.
    knowledge = Knowledge.of(graph, committee, calibration, graph.train, graph.train)
    knowledge = replace(knowledge, num_candidates=limit).retrieving(index)
    # A list of completions depends on how many facts are missing, so it is fitted with only as
    # many missing as the final model will find.
    learned = FactIndex.of(graph.learned, *graph.sizes) if graph.drawn else knowledge.known
    final = replace(knowledge, known=learned, trained=learned)
    false = graph.valid_negatives
    false = rng.permutation(false[false[:, ::2].max(axis=1) < limit])
    return (
        calibration
        | classify.fit(knowledge, facts, false[:most], Corrupter(graph, given, rng))
        | suggest.fit(final, known, min(MAX_QUESTIONS, 2 * affordable), rng)
        | relate.fit(knowledge, facts, known)
        | predict.fit_answerable(knowledge, known, rng)
    )


def regressions(committee: Committee) -> dict[str, Regression]:
    tasks = predict, relate, classify, suggest
    return {name: own for task in tasks for name, own in task.regressions(committee).items()}


def unfitted(committee: Committee) -> Calibration:
    return {key: own.start(committee.num_relations) for key, own in regressions(committee).items()}


def to_arrays(calibration: Calibration) -> Arrays:
    return {f"{key}/{name}": own[name] for key, own in calibration.items() for name in own.names}


def from_arrays(arrays: Arrays) -> Calibration:
    tables: dict[str, dict] = defaultdict(dict)
    for key, column in arrays.items():
        regression, name = key.split("/")
        tables[regression][name] = column
    return {k: Named(tuple(t), np.stack([*t.values()], 1, dtype="f")) for k, t in tables.items()}


def carried_over(arrays: Arrays, committee: Committee, old_ids: Renumbering) -> Calibration:
    """An earlier graph's coefficients for this committee. Any that it lacks start afresh."""
    ids = {"directed": old_ids.directed, "relation": old_ids.relations, "graph": np.zeros(1, int)}
    per = {name: own.per for name, own in regressions(committee).items()}
    kept = {key: rows_of(column, ids[per[key.split("/")[0]]]) for key, column in arrays.items()}
    return from_arrays(to_arrays(unfitted(committee)) | kept)
