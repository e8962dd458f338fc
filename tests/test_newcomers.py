"""Questions about entities that a run has not seen, and questions as people ask them."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from kge_keras import UserError, load_graph
from kge_keras.cli import main
from kge_keras.graph import Renumbering, distinct, questions
from kge_keras.graph.descriptions import Descriptions
from kge_keras.model import Context, FactIndex, Newcomers
from kge_keras.model.members.paths import Paths
from kge_keras.model.members.structure import Structure
from kge_keras.recipes import load_recipe

TRIPLE = ["head", "relation", "tail"]
NEMO = pd.DataFrame(
    [("Nemo", "born_in", "city 2"), ("Nemo", "married_to", "Dory")] * 2, columns=TRIPLE
)


def arriving(known, more, sizes, room=4):
    count, index = tf.constant(more[:, ::2].max() + 1 - sizes[0]), FactIndex.of(known, *sizes)
    return Newcomers(
        index, room, count, tf.constant(more), tf.zeros([0, 2], "int32"), tf.zeros([0])
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_view_of_an_index_answers_as_an_index_of_all_the_facts(seed):
    rng = np.random.default_rng(seed)
    facts = distinct(rng.integers((9, 2, 9), size=(60, 3)), 9, 2)
    is_old = facts[:, ::2].max(axis=1) < 6
    new = arriving(facts[is_old], facts[~is_old], (6, 2))
    view, true = new.added_to(new.known), {*map(tuple, questions(facts).tolist())}
    every = np.int32([*np.ndindex(10, 4, 10)])
    assert view.contains(*every.T).numpy().tolist() == [(*own,) in true for own in every]
    asked = every[::10, :2]
    rows, answers = view.answers(*asked.T)
    assert {(*asked[row], own) for row, own in zip(rows, answers.numpy(), strict=True)} == true
    assert {*zip(*(own.numpy() for own in view.neighbours(tf.range(10))), strict=True)} == true
    assert (
        view.degree(tf.range(10)).numpy().sum() == view.count(*asked.T).numpy().sum() == len(true)
    )


def test_members_that_read_the_graph_see_a_newcomer_as_if_they_had_been_made_with_it(facts):
    graph = load_graph(facts)
    (count, relations), ids = graph.sizes, graph.ids(NEMO[:2])
    more = np.int32(np.where(ids < 0, [[count, 0, count + 1]], ids))
    recipe = load_recipe("default", {"paths.pilot": 96, "paths.hops": 3})
    old = Context(graph.facts, graph.concepts, graph.sizes, recipe, Descriptions(graph))
    whole = old._replace(facts=np.concatenate([graph.facts, more]), sizes=(count + 4, relations))
    renumbering = np.append(np.arange(count), [-1] * 4), np.arange(relations)
    asked = tf.constant([count, count, count + 1, ids[0, 2]]), tf.range(4) * 2 + 1 - [1, 1, 0, 0]
    for kind, names in (
        (Structure, ["linked", "path_rule", "path_total"]),
        (Paths, Paths.FEATURES),
    ):
        member = kind.create("it", old)
        made = member.warm_start(whole, Renumbering(*renumbering))
        view = member.with_newcomers(arriving(graph.facts, more, graph.sizes), {})
        everyone, places = (
            tf.tile([tf.range(count + 2)], [4, 1]),
            [[*kind.FEATURES].index(n) for n in names],
        )
        found, expected = (m.features(*asked, everyone).numpy()[:, places] for m in (view, made))
        assert expected.std() > 0.01
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_new_entity_is_asked_about_and_is_an_answer(run):
    found = run.predict("Nemo", "nationality", context=NEMO)
    assert found["tail"][0] == "country 2" and found["probability"][0] > 0.5
    assert "'Nemo', 'Dory'" in found.attrs["notes"][-1]
    spouses = run.predict("Dory", "married_to", k=1000, context=NEMO)
    assert spouses["tail"][0] == "Nemo" and len(spouses) == len(run.graph.entities) + 2
    assert spouses["probability"].sum() == pytest.approx(spouses["answerable"][0], rel=1e-3)
    assert "city 2" not in {*run.predict("Nemo", "born_in", k=1000, context=NEMO)["tail"]}
    with pytest.raises(UserError, match="Unknown entity 'Nemo'"):
        run.predict("Nemo", "nationality")
    with pytest.raises(UserError, match=r"Unknown relation 'born in'.*born_in"):
        run.predict("Nemo", "nationality", context=NEMO.replace("born_in", "born in"))


def test_an_entity_with_only_text_is_taken_for_those_that_it_reads_like(run):
    about = pd.DataFrame(
        [("N1", "name", "Zoë <b> junior")], columns=["entity", "attribute", "value"]
    )
    found = run.predict("N1", "speaks", attributes=about)
    own = run.predict("person 0", "speaks", include_known=True)
    assert found["tail"][0] == own["tail"][0] and found["head_name"][0] == "Zoë <b> junior"


def test_the_export_answers_about_a_new_entity_as_the_run_does(run):
    line = "Nemo\tborn_in\tcity 2"
    rows = [
        ("Nemo", "nationality", "", f"{line}\r\n\n{line}\n"),
        ("", "nationality", "country 2", line),
        ("Nemo", "speaks", "", f"{line}\nNemo\tmarried_to\tDory"),
        ("Nemo", "speaks", "", "Nemo born_in city 2"),
        ("Nemo", "speaks", "", line.replace("born", "raised")),
        ("Nemo", "speaks", "language 1", line),
    ]
    columns = dict(
        zip([*TRIPLE, "context"], map(tf.constant, zip(*rows, strict=True)), strict=True)
    )
    served = tf.saved_model.load(run.exported).signatures["predict_new"](**columns)
    errors = [own.decode() for own in served["error"].numpy()]
    assert errors[:2] == ["", ""] and not served["probabilities"][2:].numpy().any()
    assert all(
        a in b for a, b in zip(["one label", "tabs", "relation", "one of"], errors[2:], strict=True)
    )
    for at, part in enumerate(("tail", "head")):
        expected = run.predict(*(own or None for own in rows[at][:3]), context=NEMO[:1])
        assert served["labels"][at, 0].numpy().decode() == expected[part][0]
        np.testing.assert_allclose(served["probabilities"][at], expected["probability"], 2e-3, 1e-7)


def test_candidates_only_narrow_the_list(run, write):
    whole = run.predict("person 3", "nationality", k=1000).set_index("tail")["probability"]
    sheet = write("Id;Country\n1;country 0\n2;=Utopia\n3;Atlantis\n")
    for given in (sheet, ["country 0", "country 1", "Atlantis"]):
        found = run.predict("person 3", "nationality", candidates=given)
        assert sorted(found["tail"]) == ["country 0", "country 1"]
        assert "'Atlantis': 1" in found.attrs["notes"][0]
        np.testing.assert_allclose(found["probability"], whole[found["tail"]], rtol=1e-4)
    with pytest.raises(UserError, match="None of the candidates"):
        run.predict("person 3", "nationality", candidates=["Atlantis"])
    with pytest.raises(UserError, match="no concepts"):
        run.predict("person 3", "nationality", concept="country")


def test_a_file_of_questions_gives_each_one_its_own_answers(run, write, capsys):
    asked = write(
        "Head,Relation,Tail\nperson 3,nationality,\nNobody,speaks,\n,speaks,language 1\n,,x\n"
    )
    assert main(["predict", str(run.path), "--file", str(asked), "-k", "2", "--json"]) == 0
    found = pd.DataFrame(json.loads(capsys.readouterr().out))
    assert found["question"].tolist() == [1, 1, 2, 3, 3, 4]
    assert found["error"][[2, 5]].tolist() == ["unknown head", "give exactly two parts"]
    assert (
        found["tail"][:2].tolist() == run.predict("person 3", "nationality", k=2)["tail"].tolist()
    )


def test_ranks_are_those_of_the_metrics_and_relations_have_vectors(run):
    ranks = run.ranks()
    assert {*map(tuple, run.graph.ids(ranks))} == {*map(tuple, run.graph.test)}
    for label, own in ranks.groupby("relation"):
        expected = run.metrics["by_relation"][label]["committee"]
        assert (1 / own["head_rank"]).mean() == pytest.approx(expected["filtered"]["head"]["mrr"])
        assert own["raw_tail_rank"].mean() == pytest.approx(expected["raw"]["tail"]["mr"])
    vectors, table = (
        run.embeddings("transe", relations=True),
        run.committee.members[0].relations.table,
    )
    assert vectors.index.tolist() == run.graph.relations.labels.tolist()
    np.testing.assert_array_equal(vectors.to_numpy().ravel(), table.numpy().ravel())
