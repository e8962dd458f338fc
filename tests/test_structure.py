from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf
from oracles import random_facts, violations

from kge_keras import Committee, DistMult, Structure, evaluate
from kge_keras.fitting.ensemble import fit_ensemble
from kge_keras.graph import Graph, Vocabulary
from kge_keras.graph.directed import triples
from kge_keras.model.constraints import VIOLATIONS
from kge_keras.model.fact_index import FactIndex
from kge_keras.model.members import rules
from kge_keras.model.members.structure import FEATURES
from kge_keras.recipes import Ensemble, Rules
from kge_keras.tasks.knowledge import Knowledge
from kge_keras.tasks.support import support

ENTITIES, RELATIONS = 14, 2


def answers_of(facts):
    answers = defaultdict(set)
    for h, r, t in facts.tolist():
        answers[h, 2 * r].add(t)
        answers[t, 2 * r + 1].add(h)
    return answers


def ends_of_paths(answers, anchor, body):
    paths = [[anchor]]
    for slot in body:
        paths = [[*path, c] for path in paths for c in answers[path[-1], slot] if c not in path]
    return [path[-1] for path in paths]


def rules_of(structure):
    return [
        (slot, tuple(hop for hop in body if hop != rules.END), confidence)
        for slot, *body, confidence in structure.rule_table().itertuples(index=False)
    ]


@pytest.mark.parametrize("seed", range(2))
def test_confidences_and_features_equal_brute_force(seed):
    facts = random_facts(seed, ENTITIES - 1, RELATIONS, 40)
    facts = np.unique(np.concatenate([facts, facts[:6, ::-1]]), axis=0)
    concepts = np.array([[entity, entity % 2] for entity in range(8)])
    structure, answers = Structure.of(facts, ENTITIES, RELATIONS, concepts), answers_of(facts)
    mined, slots = rules_of(structure), range(2 * RELATIONS)
    assert {len(body) for _, body, _ in mined} == {1, 2, 3}
    for slot, body, confidence in mined:
        asked = [a for a in range(ENTITIES) if answers[a, slot]]
        right = [c in answers[a, slot] for a in asked for c in set(ends_of_paths(answers, a, body))]
        assert confidence == pytest.approx(sum(right) / (len(right) + Rules.unseen_misses))

    traits = [{s for s in slots if answers[c, s ^ 1]} for c in range(ENTITIES)]
    for entity, concept in concepts:
        traits[entity].add(f"concept {concept}")

    def share(slot, trait):
        bearers = [own for own in traits if trait in own]
        return sum(slot in own for own in bearers) / (len(bearers) + 1)

    def strength(confidences):
        best = max(confidences, default=0)
        return np.log1p(best / (1 - best) / Rules.min_confidence)

    expected = np.zeros((ENTITIES, len(slots), len(FEATURES), ENTITIES))
    for a, slot, c in np.ndindex(ENTITIES, len(slots), ENTITIES):
        count, others = len(answers[c, slot ^ 1] - {a}), traits[c] - {slot}
        fired = [
            (len(body), confidence)
            for own, body, confidence in mined
            if own == slot
            for end in ends_of_paths(answers, a, body)
            if end == c
        ]
        by_path = [confidence for hops, confidence in fired if hops > 1]
        expected[a, slot, : -len(VIOLATIONS), c] = [
            count > 0,
            np.log1p(count),
            np.log(1e-3 + sum(share(slot, trait) for trait in others) / max(1, len(others))),
            np.log(max(1, sum(len(answers[c, s]) for s in slots))),
            a == c,
            any(c in answers[a, s] for s in slots if s != slot),
            strength(confidence for hops, confidence in fired if hops == 1),
            strength(by_path),
            np.log1p(sum(by_path) / Rules.min_confidence),
        ]
    # The violations are those of the whole triple, but for what all of a question's answers share.
    rows = np.int32([*np.ndindex(ENTITIES, len(slots), ENTITIES)])
    whole = violations(facts, concepts, triples(*rows.T), acyclic=())
    others = structure.facts.count(*rows.T[:2]).numpy() > structure.facts.contains(*rows.T).numpy()
    whole[:, :2] -= structure.constraints.of_questions(*rows.T[:2], others).numpy()
    expected[:, :, -len(VIOLATIONS) :] = whole.reshape(*expected.shape[:2], ENTITIES, -1).swapaxes(
        2, 3
    )
    anchors, asked = np.indices((ENTITIES, len(slots)), np.int32)
    everyone = np.tile(np.arange(ENTITIES, dtype=np.int32), (anchors.size, 1))
    found = structure.features(anchors.ravel(), asked.ravel(), everyone).numpy()
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=1e-4)

    weights = np.random.default_rng(seed).normal(size=structure.feature_weights.shape)
    structure.feature_weights.assign(weights)
    scores = structure.score_all(tf.constant(anchors.T), tf.range(len(slots)))
    np.testing.assert_allclose(scores, np.einsum("asfc,sf->sac", expected, weights), atol=1e-3)


