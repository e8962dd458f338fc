"""Ids, splits, folders, side files, the description and the form on disk."""

import gzip
import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kge_keras.errors import UserError
from kge_keras.graph import Graph, Vocabulary, describe, load_graph

DENSE = [(f"e{h}", f"r{r}", f"e{t}") for h in range(10) for r in range(2) for t in range(10)]


def frame(facts):
    return pd.DataFrame(facts, columns=["head", "relation", "tail"])


def labelled(graph, facts):
    entities, relations = graph.entities.labels, graph.relations.labels
    return [(entities[h], relations[r], entities[t]) for h, r, t in facts]


def folder_of(path, **files):
    """Rows are separated by semicolons, and cells by spaces."""
    for name, text in files.items():
        (path / f"{name}.txt").write_text(text.replace(" ", "\t").replace(";", "\n"))
    return path


entity = st.integers(0, 25).map("e{}".format)
fact_lists = st.lists(st.tuples(entity, st.sampled_from("pqé"), entity), min_size=15, max_size=90)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(facts=fact_lists, seed=st.integers(0, 9))
def test_a_split_partitions_the_facts_whatever_their_order(facts, seed):
    graph = load_graph(frame(facts), seed=seed)
    shuffled = load_graph(frame(random.Random(0).sample(facts, len(facts))), seed=seed)
    assert sorted(labelled(graph, graph.facts)) == sorted(set(facts))
    assert len(graph.valid) == len(graph.test) <= len(set(facts)) // 10
    train = labelled(graph, graph.train)
    assert list(graph.entities.labels) == sorted({e for h, _, t in train for e in (h, t)})
    assert list(graph.relations.labels) == sorted({r for _, r, _ in train})
    for split in ("train", "valid", "test"):
        ids = getattr(graph, split)
        assert ids.dtype == np.int32
        assert ids.tolist() == sorted(ids.tolist()) == getattr(shuffled, split).tolist()


def test_split_sizes_and_seeds(monkeypatch):
    first, second = (load_graph(frame(DENSE), seed=seed) for seed in (0, 1))
    assert (len(first.train), len(first.valid), len(first.test)) == (160, 20, 20)
    assert first.split_by_seed
    assert first.test.tolist() != second.test.tolist()
    monkeypatch.setattr("kge_keras.graph.splits.MAX_HELD_OUT", 7)
    assert len(load_graph(frame(DENSE)).test) == 7


@pytest.mark.parametrize(
    ("split", "sizes"), [((70, 20, 10), (140, 40, 20)), ((0.95, 0.05, 0), (190, 10, 0))]
)
def test_the_user_sets_the_shares_and_no_cap_cuts_them(split, sizes, monkeypatch):
    monkeypatch.setattr("kge_keras.graph.splits.MAX_HELD_OUT", 7)
    graph = load_graph(frame(DENSE), split=split)
    assert (len(graph.train), len(graph.valid), len(graph.test)) == sizes
    for wrong in [(80, 20), (80, 10, 20), (0, 50, 50), (110, -5, -5)]:
        with pytest.raises(UserError, match="shares of train, valid and test"):
            load_graph(frame(DENSE), split=wrong)


def test_a_star_has_nothing_to_hold_out():
    graph = load_graph(frame([("hub", "has", f"leaf{n}") for n in range(50)]))
    assert (len(graph.train), graph.valid.shape, graph.test.shape) == (50, (0, 3), (0, 3))
    assert "too sparse" in graph.notes[0]
    assert describe(graph)["leaks"] == []


def test_a_folder_keeps_its_splits(tmp_path):
    folder_of(
        tmp_path,
        train="m r z;z r m;m r z",
        dev="m r z;z q b",
        test="z q b;a r m",
        test_negatives="m r m;m r nobody",
        concepts="entity type;m thing;m letter;a letter;nobody person",
        names="m Em;q Queue;m Other",
    )
    graph = load_graph(tmp_path)
    assert list(graph.entities.labels) == ["m", "z", "a", "b"]
    assert list(graph.relations.labels) == ["r", "q"]
    assert (graph.num_trained_entities, graph.split_by_seed) == (2, False)
    assert graph.facts.tolist() == [[0, 0, 1], [1, 0, 0], [1, 1, 3], [2, 0, 0]]
    assert (graph.valid_negatives.shape, graph.test_negatives.tolist()) == ((0, 3), [[0, 0, 0]])
    assert graph.concept_labels == ("letter", "thing")
    assert graph.concepts.tolist() == [[0, 0], [0, 1], [2, 0]]
    assert list(graph.entities.display([0, 1])) == ["Em", "z"]
    assert graph.relations.id("Queue") == 1
    assert set(graph.notes) >= {
        "Picked up concepts.txt from the folder.",
        "Duplicate facts dropped from train: 1.",
        "Facts dropped from valid, being in train: 1.",
        "Facts dropped from test, being in valid: 1.",
        "Entities that occur in valid or test but not in train: 2.",
        "Concepts skipped because no fact has their label: 1 of 4.",
        "Negatives skipped because no fact has their label: 1 of 2.",
        "Names skipped because their label already has one: 1.",
    }
    renamed = load_graph(tmp_path, names=pd.DataFrame({"name": ["Zed"], "id": ["z"]}))
    assert list(renamed.entities.display([0, 1])) == ["m", "Zed"]


def test_a_missing_split_comes_from_train(tmp_path):
    frame(DENSE[1:]).to_parquet(tmp_path / "my-train.parquet")
    assert load_graph(tmp_path).split_by_seed
    (tmp_path / "Test.csv.gz").write_bytes(gzip.compress(b"e0,r0,e0"))
    graph = load_graph(tmp_path)
    assert labelled(graph, graph.test) == DENSE[:1]
    assert (len(graph.train), len(graph.valid), graph.split_by_seed) == (180, 19, False)


