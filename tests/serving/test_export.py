"""The SavedModel itself, against `predict` and against TF Serving's rules for a model."""

import json
import shutil
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from oracles import FORMULAS
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from kge_keras import Committee, UserError, load_graph
from kge_keras.graph import Vocabulary
from kge_keras.io import versions
from kge_keras.model.member import SCORERS
from kge_keras.model.members.distance import TransH
from kge_keras.model.members.structure import Structure
from kge_keras.run.lineage import default_folder, served_k
from kge_keras.run.protocol import INPUTS, predict_request
from kge_keras.run.run import Run
from kge_keras.run.signatures import Labels
from kge_keras.serving.session import Loaded
from kge_keras.tasks.calibration import calibrate

PEOPLE, K = ["a", "b", "c", "d", "e", "Zoë"], 8  # more answers are listed than exist


def meta_graph(path):
    return SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0]


def nodes(path):
    graph = meta_graph(path).graph_def
    return [*graph.node, *(node for own in graph.library.function for node in own.node_def)]


@pytest.fixture(scope="module")
def everyone(tmp_path_factory):
    """An untrained committee of every kind of member, with an optimizer, and its export."""
    rows = [("a", "knows", other) for other in PEOPLE]  # no tail is left for this question
    rows += [("b", "knows", "a"), ("b", "likes", "c"), ("c", "likes", "b"), ("a", "likes", "d")]
    graph = load_graph(pd.DataFrame(rows, columns=["head", "relation", "tail"]))
    sizes = len(graph.entities), len(graph.relations)
    members = [
        scorer(*sizes, dim=4, reciprocal=at % 2 == 1, seed=at)
        for at, scorer in enumerate(map(SCORERS.get, FORMULAS))
    ]
    committee = Committee([*members, Structure.of(graph.facts, *sizes)])
    rng = np.random.default_rng(0)
    for weight in (committee.ensemble_weights, *(member.relations.table for member in members)):
        weight.assign_add(rng.uniform(-0.4, 0.4, weight.shape).astype(np.float32))
    committee.compile("adam")
    committee.optimizer.build(committee.trainable_weights)
    unfitted = calibrate(committee, replace(graph, valid=graph.valid[:0]))
    predictor = Run(
        replace(
            graph, train=graph.facts[::2], valid=graph.facts[1::2], test=graph.test[:0], drawn=()
        ),
        committee,
        unfitted,
    )
    path = predictor.export(tmp_path_factory.mktemp("everyone"), K)
    loaded = Loaded(path)

    def ask(signature, **columns):
        reply = loaded.predict(predict_request(ModelSpec(signature_name=signature), columns))
        arrays = {key: tf.make_ndarray(tensor) for key, tensor in reply.outputs.items()}
        decode = np.frompyfunc(bytes.decode, 1, 1)
        return {key: decode(own) if own.dtype == object else own for key, own in arrays.items()}

    return SimpleNamespace(predictor=predictor, path=path, ask=ask)


def questions(signature, size):
    pools = {"relation": ["knows", "likes", "likes", "knows", "likes"], "tail": PEOPLE[::-1]}
    if signature == "predict_new":
        pools |= {"head": ["Nemo"], "tail": [""], "context": [f"Nemo\tknows\t{PEOPLE[0]}"]}
    return {name: np.resize(pools.get(name, PEOPLE), size) for name in INPUTS[signature]}


@pytest.mark.parametrize("asked", ["head", "relation", "tail"])
def test_every_member_answers_as_predict_does(everyone, asked):
    columns = questions(f"predict_{asked}s", 12)
    outputs = everyone.ask(f"predict_{asked}s", **columns)
    for row, question in enumerate(pd.DataFrame(columns).to_dict("records")):
        expected = everyone.predictor.predict(**question, k=K)
        padding = K - len(expected)
        assert list(outputs["labels"][row]) == [*expected[asked], *[""] * padding]
        np.testing.assert_allclose(
            outputs["probabilities"][row], np.pad(expected["probability"], (0, padding)), rtol=1e-3
        )


