import json
import subprocess
import sys
import time

import keras_tuner
import pytest

import kge_keras
from kge_keras import CommitteeHyperModel, UserError, load_graph
from kge_keras.recipes import load_recipe
from kge_keras.tuning.hypermodel import searchable
from kge_keras.tuning.space import Space

# One member that barely learns, so that a search has something to find.
SETTINGS = {
    "members": "distmult",
    "structure": False,
    "learn_say": False,
    "pretraining.dim": 8,
    "pretraining.epochs": 9,
    "pretraining.checks": 1,
    "pretraining.learning_rate": 1e-6,
}
RECIPE = load_recipe("default", SETTINGS)


@pytest.fixture
def space(tmp_path):
    def write(text):
        (tmp_path / "space.toml").write_text(text)
        return tmp_path / "space.toml"

    return write


def test_a_search_survives_divergence_and_finds_the_better_recipe(tmp_path, facts, space):
    path = space("[pretraining]\nlearning_rate = [1e30, 0.3]")
    result = kge_keras.tune(facts, tmp_path / "out", RECIPE, trials=2, method="random", space=path)
    assert result.trials["val_mrr"].tolist() == [result.best_mrr, 0]
    assert result.best_mrr > result.base_mrr + 0.2
    best = load_recipe(result.path)
    assert best.members["distmult"].learning_rate == 0.3
    assert CommitteeHyperModel(load_graph(facts), best, path).score(best) == result.best_mrr
    assert len(list((tmp_path / "out" / "logs").iterdir())) == 2
    with pytest.raises(UserError, match="another method"):
        kge_keras.tune(facts, tmp_path / "out", RECIPE, space=path)


def test_the_starting_recipe_wins_when_no_trial_beats_it(tmp_path, facts, space):
    good, path = (
        load_recipe(RECIPE, {"pretraining.learning_rate": 0.3}),
        space("pretraining.epochs = [0, 1]"),
    )
    result = kge_keras.tune(facts, tmp_path / "out", good, trials=2, method="hyperband", space=path)
    assert result.best_mrr < result.base_mrr
    assert load_recipe(result.path) == searchable(good)
    late = kge_keras.tune(
        facts, tmp_path / "out", good, minutes=1e-9, method="hyperband", space=path
    )
    assert len(late.trials) == 2


def test_parallel_workers_are_killed_and_the_search_goes_on(tmp_path, facts, space, dead_proxy):
    facts.to_csv(tmp_path / "facts.tsv", sep="\t", index=False)
    path = space("[members.distmult]\nlearning_rate = { min = 0.01, max = 0.5, log = true }")
    command = [sys.executable, "-m", "kge_keras.cli", "tune", "--data=facts.tsv", "--out=out"]
    command += [f"--space={path}", "--trials=5", *(f"--set={k}={v}" for k, v in SETTINGS.items())]

    def scores():
        journal = tmp_path / "out" / "trials.json"
        trials = json.loads(journal.read_text())["trials"] if journal.exists() else []
        return {own["trial_id"]: own["score"] for own in trials if own["status"] == "COMPLETED"}

    with subprocess.Popen(
        [*command, "--workers=2"], cwd=tmp_path, stderr=subprocess.PIPE
    ) as search:
        while not (before := scores()):
            assert search.poll() is None, search.stderr.read()
            time.sleep(0.05)
        search.kill()
        search.stderr.read()  # ends only when the workers, which share it, are gone too
    assert len(before) < 5

    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert len(scores()) == 5 and before.items() <= scores().items()
    assert "holds the best trial" in printed.stdout


def test_the_hypermodel_works_with_a_stock_tuner(tmp_path, facts, space):
    model = CommitteeHyperModel(
        load_graph(facts), RECIPE, space("pretraining.learning_rate = [0.3]")
    )
    tuner = keras_tuner.RandomSearch(model, model.OBJECTIVE, max_trials=1, directory=tmp_path)
    tuner.search(verbose=0)
    (committee,) = tuner.get_best_models()
    found = kge_keras.evaluate(committee, model.scored, load_graph(facts).facts)
    assert found["committee"]["filtered"]["average"]["mrr"] > 0.3


def test_the_shipped_space_varies_membership_and_suits_any_recipe():
    hp = keras_tuner.HyperParameters()
    hp.values = {"use_transr": False, "members.complex.dim": 512}
    recipe = Space(load_recipe()).recipe(hp)
    assert list(recipe.members) == ["transe", "distmult", "complex"]
    assert recipe.members["complex"].dim == 512
    assert list(Space(RECIPE).recipe(keras_tuner.HyperParameters()).members) == ["distmult"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("pretraining.dim = 4", "list of choices"),
        ("pretraining.dimm = [4]", "Did you mean"),
        ("pretraining.dim = { min = 0, max = 4 }", ">= 1"),
        ("optional = ['hole']", "no member"),
    ],
)
def test_a_mistake_in_a_space_is_named(space, text, message):
    with pytest.raises(UserError, match=message):
        Space(RECIPE, space(text))
