import pytest

import kge_keras
from kge_keras import UserError, load_graph
from kge_keras.recipes import load_recipe
from kge_keras.training import memory


@pytest.mark.parametrize(
    "settings",
    [
        {"members.complex.dim": 10**10},
        {"members": "rescal", "pretraining.dim": 10**6},  # the relations' matrices
    ],
)
def test_a_model_too_large_for_any_machine_is_refused_before_anything_is_written(
    facts, settings, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"needs about [\d,.]+ GB of memory, and there are"):
        kge_keras.train(facts, settings=settings | {"pretraining.budget": 0})
    assert not list(tmp_path.iterdir())


def test_the_estimate_counts_the_table_and_adams_two_moments(facts):
    graph, settings = load_graph(facts), {"members": "complex", "pretraining.dim": 20_000}
    adagrad, adam = (
        memory.estimate(graph, load_recipe("default", settings | {"pretraining.optimizer": name}))
        for name in ("adagrad", "adam")
    )
    member = kge_keras.ComplEx(len(graph.entities), len(graph.relations), 20_000, reciprocal=True)
    table = sum(weights.nbytes for weights in member.get_weights())
    assert adagrad > memory.BASE + 2 * table
    assert 2 * table <= adam - adagrad <= 4 * table


def test_a_containers_limit_counts_and_the_user_can_overrule_it(facts, tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text("500000000\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [limit])
    job = load_graph(facts), load_recipe()
    with pytest.raises(UserError, match=r"there are 0\.5 GB"):
        memory.require_memory(*job)
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "100")
    memory.require_memory(*job)
    monkeypatch.setenv(memory.LIMIT_VARIABLE, "lots")
    with pytest.raises(UserError, match="must be a number"):
        memory.require_memory(*job)
