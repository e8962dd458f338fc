"""Text, numbers and dates, and the display names among them."""

import pandas as pd
import pytest
from graph_files import FACTS, attributes

from kge_keras.graph import Graph, describe, load_graph
from kge_keras.graph.updating import following, succeeding

TOWNS = ["Velmora", "Quillby", "Dunmere"]


def read(values, write, separator="\t"):
    rows = (separator.join([town, "x", own]) for town, own in zip(TOWNS, values, strict=False))
    graph = load_graph(FACTS, attributes=write("\n".join(rows)))
    found = {town: value for town, _, value in attributes(graph)}
    return [found.get(town) for town in TOWNS[: len(values)]], " ".join(graph.notes)


@pytest.mark.parametrize(
    ("values", "meant"),
    [
        (["1,234.5", "-2e3", "NULL"], [1234.5, -2000, None]),
        (["1.234,5", "12,5", "7"], [1234.5, 12.5, 7]),
        (["$5", "(3)", "12 %"], [5, -3, 0.12]),
        (["1 234", "−1", ".5"], [1234, -1, 0.5]),
        (["１２．５", "3", "about 4"], [12.5, 3, "about 4"]),
        (["01581", "10115"], ["01581", "10115"]),
        (["1e999", "1.2.3"], ["1e999", "1.2.3"]),
        (["2020-01-01", "1500-07-02T12:00:00Z", "1999-01"], [2020, 1500.5, 1999]),
        (["01/01/2020", "31/12/2021"], [2020, 2021.997]),
        (["1/1/2020", "12/31/2021"], [2020, 2021.997]),
        (["01.02.2020", "1.1.2021"], [2020.085, 2021]),
        (["1 Jan 2020", "31 Dec 2021"], [2020, 2021.997]),
        (["May", "90 min"], ["May", "90 min"]),
    ],
)
def test_values_as_people_write_them(values, meant, write):
    assert read(values, write)[0] == meant


def test_what_has_two_readings_is_said(write):
    found, notes = read(["01/02/2024", "03/04/2024"], write)
    assert found == ["01/02/2024", "03/04/2024"] and "the day or the month first" in notes
    for separator, value, number in [
        ("\t", "1,234", 1234),
        (";", "1,234", 1.234),
        (";", "1.234", 1234),
    ]:
        found, notes = read([value], write, separator)
        assert found == [number] and f"{value} was read as {number}" in notes


@pytest.mark.parametrize(
    "content",
    [
        "Velmora,name,Old Velmora\nVelmora,wells,3\nQuillby,wells,4\nNowhere,wells,5\n",
        "Value,Entity,Attribute\nOld Velmora,Velmora,name\n3,Velmora,wells\n4,Quillby,wells\n",
        "id,name,wells\nVelmora,Old Velmora,3\nQuillby,,4\n",
    ],
)
def test_a_folders_attributes_in_rows_or_in_columns(content, write):
    write(content, "map/attributes.csv")
    graph = load_graph(write("\n".join(map("\t".join, FACTS)), "map/train.tsv").parent)
    assert {("Velmora", "wells", 3), ("Quillby", "wells", 4)} <= attributes(graph)
    assert graph.entities.names == {"Velmora": "Old Velmora"}
    assert describe(graph)["by_attribute"][0] == {
        "attribute": "wells",
        "kind": "number",
        "values": 2,
        "example": "4",
    }


def test_attributes_and_weights_last_through_saving_and_updates(tmp_path):
    given = [("Velmora", "wells", 3), ("Velmora", "motto", "Onward"), ("Dunmere", "wells", 1)]
    load_graph(FACTS, attributes=given).save(tmp_path)
    now = [[*fact, 0.5] for fact in FACTS if fact[0] != "Dunmere"] + [
        ["Aby", "lies_in", "Brevia", 0.25]
    ]
    new = load_graph(now, columns="weight=4", attributes=[("Velmora", "wells", 4)])
    old = Graph.load(tmp_path)
    succeeding(following(new, old), old, 0).save(tmp_path)
    graph = Graph.load(tmp_path)
    assert attributes(graph) == {("Velmora", "wells", 4), ("Velmora", "motto", "Onward")}
    table = graph.labelled(graph.facts, weight=graph.weights_of(graph.facts))
    assert (table["weight"] == table["head"].map({"Aby": 0.25}).fillna(0.5)).all()


def test_relation_0_does_not_take_the_name_of_entity_0():
    facts, names = [(0, 0, 1), (1, 0, 2)], [(0, "Oslo")]
    graph = load_graph(facts, names=names)
    assert (graph.entities.names, graph.relations.names) == ({"0": "Oslo"}, {})
    graph = load_graph(facts, names=pd.DataFrame({"relation": [0], "name": ["near"]}))
    assert (graph.entities.names, graph.relations.names) == ({}, {"0": "near"})
