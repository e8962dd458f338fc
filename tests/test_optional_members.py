"""The members that read text, numbers and neighbours, and the second look."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from safetensors.numpy import save_file
from scipy import sparse
from scipy.special import erf, softmax

import kge_keras
from kge_keras import Committee, DistMult, UserError, load_graph
from kge_keras.fitting.second_look import with_second_look
from kge_keras.graph.descriptions import Descriptions, readable
from kge_keras.graph.similarity import nearest, nearest_dense
from kge_keras.model import Context, FactIndex, Member, sentence_encoder
from kge_keras.model.members.lookalikes import FAINT
from kge_keras.model.members.neighbours import Neighbours
from kge_keras.model.members.numbers import Numbers
from kge_keras.model.members.text import Text
from kge_keras.recipes import load_recipe
from kge_keras.scoring import Evaluator

TRIPLE = ["head", "relation", "tail"]
WORDS = ["[UNK]", "[CLS]", "red", "green", "blue", "fox", "owl"]


def made(kind, graph, **settings):
    recipe = load_recipe("default", settings)
    return kind.create(
        "it", Context(graph.facts, graph.concepts, graph.sizes, recipe, Descriptions(graph))
    )


def features(member, graph, anchor, directed=0):
    """A table of every entity's features as the answer."""
    asked = tf.constant([graph.entities.id(anchor)]), tf.constant([directed])
    found = member.features(*asked, tf.range(member.num_entities)[None])[0].numpy()
    return pd.DataFrame(found.T, graph.entities.labels, [*member.FEATURES])


