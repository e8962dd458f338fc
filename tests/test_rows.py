import numpy as np
import pytest
import tensorflow as tf
from oracles import all_scores, log_sigmoid, random_facts, scrambled

from kge_keras import Committee, ComplEx, TransR, top_triples
from kge_keras.model.losses import IGNORED
from kge_keras.scoring import rows, triples


@pytest.mark.parametrize("width", [5, rows.LONG_ROW + 1, rows.LONG_ROW + 64])
@pytest.mark.parametrize("k", [1, 7, 400, 9000])
def test_top_k_equals_a_stable_sort(width, k):
    rng = np.random.default_rng(k)
    scores = np.float32([rng.normal(size=width), rng.integers(50, size=width), np.arange(width)])
    scores[rng.random(scores.shape) < 0.3] = IGNORED
    ids, values = (part.numpy() for part in rows.top_k(tf.constant(scores), k))
    for own, found, best in zip(scores, ids, values, strict=True):
        expected = [i for i in np.argsort(-own, kind="stable")[:k] if own[i] > IGNORED]
        assert found.tolist() == expected + [-1] * (k - len(expected))
        np.testing.assert_array_equal(best[: len(expected)], own[expected])


@pytest.mark.parametrize("k", [1, 25, 1000])
def test_top_triples_equal_brute_force(k, monkeypatch):
    monkeypatch.setattr(triples, "MAX_HELD", 40)
    members = [scrambled(TransR(9, 3, 4)), scrambled(ComplEx(9, 3, 4, reciprocal=True))]
    known, tables = random_facts(0, 9, 3, 60), [all_scores(m)[:, ::2] for m in members]
    product = sum(map(log_sigmoid, tables))
    product[tuple(known.T)] = -np.inf
    for found, table in (
        (top_triples(members[1], k), tables[1]),
        (top_triples(Committee(members), k, known), product),
    ):
        expected = -np.sort(-table[np.isfinite(table)])[:k]
        np.testing.assert_allclose(found.pop("score"), expected, atol=1e-4)
        np.testing.assert_allclose(table[tuple(found.to_numpy().T)], expected, atol=1e-4)
        assert not found.duplicated().any()
