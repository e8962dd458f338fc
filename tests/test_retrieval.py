import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from oracles import random_facts, scrambled

import kge_keras
from kge_keras import Committee, ComplEx, DistMult, Run, Structure, TransR, load_graph
from kge_keras.cli import main
from kge_keras.graph.clustering import cells_of
from kge_keras.recipes import Retrieval
from kge_keras.run.measures import retrieval_loss
from kge_keras.scoring.retrieval import build_index
from kge_keras.tasks.calibration import unfitted

TRIPLE = ["head", "relation", "tail"]
FEW = {"proposed": 8, "nearby": 8, "usual": 4, "probed": 48, "sampled": 8}


def run_of(facts, members, **settings):
    graph = load_graph(pd.DataFrame(facts, columns=TRIPLE).astype(str))
    committee = Committee(members(graph))
    index = build_index(committee.members[0], graph.facts, Retrieval(**settings), 0)
    return Run(graph, committee, unfitted(committee), index=index)


def test_vectors_that_point_alike_share_a_cell():
    rng = np.random.default_rng(0)
    kinds = rng.integers(40, size=2000)
    vectors = rng.normal(size=(40, 32))[kinds] * rng.uniform(1, 9, (2000, 1))
    cells = cells_of(vectors + rng.normal(0, 0.1, vectors.shape), 10, 0)
    assert np.bincount(cells).min() > 0 and cells.max() > 100
    assert pd.crosstab(cells, kinds).max(axis=1).sum() > 0.95 * len(kinds)
    assert len(cells_of(np.zeros((30, 4)), 8, 0)) == 30


def test_retrieving_everyone_gives_the_exact_answers():
    def members(graph):
        own = TransR(*graph.sizes, 3), ComplEx(*graph.sizes, 3, reciprocal=True)
        return [*map(scrambled, own), Structure.of(graph.facts, *graph.sizes)]

    run = run_of(random_facts(0, 40, 3, 300), members, known=100)
    triples = pd.DataFrame(random_facts(1, 40, 3, 60), columns=TRIPLE).astype(str)
    asked = pd.concat([triples.assign(head=""), triples.assign(tail="")])
    for task in (
        lambda **own: run.predict_many(asked, by_member=True, **own).drop(columns="by_structure"),
        lambda **own: run.score(triples, **own),
        lambda **own: run.complete(20, **own),
        lambda **own: run.complete(20, entities=["3"], **own),
    ):
        pd.testing.assert_frame_equal(task(), task(exact=True), rtol=1e-3)


@pytest.fixture(scope="module")
def clustered():
    """Entities in 60 groups, of which each relation prefers the anchor's own."""

    def members(graph):
        rng, member = np.random.default_rng(0), DistMult(*graph.sizes, 24)
        count = graph.sizes[0]
        rows = rng.normal(0, 0.5, (60, 24))[np.arange(count) % 60] + rng.normal(0, 0.1, (count, 24))
        member.set_weights([rows, np.ones((2, 24))])
        return [member]

    run = run_of(random_facts(0, 3000, 2, 9000), members, **FEW | {"probed": 96, "sampled": 48})
    run.committee.ensemble_weights.assign(np.tile([1.0, 1, -40], (4, 1, 1)))
    return run


def test_a_few_candidates_find_the_best_and_stand_for_the_rest(clustered):
    lost = retrieval_loss(clustered.knowledge)
    assert lost["top_10"] > 0.9
    scan = clustered.knowledge.scan(lambda block: [block.ids, block.counts])
    ids, counts = scan(np.c_[np.arange(200), np.arange(200) % 4])
    assert ids.shape[1] < 250
    assert all(len({*row[row >= 0]}) == (row >= 0).sum() for row in ids)
    assert counts.sum(axis=1).mean() == pytest.approx(len(clustered.graph.entities), rel=0.1)
    asked = clustered.graph.labelled(clustered.graph.facts[:100])[TRIPLE].assign(tail="")
    found, exact = (clustered.predict_many(asked, 1, exact=own) for own in (False, True))
    assert np.median(found["probability"] / exact["probability"]) == pytest.approx(1, abs=0.2)


def test_a_bad_index_is_reported_as_such(clustered):
    arrays = clustered.index.arrays
    shuffled = arrays | {"cells": np.random.default_rng(0).permutation(arrays["cells"])}
    knowledge = clustered.knowledge.retrieving(clustered.index._replace(arrays=shuffled))
    assert retrieval_loss(knowledge)["top_10"] < 0.5


def test_any_triple_is_scored_and_long_or_chosen_lists_are_exact(clustered):
    triples = pd.DataFrame(random_facts(5, 3000, 2, 200), columns=TRIPLE).astype(str)
    found, exact = (clustered.score(triples, own)["vote_distmult"] for own in (False, True))
    assert np.log(found / exact).abs().median() < 0.3
    head, relation, _ = clustered.graph.labelled(clustered.graph.facts[:1])[TRIPLE].iloc[0]
    for options in ({"k": 500}, {"candidates": clustered.graph.entities.labels[::100]}):
        tables = (clustered.predict(head, relation, exact=own, **options) for own in (False, True))
        pd.testing.assert_frame_equal(*tables)


def test_a_run_that_retrieves_says_so_and_serves_the_same(facts, quick, tmp_path, capsys):
    settings = quick | {f"retrieval.{key}": own for key, own in FEW.items()}
    settings |= {"retrieval.min_entities": 1, "members": "complex", "optional": []}
    places = {"out": tmp_path / "run", "export_dir": tmp_path / "model"}
    kge_keras.train(facts, settings=settings, verbose=False, **places)
    run = kge_keras.load(places["out"])
    assert (
        0.5
        < run.metrics["retrieval"]["top_10"]
        <= run.metrics["retrieval"]["top_10_by_probability"]
    )
    assert ("person 1", "nationality", "country 3") in {
        *map(tuple, run.completions[TRIPLE][:20].to_numpy())
    }
    assert main(["evaluate", str(run.path)]) == 0
    assert "of the exact top 10" in capsys.readouterr().out

    served = tf.saved_model.load(str(run.exported))
    columns = {"head": ["person 7"], "relation": ["married_to"], "tail": ["person 9"]}
    asked = {key: tf.constant(own) for key, own in columns.items()}
    judged = served.signatures["score_triples"](**asked)["probability"]
    np.testing.assert_allclose(judged, run.score(pd.DataFrame(columns))["probability"], 1e-3)
    del asked["tail"]
    answers = served.signatures["predict_tails"](**asked)["probabilities"][0]
    np.testing.assert_allclose(answers, run.predict("person 7", "married_to")["probability"], 1e-3)
    exact = run.predict("person 7", "married_to", exact=True)["probability"]
    assert not np.allclose(answers, exact, 1e-5)


def test_those_with_the_most_neighbours_in_common_are_candidates():
    facts = random_facts(3, 400, 2, 1500)
    run = run_of(facts, lambda graph: [scrambled(DistMult(*graph.sizes, 3))], **FEW | {"probed": 1})
    links = np.zeros((len(run.graph.entities),) * 2)
    np.add.at(links, tuple(run.graph.facts[:, ::2].T), 1)
    routes = np.linalg.matrix_power(links + links.T, 2)[:100]
    ids = run.knowledge.scan(lambda block: block.ids)(np.c_[np.arange(100), np.arange(100) % 4])
    for row, found in zip(routes, ids, strict=True):
        assert {*np.flatnonzero(row > np.sort(row)[-FEW["nearby"] - 1])} <= {*found}
