"""What is wrong, what is doubled, why, and the page on which a curator decides."""

import json
import shutil
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tensorflow as tf
from playwright.sync_api import sync_playwright

import kge_keras
from kge_keras import UserError, load_graph
from kge_keras.cli import main
from kge_keras.fitting.decoys import chances, number_of_faults
from kge_keras.graph import is_among
from kge_keras.graph.descriptions import Descriptions
from kge_keras.graph.entailment import entailed
from kge_keras.graph.variety import varied
from kge_keras.io.decisions import read_decisions
from kge_keras.model import Context, FactIndex
from kge_keras.recipes import load_recipe
from kge_keras.tasks.duplicates import duplicates
from kge_keras.tasks.support import support

TRIPLE = ["head", "relation", "tail"]
ODD = '=</script><img src=x onerror="document.title=1">\t"Jo"'
WRONG = [
    ("person 20", "speaks", "city 3"),
    ("country 1", "born_in", "person 31"),
    ("city 4", "married_to", "language 2"),
]


def rows(table):
    return [*table[TRIPLE].itertuples(index=False, name=None)]


@pytest.fixture(scope="module")
def run(tmp_path_factory, quick, crowd):
    """With three absurd facts, a wrong nationality, a double, and a relation that tells nothing."""
    facts, rng = crowd.copy(), np.random.default_rng(1)
    at = facts.query("head == 'person 40' and relation == 'nationality'").index[0]
    meant = facts.loc[at, "tail"]
    facts.loc[at, "tail"] = f"country {(int(meant[-1]) + 1) % 4}"
    more = [(f"person {n}", "rated", f"grade {rng.integers(8)}") for n in range(160)]
    more += [("Person-50", *own[1:]) for own in rows(facts.query("head == 'person 50'"))[:3]]
    facts = pd.concat([facts, pd.DataFrame(WRONG + more, columns=TRIPLE)]).replace("person 2", ODD)
    people = facts["head"][facts["relation"] == "rated"]
    concepts = pd.DataFrame({"entity": people, "concept": "Person"})
    folder = tmp_path_factory.mktemp("curated")
    settings = quick | {"audit.max_facts": 10**6, "audit.dim": 16, "audit.folds": 2, "optional": []}
    options = {"out": folder / "run", "export_dir": folder / "model", "verbose": False}
    found = kge_keras.train(facts, settings=settings, concepts=concepts, **options)
    found.meant = meant
    return found


def test_audit_finds_what_was_planted_with_a_reason_and_a_correction(run):
    found = run.audit(25)
    assert found["probability"].is_monotonic_decreasing
    assert {*WRONG} <= {*rows(found)}
    by_fact = found.set_index(TRIPLE)
    assert "city 3 is not of a kind that is the tail of speaks" in by_fact.loc[WRONG[0], "reason"]
    (slip,) = found.query("head == 'person 40' and relation == 'nationality'").to_dict("records")
    assert (slip["corrected_head"], slip["corrected_tail"]) == ("person 40", run.meant)
    pd.testing.assert_frame_equal(kge_keras.load(run.path).audit(25), found)


@pytest.mark.parametrize("faults", [0, 500])
def test_decoys_tell_how_many_faults_there_are(faults):
    rng = np.random.default_rng(0)
    real = np.append(rng.normal(0, 1, 10_000), rng.normal(4, 1, faults))
    decoys = rng.normal(4, 1, 1000)
    found = number_of_faults(real, decoys)
    assert found == pytest.approx(faults, rel=0.15, abs=5)
    doubly_wrong = np.append(decoys[80:], np.full(80, 12))
    assert number_of_faults(real, doubly_wrong) == pytest.approx(faults, rel=0.3, abs=5)
    # The true odds, in a graph with these faults, of being a decoy.
    odds = 1000 / (10_000 * np.exp(8 - 4 * real) + faults)
    wrong = chances(odds, found / 1000, found / len(real))
    assert wrong[10_000:].mean() > 0.6 if faults else wrong.mean() < 0.001 and wrong.max() < 0.35


