import re
from pathlib import Path

from kge_keras.members import SCORERS
from kge_keras.recipes import load_recipe

ROOT = Path(__file__).parents[1]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def test_the_keras_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    exec("\n".join(examples("docs/keras.md", "python")), names)
    assert SCORERS.pop("mirrored") is names["Mirrored"]
    assert names["metrics"]["committee"]["filtered"]["average"]["mrr"] > 0.2
    assert names["log_products"].shape == (len(names["graph"].test),)


def test_the_recipe_example_loads(tmp_path):
    (tmp_path / "mine.toml").write_text(*examples("docs/training.md", "toml"))
    members = load_recipe(tmp_path / "mine.toml").members
    assert (members["rotate"].dim, members["complex"].epochs) == (128, 40)


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, (page.name, anchor)
