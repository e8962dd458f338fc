import doctest

import keras
import numpy as np
import pytest
import tensorflow as tf
from oracles import FORMULAS, all_scores, log_sigmoid, random_facts, scrambled
from scipy.special import logsumexp, softmax

import kge_keras.model.committee
import kge_keras.model.losses
from kge_keras import (
    Committee,
    ComplEx,
    DistMult,
    LazyAdam,
    Logistic,
    Margin,
    RowAdagrad,
    SampledSoftmax,
    Structure,
    TransE,
    TransR,
    corrupted_batches,
)
from kge_keras.model.losses import product_of_sigmoids
from kge_keras.model.member import SCORERS

FACTS = random_facts(0, 9, 3, 40)


def paper_committee():
    kinds = (TransE, TransR, DistMult, ComplEx)
    return Committee([scrambled(kind(9, 3, 4), seed) for seed, kind in enumerate(kinds)])


def test_the_docstring_example_runs():
    assert doctest.testmod(kge_keras.model.committee) == (0, 6)


def test_the_score_is_the_log_of_the_product_of_sigmoids():
    committee, (h, r, t) = paper_committee(), FACTS.T
    product = np.prod([1 / (1 + np.exp(-all_scores(m)[h, 2 * r, t])) for m in committee.members], 0)
    np.testing.assert_allclose(committee(FACTS), np.log(product), rtol=1e-4)
    np.testing.assert_allclose(committee.predict(FACTS, verbose=0), np.log(product), rtol=1e-4)


def test_the_score_is_finite_and_ordered_for_any_member_score():
    scores = tf.constant([[-np.inf, -3e38, -1e6, -100, 0, 30, 80, 3e38, np.inf]])
    combined = product_of_sigmoids(
        [scores] * 4, paper_committee().ensemble_weights_of([0])
    ).numpy()[0]
    assert np.isfinite(combined).all()
    assert (np.diff(combined[1:-1]) > 0).all()
    assert combined[2] == pytest.approx(-4e6)


LOSSES = {
    "margin": (Margin(0.7), lambda p, n, ok, _: np.mean(ok * np.maximum(0, 0.7 - p + n))),
    "logistic": (
        Logistic(temperature=0.5),
        lambda p, n, ok, _: -log_sigmoid(2 * p) - np.mean(ok * log_sigmoid(-2 * n)),
    ),
    "adversarial": (
        "adversarial",
        lambda p, n, ok, _: -log_sigmoid(p) - softmax(n[ok]) @ log_sigmoid(-n[ok]),
    ),
    "softmax": (SampledSoftmax(), lambda p, n, ok, c: logsumexp([p, *(n + c)[ok]]) - p),
    "likelihood": ("likelihood", lambda p, n, ok, _: logsumexp([p, *n[ok]]) - p),
}


@pytest.mark.parametrize("pool", ["batch", "fact"])
@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_equals_its_definition(name, pool):
    committee, (loss, definition) = paper_committee(), LOSSES[name]
    committee.compile(loss=loss)
    options = {"group_size": 4, "negatives": 6, "by_frequency": 0.5, "pool": pool}
    batch = next(iter(corrupted_batches(FACTS, 9, **options)))
    found, batch = committee.fact_losses(batch), {k: v.numpy() for k, v in batch.items()}

    tables = [all_scores(member) for member in committee.members]
    tables = [sum(map(log_sigmoid, tables))] if name == "likelihood" else tables
    expected = np.zeros(found.shape)
    for group, column, side in np.ndindex(*found.shape, 2):
        ends = batch["heads"][group, column], batch["tails"][group, column]
        place = (0, 0) if pool == "batch" else (side, group)
        negatives, corrections = batch["negatives"][place], batch["corrections"][place]
        for table in tables:
            row, answer = table[ends[side], 2 * batch["relations"][group] + side], ends[1 - side]
            value = definition(row[answer], row[negatives], negatives != answer, corrections)
            expected[group, column] += value / 2
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("reciprocal", [False, True])
def test_the_penalty_and_relation_prediction_equal_their_definitions(reciprocal):
    plain = scrambled(ComplEx(9, 3, 4, reciprocal=reciprocal))
    rich = scrambled(ComplEx(9, 3, 4, reciprocal=reciprocal, regularizer="n3", regularization=0.1))
    batch = next(iter(corrupted_batches(FACTS, 9, group_size=1, rival_relations=99)))
    losses = []
    for member, weight in ((plain, 0.0), (rich, 0.5)):
        committee = Committee([member])
        committee.compile(loss="softmax", relation_loss=weight)
        losses.append(committee.fact_losses(batch).numpy()[:, 0])

    def cubes(rows):
        return (np.hypot(*np.split(rows, 2, axis=1)) ** 3).sum(1)

    h, r, t = batch["heads"].numpy()[:, 0], batch["relations"].numpy(), batch["tails"].numpy()[:, 0]
    (entities, relations), scores = rich.get_weights(), all_scores(rich)
    if reciprocal:
        own = (cubes(relations)[2 * r] + cubes(relations)[2 * r + 1]) / 2
        forward = logsumexp(scores[h, :, t], 1) - scores[h, 2 * r, t]
        predicted = (forward + logsumexp(scores[t, :, h], 1) - scores[t, 2 * r + 1, h]) / 2
    else:
        own, predicted = cubes(relations)[r], logsumexp(scores[h, ::2, t], 1) - scores[h, 2 * r, t]
    expected = 0.1 * (cubes(entities)[h] + own + cubes(entities)[t]) + 0.5 * predicted
    np.testing.assert_allclose(losses[1] - losses[0], expected, rtol=1e-3, atol=1e-4)


