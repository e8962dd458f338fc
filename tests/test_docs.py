"""Runs the examples of the docs as they are written, but on a small graph and a quick recipe."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

from kge_keras import CommitteeHyperModel
from kge_keras.cli import main
from kge_keras.io.sources import SAMPLE
from kge_keras.model.member import SCORERS
from kge_keras.recipes import files, load_recipe
from kge_keras.run import run
from kge_keras.run.export import export

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{name}.md" for name in ("data", "training", "serving", "tuning"))]
QUICK = "audit.max_facts = 0\n"
QUICK += "[pretraining]\ndim = 8\nepochs = 1\n[members.transe]\n[members.complex]\n"
DEFAULT_ADDRESS = "127.0.0.1:8500"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def commands(page):
    """The arguments of each call of kge-keras or of a pipeline."""
    for line in "".join(examples(page, "sh")).splitlines():
        if found := re.match(r"(?:kge-keras (\w+)|python pipelines/(\w+)\.py)(.*)", line):
            yield [found[1] or found[2], *shlex.split(found[3], comments=True)]


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """Holds the files that the docs speak of."""
    monkeypatch.chdir(tmp_path)
    facts = pd.read_csv(SAMPLE, sep="\t")
    facts = facts[facts["head"].str.match("[B-G]")]
    facts.to_csv("facts.csv", index=False)
    facts[:3].to_csv("triples.tsv", sep="\t", index=False)
    facts[:3].drop(columns="tail").to_csv("questions.tsv", sep="\t", index=False)
    facts[:1].assign(decision="reject").to_csv("decisions.tsv", sep="\t", index=False)
    Path("quick.toml").write_text(QUICK)
    monkeypatch.setitem(files.SHIPPED, "default", tmp_path / "quick.toml")
    # test_tuning.py trains trials; here there would be dozens.
    monkeypatch.setattr(CommitteeHyperModel, "_train", lambda *_: 0.5)


def test_the_commands_and_the_python_examples_run_in_order(readers_folder, capsys, monkeypatch):
    ran, address = set(), None
    with ExitStack() as stack:
        for page in PAGES:
            # Nothing serves these pages' models, and an export is a third of a training's time.
            is_served = page in ("README.md", "docs/serving.md")
            monkeypatch.setattr(run, "export", export if is_served else lambda _, to, *__: to / "1")
            for name, *options in commands(page):
                ran.add(name)
                if name == "serve" and not address:
                    line = [sys.executable, "-m", "kge_keras.cli", name, *options, "--port", "0"]
                    server = stack.enter_context(subprocess.Popen(line, stdout=subprocess.PIPE))
                    stack.callback(server.terminate)
                    address = server.stdout.readline().split()[-1].decode()
                elif name != "serve":
                    options += ["--server", address] * (name == "query")
                    assert main([name, *options]) == 0, (page, name, capsys.readouterr().err)
            for example in examples(page, "python"):
                exec(example.replace(DEFAULT_ADDRESS, address), {})
    assert ran >= {"inspect", "train", "complete", "predict", "export", "serve", "query", "tune"}
    assert len(pd.read_excel("missing.xlsx", engine="openpyxl")) == 1000


def test_the_keras_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    exec("\n".join(examples("docs/keras.md", "python")), names)
    assert SCORERS.pop("mirrored") is names["Mirrored"]
    assert names["metrics"]["committee"]["filtered"]["average"]["mrr"] > 0.2
    assert names["log_products"].shape == (len(names["graph"].test),)
    assert len(names["best"]) == 100


def test_the_recipe_example_loads(tmp_path):
    (tmp_path / "mine.toml").write_text(*examples("docs/training.md", "toml"))
    members = load_recipe(tmp_path / "mine.toml").members
    assert (members["rotate"].dim, members["complex"].epochs) == (128, 40)


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, (page.name, anchor)
