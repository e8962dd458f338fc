import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from kge_keras.graph import Graph, Vocabulary
from kge_keras.run.report import write_report
from kge_keras.run.review import Review

HOSTILE = '</td><script>alert("&amp;")</script><img src=x>{{ 1 + 1 }}'
MEASURED = ("test", "by_relation", "classification", "completion", "coverage", "influence")


def ranking(names, top):
    """A different figure for each model, setting, side and metric. The first model is the best."""

    def figures(value):
        return {"mrr": value} | {f"hits@{k}": value + k / 100 for k in range(1, 11)}

    sides = {"head": -0.002, "tail": 0.002, "average": 0}
    return {
        name: {
            setting: {side: figures(top - i / 25 - less + more) for side, more in sides.items()}
            for setting, less in (("filtered", 0), ("raw", 0.2))
        }
        for i, name in enumerate(names)
    }


def example(members=("transe", "complex"), relations=("knows", "likes"), rows=2, text="Ada"):
    """A graph whose last relation is the commonest, its metrics and its completions."""
    facts = np.int32([(0, r, 1) for r in range(len(relations))] + [(1, len(relations) - 1, 0)])
    graph = Graph(text, Vocabulary([text, "Bo"]), Vocabulary(relations), facts, notes=(text,))
    everyone = ["committee", *members]
    only = [dict.fromkeys(members, 0) | {name: 1} for name in members]
    tested = {"facts": 1200, **ranking(everyone[::-1], 0.7)}
    metrics = {
        "test": ranking(everyone, 0.8),
        "pretrained": {"test": ranking(everyone, 0.6)},
        "by_relation": dict.fromkeys(relations, tested),
        "influence": {label: {"tail": only[0], "head": only[-1]} for label in relations},
        "correlation": {a: {b: 1 if a == b else -0.25 for b in members} for a in members},
        "classification": {
            "negatives": "generated",
            "accuracy": 0.949,
            "expected_calibration_error": 0.026,
            "reliability": [{"probability": 0.25, "true": 0.1, "share": 1}],
        },
        "completion": {
            "listed": 35,
            "share_searched": 1,
            "precision": 0.4,
            "mean_probability": 0.5,
        },
        "coverage": 0.834,
        "best_epochs": {},
        "notes": ["Taken early."],
    }
    row = {"head": text, "relation": relations[0], "tail": "Bo", "probability": 0.75}
    row |= {"agreement": 0.5, "support": f"Bo likes {text}"}
    row |= {f"vote_{name}": 1 / rank for rank, name in enumerate(members, 1)}
    return graph, metrics, pd.DataFrame([row] * rows, columns=list(row))


@pytest.fixture
def render(tmp_path):
    def render(graph, metrics, completions):
        write_report(
            graph, metrics, completions, Review(completions[:100]), tmp_path / "report.html"
        )
        return BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser")

    return render


def words(tag):
    return " ".join(tag.get_text().split())


def table(page, id):
    return [[words(cell) for cell in row(["th", "td"])] for row in page.select(f"#{id} tr")]


def test_missing_facts_come_first_with_their_support(render):
    page = render(*example())
    assert page.section["id"] == "facts"
    assert words(page.select_one("#facts li")) == "0.75 Ada knows Bo Bo likes Ada AcceptReject"
    summary = words(page.find(id="summary"))
    assert "40.0% of the top 35" in summary and "cover 83.4%" in summary
    assert [words(note) for note in page.select("#notes li")] == ["Ada", "Taken early."]
    assert not page.find(id="sample")


def test_tables_hold_the_metrics(render):
    page = render(*example())
    assert table(page, "filtered")[0] == ["", "committee", "transe", "complex"]
    assert table(page, "filtered")[1] == ["MRR", "head", "0.798", "0.758", "0.718"]
    assert table(page, "raw")[7] == ["Hits@3", "head", "0.628", "0.588", "0.548"]
    assert table(page, "raw")[8] == ["", "tail", "0.632", "0.592", "0.552"]
    assert words(page.select_one("#filtered .average .best")) == "0.800"
    assert table(page, "accuracy")[1] == ["likes", "1,200", "0.620", "0.660", "0.700"]
    assert words(page.select_one("#accuracy .best")) == "0.700"
    assert table(page, "weights")[1:3] == [
        ["likes", "tail", "1.00", "0.00"],
        ["head", "0.00", "1.00"],
    ]
    assert table(page, "correlation")[1] == ["transe", "–", "-0.25"]


