import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from oracles import all_scores, log_sigmoid, random_facts, scrambled, violations
from scipy.special import expit, logsumexp

from kge_keras import Committee, ComplEx, Run, TransE, load_graph
from kge_keras.fitting.named import Named
from kge_keras.graph.candidates import Candidates
from kge_keras.graph.directed import questions
from kge_keras.model.constraints import VIOLATIONS
from kge_keras.run.measures import classification
from kge_keras.scoring.rows import IGNORED, top_k
from kge_keras.tasks import search
from kge_keras.tasks.calibration import unfitted
from kge_keras.tasks.complete import Options
from kge_keras.tasks.knowledge import MAX_GAP, NATS
from kge_keras.tasks.suggest import BENDS, MAX_RAISE

TRIPLE = ["head", "relation", "tail"]


def graph_of(facts, **options):
    return load_graph(pd.DataFrame(facts, columns=TRIPLE).astype(str), **options)


def brute_force(predictor, is_candidate):
    """Every unknown triple's probability, from dense tables of the two questions."""
    graph, fit = predictor.graph, predictor.calibration
    scores = sum(log_sigmoid(all_scores(m)) for m in predictor.committee.members)
    scores = scores * fit["softmax"]["inverse_temperature"][:, None]
    known = np.zeros(scores.shape, bool)
    known[*questions(graph.facts).T] = True

    def beside(a, slot, score):
        own = scores[a, slot, known[a, slot]]
        gap = np.clip(score - own.mean(), -MAX_GAP, MAX_GAP) if len(own) else 0
        return {"answered": len(own) > 0, "answers": np.log1p(len(own)), "gap": gap / NATS}

    def dot(name, slot, features):
        return sum(fit[name][key][slot] * value for key, value in features.items())

    best, every = {}, [*np.ndindex(len(known), len(graph.relations), len(known))]
    broken = dict(zip(every, violations(graph.facts, graph.concepts, every, ()), strict=True))
    for a, slot, c in zip(*np.nonzero(~known), strict=True):
        if not is_candidate(a, slot, c):
            continue
        total = logsumexp(scores[a, slot, ~known[a, slot]])
        features = {
            "bias": 1,
            "degree": np.log1p(known[a].sum()) - 3,
            "slope": scores[a, slot, c] - total,
        }
        logit = dot("missing", slot, features | beside(a, slot, total))
        score, rivals = scores[c, slot ^ 1, a], scores[c, slot ^ 1, ~known[c, slot ^ 1]]
        other = {
            "first": logit,
            "share": score - logsumexp(rivals),
            "rank": -np.log((rivals >= score).sum()),
        }
        other = {"bias": 1} | {key: own / NATS for key, own in other.items()}
        triple = (c, slot // 2, a) if slot % 2 else (a, slot // 2, c)
        logit += MAX_RAISE + log_sigmoid(dot("rerank", slot, other | beside(c, slot ^ 1, score)))
        logit += dot("rerank", slot, dict(zip(VIOLATIONS, broken[triple], strict=True)))
        logit += fit["rerank"]["foreign"][slot] * min(0, broken[triple][0] + 1)
        cap = (1.5 + 0.2 * known[c, slot ^ 1].sum()) * np.exp(score - logsumexp(rivals))
        probability = min(0.8 * expit(1.5 * logit + 1.25), cap)
        best[triple] = max(probability, best.get(triple, 0))
    return pd.Series(best).sort_values(ascending=False)


@pytest.mark.parametrize("seed", range(3))
def test_the_top_k_equals_brute_force(seed, monkeypatch):
    # So small that questions must be reopened, and the search must stop early to be right.
    for name, value in {
        "FIRST_WIDTH": 2,
        "GROWTH": 3,
        "RERANKED_AT_ONCE": 40,
        "MAX_CANDIDATES": 90,
        "PER_ROW": 90,
    }.items():
        monkeypatch.setattr(search, name, value)
    rng = np.random.default_rng(seed)
    concepts = pd.DataFrame({"entity": [str(e) for e in range(12)], "concept": list("aabbcc" * 2)})
    graph = graph_of(random_facts(seed, 15, 3, 70), concepts=concepts)
    sizes = len(graph.entities), len(graph.relations)
    committee = Committee([scrambled(TransE(*sizes, 3), seed), scrambled(ComplEx(*sizes, 3), seed)])
    fit = unfitted(committee)
    for name, spread in (("softmax", 1), ("missing", 0.5), ("rerank", 1)):
        fit[name].values[:] = rng.normal(0, spread, fit[name].values.shape)
    fit["softmax"].values[:] = 1 + abs(fit["softmax"].values)
    for name, key in (("missing", "slope"), *(("rerank", key) for key in (*VIOLATIONS, "foreign"))):
        fit[name][key][:] = abs(fit[name][key]) * (key != "cycle")
    fit["curve"] = Named(
        ("ceiling", "shift", *BENDS), np.float32([[np.log(4), 1, *[0.5] * len(BENDS)]])
    )
    predictor = Run(graph, committee, fit)

    def check(expected, k, **options):
        found = predictor.completer.most_probable(Options(k, **options))
        assert len(found) == min(k, len(expected)) > 0 and found.attrs["exact"]
        np.testing.assert_allclose(found["probability"], expected[:k], atol=1e-4)
        rows = list(found[TRIPLE].itertuples(index=False, name=None))
        assert len(set(rows)) == len(rows)
        np.testing.assert_allclose(found["probability"], expected[rows], atol=1e-4)

    by_concept = brute_force(
        predictor, lambda *row: predictor.completer.candidates.allow(*np.c_[list(row)])[0]
    )
    check(by_concept, int(rng.integers(1, 40)))
    check(brute_force(predictor, lambda *_: True), 10**4 if seed else 25, all_pairs=True)

    ids = by_concept.index.to_frame().to_numpy()
    wanted = (ids[:, 1] == 1) & np.isin(ids[:, ::2], [2, 5]).any(axis=1)
    refused = np.flatnonzero(wanted)[:2]
    wanted[refused] = False
    least = by_concept[wanted].iloc[3:5].mean()
    check(
        by_concept[wanted & (by_concept >= least)],
        50,
        relations=graph.relations.labels[1],
        entities=graph.entities.labels[[2, 5]],
        rejected=graph.labelled(ids[refused]),
        min_probability=least,
    )


@pytest.mark.parametrize("bound", [np.inf, 10**9, 10**5])
def test_flat_scores_do_not_prolong_the_search(monkeypatch, bound):
    graph = graph_of(random_facts(0, 300, 2, 3000))
    committee = Committee([ComplEx(300, 2, 4, initial_scale=1e-3, seed=0)])
    fit = unfitted(committee)
    fit["rerank"].values[:] = 0
    reviewed, turned = [], search.turned
    monkeypatch.setattr(search, "turned", lambda rows: reviewed.extend(rows) or turned(rows))
    found = Run(graph, committee, fit).completer.most_probable(Options(10, max_scores=bound))
    assert len(found) == 10 and len(reviewed) < 6000  # of 360,000 in the running
    assert "about equally probable" in found.attrs["notes"][-1]


def covered(graph, *facts):
    candidates = Candidates(graph, graph.facts)
    ids = [[graph.entities.id(h), graph.relations.id(r), graph.entities.id(t)] for h, r, t in facts]
    return candidates.cover(np.int32(ids)).tolist()


def test_inferred_concepts_span_relations(facts):
    assert covered(
        load_graph(facts),
        ("person 0", "nationality", "country 2"),  # who has no nationality yet
        ("city 3", "nationality", "country 2"),
        ("person 9", "nationality", "language 1"),
    ) == [True, False, False]


def test_given_concepts_decide_where_both_entities_have_one():
    concepts = pd.DataFrame(
        [("cat", "pet"), ("dog", "pet"), ("dog", "guard"), ("goose", "guard"), ("car", "machine")],
        columns=["entity", "concept"],
    )
    owns = [("ann", "cat"), ("bob", "dog"), ("cy", "goose"), ("di", "car"), ("ed", "boat")]
    concepts = pd.concat(
        [concepts, pd.DataFrame([(p, p) for p, _ in owns], columns=concepts.columns)]
    )
    graph = graph_of([(person, "owns", thing) for person, thing in owns], concepts=concepts)
    asked = [("ann", "dog"), ("ann", "goose"), ("bob", "goose"), ("bob", "car"), ("ann", "boat")]
    assert covered(graph, *((h, "owns", t) for h, t in asked)) == [True, False, True, False, True]


def test_too_few_candidates_are_padded_and_never_invented():
    ids, _ = top_k(tf.constant([[1.0, IGNORED, 3.0]]), 5)
    assert ids.numpy().tolist() == [[2, 0, -1, -1, -1]]


def test_accuracy_and_calibration_error_of_a_case_worked_by_hand():
    true = pd.DataFrame({"probability": [0.95, 0.25], "verdict": [True, False]})
    false = pd.DataFrame({"probability": [0.25] * 4, "verdict": [False] * 4})
    found = classification(true, false)
    assert found["accuracy"] == pytest.approx(0.75)
    assert found["expected_calibration_error"] == pytest.approx(0.25 * 0.05 + 0.75 * (1 / 3 - 0.25))


def test_a_bounded_search_learns_which_questions_fill_the_list():
    # No rule tells of it, but only the questions of one relation with many answers lack any.
    graph = graph_of(random_facts(0, 300, 12, 9000))
    committee = Committee([scrambled(ComplEx(*graph.sizes, 4))])
    fit = unfitted(committee)
    fit["missing"]["answers"][6:8] = 8
    completer = Run(graph, committee, fit).completer
    exact = completer.most_probable(Options(50))
    # Enough for a first round, and then for the 550 or so questions of that relation.
    found = completer.most_probable(Options(50, max_scores=300 * 900))
    assert found.attrs["share"] < 0.15
    assert len(found[TRIPLE].merge(exact[TRIPLE])) >= 45
