from dataclasses import replace

import numpy as np
import pytest

from kge_keras import Graph, UserError
from kge_keras.graph import Vocabulary
from kge_keras.recipes import differences, load_recipe, to_toml
from kge_keras.training.sizing import fit_to


def test_the_paper_recipe_keeps_what_the_paper_fixes():
    recipe = load_recipe("paper")
    dims = {member.scorer: member.dim for member in recipe.members.values()}
    assert dims == {"transe": 50, "transr": 50, "distmult": 100, "complex": 100}
    assert not (recipe.structure or recipe.learn_say)
    assert not any(member.reciprocal for member in recipe.members.values())
    stage = recipe.finetuning
    assert (stage.loss, stage.optimizer, stage.learning_rate) == ("likelihood", "adam", 0.001)
    assert stage.epochs > 0


def test_settings_override_and_survive_a_round_trip(tmp_path):
    settings = {"pretraining.dim": 7, "members.rotate.dim": 9, "members": "complex, RotatE"}
    recipe = load_recipe("default", settings)
    assert {name: m.dim for name, m in recipe.members.items()} == {"complex": 7, "rotate": 9}
    assert recipe.members["complex"].regularizer == "n3"
    (tmp_path / "mine.toml").write_text(to_toml(recipe))
    assert load_recipe(tmp_path / "mine.toml") == recipe


def test_a_file_can_build_on_a_shipped_recipe(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('\ufeffbase = "paper"\r\n[members.transe]\r\ndim = 8\r\n', encoding="utf-8")
    assert differences(load_recipe("paper"), load_recipe(path)) == ["members.transe.dim: 50 -> 8"]
    path.write_text('base = "paper"\n[members.rotate]\n')
    assert list(load_recipe(path).members)[-1] == "rotate"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members.complex.dimm": 3}, r"Did you mean members\.complex\.dim\?"),
        ({"epochs": 3}, r"Did you mean pretraining\.epochs\?"),
        ({"pretraining.dim": 0}, r"pretraining\.dim cannot be 0\. Expected `int` >= 1"),
        ({"pretraining.dim": 2.5}, "Expected `int`"),
        ({"pretraining.learning_rate": float("nan")}, "learning_rate cannot be nan"),
        ({"finetuning.loss": "hinge"}, "one of margin"),
        ({"structure": 1}, "Expected `bool`"),
        ({"rules.fan_outt": 3}, r"Did you mean rules\.fan_out\?"),
        ({"ensemble.focus": 0}, r"ensemble\.focus cannot be 0"),
        ({"members": "committee"}, "cannot name a member"),
        ({"members.complex": 3}, "table of settings"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(UserError, match=message):
        load_recipe("default", settings)


def graph_with(facts, entities):
    train = np.zeros((facts, 3), np.int32)
    train[0, 0] = entities - 1
    return Graph("any", Vocabulary(map(str, range(entities))), Vocabulary(["r"]), train)


def test_sizes_follow_from_the_graph_and_not_its_name():
    asked = load_recipe("default")
    small, notes = fit_to(graph_with(2000, 100), asked)
    assert not notes
    expected = replace(asked.members["complex"], batch_size=32, negatives=160)
    assert small.members["complex"] == expected
    large, notes = fit_to(graph_with(10**7, 10**5), asked)
    assert large.members["complex"].dim < asked.members["complex"].dim
    assert any("complex has dim=" in note for note in notes)
    assert fit_to(replace(graph_with(10**7, 10**5), name="wn18"), asked)[0] == large
    assert fit_to(graph_with(10**7, 10**5), large)[0] == large


def test_many_entities_cut_the_tables_and_the_checks_even_with_few_facts():
    graph = replace(graph_with(10**5, 10**6), valid=np.zeros((5000, 3), np.int32))
    fitted, notes = fit_to(graph, load_recipe("default"))
    assert (fitted.members["complex"].dim, fitted.check_facts) == (64, 500)
    assert "each check ranks 500 validation facts" in notes[-1]


def test_what_the_user_sets_outranks_the_budget_and_every_cut_is_told(tmp_path):
    graph = graph_with(90_000, 40_000)
    (tmp_path / "mine.toml").write_text('base = "default"\n[pretraining]\nepochs = 50')
    for asked in (
        load_recipe("default", {"pretraining.epochs": 50}),
        load_recipe(tmp_path / "mine.toml"),
    ):
        fitted, notes = fit_to(graph, asked)
        assert {member.epochs for member in fitted.members.values()} == {50} and not notes
        (tmp_path / "config.toml").write_text(to_toml(fitted))
        assert fit_to(graph, load_recipe(tmp_path / "config.toml"))[0] == fitted

    sizes = {"dim": 512, "negatives": 2048, "batch_size": 4096}
    asked = load_recipe("default", {f"members.complex.{key}": n for key, n in sizes.items()})
    fitted, notes = fit_to(graph, asked)
    assert {key: getattr(fitted.members["complex"], key) for key in sizes} == sizes
    epochs = fitted.members["complex"].epochs
    assert notes == [f"To fit its budget on this graph, complex has epochs={epochs} (not 30)."]


def test_a_member_that_would_be_cut_to_nothing_leaves_its_budget_to_the_others():
    graph, asked = graph_with(10**7, 10**6), load_recipe("default")
    fitted, notes = fit_to(graph, asked)
    assert list(fitted.members) == ["complex"] and "transe, transr, distmult" in notes[0]
    assert fitted.members["complex"].budget == sum(own.budget for own in asked.members.values())
    named = load_recipe("default", {"members": "transr,complex"})
    assert list(fit_to(graph, named)[0].members) == ["transr", "complex"]


def test_more_speed_or_time_buys_larger_members_where_there_is_enough_to_learn():
    graph, small = graph_with(300_000, 15_000), graph_with(3000, 1000)
    usual, fast, patient, hurried = (
        fit_to(graph, load_recipe("default", own))[0]
        for own in ({}, {"speed": 16}, {"minutes": 64}, {"minutes": 1})
    )
    assert fast.members == patient.members and fit_to(graph, fast)[0] == fast
    assert fast.members["complex"].dim > usual.members["complex"].dim
    assert fast.members["complex"].epochs > usual.members["complex"].epochs
    assert hurried.members["complex"].epochs < usual.members["complex"].epochs
    assert fit_to(small, load_recipe("default", {"speed": 16}))[0].members["complex"].dim == 256
