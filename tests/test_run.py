"""The questions that a finished run answers, from Python and from the command line."""

import io
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from werkzeug.test import Client

import kge_keras
from kge_keras import UserError
from kge_keras.cli import main, printing
from kge_keras.graph.directed import questions
from kge_keras.io.sources import read_triples
from kge_keras.run.margins import margin
from kge_keras.scoring.evaluation import Evaluator
from kge_keras.scoring.scan import Scan

TRIPLE = ["head", "relation", "tail"]


def rows(table):
    return set(table[TRIPLE].itertuples(index=False, name=None))


@pytest.fixture
def command(capsys):
    def call(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return call


def test_the_committee_learns(run):
    def mrr(split, name):
        return run.metrics[split][name]["filtered"]["average"]["mrr"]

    assert mrr("test", "committee") > 0.6
    assert sum(own["facts"] for own in run.metrics["by_relation"].values()) == len(run.graph.test)
    assert run.metrics["classification"]["accuracy"] > 0.75


def test_the_missing_facts_are_found_with_their_support(run, facts):
    city = facts.query("relation == 'born_in'").set_index("head")["tail"]
    country = facts.query("relation == 'city_of'").set_index("head")["tail"]
    missing = {(f"person {p}", "nationality", country[city[f"person {p}"]]) for p in range(6)}
    listed = pd.read_csv(run.folder.completions, sep="\t")
    assert missing <= rows(listed.head(10))
    assert not rows(listed) & rows(facts)
    assert listed["probability"].is_monotonic_decreasing
    assert listed.query("relation == 'nationality'").head(6)["support"].notna().all()
    votes = listed.filter(like="vote_")
    assert list(votes) == ["vote_transe", "vote_complex", "vote_structure"]
    np.testing.assert_allclose(listed["agreement"], (votes > 0.099).mean(axis=1), atol=1e-5)


def test_predict_ranks_what_the_evaluator_ranks(run):
    news, entities = np.random.default_rng(0).permutation(run.graph.facts)[:6], run.graph.entities
    news[:, 2] = news[::-1, 2]
    ranks = Evaluator(run.committee, run.knowledge.known).ranks(news)
    scan = Scan(run.committee, lambda block: [block.committee, block.members[1]])
    scores = dict(zip(("committee", "complex"), scan(questions(news)[:, :2]), strict=True))
    for row, (anchor, slot, answer) in enumerate(questions(news)):
        given, column = (("head", "tail"), ("tail", "head"))[slot % 2]
        asked = {given: entities.labels[anchor], "relation": run.graph.relations.labels[slot // 2]}
        everyone = run.predict(**asked, k=10**9, include_known=True, by_member=True)
        assert len(everyone) == len(entities)
        for name, listed in (("committee", column), ("complex", "by_complex")):
            place = list(entities.ids(everyone[listed])).index(answer) + 1
            # Scores that are equal but for rounding may come in either order.
            ties = np.isclose(scores[name][row], scores[name][row, answer], 1e-5, 1e-6).sum() - 1
            assert abs(place - ranks[name]["raw"].flat[row]) <= ties
            assert name == "committee" or ties < 3  # a rule's scores may tie, but not these
        unknown = run.predict(**asked, k=10**9)
        assert list(unknown[column]) == list(everyone[column][~everyone["known"]])
        assert unknown["probability"].is_monotonic_decreasing
        assert unknown["probability"].sum() == pytest.approx(unknown["answerable"][0], rel=1e-3)


def test_a_missing_relation_is_predicted(run):
    country = run.predict("person 1", "nationality")["tail"][0]
    assert run.predict(head="person 1", tail=country)["relation"][0] == "nationality"
    assert "married_to" not in set(run.predict(head="person 8", tail="person 9")["relation"])
    known = run.predict(head="person 8", tail="person 9", include_known=True)
    assert known.loc[0, ["relation", "known"]].tolist() == ["married_to", True]


def test_score_gives_a_row_for_each_row_and_marks_unknown_labels(run, tmp_path, command):
    likely = run.predict("person 1", "nationality")["tail"][0]
    lines = [
        ("person 8", "married_to", "person 9"),
        ("person 1", "nationality", likely),
        ("nobody", "nationality", likely),
        ("person 1", "nationality", "city 3"),
        ("person 8", "married_to", "person 9"),
    ]
    (tmp_path / "asked.csv").write_text("".join(";".join(line) + "\n" for line in lines))
    scored = json.loads(command("score", run.path, tmp_path / "asked.csv", "--json").out)
    assert [(row["head"], row["relation"], row["tail"]) for row in scored] == lines
    assert [row["verdict"] for row in scored] == [True, True, None, False, True]
    assert [row["known"] for row in scored] == [True, False, None, False, True]
    assert (scored[2]["error"], scored[2]["probability"]) == ("unknown head", None)
    assert run.score(pd.DataFrame(lines[2:3], columns=TRIPLE))["error"].tolist() == ["unknown head"]


def test_a_reloaded_run_answers_alike_and_accepts_display_names(run, command):
    printed = command(
        "predict", run.path, "--head", "Zoë <b>", "--relation", "speaks", "--json"
    ).out
    expected = run.predict("person 0", "speaks")
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(printed)), expected, atol=1e-6)
    assert set(expected["head_name"]) == {"Zoë <b>"}
    titles = command(
        "predict", run.path, "--head", "Zoë <b>", "--relation", "nationality"
    ).out.split()
    assert titles[:5] == ["tail", "probability", "by_transe", "by_complex", "by_structure"]


def test_a_reloaded_run_has_its_completions(run):
    loaded = kge_keras.load(run.path).completions
    pd.testing.assert_frame_equal(loaded, run.completions, check_dtype=False, rtol=1e-4)
    assert loaded.attrs == run.completions.attrs


def test_rejected_suggestions_do_not_return(run, tmp_path, command):
    kge_keras.write_table(run.completions.head(3), tmp_path / "no.xlsx")
    printed = command("complete", run.path, "-k", 5, "--rejected", tmp_path / "no.xlsx").out
    assert rows(pd.read_csv(io.StringIO(printed), sep="\t")) == rows(run.completions[3:8])


def test_an_input_or_a_users_file_is_never_replaced(run, facts, tmp_path, command):
    facts.to_csv(theirs := tmp_path / "facts.tsv", sep="\t", index=False)
    command("complete", run.path, "-k", 3, "--out", ours := tmp_path / "list.xlsx")
    (link := tmp_path / "link.xlsx").symlink_to(ours)
    before = theirs.read_bytes(), ours.read_bytes()
    for arguments, message in [
        (["complete", run.path, "--out", theirs], "is not a result of kge_keras"),
        (["embeddings", run.path, "--out", theirs], "is not a result of kge_keras"),
        (["score", run.path, ours, "--out", link], "is an input"),
        (["complete", run.path, "--rejected", ours, "--out", ours], "is an input"),
    ]:
        assert message in command(*arguments, status=2).err
    assert (theirs.read_bytes(), ours.read_bytes()) == before
    command("score", run.path, theirs, "--out", ours)
    assert len(pd.read_excel(ours)) == len(facts)


def test_every_result_may_be_written_again(run, facts, tmp_path):
    asked = {"include_known": True, "by_member": True}
    results = [
        run.completions[:2],
        run.score(facts[:2]),
        run.predict("person 1", "speaks", **asked),
    ]
    results += [run.similar("city 1"), run.embeddings().reset_index(), run.completions[:0]]
    for ending in ("tsv", "jsonl", "xlsx"):
        for table in [*results, results[0]]:
            kge_keras.write_table(table, tmp_path / f"out.{ending}")
        assert rows(read_triples(tmp_path / f"out.{ending}")) == rows(results[0])


def test_headline_figures_have_margins_and_too_few_facts_give_none(run):
    printed = printing.metrics(run.metrics)
    assert "± (95%)" in printed and printed.count("±") == 5
    assert 0.02 < run.metrics["margins"]["filtered"]["mrr"] < 0.2
    printed = printing.metrics(run.metrics | {"by_relation": {"speaks": {"facts": 4}}})
    assert "4 test facts are too few" in printed and not re.search(r"\d\.\d", printed)


def test_a_margin_holds_the_true_mean_nineteen_times_in_twenty():
    samples = np.random.default_rng(0).random((1000, 40)) < 0.9
    margins = np.array([margin(own) for own in samples])
    assert np.mean(abs(samples.mean(axis=1) - 0.9) <= margins) > 0.95 and margins.mean() < 0.15


def test_redirected_output_keeps_letters_that_its_code_page_lacks(tmp_path):
    (tmp_path / "miasta.csv").write_text("Łódź,leży_w,Śląsk\nŻory,leży_w,Śląsk\n", encoding="utf-8")
    command = [sys.executable, "-m", "kge_keras.cli", "inspect", tmp_path / "miasta.csv"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "leży_w" in printed.decode()


def test_an_empty_list_is_still_a_table(run, command):
    printed = command("complete", run.path, "--min-probability", 1).out
    assert printed.splitlines() == ["\t".join(run.completions)]


def test_a_bounded_search_goes_where_the_rules_point_and_says_so(run, command):
    scores = len(run.completer.candidates.questions) * len(run.graph.entities)
    assert run.completions.attrs["share"] == 1
    found = run.complete(6, max_scores=scores / 10)
    assert found.attrs["share"] == pytest.approx(0.1)
    assert len(rows(found) & rows(run.completions[:6])) >= 5
    assert "promising questions" in command("complete", run.path, "--max-scores", scores / 10).err
    for all_pairs in (False, True):
        options = {"all_pairs": all_pairs, "max_scores": 3 * len(run.graph.entities)}
        (about,) = rows(run.complete(1, entities=["person 80"], **options))
        assert "person 80" in about


def test_similar_entities_are_the_nearest_embeddings(run):
    vectors = run.embeddings()
    cosines = (vectors @ vectors.loc["city 2"]).drop("city 2").nlargest(4)
    assert run.similar("city 2", 4)["entity"].tolist() == cosines.index.tolist()
    assert cosines.index[0].startswith("city")
    assert run.embeddings("complex").shape == (len(run.graph.entities), 32)


def test_a_folded_in_model_is_never_measured_again(run, command):
    assert json.loads(command("evaluate", run.path, "--json").out) == run.metrics
    assert "before the held-out facts were folded" in command("evaluate", run.path).out
    structure = run.committee.members[-1]
    assert structure.facts.size == 2 * len(run.graph.facts)


def test_tensorboard_has_losses_metrics_weights_and_labels(run):
    def tags(name):
        return set(EventAccumulator(str(run.folder.logs / name)).Reload().Tags()["tensors"])

    assert {"loss", "facts_per_second", "validation/mrr", "member_weight"} <= tags("complex")
    assert "validation/hits@10" in tags("committee")
    labels = (run.folder.logs / "entities.tsv").read_text(encoding="utf-8").splitlines()
    assert len(labels) == len(run.graph.entities) and "Zoë <b>" in labels
    plugin = ProjectorPlugin(TBContext(logdir=str(run.folder.logs)))
    name = "entities/.ATTRIBUTES/VARIABLE_VALUE"
    reply = Client(plugin.get_plugin_apps()["/tensor"]).get(query_string={"run": ".", "name": name})
    vectors = np.frombuffer(reply.data, np.float32).reshape(len(labels), -1)
    expected = run.embeddings().iloc[run.graph.entities.ids(labels)]
    np.testing.assert_allclose(vectors, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict {} --head persn_3 --relation speaks", "Near matches: 'person 3'"),
        ("predict {} --relation speaks", "exactly two"),
        ("complete {} --out list.doc", "must end in"),
        ("complete {} --min-probability 7", "from 0 to 1"),
        ("complete {} --max-scores 0", "above 0"),
        ("embeddings {} --member structure", "transe, complex"),
        ("evaluate {}/logs", "not a run folder"),
        ("train --out {}", "holds a finished run"),
        ("train --data nowhere.tsv", "not a file, a folder or a benchmark"),
        ("train --set members=transq", "Unknown scorer 'transq'"),
        ("train --from {}", "as --data"),
        ("export {0} --to {0}/nowhere -k 3000000000", "k must be at most 100,000"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(run, command, arguments, message):
    printed = command(*(word.format(run.path) for word in arguments.split()), status=2)
    assert message in printed.err
    assert len(printed.err.splitlines()) == 1 and not printed.out


@pytest.mark.parametrize(
    "name",
    ["model.keras", "calibration.npz", "facts.npz", "metrics.json", "run.json", "graph.json"],
)
def test_a_truncated_file_is_named(run, tmp_path, name):
    copy = shutil.copytree(run.path, tmp_path / "run")
    (copy / name).write_bytes((copy / name).read_bytes()[:60])
    with pytest.raises(UserError, match=f"{name} is missing, cut short or damaged"):
        kge_keras.load(copy)


def test_a_newer_format_is_refused(run, tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        kge_keras.load(tmp_path)


def test_inspect_needs_no_tensorflow(tmp_path, facts):
    facts.to_csv(tmp_path / "facts.csv", index=False)
    script = (
        "import sys; from kge_keras.cli import main; main(sys.argv[1:]); "
        "assert 'tensorflow' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "inspect", tmp_path / "facts.csv", "--json"]
    about = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (about["facts"], about["entities"], about["relations"]) == (len(facts), 110, 5)


@pytest.mark.parametrize(
    "arguments", ["train --data nowhere", "tune --out s --recipe x.toml", "train --set epochs=1"]
)
def test_a_typing_mistake_is_refused_before_any_large_library_loads(arguments):
    script = (
        "import sys; from kge_keras.cli import main; "
        "print(main(sys.argv[1:]), {'numpy', 'pandas', 'tensorflow'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, *arguments.split()], capture_output=True)
    assert done.stdout == b"2 set()\n"


def test_python_prints_nothing_of_tensorflows_own(run, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    script = (
        "import sys, kge_keras as k; k.load(sys.argv[1]).similar('person 0'); "
        "model = k.Committee([k.TransE(3, 1, 2)]); model.compile(); "
        "model.fit(k.corrupted_batches([[0, 0, 1]], 3), verbose=0)"
    )
    done = subprocess.run([sys.executable, "-c", script, run.path], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""


def test_an_interrupt_inside_a_destructor_is_not_lost():
    script = """
import signal, time
from kge_keras.cli.interrupts import hear_interrupts
class Graph:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
hear_interrupts()
try:
    Graph()
    for _ in range(1000):
        time.sleep(0.01)
except KeyboardInterrupt:
    print("heard")
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"heard\n"


@pytest.mark.usefixtures("no_export")
def test_weights_and_false_rows_reach_the_model(facts, quick, tmp_path):
    """Everyone is said to speak a second language too, with hardly any confidence."""
    spoken = facts[facts["relation"] == "speaks"]
    other = spoken["tail"].map(lambda own: f"language {(int(own[-1]) + 1) % 4}")
    doubtful = spoken.assign(tail=other, sure=0.01)
    born = facts.query("head == 'person 0' and relation == 'born_in'")["tail"].item()
    country = facts.loc[facts["head"] == born, "tail"].item()
    false = pd.DataFrame([["person 0", "nationality", country, "no"]], columns=[*TRIPLE, "valid"])
    options = {"out": tmp_path / "run", "export_dir": tmp_path / "model", "verbose": False}
    data = pd.concat([facts, doubtful, false])
    run = kge_keras.train(data, settings=quick, columns="weight=sure", split=(85, 10, 5), **options)
    assert len(run.graph.valid) == round(len(run.graph.facts) / 10) and run.recipe.split[2] == 5
    sure, unsure = (run.graph.ids(own) for own in (spoken, doubtful))
    for member in (own for own in run.committee.members if own.has_vectors):
        asked = tf.constant(sure[None, :, 0]), tf.constant([2 * sure[0, 1]])
        scores = member.score_candidates(*asked, np.stack([sure[:, 2], unsure[:, 2]], 1)[None])[0]
        assert np.mean(scores[:, 0] > scores[:, 1]) > 0.7, member.name  # unweighted, a half
    index = next(own.facts for own in run.committee.members if not own.has_vectors)
    assert index.holds(sure).numpy().all() and not index.holds(unsure).numpy().any()
    assert run.score(false)["probability"].item() == 0
    assert run.completions.merge(false[TRIPLE]).empty and len(run.completions)