def test_data_that_cannot_be_found(tmp_path):
    with pytest.raises(UserError, match=r"not a file, a folder or a benchmark \(codex-s, "):
        load_graph(tmp_path / "absent")
    with pytest.raises(UserError, match=r"no train file.*holds facts\.txt, more\.txt.*--table"):
        load_graph(folder_of(tmp_path, facts="a r b", more="b r c"))
    with pytest.raises(UserError, match=r"Cannot read .*absent\.tsv"):
        load_graph(tmp_path / "facts.txt", names=tmp_path / "absent.tsv")
    with pytest.raises(UserError, match=r"more than one train file: a_train\.txt and b_train"):
        load_graph(folder_of(tmp_path, a_train="a r b", b_train="a r b"))


@pytest.mark.parametrize(("stem", "name"), [("my facts (2)", "my_facts_2"), ("%%", "graph")])
def test_the_name_is_safe_for_a_folder(stem, name, tmp_path):
    assert load_graph(folder_of(tmp_path, **{stem: "a r b"}) / f"{stem}.txt").name == name


def test_type_facts_give_concepts_and_stay_in_train():
    types = [(f"e{n}", "rdf:type", "Odd" if n % 2 else "Even") for n in range(10)]
    graph = load_graph(frame(DENSE + types))
    pairs = [(graph.entities.labels[e], graph.concept_labels[c]) for e, c in graph.concepts]
    assert pairs == [(head, tail) for head, _, tail in types]
    assert set(types) <= set(labelled(graph, graph.train))


def test_lookalikes_stay_apart_and_are_pointed_out():
    graph = load_graph(frame([("Oslo", "in", "Norway"), ("OSLO.", "in", "Norway")]))
    assert len(graph.entities) == 3
    assert "such as 'OSLO.' and 'Oslo': 1." in graph.notes[0]


def test_vocabulary():
    names = {"1": "bank", "2": "bank", "3": "1", "http://example.org/drink/Tea": "thé"}
    words = Vocabulary([*names, "yogurt.n.01"], names, "entity")
    assert words.ids(["1", "bank", "the\u0301", "?", "3"]).tolist() == [0, -1, 3, -1, 2]
    assert words.ids([]).dtype == np.int32
    assert words.display([[3, 4]]).tolist() == [["thé", "yogurt.n.01"]]
    for asked, message in [
        ("bank", "belongs to 2 labels. Give one of them: '1', '2'"),
        ("Yoghurt.n.1", "Unknown entity 'Yoghurt.n.1'. Near matches: 'yogurt.n.01'"),
        ("tea", "Near matches: 'http://example.org/drink/Tea'"),
        ("zzz", "Unknown entity 'zzz'.$"),
    ]:
        with pytest.raises(UserError, match=message):
            words.id(asked)


def test_description(tmp_path):
    train = "a parent b;a parent c;a parent d;b child a;x wed y;u wed v;a self a"
    graph = load_graph(folder_of(tmp_path, train=train, valid="c child a;y wed x", test="b wed c"))
    about = json.loads(json.dumps(describe(graph)))
    assert (about["facts"], about["entities"], about["relations"]) == (10, 8, 4)
    assert about["splits"] == {"train": 7, "valid": 2, "test": 1}
    assert [tuple(row.values()) for row in about["by_relation"]] == [
        ("wed", 4, 4, 4, "one-to-one"),
        ("parent", 3, 1, 3, "one-to-many"),
        ("child", 2, 2, 1, "many-to-one"),
        ("self", 1, 1, 1, "one-to-one"),
    ]
    assert sorted(tuple(leak.values()) for leak in about["leaks"]) == [
        ("child", "parent", "inverse", 1, 1),
        ("wed", "wed", "symmetric", 1, 2),
    ]
    assert about["leaked_facts"] == 2


def test_save_and_load(tmp_path):
    odd = ["", "a\tb\n", "NA", "\0", "🙂\ud800"]
    ids = np.array([[0, 0, 1], [2, 0, 3], [4, 0, 4]], np.int32)
    entities, relations = Vocabulary(odd, {"NA": '"'}), Vocabulary(["r"])
    Graph(
        "g", entities, relations, ids[:2], test=ids[2:], concepts=ids[:1, :2], concept_labels=("c",)
    ).save(tmp_path)
    graph = Graph.load(tmp_path)
    assert (list(graph.entities.labels), graph.entities.id('"')) == (odd, 2)
    assert (graph.facts.tolist(), len(graph.test)) == (ids.tolist(), 1)
    assert (graph.concepts.tolist(), graph.concept_labels) == ([[0, 0]], ("c",))
    for path in list(tmp_path.iterdir()):
        whole = path.read_bytes()
        for length in (0, 3, len(whole) // 2, len(whole) - 1):
            path.write_bytes(whole[:length])
            with pytest.raises(UserError, match=f"{path.name} is missing, cut short"):
                Graph.load(tmp_path)
        path.write_bytes(whole)


def test_the_sample_keeps_namesakes_apart():
    graph = load_graph()
    facts = set(labelled(graph, graph.facts))
    assert (graph.name, len(facts)) == ("geonames", 3505)
    assert {("Singapore (city)", "in_country", "Singapore"), ("Peru", "borders", "Chile")} < facts
    cities = [head for head, relation, _ in facts if relation == "in_country"]
    assert len(cities) == len(set(cities))
    assert not set(cities) & {tail for _, _, tail in facts}


def test_tensorflow_is_not_imported():
    code = "import sys, kge_keras.graph; sys.exit(bool({'tensorflow', 'keras'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