def test_every_member_votes_as_score_does(everyone):
    columns = questions("score_triples", 30)
    outputs = everyone.ask("score_triples", **columns)
    expected = everyone.predictor.score(pd.DataFrame(columns))
    votes = [f"vote_{name}" for name in [*FORMULAS, "structure"]]
    for key in ["probability", "verdict", "known", "agreement", *votes]:
        np.testing.assert_allclose(outputs[key], expected[key].astype(float), 1e-3, err_msg=key)


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("scorer", [*map(SCORERS.get, FORMULAS)])
def test_a_cached_member_gives_each_triple_its_own_score(scorer, reciprocal):
    member = scorer(5, 2, dim=4, reciprocal=reciprocal, seed=0)
    member.relations.table.assign(
        np.random.default_rng(0).normal(size=member.relations.table.shape)
    )
    slots, answers = tf.range(4), tf.tile(tf.range(5)[None], [4, 1])
    found = member.cached().score_all(tf.fill([4, 1], 3), slots)
    expected = member.score_candidates(tf.fill([4, 1], 3), slots, answers[:, None])[:, 0]
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-4)


def test_terms_are_stored_only_while_they_are_small():
    members = [TransH(100, count, dim=4) for count in (3, 30)]
    assert [own.cached().count_params() - own.count_params() for own in members] == [300, 0]


@pytest.mark.parametrize("size", [0, 1, 7])
@pytest.mark.parametrize("signature", INPUTS)
def test_every_output_has_a_row_for_each_question_and_is_valid_json(everyone, signature, size):
    for key, output in everyone.ask(signature, **questions(signature, size)).items():
        assert output.shape[:1] == (size,), key
        json.dumps(output.tolist(), allow_nan=False)


def test_prefixed_names_are_served():
    iris = ["http://www.w3.org/2000/01/rdf-schema#subClassOf", "http://e.org/Cat"]
    table = Labels(Vocabulary(iris, prefixes={"ex": "http://e.org/"})).ids
    asked = tf.constant(["ex:Cat", "rdfs:subClassOf", "ex:Dog"])
    assert table.lookup(asked).numpy().tolist() == [1, 0, -1]


def test_a_question_with_no_candidate_left_has_no_answers(everyone):
    outputs = everyone.ask("serving_default", head=["a"], relation=["knows"])
    assert outputs["labels"].tolist() == [[""] * K]
    assert outputs["probabilities"].tolist() == [[0] * K]
    assert outputs["error"].tolist() == [""]


@pytest.mark.parametrize("signature", [own for own in INPUTS if own != "predict_new"])
def test_an_unknown_label_marks_its_own_row_only(everyone, signature):
    columns = questions(signature, 3)
    whole = everyone.ask(signature, **columns)
    for name, labels in columns.items():
        marked = everyone.ask(signature, **columns | {name: [labels[0], "nobody", labels[2]]})
        assert marked.pop("error").tolist() == ["", f"unknown {name}", ""]
        for key, output in marked.items():
            is_float = output.dtype == np.float32
            same = np.isclose(output, whole[key], 1e-4) if is_float else output == whole[key]
            assert same[::2].all(), key
            assert key.endswith("_label") or not np.any(output[1])


def test_padding_and_loose_accents_find_their_label(everyone):
    outputs = everyone.ask("embed", entity=[" Zoë\t", unicodedata.normalize("NFD", "Zoë")])
    assert outputs["entity_label"].tolist() == ["Zoë", "Zoë"]


def test_signatures_take_only_vectors_of_strings_and_have_no_defaults(everyone):
    graph = meta_graph(everyone.path)
    assert graph.meta_info_def.tags == ["serve"]
    for name, inputs in {**INPUTS, "serving_default": ("head", "relation")}.items():
        signature = graph.signature_def[name]
        assert signature.method_name == "tensorflow/serving/predict"
        assert set(signature.inputs) == set(inputs) and not signature.defaults
        for tensor in signature.inputs.values():
            assert (tensor.dtype, len(tensor.tensor_shape.dim)) == (tf.string.as_datatype_enum, 1)
        for tensor in (*signature.inputs.values(), *signature.outputs.values()):
            first, *rest = (dimension.size for dimension in tensor.tensor_shape.dim)
            assert first == -1 and -1 not in rest


def test_the_graph_needs_neither_xla_nor_python_nor_custom_ops(everyone):
    content = (everyone.path / "saved_model.pb").read_bytes()
    assert b"_XlaMustCompile" not in content
    ops = {op.name for op in meta_graph(everyone.path).meta_info_def.stripped_op_list.op}
    assert "TopKV2" in ops
    assert not [op for op in ops if "PyFunc" in op or "Xla" in op or not hasattr(tf.raw_ops, op)]


