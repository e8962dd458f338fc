from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from oracles import random_facts

import kge_keras
from kge_keras import UserError, load_graph
from kge_keras.graph.updating import following, succeeding
from kge_keras.run.warm_start import plan_update

TRIPLE = ["head", "relation", "tail"]


def labels(graph, facts):
    entities, relations = graph.entities.labels, graph.relations.labels
    return {(entities[h], relations[r], entities[t]) for h, r, t in facts}


def table(*rows):
    return pd.DataFrame(rows, columns=TRIPLE)


@pytest.mark.parametrize("drawn", [(), ("valid", "test")])
@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_lost_and_nothing_learned_is_measured(seed, drawn):
    every = pd.DataFrame(random_facts(seed, 60, 4, 1200), columns=TRIPLE).astype(str)
    old = replace(load_graph(every.sample(600, random_state=seed)), drawn=())
    given = replace(load_graph(every.sample(1000, random_state=9), seed=5), drawn=drawn)
    new = succeeding(following(given, old), old, seed)

    assert labels(new, new.facts) == labels(given, given.facts) and len(new.facts) == 1000
    assert len(new.test) and (drawn or len(new.valid))
    assert not labels(new, new.valid) & labels(old, old.train)
    assert not labels(new, new.test) & (labels(old, old.train) | labels(old, old.valid))
    assert set(new.train[:, ::2].ravel()) == set(range(new.num_trained_entities))
    gone = labels(old, old.facts) - labels(new, new.facts)
    assert labels(new, new.retracted) == {
        f for f in gone if {f[0], f[2]} <= set(new.entities.labels)
    }


def test_names_concepts_and_false_triples_stay_until_they_are_given_anew():
    def concepts(graph):
        return {(graph.entities.labels[e], graph.concept_labels[c]) for e, c in graph.concepts}

    facts = table(("a", "r", "b"), ("b", "r", "c"), ("c", "r", "d"), ("a", "rdf:type", "T"))
    names = pd.DataFrame({"label": ["a", "b", "r"], "name": ["Ann", "Bo", "knows"]})
    kinds = pd.DataFrame({"entity": ["a", "b", "d"], "concept": ["cat", "dog", "eel"]})
    old = load_graph(facts, names=names, concepts=kinds)
    old = replace(old, valid_negatives=np.int32([[2, 0, 1], [3, 0, 1]]))
    now = pd.concat([facts.drop(2), table(("c", "r", "a"))])

    new = following(load_graph(now), old)
    assert (new.entities.names, new.relations.names) == ({"a": "Ann", "b": "Bo"}, {"r": "knows"})
    assert concepts(new) == {("a", "cat"), ("b", "dog"), ("a", "T")}
    assert labels(new, new.valid_negatives) == {("b", "r", "a")}

    given = {"names": names[:1].assign(name="Anna"), "concepts": kinds[:1].assign(concept="lion")}
    new = following(load_graph(now, **given), old)
    assert new.entities.names == {"a": "Anna", "b": "Bo"}
    assert concepts(new) == {("a", "lion"), ("b", "dog")}
    assert not concepts(following(load_graph(facts[:3]), load_graph(facts)))


def test_giving_only_the_new_facts_is_refused(facts):
    with pytest.raises(UserError, match=r"holds only 2 of .* Give the whole graph"):
        following(load_graph(facts[:2]), load_graph(facts))


def test_small_changes_add_up_to_a_fresh_fit_on_all_kinds_of_fact(run, facts, monkeypatch):
    added = table(*((f"person {p}", "admires", "person 3") for p in range(10, 25)))
    graph = load_graph(pd.concat([facts, added]))
    split, earlier = plan_update(graph, run, run.recipe)
    assert earlier.keeps_fit and earlier.old_ids.is_large and len(split.train) == len(graph.facts)
    monkeypatch.setattr(run, "metrics", run.metrics | {"drift": 0.08})
    split, earlier = plan_update(graph, run, run.recipe)
    assert earlier is None and len(split.valid) == len(graph.valid) > 30
    assert split.entities.names == run.graph.entities.names and "afresh" in split.notes[-1]


def test_updates_keep_add_and_retract(run, facts, tmp_path):
    retracted = facts.query("head == 'person 20' and relation == 'nationality'")
    now = pd.concat([facts.drop(retracted.index), table(("a newcomer", "born_in", "city 1"))])
    run.export(tmp_path / "model", k=3)
    options = {"start_from": run.path, "export_dir": tmp_path / "model", "verbose": False}
    with pytest.raises(UserError, match="keeps the earlier run's members"):
        kge_keras.train(now, settings={"pretraining.dim": 8}, out=tmp_path / "no", **options)

    first = kge_keras.train(now, out=tmp_path / "first", **options)
    assert "1 facts were added and 1 retracted" in " ".join(first.graph.notes)
    now = pd.concat([now, table(("a newcomer", "admires", "person 3"))])
    updated = kge_keras.train(now, out=tmp_path / "second", start_from=first.path, verbose=False)

    before, after = run.embeddings(), updated.embeddings()
    assert (before * after.loc[before.index]).sum(axis=1).median() > 0.9
    np.testing.assert_array_equal(
        updated.committee.ensemble_weights[2:], run.committee.ensemble_weights
    )
    np.testing.assert_array_equal(
        updated.calibration["verdict"].values[1:], run.calibration["verdict"].values
    )
    assert updated.predict("a newcomer", "nationality")["tail"][0] == "country 1"
    assert updated.predict("a newcomer", "admires", k=200, include_known=True)["known"].sum() == 1
    assert np.isfinite(updated.completions["probability"]).all()

    head, relation, tail = retracted.iloc[0]
    assert updated.score(retracted).loc[0, ["probability", "verdict", "known"]].tolist() == [
        0,
        False,
        False,
    ]
    assert updated.completions.merge(retracted).empty
    for question in ((head, relation, None), (None, relation, tail), (head, None, tail)):
        for include_known in (False, True):
            assert updated.predict(*question, 200, include_known).merge(retracted).empty

    served = tf.saved_model.load(updated.exported).signatures
    asked = {part: tf.constant(retracted[part].tolist()) for part in TRIPLE}
    assert served["score_triples"](**asked)["probability"].numpy().tolist() == [0]
    tails = served["predict_tails"](
        head=tf.constant(["Zoë <b>", head]), relation=tf.constant([relation] * 2)
    )
    assert tails["error"].numpy().tolist() == [b"", b""] and tails["labels"].shape == (2, 3)
    assert tail.encode() not in tails["labels"][1].numpy()
