"""The path network and its neighbourhoods."""

import keras
import networkx as nx
import numpy as np
import pytest
import tensorflow as tf

from kge_keras import Committee
from kge_keras.graph import distinct, questions
from kge_keras.model import Context, FactIndex
from kge_keras.model.members.paths import Paths
from kge_keras.model.members.subgraph import explore
from kge_keras.recipes import PathSettings, load_recipe


@pytest.mark.parametrize("seed", range(3))
def test_a_neighbourhood_is_that_of_the_graph_without_the_hidden_fact(seed):
    facts = distinct(np.random.default_rng(seed).integers((40, 2, 40), size=(60, 3)), 40, 2)
    facts = facts[facts[:, 0] != facts[:, 2]]
    asked = questions(facts).astype(np.int32)[::9]
    found = explore(FactIndex.of(facts, 40, 2), asked, PathSettings(hops=3, edges=10**6))
    for row, (anchor, _, _) in enumerate(asked):
        rest = nx.MultiGraph(np.delete(facts, 9 * row % len(facts), 0)[:, ::2].tolist())
        rest.add_node(anchor)
        own = found.rows.numpy() == row
        degrees = dict(zip(found.entities.numpy()[own], found.degrees.numpy()[own], strict=True))
        assert degrees == dict(rest.degree(nx.ego_graph(rest, anchor, 3)))


def test_a_hub_is_reached_but_not_crossed():
    index = FactIndex.of(np.int32([(n, 0, 0) for n in range(1, 50)]), 50, 1)
    sizes = (
        len(explore(index, [[1, 0, -1]], PathSettings(hops=2, edges=edges)).entities)
        for edges in (48, 49)
    )
    assert [*sizes] == [2, 50]


def test_it_learns_a_rule_of_four_hops_and_applies_it_to_entities_it_never_saw(tmp_path):
    """In each chain, relation 1 leads four steps along relation 0."""
    starts = 7 * np.arange(260)
    steps = [(start + at, 0, start + at + 1) for start in starts for at in range(6)]
    leaps = np.int32(
        [(start + at, 1, start + at + 4) for start, at in zip(starts, starts % 3, strict=True)]
    )
    taught = np.concatenate([np.int32(steps[: 6 * 240]), leaps[:240]])
    settings = {"paths.hops": 4, "paths.pilot": 100, "paths.epochs": 2}
    context = Context(taught, np.empty((0, 2), "i"), (1820, 2), load_recipe("default", settings))
    pilot = Paths.create("paths", context)
    member = pilot.matured(context)
    assert member is not pilot and member.matured(context) is member

    context = context._replace(facts=np.concatenate([np.int32(steps), leaps[:240]]))
    Committee([member.refreshed(context)]).save(tmp_path / "model.keras")
    (loaded,) = keras.models.load_model(tmp_path / "model.keras").members
    scores = loaded.score_all(tf.constant(leaps[None, 240:, 0]), tf.constant([2]))[0]
    assert np.argmax(scores, 1).tolist() == leaps[240:, 2].tolist()
    head = int(leaps[-1, 0])
    (reason,) = loaded.reasons(np.int32([[head, 2, head + 4]]), context)
    assert reason.facts.tolist() == [[head + at, 0, head + at + 1] for at in range(4)]