def test_charts_plot_the_metrics(render):
    page = render(*example())
    line = page.select_one("#hits-raw polyline")["points"].split()[:10]
    across, down = np.array([point.split(",") for point in line], float).T / 240
    assert across == pytest.approx(np.linspace(0, 1, 10), abs=1e-3)
    assert 1 - down == pytest.approx(np.linspace(0.61, 0.7, 10), abs=1e-3)
    dot = page.select_one("#reliability circle")
    assert [float(dot["cx"]) / 240, 1 - float(dot["cy"]) / 240] == pytest.approx([0.25, 0.1])
    assert "94.9% right" in words(page.find(id="verdicts"))


@pytest.mark.parametrize("value", [0, 0.5, 0.9])
def test_tied_lines_keep_their_labels_apart_and_in_view(render, value):
    graph, metrics, completions = example(members=list("abcdefghi"))
    metrics["test"] = dict.fromkeys(metrics["test"], ranking("a", value)["a"])
    labels = render(graph, metrics, completions).select("#hits-filtered g text")
    heights = [float(label["y"]) for label in labels]
    assert len(heights) == 10 and np.diff(heights).min() > 12
    assert heights[0] >= 0 and heights[-1] <= 240


def test_labels_are_text_and_the_page_stands_alone(render):
    page = render(*example(members=[HOSTILE, "complex"], relations=[HOSTILE], text=HOSTILE))
    assert len(page.select("script")) == 1 and "alert" not in page.script.string
    assert not page.select("img, [src], [href]:not([href^='data:'])")
    assert "url(" not in page.style.string and "@import" not in page.style.string
    for place in (
        "h1",
        "#facts .label b",
        "#facts i",
        "#notes li",
        "#accuracy .label",
        "#weights .label",
    ):
        assert words(page.select_one(place)) == HOSTILE
    assert words(page.select_one("#facts small")) == f"Bo likes {HOSTILE}"
    assert words(page.select("#hits-raw g text")[1]) == HOSTILE


def test_display_names_replace_labels(render):
    graph, metrics, completions = example()
    graph.relations.names["likes"] = "is fond of"
    page = render(graph, metrics, completions.assign(head_name="Zoë", tail_name="007"))
    assert words(page.select_one("#facts .label")).startswith("Zoë knows 007")
    assert table(page, "accuracy")[1][0] == table(page, "weights")[1][0] == "is fond of"


@pytest.mark.parametrize(("share", "shown"), [(0.25, "25%"), (3e-5, "0.003%"), (0.99999, "99.9%")])
def test_a_sampled_search_says_so(render, share, shown):
    graph, metrics, completions = example()
    completions.attrs["share"] = metrics["completion"]["share_searched"] = share
    page = render(graph, metrics, completions)
    assert f"promising {shown} of" in words(page.find(id="sample"))
    assert f"searched {shown} of" in words(page.find(id="summary"))


def test_pretrained_metrics_appear_only_when_fine_tuning_changed_them(render):
    graph, metrics, completions = example()
    metrics["best_epochs"]["finetuning"] = 0
    assert not table(render(graph, metrics, completions), "pretrained-raw")
    metrics["best_epochs"]["finetuning"] = 2
    assert table(render(graph, metrics, completions), "pretrained-raw")[3][2] == "0.400"


@pytest.mark.parametrize("absent", [MEASURED, *([key] for key in MEASURED)])
def test_what_was_not_measured_is_left_out(render, absent):
    graph, metrics, completions = example()
    page = render(graph, {key: metrics[key] for key in metrics.keys() - absent}, completions)
    text = words(page.body)
    signs = ("Hits@k", "Accuracy by", "Reliability", "In a trial", "cover 83.4%", "Weights by")
    assert [sign in text for sign in signs] == [key not in absent for key in MEASURED]


def test_one_member_and_nothing_missing(render):
    page = render(*example(members=["transe"], rows=0))
    assert "No candidate facts are missing." in words(page.body)
    assert not page.select("#facts li, #correlation, #weights")
    assert table(page, "filtered")[0] == ["", "committee", "transe"]


def test_a_large_run_gives_a_small_page(render, tmp_path):
    relations = [f"/film/film/release_date_s./film/regional_release/{r}" for r in range(1345)]
    graph, metrics, completions = example(list("abcdefghi"), relations, rows=1000)
    del metrics["influence"][relations[-1]]
    page = render(graph, metrics, completions)
    assert (tmp_path / "report.html").stat().st_size < 250_000
    assert table(page, "accuracy")[1][0] == relations[-1]
    assert table(page, "weights")[1][0] == relations[0]
    assert len(page.select("#facts .label")) == len(page.select("#accuracy .label")) == 100
    assert "100 of 1,345 relations" in words(page.body) and "the top 1,000" in words(page.body)


def test_the_report_needs_no_tensorflow():
    code = "import sys, kge_keras.run.report; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
