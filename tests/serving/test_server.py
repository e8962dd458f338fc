"""TF Serving's gRPC contract, through its own stubs, against whichever server `serve` starts."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.json_format import MessageToJson, Parse
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.predict_pb2 import PredictRequest, PredictResponse
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from kge_keras.cli import main
from kge_keras.cli.arguments import parser
from kge_keras.io.versions import publish
from kge_keras.serving.connection import BATCH

QUESTION = {"head": ["person 1"], "relation": ["nationality"]}
CONFIGURATION = Path(__file__).parents[2] / "saved_models"
preview_only = pytest.mark.skipif(
    bool(shutil.which("tensorflow_model_server")), reason="about the preview server"
)
# Records its flags, then echoes on the socket that they name.
FAKE_SERVER = f"""#!{sys.executable}
import json, os, socket, sys
flags = dict(flag[2:].split("=") for flag in sys.argv[1:])
print(json.dumps(flags | {{"pid": os.getpid()}}), file=sys.stderr, flush=True)
with socket.socket(socket.AF_UNIX) as listener:
    listener.bind(flags["grpc_socket_path"] + "~")
    listener.listen()
    os.rename(flags["grpc_socket_path"] + "~", flags["grpc_socket_path"])
    while peer := listener.accept()[0]:
        while data := peer.recv(999):
            peer.sendall(data.upper())
