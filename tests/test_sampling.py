import numpy as np
import pytest
from oracles import random_facts

from kge_keras import corrupted_batches

FACTS = random_facts(1, 200, 7, 900)


def joined(batches):
    batches = list(batches.as_numpy_iterator())
    return {key: np.stack([batch[key] for batch in batches]) for key in batches[0]}


def facts_in(epoch):
    relations = np.broadcast_to(epoch["relations"][..., None], epoch["heads"].shape)
    return np.stack([epoch["heads"], relations, epoch["tails"]], -1)[epoch["weights"] > 0]


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 4, "group_size": 3}, {"batch_size": 50, "pool": "fact", "negatives": 1}],
)
def test_each_pass_holds_every_fact_once_in_a_new_order(options):
    batches = corrupted_batches(FACTS, 200, **options)
    first, second = joined(batches), joined(batches)
    assert len(first["heads"]) == len(batches)
    for epoch in (first, second):
        assert sorted(facts_in(epoch).tolist()) == FACTS.tolist()
    assert not np.array_equal(facts_in(first), facts_in(second))
    assert not np.array_equal(first["negatives"], second["negatives"])


def test_the_seed_fixes_the_batches():
    same, again, other = (joined(corrupted_batches(FACTS, 200, seed=s)) for s in (3, 3, 4))
    assert all(np.array_equal(same[key], again[key]) for key in same)
    assert not np.array_equal(same["negatives"], other["negatives"])


def test_each_fact_has_its_own_corrupted_heads_and_tails_when_asked():
    batch = next(iter(corrupted_batches(FACTS, 200, pool="fact", negatives=4)))
    assert batch["negatives"].shape == (2, 512, 4)
    assert len(np.unique(batch["negatives"].numpy().reshape(-1, 4), axis=0)) == 1024


@pytest.mark.parametrize("by_frequency", [0.0, 0.5])
def test_corrected_draws_count_every_entity_once_on_average(by_frequency):
    facts = FACTS.copy()
    facts[::2, 2] = 5  # a hub
    options = {"pool": "fact", "negatives": 100, "batch_size": 100, "by_frequency": by_frequency}
    epoch = joined(corrupted_batches(facts, 200, **options))
    drawn, pools = epoch["negatives"].ravel(), epoch["negatives"][..., 0].size
    counted = np.bincount(drawn, np.exp(epoch["corrections"].ravel())) / pools
    np.testing.assert_allclose(counted, 1, atol=0.2)
    assert np.mean(drawn == 5) == pytest.approx(by_frequency / 4 + 0.005, abs=0.01)


def test_a_small_graph_uses_every_entity_once():
    batch = next(iter(corrupted_batches([[0, 0, 1], [1, 0, 2]], 3, by_frequency=0.5)))
    assert batch["negatives"].numpy().tolist() == [[[0, 1, 2]]]
    assert not batch["corrections"].numpy().any()


@pytest.mark.parametrize("facts", [[], [["a", "b", "c"]], [[0, 0]], [[0, 0, 200]], [[-1, 0, 0]]])
def test_facts_that_are_not_ids_are_refused(facts):
    with pytest.raises(ValueError, match=r"ids|Ids"):
        corrupted_batches(facts, 200)