def test_doubles_are_found_by_their_facts_alone_or_by_their_names(run):
    best = run.duplicates(3).iloc[0]
    assert (best["entity"], best["other"]) == ("person 50", "Person-50")
    assert "3 of their" in best["reason"]

    rng, facts = np.random.default_rng(0), []
    for item in range(300):  # each has most of its group's traits, and some that hardly any has
        own = [f"T{item % 15}_{n}" for n in range(14) if rng.random() < 0.9]
        own += [f"R{n}" for n in rng.choice(900, 10, replace=False)]
        for trait in own:
            halves = ("a", "b", "ab")[rng.integers(3)] if item < 6 else "a"
            facts += [(f"Q{item:03}{'ab'.index(half)}", "has", trait) for half in halves]
    graph = load_graph(facts)
    context = Context(graph.facts, graph.concepts, graph.sizes, load_recipe(), Descriptions(graph))
    pairs = graph.entities.labels[duplicates(graph, context, 12)[["entity", "other"]].to_numpy()]
    assert sum(one[:4] == other[:4] for one, other in pairs) >= 5


@pytest.mark.parametrize(
    ("facts", "count"), [(["a r b"], 0), (["Ada r c", "ADA r d", "Bo s Bo"], 1), (["a r a"], 0)]
)
def test_a_tiny_graph_has_doubles_by_their_names_alone(facts, count):
    graph = load_graph([own.split() for own in facts])
    context = Context(graph.facts, graph.concepts, graph.sizes, load_recipe(), Descriptions(graph))
    assert duplicates(graph, context, 5)["reason"].str.contains("the same name").sum() == count