"""


@pytest.fixture(scope="module")
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield PredictionServiceStub(channel)


def request(inputs=QUESTION, output_filter=(), **spec):
    tensors = {name: tf.make_tensor_proto(labels) for name, labels in inputs.items()}
    spec = {"name": "world", **spec}
    return PredictRequest(model_spec=spec, inputs=tensors, output_filter=output_filter)


def expected_tails(run):
    return run.predict("person 1", "nationality")


def wait_until(is_done):
    for _ in range(1200):
        if is_done():
            return
        time.sleep(0.1)
    pytest.fail("The server did not notice.")


def test_the_default_signature_replies_in_repeated_fields(stub, run):
    reply, expected = stub.Predict(request()), expected_tails(run)
    assert (reply.model_spec.name, reply.model_spec.signature_name) == ("world", "serving_default")
    assert [text.decode() for text in reply.outputs["labels"].string_val] == list(expected["tail"])
    shares = reply.outputs["probabilities"].float_val
    np.testing.assert_allclose(shares, expected["probability"], rtol=1e-3)
    assert not any(tensor.tensor_content for tensor in reply.outputs.values())


def test_a_request_may_use_tensor_content(stub):
    packed = request()
    for tensor in packed.inputs.values():
        label = tensor.string_val.pop()
        tensor.tensor_content = bytes([len(label)]) + label
    assert stub.Predict(packed).outputs["labels"] == stub.Predict(request()).outputs["labels"]


def test_the_output_filter_chooses_the_outputs(stub):
    assert list(stub.Predict(request(output_filter=["labels"])).outputs) == ["labels"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"name": "other"}, "NOT_FOUND"),
        ({"version": {"value": 999}}, "NOT_FOUND"),
        ({"signature_name": "other"}, "FAILED_PRECONDITION"),
        ({"name": ""}, "INVALID_ARGUMENT"),
        ({"inputs": {"head": ["person 1"]}}, "INVALID_ARGUMENT"),
        ({"inputs": QUESTION | {"tail": ["country 1"]}}, "INVALID_ARGUMENT"),
        ({"inputs": QUESTION | {"head": [1]}}, "INVALID_ARGUMENT"),
        ({"inputs": QUESTION | {"head": ["person 1", "person 2"]}}, "INVALID_ARGUMENT"),
        ({"output_filter": ["other"]}, "INVALID_ARGUMENT"),
        ({"output_filter": ["labels", "labels"]}, "INVALID_ARGUMENT"),
    ],
)
def test_a_wrong_request_gets_its_status_code(stub, change, code):
    with pytest.raises(grpc.RpcError) as caught:
        stub.Predict(request(**change))
    assert caught.value.code().name == code
    assert 0 < len(caught.value.details()) < 1100 and ".py" not in caught.value.details()


def test_metadata_needs_its_field_and_comes_in_an_any(stub):
    asked, found = GetModelMetadataRequest(model_spec={"name": "world"}), SignatureDefMap()
    with pytest.raises(grpc.RpcError) as caught:
        stub.GetModelMetadata(asked)
    assert caught.value.code().name == "INVALID_ARGUMENT"
    asked.metadata_field.append("signature_def")
    assert stub.GetModelMetadata(asked).metadata["signature_def"].Unpack(found)
    assert set(found.signature_def["predict_heads"].inputs) == {"relation", "tail"}


def test_eight_clients_see_no_failure_while_a_version_is_published(server, stub, client, run):
    old = stub.Predict(request())
    draft = shutil.copytree(run.exported, server.folder / ".partial")

    def ask_until_the_switch():
        def has_switched():
            reply = stub.Predict(request(), timeout=120)
            assert reply.outputs["labels"] == old.outputs["labels"]
            return reply.model_spec.version.value > old.model_spec.version.value

        wait_until(has_switched)

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(ask_until_the_switch) for _ in range(8)]
        version = int(publish(draft).name)
    for own in clients:
        own.result()
    wait_until(lambda: list(client.status()["state"][:2]) == ["AVAILABLE", "END"])
    assert stub.Predict(request(version={"value": version})).model_spec.version.value == version


@preview_only  # TF Serving waits a minute between its tries
def test_a_broken_version_leaves_the_last_good_one_serving(server, client, run):
    broken = server.folder / "500"
    broken.mkdir()
    try:
        wait_until(lambda: client.status().loc[0, "error"])
        assert client.status().loc[0, ["version", "state"]].tolist() == [500, "END"]
        assert len(client.predict("person 1", "nationality")) == 10
        wait_until(lambda: f"Cannot load {broken}" in server.log.read_text())
    finally:
        broken.rmdir()


@preview_only
def test_the_preview_says_what_it_is_and_nothing_else(server):
    assert server.address.startswith("127.0.0.1:")
    first, *rest = server.log.read_text().splitlines()
    assert "this is the preview server" in first
    assert all(line.startswith(("Now serving", "Cannot load")) for line in rest)


@preview_only
@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl_gets_a_correct_answer(server, run):
    command = ["grpcurl", "-plaintext", "-d", MessageToJson(request()), server.address]
    reply = subprocess.check_output([*command, "tensorflow.serving.PredictionService/Predict"])
    labels = Parse(reply, PredictResponse()).outputs["labels"].string_val
    assert [label.decode() for label in labels] == list(expected_tails(run)["tail"])


def test_the_real_server_is_preferred_and_gets_no_port_of_its_own(serving, tmp_path):
    (tmp_path / "world/1").mkdir(parents=True)
    program = tmp_path / "tensorflow_model_server"
    program.write_text(FAKE_SERVER)
    program.chmod(0o755)
    with serving(tmp_path / "world", env=os.environ | {"PATH": str(tmp_path)}) as server:
        host, port = server.address.split(":")
        with socket.create_connection((host, port), 60) as connection:
            connection.sendall(b"ping")
            assert (host, connection.recv(4)) == ("127.0.0.1", b"PING")
    flags = json.loads(server.log.read_text().splitlines()[1])
    assert (flags["port"], flags["model_name"]) == ("0", "world")
    assert flags["max_num_load_retries"] == "0"
    assert flags["model_base_path"] == str(tmp_path / "world")
    assert server.process.returncode == 0
    with pytest.raises(ProcessLookupError):
        os.kill(flags["pid"], 0)


def test_serve_names_a_wrong_folder_and_a_taken_port(server, tmp_path, capsys):
    for arguments, message in [
        ([tmp_path], "holds no numbered version"),
        ([server.folder / "1"], "Give the folder above it"),
        ([server.folder, "--port", server.address.split(":")[1]], "already in use"),
        ([server.folder, "--port", 70000], "from 0 to 65535"),
    ]:
        assert main(["serve", *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err


@preview_only
def test_serve_refuses_to_start_on_a_broken_version(tmp_path, capsys):
    (tmp_path / "1").mkdir()
    (tmp_path / "1/saved_model.pb").write_text("not a model")
    assert main(["serve", str(tmp_path), "--port", "0"]) == 2
    assert f"error: Cannot load {tmp_path / '1'}" in capsys.readouterr().err


def test_the_defaults_and_the_tracked_configuration_agree():
    serve, query = (parser().parse_args(a) for a in (["serve", "."], ["query", "--model", "m"]))
    assert f"{serve.host}:{serve.port}" == query.server == "127.0.0.1:8500"
    compose = (CONFIGURATION / "compose.yaml").read_text()
    assert re.findall(r'"(.*:\d+)"', compose) == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    named = re.findall(r"=/models/(\S+)", compose)
    assert len(named) == 2 and all((CONFIGURATION / name).exists() for name in named)

    # A listed folder that is missing would stop the server, so the one entry is an example.
    listed = (CONFIGURATION / "models.config").read_text()
    models = text_format.Parse(listed, ModelServerConfig())
    assert models.HasField("model_config_list") and not models.model_config_list.config
    models = text_format.Parse(re.sub(r"(?m)^  # ", "  ", listed), ModelServerConfig())
    assert [own.base_path for own in models.model_config_list.config] == ["/models/facts"]
    batching = (CONFIGURATION / "batching.config").read_text()
    assert int(re.search(r"max_batch_size \{ value: (\d+)", batching)[1]) >= BATCH