def test_tables_and_labels_stay_out_of_the_graph(run):
    constants = [node.attr["value"].tensor for node in nodes(run.exported) if node.op == "Const"]
    # Only the calibration, with a dozen floats for each relation, is large enough to notice.
    sizes = [own.ByteSize() for own in constants if own.dtype != tf.string.as_datatype_enum]
    assert max(sizes) < 4 * len(run.graph.entities)
    assert b"person 1" not in (run.exported / "saved_model.pb").read_bytes()


def test_each_weight_is_saved_once_and_the_optimizer_not_at_all(everyone):
    saved = tf.train.load_checkpoint(str(everyone.path / "variables/variables"))
    floats = [
        saved.get_tensor(name)
        for name, dtype in saved.get_variable_to_dtype_map().items()
        if dtype == tf.float32
    ]
    for member in everyone.predictor.committee.members[:-1]:
        same_shape = [own for own in floats if own.shape == member.encoder.table.shape]
        assert sum(np.array_equal(own, member.encoder.table) for own in same_shape) == 1
        assert all(own.any() for own in same_shape)  # a new optimizer's slots are zeros


def test_warm_up_requests_cover_every_signature(everyone):
    path = everyone.path / "assets.extra/tf_serving_warmup_requests"
    records = tf.data.TFRecordDataset(str(path), compression_type="").as_numpy_iterator()
    requests = [PredictionLog.FromString(record).predict_log.request for record in records]
    assert sorted(r.model_spec.signature_name for r in requests) == sorted(
        [*INPUTS, "serving_default"]
    )
    for request in requests:
        columns = {key: [own.string_val[0].decode()] for key, own in request.inputs.items()}
        assert everyone.ask(request.model_spec.signature_name, **columns)["error"] == [""]


def test_the_cpp_loader_gets_the_answers_of_predict(run):
    signature = meta_graph(run.exported).signature_def["serving_default"]
    question = {"head": "person 1", "relation": "nationality"}
    task = {
        "inputs": {signature.inputs[part].name: label for part, label in question.items()},
        "labels": signature.outputs["labels"].name,
        "floats": signature.outputs["probabilities"].name,
    }
    script = Path(__file__).with_name("cpp_loader.py")
    command = [sys.executable, "-I", script, run.exported, json.dumps(task)]
    found, expected = json.loads(subprocess.check_output(command)), run.predict(**question)
    assert found["imported"] == []
    assert found["labels"] == list(expected["tail"])
    np.testing.assert_allclose(found["floats"], expected["probability"], rtol=1e-3)


def test_rival_exports_get_the_next_numbers_and_replace_nothing(tmp_path):
    for name in ["9", "notes", *(f".draft{at}" for at in range(16))]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "origin").write_text(name)
    with ThreadPoolExecutor(8) as pool:
        published = list(pool.map(versions.publish, sorted(tmp_path.glob(".draft*"))))
    assert sorted(int(path.name) for path in published) == list(range(10, 26))
    assert len({path.read_text() for path in tmp_path.glob("*/origin")}) == 18


def test_a_failed_export_never_shows_a_version(everyone, tmp_path, monkeypatch):
    def fill_the_disk(servable, path, *options):
        Path(path, "saved_model.pb").touch()
        assert not [entry for entry in tmp_path.iterdir() if entry.name.isdigit()]
        raise OSError("No space left on device")

    monkeypatch.setattr("kge_keras.run.signatures.Servable.signatures", lambda self: {})
    monkeypatch.setattr(tf.saved_model, "save", fill_the_disk)
    with pytest.raises(UserError, match="No space left"):
        everyone.predictor.export(tmp_path, K)
    assert not list(tmp_path.iterdir())


def test_another_graph_never_becomes_the_next_version(everyone, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    taken = shutil.copytree(everyone.path.parent, Path("saved_models", run.graph.name))
    with pytest.raises(UserError, match="holds the model of another graph"):
        run.export(taken)
    assert [path.name for path in taken.iterdir()] == ["1"]
    assert default_folder(run.graph) == Path("saved_models/dataframe-2")
    assert default_folder(everyone.predictor.graph) == taken and served_k(taken) == K
