"""What a graph's shape rules out: how it is measured, and that every answer heeds it."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from oracles import random_facts, violations

import kge_keras
from kge_keras import describe, load_graph
from kge_keras.cli import main
from kge_keras.graph import schema as measuring
from kge_keras.graph.corruption import Corrupter
from kge_keras.graph.schema import Schema
from kge_keras.model.constraints import Constraints
from kge_keras.model.fact_index import FactIndex
from kge_keras.tasks.classify import _weight_of_generated

TRIPLE = ["head", "relation", "tail"]
NO_CONCEPTS = np.empty((0, 2), np.int32)


def catalogue():
    """Films with one rating and one studio each, and a tree of genres. Five facts are backwards."""
    rng, facts = np.random.default_rng(0), []
    for film in range(250):
        name, school = f"film {film}", film % 10
        facts += [(name, "rated", f"rating {rng.integers(5)}")]
        facts += [(name, "made_by", f"studio {(school + rng.integers(2)) % 10}")]
        facts += [(name, "stars", f"actor {6 * school + a}") for a in rng.permutation(6)[:3]]
        facts += [(name, "genre", f"genre {20 + 6 * school + g}") for g in rng.permutation(6)[:2]]
    facts += [(f"genre {g}", "kind_of", f"genre {(g - 1) // 3}") for g in range(1, 80)]
    stars = [fact for fact in facts if fact[1] == "stars"]
    return pd.DataFrame(facts + [fact[::-1] for fact in stars[::150]], columns=TRIPLE)


@pytest.fixture(scope="module")
def films(tmp_path_factory, quick):
    folder = tmp_path_factory.mktemp("films")
    options = {"out": folder / "run", "export_dir": folder / "model", "verbose": False}
    return kge_keras.train(catalogue(), settings=quick, **options)


def share_of_yes(run, table):
    return run.score(table).query("not known")["verdict"].mean()


@pytest.mark.parametrize("seed", range(3))
def test_violations_equal_brute_force(seed):
    tree = [[child, 2, (child - 1) // 2] for child in range(1, 12)]
    facts = np.concatenate([random_facts(seed, 12, 2, 30), np.int32(tree)])
    concepts = np.array([[0, 0], [0, 1], [1, 0], [2, 1], [7, 1]])
    constraints = Constraints.of(Schema(facts, concepts, 13, 3))
    triples = np.int32([*np.ndindex(13, 3, 13)])
    found = constraints.of_triples(FactIndex.of(facts, 13, 3), tf.constant(triples)).numpy()
    expected = violations(facts, concepts, triples, acyclic={2})
    np.testing.assert_allclose(found[:, :4], expected[:, :4], atol=1e-5)
    in_tree = triples[:, 1] == 2
    np.testing.assert_allclose(found[in_tree, 4], expected[in_tree, 4], atol=1e-5)
    assert (expected < 0).any(axis=0).all()


def test_a_few_wrong_facts_do_not_hide_a_dense_hierarchy():
    pairs = np.sort(np.random.default_rng(0).integers(200, size=(3000, 2)), axis=1)
    pairs = np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)
    pairs[::100] = pairs[::100, ::-1]
    hierarchy = Schema(np.insert(pairs, 1, 0, axis=1), NO_CONCEPTS, 200, 1)
    assert 0 < hierarchy.constraints(0)["acyclic"] < 0.05
    tangle = Schema(random_facts(0, 200, 1, 1000), NO_CONCEPTS, 200, 1)
    assert "acyclic" not in tangle.constraints(0) and not len(tangle.closing)


def test_the_paths_of_a_long_chain_are_bounded(monkeypatch):
    monkeypatch.setattr(measuring, "MAX_PATHS", 5000)
    chain = np.array([[step, 0, step + 1] for step in range(1000)])
    closing = Schema(chain, NO_CONCEPTS, 1001, 1).closing
    assert set(closing[:, 0] - closing[:, 2]) == {2, 3, 4, 5, 6}


def test_inspect_shows_each_relations_shape(tmp_path, capsys):
    facts = catalogue()
    labels = pd.Series(pd.unique(facts[["head", "tail"]].to_numpy().ravel()))
    concepts = pd.DataFrame({"entity": labels, "concept": labels.str.split().str[0]})
    shapes = {
        own["relation"]: own for own in describe(load_graph(facts, concepts=concepts))["schema"]
    }
    stars = shapes["stars"]
    assert (stars["head_concepts"], stars["tail_concepts"]) == (["film"], ["actor"])
    assert stars["head_exceptions"] == stars["tail_exceptions"] == pytest.approx(5 / 755)
    assert stars["constraints"] == pytest.approx(
        {"asymmetric": 10 / 755, "irreflexive": 0, "acyclic": 10 / 755}
    )
    assert set(shapes["kind_of"]["constraints"]) == {
        "one tail",
        "asymmetric",
        "irreflexive",
        "acyclic",
    }

    facts.to_csv(tmp_path / "films.csv", index=False)
    assert main(["inspect", str(tmp_path / "films.csv")]) == 0
    row = [line for line in capsys.readouterr().out.splitlines() if line.startswith("stars")][1]
    assert "like film" in row and "like actor" in row and "asymmetric (1.3%)" in row


def test_false_triples_are_of_every_kind_and_never_known():
    graph = load_graph(catalogue())
    corrupter, known = (
        Corrupter(graph, graph.facts, np.random.default_rng(0)),
        set(map(tuple, graph.facts)),
    )
    rated = graph.train[graph.train[:, 1] == graph.relations.id("rated")]
    plausible, absurd = corrupter.plausible(rated), corrupter.circular(rated, rated[:0])
    absurd = np.concatenate([absurd, corrupter.random(rated)])
    assert not known & set(map(tuple, [*plausible, *absurd]))
    assert set(plausible[:, 0]) <= set(rated[:, 0]) and set(plausible[:, 2]) <= set(rated[:, 2])
    kinds = Counter(
        "loop" if h == t else "reversed" if (t, r, h) in known else "other" for h, r, t in absurd
    )
    assert min(kinds["loop"], kinds["reversed"], kinds["other"]) >= 15


def test_the_expected_draws_of_a_triple_are_close_to_a_simulation():
    graph = load_graph(pd.DataFrame(random_facts(0, 12, 2, 90), columns=TRIPLE).astype(str))
    corrupter = Corrupter(graph, graph.facts, np.random.default_rng(0))
    drawn, counts = np.unique(
        corrupter.plausible(np.tile(graph.train, (300, 1))), axis=0, return_counts=True
    )
    expected = corrupter.expected_draws(drawn)
    assert np.corrcoef(expected, counts)[0, 1] > 0.9
    assert expected.sum() == pytest.approx(counts.sum() / 300, rel=0.2)


def test_given_false_triples_never_crowd_the_generated_ones_out():
    def facts(*counts):
        return np.column_stack([np.repeat(range(len(counts)), counts)] * 3)

    assert _weight_of_generated(facts(50, 50), facts(100, 0), 2).tolist() == [0.4, 1]
    assert _weight_of_generated(facts(50, 50), facts(1, 1), 2).tolist() == [0.98, 0.98]


def test_a_few_backward_facts_do_not_make_the_rest_believable(films):
    backwards = catalogue().query("relation == 'stars' and head.str.startswith('film')")
    assert share_of_yes(films, backwards.rename(columns={"head": "tail", "tail": "head"})) <= 0.02


def test_a_wrong_concept_and_a_far_fetched_filler_get_a_no(films):
    stars = catalogue().query("relation == 'stars'").head(300)
    assert share_of_yes(films, stars.assign(tail="studio 3")) <= 0.02
    actors = [f"actor {number}" for number in np.random.default_rng(0).integers(60, size=300)]
    assert share_of_yes(films, stars.assign(tail=actors)) <= 0.15
    assert films.metrics["classification"]["accuracy"] > 0.8  # so it says yes to true ones


def test_no_second_value_is_suggested_or_believed(films):
    assert films.complete(5, relations=["rated", "made_by"])["probability"].max() < 0.05
    assert set(films.completions.head(100)["relation"]) <= {"stars", "genre"}
    assert (
        share_of_yes(films, catalogue().query("relation == 'rated'").assign(tail="rating 0")) == 0
    )


def test_no_cycle_is_suggested_or_believed(films):
    # The root has no parent, so these are no second values, and they reverse no fact.
    cycles = pd.DataFrame(
        [("genre 0", "kind_of", f"genre {g}") for g in range(4, 80)], columns=TRIPLE
    )
    assert share_of_yes(films, cycles) <= 0.02
    listed = films.complete(1000, relations="kind_of", all_pairs=True).merge(cycles)
    assert (listed["probability"] < 0.02).all()


def test_predict_shows_when_no_answer_is_missing(films, capsys):
    for question in (("film 3", "rated"), ("studio 3", "stars"), ("film 0", None, "actor 33")):
        found = films.predict(*question, k=1000)
        assert found["answerable"].max() < 0.4, question
        assert found["probability"].sum() == pytest.approx(found["answerable"][0], rel=1e-3)
    assert films.predict("film 3", "stars")["answerable"][0] > 0.7
    assert films.predict("film 3", "rated", include_known=True)["answerable"][0] == 1

    command = ["predict", str(films.path), "--head", "film 3", "--relation", "rated"]
    assert main(command) == 0 and "Probably no answer is missing" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["answerable"] < 0.4