def test_an_explanation_gives_rules_with_true_counts_and_no_noise(run, capsys):
    facts = run.graph.labelled(run.graph.facts)
    tail = run.predict("person 1", "nationality")["tail"][0]
    arguments = ["explain", str(run.path), "--head", "person 1", "--relation", "nationality"]
    assert main([*arguments, "--tail", tail, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    reasons = pd.DataFrame(found["reasons"])
    assert found["verdict"] and not found["known"]
    assert all((*own,) in {*rows(facts)} for cited in reasons["facts"] for own in cited)
    assert not reasons["reason"].str.contains("rated").any()
    assert reasons["share"].abs().sum() == pytest.approx(1, abs=1e-3)

    text = "If A born_in C and C city_of B, then A nationality B"
    rule = run.rules("nationality").set_index("rule").loc[text]
    assert reasons.set_index("reason").loc[text, "kind"] == "rule"
    born, city, own = (facts[facts["relation"] == r] for r in ("born_in", "city_of", "nationality"))
    reached = born.merge(city, left_on="tail", right_on="head")
    reached = reached[reached["head_x"].isin(own["head"])]
    held = reached.merge(own, left_on=["head_x", "tail_y"], right_on=["head", "tail"])
    assert (rule["count"], rule["cases"]) == (len(held), len(reached))

    against = run.explain("person 9", "born_in", "country 0").query("kind == 'against'")["reason"]
    assert (
        "country 0 is not of a kind" in against.iloc[0]
        and "usually has one tail" in against.iloc[1]
    )
    assert main([*arguments, "--tail", tail]) == 0 and text in capsys.readouterr().out


def test_removing_the_cited_facts_lowers_the_score_more_than_removing_others(run):
    graph, rng = run.graph, np.random.default_rng(0)
    asked = graph.ids(
        run.completions.query("relation == 'nationality' and head != 'Person-50'")[:2]
    )
    cited = [
        np.unique(np.concatenate([*own]), axis=0)
        for _, own in run.explainer(asked)["facts"].groupby(level=0)
    ]

    def score(triple, removed):
        facts = graph.facts[~is_among(graph.facts, removed, *graph.sizes)]
        context = Context(facts, graph.concepts, graph.sizes, run.recipe)
        members = [member.refreshed(context) for member in run.committee.members]
        question = (
            triple[None, :1],
            2 * triple[1:2],
            np.arange(len(graph.entities), dtype="i")[None, None],
        )
        scores = run.committee.with_members(members).score_candidates(*question)[0, 0].numpy()
        return scores[triple[2]] - np.delete(scores, triple[2]).max()

    for triple, own in zip(asked, cited, strict=True):
        nearby = graph.facts[np.isin(graph.facts[:, ::2], triple[::2]).any(axis=1)]
        others = rng.permutation(nearby[~is_among(nearby, own, *graph.sizes)])[: len(own)]
        assert score(triple, own) < score(triple, others) - 0.3


def test_no_suspect_is_cited_and_the_export_serves_the_same_support(run):
    asked, graph = run.completions[:5], run.graph
    served = tf.saved_model.load(run.exported).signatures["explain_triples"]
    found = served(**{part: tf.constant(asked[part].tolist()) for part in TRIPLE})
    chains = np.stack([found[f"support_{part}_labels"][:, 0] for part in TRIPLE], -1)
    texts = [b"; ".join(b" ".join(own) for own in chain if own[0]).decode() for chain in chains]
    assert texts == asked["support"].tolist() and texts[0]

    ids = tf.constant(graph.ids(asked[:1]))
    first = support(run.knowledge, ids)["facts"].numpy()[0, 0, :1]
    doubting = replace(run.knowledge, suspects=FactIndex.of(first, *graph.sizes))
    assert first[0].tolist() not in support(doubting, ids)["facts"].numpy().reshape(-1, 3).tolist()
    assert run.knowledge.is_suspect(graph.ids(run.audit(1))).all()


def test_a_list_can_skip_relations_cap_repeats_and_keep_to_a_concept(run):
    whole = run.complete(150, skip_relations="rated")
    assert "rated" in {*run.completions["relation"]} - {*whole["relation"]}
    kept = []
    for fact in rows(whole):
        if not any(fact[:2] == own[:2] or fact[1:] == own[1:] for own in kept):
            kept.append(fact)
    assert (
        rows(run.complete(6, skip_relations="rated", max_repeats=1)) == kept[:6] != rows(whole)[:6]
    )
    found = run.predict("person 1", "nationality", k=500, concept="person")["tail"]
    assert {*found} == {*run.graph.entities.labels[run.graph.concepts[:, 0]]}


def test_the_report_varies_its_list():
    table = [(f"drug {n}", "binds", "CYP3A4", 0.9 - n / 1000) for n in range(30)]
    table += [(f"drug {n}", f"r{n % 3}", f"x{n}", 0.6) for n in range(30)]
    best = varied(pd.DataFrame(table, columns=[*TRIPLE, "probability"]), 15)
    assert rows(best)[0] == table[0][:3] and (best["tail"] == "CYP3A4").sum() <= 3


def test_only_what_follows_by_logic_is_entailed():
    owl, chains = "http://www.w3.org/2002/07/owl#", ("rdfs:subClassOf", "parent_of", "before")
    facts = [(a, relation, b) for relation in chains for a, b in ("ab", "bc", "cd")]
    facts += [("x", "rdf:type", "a"), ("before", "rdf:type", f"{owl}TransitiveProperty")]
    facts += [("child_of", f"{owl}inverseOf", "parent_of"), ("d", "child_of", "c")]
    graph = load_graph(facts)
    asked = {
        ("a", "rdfs:subClassOf", "d"): True,
        ("d", "rdfs:subClassOf", "a"): False,
        ("a", "parent_of", "c"): False,
        ("a", "before", "d"): True,
        ("x", "rdf:type", "d"): True,
        ("b", "child_of", "a"): True,
        ("a", "child_of", "b"): False,
    }
    assert entailed(graph, graph.ids(pd.DataFrame([*asked], columns=TRIPLE))).tolist() == [
        *asked.values()
    ]


def test_a_workbook_has_a_decision_column_and_only_its_rejected_rows_are_left_out(run, tmp_path):
    path, listed = tmp_path / "review.xlsx", run.complete(6)
    kge_keras.write_table(listed, path)
    book = openpyxl.load_workbook(path)
    assert book.active["E1"].value == "decision"
    assert all(cell.data_type == "s" for cell in book.active["A"])
    book.active["E2"], book.active["E3"] = "Accept", "reject "
    book.save(path)
    expected = rows(listed)
    del expected[1]
    assert rows(run.complete(5, rejected=path)) == expected
    kge_keras.write_table(run.audit(3), tmp_path / "audit.tsv")
    kge_keras.write_table(run.duplicates(3), tmp_path / "audit.tsv")  # a result may be replaced
    with pytest.raises(UserError, match="only completions"):
        kge_keras.write_table(run.audit(3), tmp_path / "wrong.nt")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_is_reviewed_by_mouse_and_keyboard_in_a_browser(run, tmp_path, width):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, faults = browser.new_page(viewport={"width": width, "height": 700}), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda own: own.url.startswith("file:") or faults.append(own.url))
        page.goto(run.folder.report.as_uri())
        shown = page.locator(".rows > li:visible")

        def labels(at):
            return tuple(json.loads(shown.nth(at).get_attribute("data-labels")))

        page.select_option("#relation", "nationality")
        assert {own.inner_text() for own in shown.locator("i").all()} == {"nationality"}
        page.fill("#search", "JO onerror")
        odd = labels(0)
        assert odd[0] == ODD == shown.locator("b").first.text_content()
        for key in ("Enter", "Enter", "a"):
            page.keyboard.press(key)
        assert shown.locator(".chain .node").first.is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        page.fill("#search", "")
        page.click("nav [value=suspects]")
        expected = {odd: "accept", labels(0): "reject"}
        for at in (0, 1, 1):  # a second click takes a decision back
            shown.nth(at).locator("[value=reject]").click()
        page.click("nav [value=duplicates]")
        expected[labels(0)] = "reject"
        for key in "jr":
            page.keyboard.press(key)

        page.reload()
        assert shown.first.locator("[value=reject]").get_attribute("aria-pressed") == "true"
        with page.expect_download() as download:
            page.click("#download")
        download.value.save_as(tmp_path / "decisions.tsv")
        assert not faults and page.title().endswith("review")
    found = read_decisions(tmp_path / "decisions.tsv", [])
    assert dict(zip(rows(found), found["decision"], strict=True)) == expected


def test_decisions_are_learned_and_last_through_later_updates(run, tmp_path):
    graph, listed = run.graph, run.complete(12, relations="rated")
    accepted, pair = rows(run.completions)[0], ("person 50", "kge:same_as", "Person-50")
    false = [*rows(listed)[:10], WRONG[0]]
    taken = [(*accepted, "accept"), *((*own, "reject") for own in [*false, pair])]
    pd.DataFrame(taken, columns=[*TRIPLE, "decision"]).to_csv(
        path := tmp_path / "d.csv", index=False
    )
    (added := tmp_path / "more.csv").write_text("head,relation,tail\nNemo,born_in,city 2\n")
    options = [
        "--decisions",
        path,
        "--add",
        added,
        "--out",
        tmp_path / "next",
        "--export-dir",
        tmp_path / "m",
    ]
    assert (
        main([*map(str, ["train", "--from", run.path, *options, "--set", "audit.max_facts=0"])])
        == 0
    )

    after = kge_keras.load(tmp_path / "next")
    before = {*rows(graph.labelled(graph.facts))}
    expected = before - {WRONG[0]} | {accepted, ("Nemo", "born_in", "city 2")}
    assert {*rows(after.graph.labelled(after.graph.facts))} == expected
    assert not {*false} & {*rows(after.completions)}
    asked = pd.DataFrame([accepted, *false], columns=TRIPLE)
    served = tf.saved_model.load(after.exported).signatures["score_triples"]
    found = served(**{part: tf.constant(asked[part].tolist()) for part in TRIPLE})
    assert found["probability"].numpy().tolist() == [1] + [0] * len(false)
    # Ten rejections have lowered that relation's odds, and not those of one that was accepted.
    shift = after.calibration["verdict"]["bias"] - run.calibration["verdict"]["bias"]
    assert shift[graph.relations.id("rated")] < -0.5 < shift[graph.relations.id(accepted[1])]
    assert "Person-50" not in after.duplicates(3).query("entity == 'person 50'")["other"].tolist()
