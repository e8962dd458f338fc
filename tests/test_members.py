import keras
import numpy as np
import pytest
import tensorflow as tf
from oracles import FORMULAS, all_scores, scrambled

from kge_keras import Bilinear, Committee, LazyAdam, TransE, corrupted_batches
from kge_keras.model.member import SCORERS

ENTITIES, RELATIONS = 7, 3


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_scorer_equals_its_formula_for_triples_all_heads_and_all_tails(name, reciprocal):
    member = scrambled(SCORERS[name](ENTITIES, RELATIONS, 5, reciprocal=reciprocal))
    expected = all_scores(member)

    h, r, t = np.indices((ENTITIES, RELATIONS, ENTITIES)).reshape(3, -1)
    both = (expected[h, 2 * r, t] + expected[t, 2 * r + 1, h]) / 2
    np.testing.assert_allclose(member(np.stack([h, r, t], 1)), both, rtol=1e-4, atol=1e-4)

    slots = tf.range(2 * RELATIONS)
    anchors = tf.tile(tf.range(ENTITIES)[None], [2 * RELATIONS, 1])
    for score_all in (member.score_all, tf.function(member.score_all, jit_compile=True)):
        found = np.transpose(score_all(anchors, slots), (1, 0, 2))
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", FORMULAS)
def test_a_config_round_trips_with_values_that_are_not_the_defaults(name):
    options = {"reciprocal": True, "regularizer": "n3", "regularization": 0.25}
    member = SCORERS[name](4, 2, 3, initial_scale=0.5, seed=7, name="mine", **options)
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(member))
    assert type(copy) is type(member)
    assert (copy.name, copy.dim, copy.reciprocal, copy.regularization) == ("mine", 3, True, 0.25)
    assert copy.regularizer == "n3"
    for ours, theirs in zip(member.get_weights(), copy.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_one_small_class_is_a_member_that_trains_and_reloads(tmp_path):
    class Reversed(Bilinear):
        def transform(self, heads, relation):
            return heads[..., ::-1] * relation[:, None]

    assert SCORERS.pop("reversed") is Reversed  # so a recipe can name it
    member = scrambled(Reversed(5, 2, 4))
    entities, relations = member.get_weights()
    as_heads = member.score_all(tf.constant([[3]]), tf.constant([1]))[0, 0]
    np.testing.assert_allclose(as_heads, entities[:, ::-1] @ (relations[0] * entities[3]), 1e-5)

    committee, facts = Committee([member]), np.array([[0, 0, 1], [1, 1, 2], [3, 0, 4]])
    committee.compile(LazyAdam(0.1))
    losses = committee.fit(corrupted_batches(facts, 5), epochs=10, verbose=0).history["loss"]
    assert losses[-1] < 0.8 * losses[0]
    committee.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(facts), committee(facts))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"dim": 0}, "dim=0"), ({"regularizer": "l1"}, "'l1'"), ({"num_entities": -1}, "entities=-1")],
)
def test_a_bad_argument_is_shown_in_the_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        TransE(**{"num_entities": 3, "num_relations": 1, **arguments})
