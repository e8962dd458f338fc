"""Decisions and added facts, from their files to the graph of an update."""

import pandas as pd
import pytest

from kge_keras.errors import UserError
from kge_keras.graph import Graph, load_graph
from kge_keras.graph.revising import revised
from kge_keras.graph.updating import following
from kge_keras.io.decisions import read_decisions

TRIPLE = ["head", "relation", "tail"]
CLEAN = (
    "head,relation,tail,decision\nperson 0,speaks,city 1,accept\ncity 0,city_of,country 0,reject\n"
)
ACCEPTED, REJECTED = ("person 0", "speaks", "city 1"), ("city 0", "city_of", "country 0")


def said(graph, ids):
    return {*graph.labelled(ids)[TRIPLE].itertuples(index=False, name=None)}


def update(old, data=None, add=None, decisions=None, **options):
    return following(revised(old, data, add, decisions, seed=0, split=(), **options), old)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace("accept", "Yes").replace("reject", " NO "),
        "Review of May\n\n"
        + CLEAN.replace("decision", "Decision").replace("head", "HEAD")
        + ",,,\n",
        CLEAN.replace("accept", "✓").replace("reject", "Rejected") + "a,b,c,\nd,e,f,?\n",
        "decision\tp\thead\trelation\ttail\n"
        "1\t.9\tperson 0\tspeaks\tcity 1\n0\t.1\tcity 0\tcity_of\tcountry 0",
    ],
)
def test_decisions_as_people_type_them(write, text):
    expected = [[*ACCEPTED, "accept"], [*REJECTED, "reject"]]
    assert read_decisions(write(text), []).to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("reject", "regect"), r"3.*'regect' is neither"),
        (CLEAN + "person 0,speaks,city 1,reject\n", "both accepted and rejected"),
        (CLEAN.replace("person 0", "persn 0"), "Unknown entity 'persn 0'.*person 0"),
        (CLEAN.replace("decision", "note"), "columns head, relation, tail and decision"),
        (CLEAN.replace("accept", "").replace("reject", ""), "No row has a decision"),
        (CLEAN.replace("speaks", ""), "needs its head"),
    ],
)
def test_unclear_decisions_are_refused(facts, write, text, message):
    with pytest.raises(UserError, match=message):
        update(load_graph(facts), decisions=write(text))


def test_decisions_outlast_data_that_disagrees_and_a_label_that_leaves(facts, write, tmp_path):
    first = update(load_graph(facts), decisions=write(CLEAN))
    first.save(tmp_path)
    without = update(Graph.load(tmp_path), facts[(facts[["head", "tail"]] != "city 0").all(axis=1)])
    for graph in (first, update(Graph.load(tmp_path), facts), update(without, facts)):
        assert said(graph, graph.facts) == {*map(tuple, facts.to_numpy()), ACCEPTED} - {REJECTED}
        assert REJECTED in said(graph, graph.retracted)
        assert graph.train[:, ::2].max() + 1 == len({*graph.train[:, ::2].ravel()})
    undone = update(
        first, decisions=pd.DataFrame([[*REJECTED, "accept"]], columns=[*TRIPLE, "decision"])
    )
    assert REJECTED in said(undone, undone.facts) and not len(undone.retracted)


def test_added_facts_join_with_their_names_and_weights_and_nothing_is_lost(facts, write):
    names = pd.DataFrame({"label": ["city 1"], "name": ["Ayr"]})
    given = {"concepts": [("city 1", "town")], "attributes": [("city 1", "size", "7")]}
    weighted = facts.assign(sure=[0.9] + [1] * (len(facts) - 1))
    old = load_graph(weighted, names=names, columns="weight=sure", **given)
    more = write("head,relation,tail,sure\nNemo,born_in,Ayr,0.8\nNemo,swims_in,Sea,1\n")
    new = update(old, add=more, columns="weight=sure", attributes=[("Nemo", "size", "1")])
    added = {("Nemo", "born_in", "city 1"), ("Nemo", "swims_in", "Sea")}
    assert said(new, new.facts) == said(old, old.facts) | added and not len(new.retracted)
    assert said(new, new.weighted) == {REJECTED, ("Nemo", "born_in", "city 1")}
    assert new.entities.names == {"city 1": "Ayr"} and {*new.attributes["entity"]} == {
        "Nemo",
        "city 1",
    }
    assert new.entities.labels[new.concepts[:, 0]].tolist() == ["city 1"]
    with pytest.raises(UserError, match="not both"):
        update(old, facts, more)
