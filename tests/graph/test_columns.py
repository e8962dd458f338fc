"""The right columns are chosen, or the refusal shows the --columns that settles it."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from graph_files import FACTS, LINKS, concepts, labelled, text

from kge_keras.errors import UserError
from kge_keras.graph import load_graph
from kge_keras.io.sources import read_triples

FORMATS = Path(__file__).with_name("inputs") / "formats"
EXPECTED = json.loads((FORMATS / "expected.json").read_text("utf-8"))


def offered(source):
    """The values of --columns in the refusal to read it."""
    with pytest.raises(UserError) as refusal:
        load_graph(source)
    found = re.findall(r"--columns ('[^']*'|\S*=\S*?)[,.]?(?: |$)", str(refusal.value))
    return [shlex.split(option)[0] for option in found]


@pytest.mark.parametrize("name", EXPECTED)
def test_other_tools_files(name):
    expected, path = EXPECTED[name], FORMATS / name
    if "error" in expected:
        with pytest.raises(UserError, match=expected["error"]):
            load_graph(path)
        return
    columns = offered(path)[0] if "or_error" in expected else None
    facts = labelled(load_graph(path, columns=columns, table="options" in expected))
    assert [[own.removeprefix("kge:/") for own in f] for f in facts] == sorted(expected["facts"])


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("source,subject,predicate,object", "atlas,{h},{r},{t}"),
        ("source,target,head,relation,tail", "atlas,map {n},{h},{r},{t}"),
        ("from,to,source,relation,target", "2020-01-{odd}1,2021-02-03,{h},{r},{t}"),
        ("start,end,entity1,rel,entity2", "2020-01-{odd}1,2021-02-03,{h},{r},{t}"),
        ("subject_category,subject,predicate,object_category,object", "A,{h},{r},B,{t}"),
        ("subject,relation,predicate,object", "{h},RO:{odd},{r},{t}"),
        ("SourceType,SourceName,EdgeType,TargetType,TargetName", "A,{h},{r},B,{t}"),
        ("edge_id,src,dst,edge_label", "e{n},{h},{t},{r}"),
        ("~id,~from,~to,~label", "{n},{h},{t},{r}"),
        (":START_ID(Town),since:int,:END_ID(Town),:TYPE", "{h},199{n},{t},{r}"),
        ("source,metaedge,target", "{h},{r},{t}"),
        ("Source,Target,Type,Weight", "{h},{t},{r},0.{n}"),
        ("source,target,effect", "{h},{t},{r}"),
        ("gene_a,gene_b,interaction,score", "{h},{t},{r},0.{n}"),
        ("?s,?p,?o", "{h},{r},{t}"),
        ("tailentity,headentity,relationtype", "{t},{h},{r}"),
        ("town,place,relation", "{h},{t},{r}"),
        ("V1,V2,V3", "{h},{r},{t}"),
        ("# Places, as of May\n# head,tail,relation", "{h},{t},{r}"),
        ("head,relation,tail,weight,count", "{h},{r},{t},{odd},{odd}"),
        ("", "{h},{r},{t},1"),
        ("_id,name,_start,_end,_type\n1,a node,,,\n2,another,,,\n3,a third,,,", ",,{h},{t},{r}"),
    ],
)
def test_the_header_is_weighed_as_a_whole(header, row, write):
    assert labelled(load_graph(write(text(header, row)))) == FACTS


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{h},{t},{r}"),
        ("", "{r},{h},{t}"),
        ("", "{h},{r},{t},0.{n}"),
        ("", "fact {n},{r},{h},{t},0.{n}"),
        ("source,target,type,label", "{h},{t},{r},kind {odd}"),
        ("source,target,from,to,relation", "{h},{t},A{n},B{n},{r}"),
        ("town,relation,target,source", "{h},{r},{t},atlas"),
        ("target,relation,town", "{t},{r},{h}"),
        ("source,target,effect,evidence", "{h},{t},{r},seen {odd}"),
        ("head,relation,tail,reviewed", "{h},{r},{t},{odd}"),
        ("town,relation,place,year", "{h},{r},{t},199{n}"),
    ],
)
def test_one_of_the_options_in_a_refusal_settles_it(header, row, write):
    options = offered(path := write(text(header, row)))
    assert FACTS in [labelled(load_graph(path, columns=own)) for own in options]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "{h} {t}"),
        ("# Directed graph of places\n# FromNodeId\tToNodeId", "{h}\t{t}"),
        ("Source;Target", "{h};{t}"),
        ("Source,Target,Type,Id,Label", "{h},{t},Directed,{n},"),
    ],
)
def test_an_edge_list_has_one_relation(header, row, write):
    assert labelled(load_graph(write(text(header, row)))) == LINKS


@pytest.mark.parametrize("header", ["", "source,target,weight", "source,target,date"])
def test_numbers_are_never_taken_for_the_relation(header, write):
    options = offered(path := write(text(header, "{h},{t},0.{n}5")))
    assert LINKS in [labelled(load_graph(path, columns=own)) for own in options]


@pytest.mark.parametrize(
    ("header", "row"), [("", "{h},{t},1700{n}"), ("town,target,label", "{h},{t},1")]
)
def test_nor_are_whole_numbers_taken_for_the_tail(header, row, write):
    options = offered(path := write(text(header, row)))
    assert LINKS in [labelled(load_graph(path, columns=own)) for own in options]


def test_ids_beat_names_and_keep_no_point(write):
    rows = "subject_cui,subject_name,predicate,object_cui,object_name\nC01,Cold,causes,C02,Cold\n"
    assert labelled(load_graph(write(rows))) == [["C01", "causes", "C02"]]
    assert labelled(load_graph(write("s,p,o\n1,next,2.0\n"))) == [["1", "next", "2"]]


def test_given_columns_drop_no_end_of_a_longer_row(write):
    with pytest.raises(UserError, match="line 1: unexpected 'c'"):
        load_graph(write("a pp b c\nb pp d e\nd pp e\n"), columns="head=1,relation=2,tail=3")


def test_numbers_of_two_kinds_are_not_merged(write):
    path = write("user_id,film_id\n1,1\n1,2\n2,1\n")
    assert offered(path) == ["head=user_id,tail=film_id"]
    assert labelled(load_graph(path, table=True))[0] == ["user:1", "film_id", "film:1"]
    typed = "x_id,x_type,x_name,relation,y_id,y_type,y_name\n7,gene,TP53,causes,7,disease,gout\n"
    graph = load_graph(write(typed))
    assert labelled(graph) == [["gene:7", "causes", "disease:7"]]
    assert graph.entities.names == {"gene:7": "TP53", "disease:7": "gout"}
    assert concepts(graph) == {("gene:7", "gene"), ("disease:7", "disease")}


def random_facts(seed, entities=300, relations=12, count=900):
    ids = np.random.default_rng(seed).integers((entities, relations, entities), size=(count, 3))
    return ids, sorted({(f"e{h}", f"r{r}", f"e{t}") for h, r, t in ids})


@pytest.mark.parametrize("row", ["{h}\t{r}\t{t}", "{h}\t{t}\t{r}", "{r}\t{h}\t{t}"])
def test_a_large_file_shows_its_order_and_the_other_splits_follow(row, write):
    _, facts = random_facts(0)
    write(text("", row, facts[:1]), "test.txt")
    graph = load_graph(write(text("", row, facts[1:]), "train.txt").parent)
    assert labelled(graph) == [*map(list, facts)]
    assert any("as relation" in note for note in graph.notes) == (row[:7] != "{h}\t{r}")


@pytest.mark.parametrize("relations", [1, 12, 250, 600])
def test_ids_in_the_usual_order_are_taken_as_they_are(relations):
    ids, _ = random_facts(relations, relations=relations)
    assert {*map(tuple, labelled(load_graph(ids)))} == {*map(tuple, ids.astype(str))}
    if relations < 100:
        assert offered(ids[:, [0, 2, 1]])[0] == "head=1,relation=3,tail=2"


def test_data_in_memory():
    named = np.array([*map(tuple, FACTS)], [(name, "U20") for name in ("s", "p", "o")])
    records = [{"o": t, "s": h, "p": r} for h, r, t in FACTS]
    edges = [(h, t, {"type": r}) for h, r, t in FACTS]
    for data in (
        edges,
        FACTS,
        [*map(tuple, FACTS)],
        np.array(FACTS),
        named,
        records,
        pd.DataFrame(FACTS),
    ):
        assert labelled(load_graph(data)) == FACTS
    with pytest.raises(UserError, match="Cannot read a dict"):
        load_graph({"a": "b"})


@pytest.mark.parametrize(
    "columns",
    ["head=A b,relation=C,tail=d", "tail=4, HEAD=a B", {"head": 2, "relation": "c", "tail": 4}],
)
def test_the_users_columns_stand(columns, write):
    path = write(text("My places\nid,A b,C,d", "{n},{h},{r},{t}"))
    assert labelled(load_graph(path, columns=columns)) == FACTS


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("head=nope", "names 'nope'.*'head', 'relation', 'tail'"),
        ("head=0", "names '0'"),
        ("head=1,tail=1", "two roles"),
        ("head=1,head=2", "twice"),
        ("1,2,3", "cannot take '1,2,3'"),
        ("weight=score", "line 2: the weight '7' is not from 0 to 1"),
        ("truth=score", "line 2: '7' is neither true nor false"),
    ],
)
def test_wrong_columns_are_named(columns, message, write):
    with pytest.raises(UserError, match=message):
        load_graph(write(text("head,relation,tail,score", "{h},{r},{t},7")), columns=columns)


@pytest.mark.parametrize(
    ("name", "true", "false"),
    [
        ("label", "1", "0"),
        ("is_valid", "TRUE", "FALSE"),
        ("negated", "", "True"),
        ("", "1", "-1"),
        ("qualifier", "", "NOT"),
    ],
)
def test_rows_marked_false_are_negatives(name, true, false, write):
    wrong = [["Quillby", "lies_in", "Brevia"], ["Tarnwick", "lies_in", "Ostrand"]]
    content = text(name and f"s,p,o,{name}", "{h},{r},{t}," + true)
    path = write(content + text("", "{h},{r},{t}," + false, wrong))
    for columns in (None, "head=1,relation=2,tail=3"):
        graph = load_graph(path, columns=columns)
        assert labelled(graph) == FACTS and labelled(graph, graph.retracted) == wrong
        assert labelled(graph, np.r_[graph.valid_negatives, graph.test_negatives]) == wrong
    assert len(read_triples(path)) == 8  # to be scored, every row counts


def test_one_odd_mark_does_not_turn_the_false_rows_into_facts(write):
    content = text("head,relation,tail,label", "{h},{r},{t},{odd}")
    assert len(load_graph(write(content.replace(",0", ",−1.0"))).facts) == 3
    with pytest.raises(UserError, match="line 8: 'maybe' is neither"):
        load_graph(write(content + "a,r,b,maybe"))


def test_weights_belong_to_their_facts_and_doubtful_ones_are_not_held_out(write):
    _, facts = random_facts(1, entities=30)
    weights = dict(zip(facts, np.resize(["1", "0,9", "10%", "", "0"], len(facts)), strict=True))
    rows = [[*fact, weight] for fact, weight in weights.items()] + [[*facts[1], "0.3"]]
    graph = load_graph(rows, columns="weight=4")
    meant = {"1": 1, "0,9": 0.9, "10%": 0.1, "": 1}
    for fact, weight in zip(graph.facts, graph.weights_of(graph.facts), strict=True):
        assert weight == pytest.approx(meant[weights[tuple(labelled(graph, [fact])[0])]])
    assert graph.weights_of(np.r_[graph.valid, graph.test]).min() > 0.5


def test_merged_cells_are_not_taken_for_empty_ones(write):
    with pytest.raises(UserError, match="line 3: the head is missing"):
        load_graph(write("head,relation,tail\na,r,b\n,r,c\n,r,d\ne,r,f\n"))
