"""The design: a new kind of member or encoder needs one file, and imports go one way."""

import ast
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import kge_keras
from kge_keras import Committee, DistMult, EntityEncoder, LazyAdam, Member, corrupted_batches
from kge_keras.model.member import SCORERS
from kge_keras.model.multistep import MultiStep

PACKAGE = Path(kge_keras.__file__).parent
ROOMS = [
    "errors",
    "recipes",
    "io",
    "graph",
    "model",
    "scoring",
    "training",
    "fitting",
    "tasks",
    "run",
    "serving",
    "tuning",
    "api",
    "cli",
]


class Popularity(Member, abstract=True):
    """No embedding: it counts each answer in the facts, and learns a correction to that."""

    def __init__(self, num_entities, num_relations, **kwargs):
        super().__init__(num_entities, num_relations, **kwargs)
        shape = 2 * num_relations, num_entities
        self.counts = self.add_weight(shape, "zeros", trainable=False)
        self.correction = self.add_weight(shape, "zeros")
        self.built = True

    def score_candidates(self, anchors, directed, ids):
        table = tf.math.log1p(self.counts) + self.correction
        return tf.gather(tf.gather(table, directed), ids, batch_dims=1)

    @classmethod
    def create(cls, name, context):
        member, (heads, relations, tails) = cls(*context.sizes, name=name), context.facts.T
        counts = np.zeros(member.counts.shape)
        np.add.at(counts, (np.r_[2 * relations, 2 * relations + 1], np.r_[tails, heads]), 1)
        member.counts.assign(counts)
        return member

    def warm_start(self, context, old_ids):
        heir, rows, columns = self.create(self.name, context), old_ids.directed, old_ids.entities
        learned = self.correction.numpy()[rows][:, columns]
        heir.correction.assign(learned * (rows >= 0)[:, None] * (columns >= 0))
        return heir


def test_a_new_kind_of_member_trains_resumes_updates_votes_and_exports(
    facts, quick, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(SCORERS, "popularity", Popularity)
    options = {
        "settings": quick | {"members": "popularity,complex", "structure": False},
        "verbose": False,
    }
    steps, calls = MultiStep.__call__, []

    def interrupted_once(self, *batches):
        calls.append(self.model.members[0].name)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return steps(self, *batches)

    monkeypatch.setattr(MultiStep, "__call__", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        kge_keras.train(facts, out="first", **options)
    first = kge_keras.train(facts, out="first", resume=True, **options)
    assert (
        calls[: calls.index("complex")] == ["popularity"] * 13
    )  # 12 epochs, and the one cut short
    before = first.committee.members[0]
    assert np.abs(before.correction).max() > 0.1 and before.counts.numpy().sum() == 2 * len(facts)

    added = pd.DataFrame([("a newcomer", "born_in", "city 1")], columns=facts.columns)
    kge_keras.train(pd.concat([facts, added]), start_from="first", out="second", verbose=False)
    run = kge_keras.load("second")
    after = run.committee.members[0]
    assert after.counts.numpy().sum() == 2 * len(facts) + 2
    assert (
        np.corrcoef(before.correction.numpy().ravel(), after.correction[:, 1:].numpy().ravel())[
            0, 1
        ]
        > 0.9
    )

    asked = pd.DataFrame(
        {"head": "person 1", "relation": "speaks", "tail": ["language 0", "city 1"]}
    )
    votes = run.score(asked)["vote_popularity"]
    assert votes[0] > 0.2 > votes[1]
    served = tf.saved_model.load(run.exported).signatures["score_triples"]
    found = served(**{part: tf.constant(asked[part].tolist()) for part in asked})
    np.testing.assert_allclose(found["vote_popularity"], votes, rtol=1e-4)


def test_a_scorer_learns_through_an_encoder_that_is_no_table(tmp_path):
    class Digits(EntityEncoder):
        """An entity is known by its last digit."""

        def __init__(self, count, width, **kwargs):
            super().__init__(count, width, **kwargs)
            start = np.random.default_rng(0).normal(0, 0.3, (10, width))
            self.kernel = self.add_weight(
                (10, width), lambda shape, dtype: tf.constant(start, dtype)
            )

        def encode(self, ids):
            return tf.tensordot(tf.one_hot(ids % 10, 10), self.kernel, 1)

    committee = Committee([DistMult(40, 1, 16, encoder=Digits(40, 16), seed=0)])
    committee.compile(LazyAdam(0.1), "softmax")
    committee.fit(corrupted_batches([[e, 0, e + 10] for e in range(10)], 40).repeat(60), verbose=0)
    committee.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    unseen = loaded.members[0].score_all(tf.range(30, 40)[None], tf.constant([0]))[0]
    assert (np.argmax(unseen, 1) % 10).tolist() == list(range(10))
    with pytest.raises(ValueError, match=r"must give \(40, 8\)"):
        DistMult(40, 1, 8, encoder=Digits(40, 16))


def test_given_candidates_get_the_scores_of_the_full_scan(run):
    rng, model = np.random.default_rng(0), run.committee
    anchors, ids = (np.int32(rng.integers(model.num_entities, size=s)) for s in ((4, 3), (4, 3, 7)))
    asked = tf.constant(anchors), tf.constant([7, 0, 3, 7])
    for member in (*model.members, *model.cached().members):
        expected = np.take_along_axis(member.score_all(*asked).numpy(), ids, 2)
        np.testing.assert_allclose(member.score_candidates(*asked, ids), expected, atol=1e-4)


def test_imports_point_to_earlier_rooms_and_nothing_lies_loose():
    assert sorted(path.name for path in PACKAGE.glob("*.py")) == [
        "__init__.py",
        "api.py",
        "errors.py",
    ]
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        room = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None) or node.names[0].name
                top, target, *_ = [*module.split("."), "api"]
                assert not getattr(node, "level", 0), path
                if top == "kge_keras":
                    assert ROOMS.index(target) <= ROOMS.index(room), (path, module)
                elif ROOMS.index(room) <= ROOMS.index("graph"):
                    assert top not in ("tensorflow", "keras"), path