def test_every_scorer_learns_in_one_compiled_step():
    committee = Committee([SCORERS[name](9, 3, 8, seed=0) for name in FORMULAS])
    committee.compile(LazyAdam(0.05), "softmax")
    assert committee.jit_compile
    false = np.array(
        [[h, r, t] for h, r, t in np.ndindex(9, 3, 9) if [h, r, t] not in FACTS.tolist()]
    )

    def order(member):
        return np.mean(member(FACTS).numpy()[:, None] > member(false).numpy())

    before = [order(member) for member in committee.members]
    committee.fit(corrupted_batches(FACTS, 9, group_size=4).repeat(60), verbose=0)
    for member, start in zip(committee.members, before, strict=True):
        assert order(member) > start + 0.1, member.name


@pytest.mark.parametrize("optimizer", [LazyAdam, RowAdagrad])
def test_a_step_moves_only_the_rows_in_its_batch(optimizer):
    member = TransR(500, 40, 4, seed=0)
    committee, before = Committee([member]), member.get_weights()
    committee.compile(optimizer())
    batch = next(iter(corrupted_batches([[1, 2, 3], [4, 7, 6]], 500, group_size=1, negatives=5)))
    committee.fit(tf.data.Dataset.from_tensors(batch), verbose=0)
    moved = [
        (old != new).any(1).nonzero()[0]
        for old, new in zip(before, member.get_weights(), strict=True)
    ]
    assert set(moved[0]) == {1, 3, 4, 6, *batch["negatives"].numpy().ravel()}
    assert set(moved[1]) == {2, 7}


def test_callbacks_validation_and_a_stock_optimizer_work():
    committee = paper_committee()
    committee.compile(optimizer=keras.optimizers.SGD(0.1))
    stop = keras.callbacks.EarlyStopping(min_delta=100, patience=2)
    batches = corrupted_batches(FACTS, 9)
    history = committee.fit(
        batches, validation_data=batches, epochs=50, callbacks=[stop], verbose=0
    )
    assert len(history.history["val_loss"]) == 3
    assert history.history["val_loss"][2] < history.history["val_loss"][0]


def test_a_reloaded_model_scores_and_goes_on_training_like_the_original(tmp_path):
    committee = Committee([ComplEx(9, 3, 4, seed=1), Structure.of(FACTS, 9, 3)])
    committee.ensemble_weights.assign(
        np.random.default_rng(0).uniform(0.5, 1, committee.ensemble_weights.shape)
    )
    committee.compile(LazyAdam(0.05, beta_1=0.5), Margin(2.0, temperature=0.5), relation_loss=0.3)
    batches = corrupted_batches(FACTS, 9, rival_relations=4).cache()
    committee.fit(batches, epochs=2, verbose=0)
    committee.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for model in (committee, loaded):
        model.fit(batches, epochs=2, verbose=0)
    np.testing.assert_array_equal(
        loaded.predict(FACTS, verbose=0), committee.predict(FACTS, verbose=0)
    )


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="same numbers"):
        Committee([TransE(3, 1), DistMult(4, 1)])
    with pytest.raises(ValueError, match="its own `name`"):
        Committee([TransE(3, 1), TransE(3, 1)])
    with pytest.raises(ValueError, match="'mse'"):
        paper_committee().compile(loss="mse")
    committee = paper_committee()
    committee.compile()
    with pytest.raises(ValueError, match="corrupted_batches"):
        committee.fit(FACTS, verbose=0)
    committee.compile()
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_relations"):
        committee.fit(corrupted_batches([[0, 3, 1]], 9), verbose=0)


@pytest.mark.parametrize("xla", [False, True])
def test_log_sigmoid_and_its_gradient_are_as_precise_as_float32(xla):
    @tf.function(jit_compile=xla)
    def with_gradient(scores):
        found = kge_keras.model.losses.log_sigmoid(scores)
        return found, tf.gradients(found, scores)[0]

    scores = np.float32(np.append(np.linspace(-80, 80, 20_000), 0))
    found, gradient = with_gradient(scores)
    np.testing.assert_allclose(found, log_sigmoid(np.float64(scores)), rtol=1e-6)
    np.testing.assert_allclose(gradient, 1 / (1 + np.exp(np.float64(scores))), rtol=1e-5)


def test_fit_takes_the_same_steps_in_stacks_as_one_by_one():
    batches, results = corrupted_batches(FACTS, 9, batch_size=4, group_size=2).cache(), []
    assert len(batches) % 4
    for steps in (1, 4):
        committee = Committee([TransE(9, 3, 4, seed=0)])
        committee.compile(LazyAdam(0.05), steps_per_execution=steps)
        losses = committee.fit(batches, epochs=2, verbose=0).history["loss"]
        assert committee.optimizer.iterations.numpy() == 2 * len(batches)
        results.append([*losses, *committee.members[0].encoder.table.numpy().ravel()])
    np.testing.assert_allclose(*results, atol=1e-5)
