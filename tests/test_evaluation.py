import gc
import weakref

import numpy as np
import pytest
from oracles import all_scores, log_sigmoid, random_facts, scrambled

from kge_keras import Committee, ComplEx, DistMult, TransR, evaluate
from kge_keras.model.fact_index import FactIndex
from kge_keras.scoring import scan
from kge_keras.scoring.evaluation import Evaluator


def brute_force(scores, facts, known):
    """Ranks by setting, [tail or head, fact], by sorting every candidate."""
    ranks = {"raw": np.zeros((2, len(facts))), "filtered": np.zeros((2, len(facts)))}
    known = set(map(tuple, known.tolist()))
    for number, (h, r, t) in enumerate(facts.tolist()):
        for side, anchor, answer in ((0, h, t), (1, t, h)):
            row = scores[anchor, 2 * r + side]
            for setting in ranks:
                rivals = [
                    c
                    for c in range(len(row))
                    if setting == "raw"
                    or c == answer
                    or ((c, r, t) if side else (h, r, c)) not in known
                ]
                ordered = sorted((row[c] for c in rivals if not np.isnan(row[c])), reverse=True)
                places = [i + 1 for i, score in enumerate(ordered) if score == row[answer]]
                ranks[setting][side, number] = np.mean(places) if places else len(rivals)
    return ranks


@pytest.fixture(params=["plain", "compiled, in small blocks"])
def path(request, monkeypatch):
    if request.param != "plain":
        monkeypatch.setattr(scan, "XLA_SCORES", 0)
        monkeypatch.setattr(scan, "MAX_SCORES", 12 * 32)


def test_ranks_of_the_committee_and_its_members_equal_brute_force(path):
    committee = Committee(
        [scrambled(TransR(12, 3, 4)), scrambled(ComplEx(12, 3, 4, reciprocal=True))]
    )
    known = random_facts(0, 12, 3, 150)
    found = Evaluator(committee, FactIndex.of(known, 12, 3)).ranks(known[::2])
    tables = {member.name: all_scores(member) for member in committee.members}
    tables["committee"] = sum(map(log_sigmoid, tables.values()))
    for name, table in tables.items():
        np.testing.assert_equal(found[name], brute_force(table, known[::2], known))


def test_ties_share_their_mean_rank_and_nan_never_ranks_well(path):
    member = DistMult(12, 3, 2)
    evaluator = Evaluator(
        Committee([member]), FactIndex.of(known := random_facts(1, 12, 3, 90), 12, 3)
    )
    for seed in range(5):
        rng = np.random.default_rng(seed)
        entities, relations = (np.float32(rng.integers(-1, 2, w.shape)) for w in member.weights)
        entities[rng.integers(12, size=seed)] = np.nan
        member.set_weights([entities, relations])
        found, expected = evaluator.ranks(known), brute_force(all_scores(member), known, known)
        np.testing.assert_equal(found["distmult"], expected)
        np.testing.assert_equal(found["committee"], expected)


def test_metrics_of_a_case_worked_by_hand():
    member = DistMult(4, 1, 1)
    member.set_weights([np.float32([[4], [3], [2], [1]]), np.float32([[1]])])
    found = evaluate(Committee([member]), [[1, 0, 3]], known=[[1, 0, 3], [1, 0, 0]])["distmult"]
    assert found["raw"]["tail"]["mr"] == 4
    assert found["filtered"]["tail"]["mr"] == 3
    assert found["filtered"]["head"]["mr"] == 2
    average = found["filtered"]["average"]
    assert average["mrr"] == pytest.approx((1 / 3 + 1 / 2) / 2)
    assert [average[f"hits@{k}"] for k in (1, 2, 3, 10)] == [0, 0.5, 1, 1]


def test_with_nothing_known_raw_is_filtered_and_with_nothing_asked_there_is_an_error():
    committee = Committee([DistMult(4, 1, 2, seed=0)])
    found = evaluate(committee, [[1, 0, 3]], known=[])["committee"]
    assert found["raw"] == found["filtered"]
    with pytest.raises(ValueError, match="no facts"):
        evaluate(committee, [], [[1, 0, 3]])


def test_a_block_stays_small_however_many_questions_there_are(monkeypatch):
    monkeypatch.setattr(scan, "MAX_SCORES", 4000)

    def size_of_block(block):
        return [0 * block.anchors + scan.tf.size(block.committee)]

    asked = np.random.default_rng(0).integers(0, (100, 4), (3000, 2))
    (sizes,) = scan.Scan(Committee([DistMult(100, 2, 2)]), size_of_block)(asked)
    assert 0 < sizes.max() <= 4000


def test_scans_of_one_committee_trace_its_members_once_and_do_not_keep_it_alive():
    traces = []

    class Counted(DistMult, abstract=True):
        def score_all(self, anchors, slots):
            traces.append(1)
            return super().score_all(anchors, slots)

    committee, facts = Committee([Counted(12, 3, 2)]), random_facts(0, 12, 3, 50)
    for some in (facts, facts[:7]):
        evaluate(committee, some, facts)
    assert len(traces) == 1
    watched = weakref.ref(committee)
    del committee
    gc.collect()
    assert watched() is None
