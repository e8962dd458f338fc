"""What release 6cb7f36 stored. The archive holds its run of `world`, that run's export and answers,
a search and a compiled committee."""

import json
import tarfile
from pathlib import Path

import keras
import pandas as pd
import pytest

import kge_keras
from kge_keras import UserError, load_graph
from kge_keras.cli import main
from kge_keras.recipes import load_recipe
from kge_keras.run.lineage import continues, served_k

TRIPLE = ["head", "relation", "tail"]


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "data" / "format_1.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_run_answers_as_it_did(stored, capsys):
    run = kge_keras.load("run")
    before = {k: pd.DataFrame(v) for k, v in json.loads(Path("answers.json").read_bytes()).items()}
    relations = run.predict("person 1", None, "country 1", k=3)
    now = {
        "tails": run.predict("person 1", "nationality", k=4),
        "heads": run.predict(None, "speaks", "language 1", k=4),
        "relations": relations,
        "score": run.score(before["score"][TRIPLE]),
        "complete": run.complete(8),
    }
    for name, table in now.items():
        pd.testing.assert_frame_equal(
            table[before[name].columns], before[name], check_dtype=False, atol=1e-3, obj=name
        )
    assert run.completions[TRIPLE][:8].values.tolist() == before["complete"][TRIPLE].values.tolist()
    assert main(["evaluate", "run"]) == 0 and "committee" in capsys.readouterr().out


def test_a_run_is_updated_beside_its_export_and_gains_the_schema(stored, facts):
    added = pd.DataFrame([("a newcomer", "born_in", "city 1")], columns=TRIPLE)
    updated = kge_keras.train(pd.concat([facts, added]), start_from="run", verbose=False)
    assert updated.exported == stored / "model" / "2"
    assert updated.predict("Zoë", "born_in")["answerable"][0] < 0.4
    assert updated.predict("a newcomer", "nationality")["tail"][0] == "country 1"
    assert kge_keras.load(updated.path).score(added)["known"][0]


def test_an_export_is_told_from_another_graphs(stored, facts):
    assert continues(load_graph(facts[::2]), Path("model")) and served_k(Path("model")) == 10
    shuffled = facts.assign(tail=facts["tail"].sample(frac=1, random_state=0).tolist())
    assert not continues(load_graph(shuffled), Path("model"))
    with pytest.raises(UserError, match="holds the model of another graph"):
        kge_keras.train(shuffled, export_dir="model", out="other")
    assert not Path("other").exists()


def test_a_search_gives_its_result_and_goes_on(stored, facts):
    settings = {"members": "distmult", "pretraining.dim": 8, "pretraining.epochs": 3}
    recipe = load_recipe("default", settings | {"structure": False, "learn_say": False})
    (before,) = json.loads(Path("answers.json").read_bytes())["search"]
    options = {"method": "random", "space": "space.toml"}
    same = kge_keras.tune(facts, "search", recipe, trials=1, **options)
    assert (same.base_mrr, same.best_mrr) == (before["base"], before["best"])
    more = kge_keras.tune(facts, "search", recipe, trials=2, **options)
    assert len(more.trials) == 2 and before["best"] in more.trials["val_mrr"].tolist()


def test_a_compiled_committee_goes_on_training(stored):
    model = keras.models.load_model("compiled.keras")
    assert model.optimizer.iterations.numpy() == 2
    model.fit(kge_keras.corrupted_batches([[0, 0, 1], [2, 1, 3]], 5), verbose=0)
    assert model.optimizer.iterations.numpy() == 3
