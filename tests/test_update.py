from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracles import random_facts

import kge_keras
from kge_keras import UserError, load_graph
from kge_keras.graph.updating import succeeding

TRIPLE = ["head", "relation", "tail"]


def labels(graph, facts):
    entities, relations = graph.entities.labels, graph.relations.labels
    return {(entities[h], relations[r], entities[t]) for h, r, t in facts}


@pytest.mark.parametrize("given_split", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_lost_and_nothing_learned_is_measured(seed, given_split):
    table = pd.DataFrame(random_facts(seed, 60, 4, 400), columns=TRIPLE).astype(str)
    old = load_graph(table.sample(250, random_state=seed))
    given = replace(
        load_graph(table.sample(330, random_state=9), seed=5), split_by_seed=not given_split
    )
    new = succeeding(given, old, old.train, seed)

    assert labels(new, new.facts) == labels(given, given.facts) and len(new.facts) == 330
    assert len(new.valid) and len(new.test)
    assert not labels(new, new.valid) & labels(old, old.train)
    assert not labels(new, new.test) & (labels(old, old.train) | labels(old, old.valid))
    assert set(new.train[:, ::2].ravel()) == set(range(new.num_trained_entities))
    gone = labels(old, old.facts) - labels(new, new.facts)
    assert labels(new, new.retracted) == {
        f for f in gone if {f[0], f[2]} <= set(new.entities.labels)
    }


def test_an_update_keeps_adds_and_retracts(run, facts, tmp_path):
    retracted = facts.query("head == 'person 20' and relation == 'nationality'")
    added = [("a newcomer", "born_in", "city 1"), ("a newcomer", "admires", "person 3")]
    now = pd.concat([facts.drop(retracted.index), pd.DataFrame(added, columns=TRIPLE)])
    options = {"start_from": run.path, "export_dir": tmp_path / "model", "verbose": False}
    with pytest.raises(UserError, match="keeps the earlier run's members"):
        kge_keras.train(now, settings={"pretraining.dim": 8}, out=tmp_path / "no", **options)

    updated = kge_keras.train(now, out=tmp_path / "run", **options)

    assert "2 facts were added and 1 retracted" in " ".join(updated.graph.notes)
    before, after = run.embeddings(), updated.embeddings()
    assert (before * after.loc[before.index]).sum(axis=1).median() > 0.9
    assert updated.predict("a newcomer", "nationality")["tail"][0] == "country 1"
    assert updated.predict("a newcomer", "admires", k=200, include_known=True)["known"].sum() == 1
    assert not updated.score(retracted)["known"][0]
    assert updated.completions.merge(retracted).empty
    assert np.isfinite(updated.completions["probability"]).all()