def library(seed=0, size=700):
    """Books that only their words tie to an author, and only their year to a prize."""
    rng = np.random.default_rng(seed)
    names = ["".join(rng.choice(list("aeioubdgklmnprst"), 7)) for _ in range(size // 2)]
    facts, about = [], [(f"A{n}", "name", name) for n, name in enumerate(names)]
    about += [(f"P{n}", "year", 1800 + 2 * n) for n in range(100)]
    for n, (author, year) in enumerate(rng.integers((len(names), 200), size=(size, 2))):
        facts += [(f"B{n}", "by", f"A{author}"), (f"B{n}", "won", f"P{year // 2}")]
        facts += [(f"B{n}", "on", f"S{rng.integers(5)}")]
        about += [
            (f"B{n}", "blurb", f"A tale from {names[author]}"),
            (f"B{n}", "year", 1800 + year),
        ]
    return pd.DataFrame(facts, columns=TRIPLE), about


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A small BERT with random weights, as a Hugging Face folder, and those weights."""
    folder, rng = tmp_path_factory.mktemp("encoder"), np.random.default_rng(0)
    shapes = {
        f"embeddings.{n}_embeddings.weight": (9, 8) for n in ("word", "position", "token_type")
    }
    dense = {f"attention.self.{part}": (8, 8) for part in ("query", "key", "value")}
    dense |= {
        "attention.output.dense": (8, 8),
        "intermediate.dense": (5, 8),
        "output.dense": (8, 5),
    }
    dense |= {"attention.output.LayerNorm": (8,), "output.LayerNorm": (8,)}
    named = {f"encoder.layer.{n}.{key}": own for n in (0, 1) for key, own in dense.items()}
    for key, shape in (named | {"embeddings.LayerNorm": (8,)}).items():
        shapes |= {f"{key}.weight": shape, f"{key}.bias": shape[:1]}
    weights = {key: rng.normal(size=shape).astype("f") for key, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    config = {"model_type": "bert", "hidden_act": "gelu", "hidden_size": 8, "layer_norm_eps": 1e-12}
    config |= {"num_attention_heads": 2, "num_hidden_layers": 2, "max_position_embeddings": 9}
    (folder / "config.json").write_text(json.dumps(config))
    model = {
        "type": "WordLevel",
        "vocab": {w: at for at, w in enumerate(WORDS)},
        "unk_token": "[UNK]",
    }
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | {"model": model}))
    return str(folder), weights


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KGE_KERAS_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("https://schema.org/MusicEvent", "Music Event"),
        ("http://e.org/a#S%C3%A3o_Paulo", "São Paulo"),
        ("Washington, D.C.", "Washington, D.C."),
        ("CYP3A4", "CYP3A4"),
        *product(
            ["00260881", "/m/027rn", "Q42", "Gene::1017", "Drug::DB09002", "e_7", "_:b"], [""]
        ),
    ],
)
def test_opaque_ids_are_not_text(label, words):
    assert readable(label) == words


def test_the_nearest_are_those_of_a_full_comparison():
    rng = np.random.default_rng(0)
    rows = rng.random((400, 12)).astype("f") * (rng.random((400, 12)) < 0.5)
    rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)
    every = rows @ rows.T * (1 - np.eye(400))
    own = sparse.csr_array(rows)
    for found in (
        nearest(own, own, 3, 0.01, 10**9).toarray(),
        nearest_dense(rows, rows, 3).toarray(),
    ):
        np.testing.assert_allclose(np.sort(found)[:, -3:], np.sort(every)[:, -3:], atol=1e-5)
        np.testing.assert_allclose(found[found > 0], every[found > 0], atol=1e-5)
        assert (found > 0).sum(axis=1).max() == 3


@pytest.mark.parametrize(
    "words",
    [
        ("oak", "a tall tree", "tree"),
        ("дуб", "высокое дерево", "дерево"),
        ("樫", "高い樹木です", "樹木"),
    ],
)
def test_a_name_is_found_in_a_description_in_any_script(words):
    facts = [(f"E{n}", "is_a", f"E{n + 1}") for n in range(9)]
    about = [("E0", "name", words[0]), ("E0", "about", words[1]), ("E5", "name", words[2])]
    graph = load_graph(facts, attributes=about)
    member = made(Text, graph)
    found = features(member, graph, "E0").iloc[:, :-3]
    assert found.index[found["mentions_direct"] > 0].tolist() == ["E5"]
    assert found.index[found["mentions_vote"] > 0].tolist() == ["E6"]  # what E5 is
    assert found.index[found["mentions_then_link"] > 0].tolist() == ["E4", "E6"]
    # Asked from the other end, the same evidence arrives the other way round.
    assert features(member, graph, "E5").loc["E0", "mentioned_direct"] > 0
    assert (
        features(member, graph, "E6", 1).loc["E0", "mentions_sibling"]
        == found.loc["E6", "mentions_vote"]
    )


def test_rules_with_constants_have_the_confidence_that_counting_gives():
    facts = [(f"p{n}", "speaks", "Dutch") for n in range(10)]
    graph = load_graph(facts + [(f"p{n}", "lives_in", "NL") for n in range(6)])
    member, expected = made(Neighbours, graph), np.log1p(6 / (10 + 5) / FAINT)
    lives_in = 2 * graph.relations.id("lives_in")
    assert features(member, graph, "p9", lives_in).loc["NL", "anchor_rules"] == pytest.approx(
        expected
    )
    found = features(member, graph, "NL", lives_in + 1)["candidate_rules"]
    assert (found["p9"], found["Dutch"]) == (pytest.approx(expected), 0)


def test_numbers_count_by_their_order_alone_and_a_gap_counts_nothing():
    facts, about = library()
    about = [own for own in about if own[1] == "year" and own[0] != "P7"]
    warped = [
        (entity, name, 1e30 if year > 1998 else 1.1 ** int(year - 1800))
        for entity, name, year in about
    ]
    graphs = [load_graph(facts, attributes=own) for own in (about, warped)]
    won = 2 * graphs[0].relations.id("won")
    found, other = (features(made(Numbers, own), own, "B3", won)["comparison_1"] for own in graphs)
    np.testing.assert_allclose(found, other)
    prize = facts.query("head == 'B3' and relation == 'won'")["tail"].item()
    assert found[prize] > 1 > -1 > found[f"P{(int(prize[1:]) + 50) % 100}"] and found["P7"] == 0


def test_scans_and_given_candidates_agree(encoder):
    facts, about = library(size=200)
    graph = load_graph(
        facts, attributes=[*about, ("B1", "motto", "red fox"), ("A1", "motto", "owl")]
    )
    rng = np.random.default_rng(0)
    anchors = np.int32(rng.integers(len(graph.entities), size=(6, 4)))
    asked, everyone = (
        (tf.constant(anchors), tf.range(6)),
        0 * anchors[..., None] + np.arange(300, dtype="i"),
    )
    for member in (made(kind, graph, encoder=encoder[0]) for kind in (Text, Neighbours, Numbers)):
        member.feature_weights.assign(rng.normal(size=member.feature_weights.shape))
        scanned = member.score_all(*asked).numpy()[..., :300]
        assert scanned.std() > 0.01
        np.testing.assert_allclose(member.score_candidates(*asked, everyone), scanned, atol=1e-3)


def bert(tokens, weights):
    """Devlin et al.'s forward pass for one text, head by head."""

    def dense(x, name):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def normal(x, name):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = {"word": tokens, "position": np.arange(len(tokens)), "token_type": [0]}
    x = normal(
        sum(weights[f"embeddings.{n}_embeddings.weight"][i] for n, i in rows.items()), "embeddings"
    )
    for at in ("encoder.layer.0.", "encoder.layer.1."):
        parts = (
            np.split(dense(x, f"{at}attention.self.{n}"), 2, 1) for n in ("query", "key", "value")
        )
        heads = np.hstack([softmax(q @ k.T / 2, 1) @ v for q, k, v in zip(*parts, strict=True)])
        x = normal(x + dense(heads, f"{at}attention.output.dense"), f"{at}attention.output")
        inner = dense(x, f"{at}intermediate.dense")
        x = normal(
            x + dense(inner * (1 + erf(inner / 2**0.5)) / 2, f"{at}output.dense"), f"{at}output"
        )
    return x.mean(0) / np.linalg.norm(x.mean(0))


def test_the_encoder_is_bert_and_encodes_each_text_once(encoder, monkeypatch):
    texts, (folder, weights) = ["red fox", "owl", "", "blue owl", "green " * 20], encoder
    found = sentence_encoder.encode(texts, folder)
    expected = [
        bert([WORDS.index(w) for w in t.split()][:9], weights) if t else np.zeros(8) for t in texts
    ]
    np.testing.assert_allclose(found, expected, atol=2e-3)
    seen, call = [], sentence_encoder.SentenceEncoder.__call__
    monkeypatch.setattr(
        sentence_encoder.SentenceEncoder,
        "__call__",
        lambda own, t, v: seen.extend(t) or call(own, t),
    )
    again = sentence_encoder.encode(["fox", *texts[::-1]], folder)
    assert seen == ["fox"] and (again[:0:-1] == found).all()


def test_a_folder_that_is_no_encoder_is_refused_before_training(tmp_path, facts):
    with pytest.raises(UserError, match=r"has no config\.json"):
        kge_keras.train(facts, encoder=tmp_path, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


class Pairwise(Member, abstract=True):
    """Two random features of each pair. It scores `insight` times their product."""

    FEATURES = {"first": 0.0, "second": 0.0}  # noqa: RUF012
    table = np.random.default_rng(0).normal(size=(30, 30, 2)).astype("f")
    table = (table + table.transpose(1, 0, 2)) / 1.4
    insight = 0.0

    def features(self, anchors, directed, ids):
        rows = tf.gather(self.table, anchors)
        return tf.linalg.matrix_transpose(tf.gather(rows, ids, batch_dims=1))

    def score_candidates(self, anchors, directed, ids):
        rows = tf.gather(self.table.prod(axis=2), anchors)
        return self.insight * tf.gather(rows, ids, batch_dims=2)


@pytest.mark.parametrize("insight", [0, 3])
def test_the_second_look_finds_what_no_weighted_sum_can_and_otherwise_stays_out(insight):
    member, strength = Pairwise(30, 3), Pairwise.table.prod(axis=2)
    member.insight = insight
    pairs = np.argwhere(strength > np.quantile(strength, 0.8))
    facts = np.int32([(h, r, t) for (h, t), r in product(pairs, range(3))])
    valid, test = np.array_split(np.random.default_rng(1).permutation(facts), [430])
    committee = Committee([DistMult(30, 3, 2, initial_scale=0.01, seed=0), member])
    known = FactIndex.of(facts, 30, 3)
    context = Context(np.int32([[0, 0, 0]]), np.empty((0, 2), "i"), (30, 3), load_recipe())
    found = with_second_look(committee, context, valid, known)
    assert (found.reranker() is None) == bool(insight)
    ranks = (Evaluator(own, known).ranks(test)["committee"] for own in (committee, found))
    before, after = (np.mean(1 / own["filtered"]) for own in ranks)
    assert after > 0.8 and (insight or before < 0.3)


def test_a_run_keeps_those_that_help_and_saves_serves_and_updates_them(quick, tmp_path):
    facts, about = library()
    options = {"export_dir": tmp_path / "model", "verbose": False}
    settings = quick | {"members": "complex", "pretraining.epochs": 3}
    settings |= {"optional": ["neighbours", "text", "numbers", "second_look"]}
    settings |= {"ensemble.second_look_facts": 100}
    given = facts.drop([0, 1])  # B0's author and prize
    run = kge_keras.train(given, None, settings, attributes=about, out=tmp_path / "run", **options)
    names, notes = [member.name for member in run.committee.members], " ".join(run.metrics["notes"])
    assert {"text", "numbers"} < {*names} and "--encoder" in notes
    assert all((own in names) != (own in notes) for own in ("neighbours", "second_look"))
    mrr = {name: own["filtered"]["average"]["mrr"] for name, own in run.metrics["test"].items()}
    assert mrr["committee"] > 3 * max(mrr["complex"], mrr["structure"]) / 2
    assert "vote_text" in run.completions

    more = pd.concat([given, pd.DataFrame([["B999", "on", "S0"]], columns=TRIPLE)])
    blurb = [("B999", *next(own[1:] for own in about if own[:2] == ("B0", "blurb")))]
    updated = kge_keras.train(
        more, attributes=blurb, start_from=run.path, out=tmp_path / "next", **options
    )
    answers = kge_keras.load(updated.path).predict("B999", "by")
    assert answers["tail"][0] == run.predict("B0", "by")["tail"][0] == facts["tail"][0]
    model = tf.saved_model.load(str(updated.exported))
    served = model.signatures["predict_tails"](
        head=tf.constant(["B999"]), relation=tf.constant(["by"])
    )
    np.testing.assert_allclose(
        served["probabilities"][0], answers["probability"], rtol=1e-3, atol=1e-6
    )