def test_a_candidate_that_would_close_a_cycle_is_marked():
    structure = Structure.of(np.int32([[step, 0, step + 1] for step in range(9)]), 10, 1)
    everyone = np.tile(np.arange(10, dtype=np.int32), (2, 1))
    cycle = structure.features(np.int32([5, 5]), np.int32([0, 1]), everyone).numpy()[:, -1]
    assert [np.flatnonzero(own < 0).tolist() for own in cycle] == [[0, 1, 2, 3], [7, 8, 9]]


def test_support_is_the_chain_of_known_facts_behind_a_rule():
    people, born_in, city_of, nationality = range(10, 30), 0, 1, 2
    facts = [[city, city_of, 8 + city % 2] for city in range(4)]
    facts += [[p, born_in, p % 4] for p in people] + [
        [p, nationality, 8 + p % 2] for p in people[1:]
    ]
    graph = Graph("people", Vocabulary(map(str, range(30))), Vocabulary("abc"), np.int32(facts))
    committee = Committee([Structure.of(graph.train, 30, 3)])
    knowledge = Knowledge.of(graph, committee, {}, graph.train, graph.train)
    found = support(knowledge, tf.constant([[10, nationality, 8], [5, born_in, 6]]))
    implied, baseless = found["facts"][:, 0].numpy().tolist()
    assert implied == [[10, born_in, 2], [2, city_of, 8], [-1] * 3] and baseless == [[-1] * 3] * 3


def test_each_relation_listens_to_the_member_that_knows_it():
    rng, size = np.random.default_rng(0), 120
    members = [DistMult(size, 3, 8, name=name) for name in ("first", "second")]
    facts = []
    for relation, member in enumerate(members):
        vectors = rng.normal(size=(size, 8))
        member.set_weights([vectors, np.ones((3, 8))])
        scores = vectors @ vectors.T - 1e3 * np.eye(size)
        facts += [[h, relation, t] for h in range(size) for t in np.argsort(-scores[h])[:3]]
    committee, facts = Committee(members), rng.permutation(np.int32(facts))
    valid, test = facts[:500], facts[500:]
    before = evaluate(committee, test, facts)

    fit_ensemble(committee, valid, FactIndex.of(valid, size, 3), size, Ensemble(check_facts=0))

    def mrr(metrics, name):
        return metrics[name]["filtered"]["average"]["mrr"]

    # No member may take over here, so the gain is that of the fitted weights.
    after = mrr(evaluate(committee, test, facts), "committee")
    assert after > 0.1 + max(mrr(before, name) for name in before)
    weights = committee.ensemble_weights.numpy()
    pull = weights[..., 0] * weights[..., 1]
    assert (pull[:2, 0] > pull[:2, 1]).all() and (pull[2:4, 1] > pull[2:4, 0]).all()
    # The third relation has no validation facts, so both of its slots have the shared weights.
    np.testing.assert_allclose(weights[4], weights[5], rtol=1e-5)
    assert pull[2, 0] < pull[4, 0] < pull[0, 0]


def test_one_hub_does_not_pad_the_other_questions():
    size = 400_000  # padded, these questions would take 160 GB
    spokes = np.arange(1, size)
    index = FactIndex.of(np.stack([0 * spokes, 0 * spokes, spokes], 1), size, 1)
    rows, answers = index.answers(np.arange(size), np.append(0, spokes % 2))
    np.testing.assert_array_equal(rows, [*0 * spokes, *spokes[::2]])
    np.testing.assert_array_equal(answers, [*spokes, *0 * spokes[::2]])


def test_the_limits_on_rules_are_settings_that_a_saved_member_keeps():
    facts, limits = random_facts(0, 12, 2, 80), Rules(per_relation=2, fan_out=3)
    structure = Structure.of(facts, 12, 2, limits=limits)
    assert structure.rule_table().groupby("directed").size().max() == 2
    assert Structure.from_config(structure.get_config()).limits == limits
