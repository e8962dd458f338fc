"""The client and the `query` command, over a real connection, against the run's own answers."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import grpc
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from kge_keras import UserError
from kge_keras.cli import main
from kge_keras.serving.client import Client
from kge_keras.serving.connection import BATCH
from kge_keras.serving.preview import Preview

PARTS = ["head", "relation", "tail"]
QUESTIONS = [
    {"head": "Zoë <b>", "relation": "nationality"},
    {"relation": "nationality", "tail": "country 1"},
    {"head": "person 2", "tail": "=Utopia"},
]


@pytest.fixture
def query(server, capsys):
    def query(*arguments):
        status = main(["query", "--server", server.address, "--model", "world", *arguments])
        return status, *capsys.readouterr()

    return query


@pytest.mark.parametrize("question", QUESTIONS)
def test_predict_gives_the_table_of_the_run(client, run, question):
    assert_frame_equal(client.predict(**question, k=3), run.predict(**question, k=3), rtol=1e-3)


def test_many_questions_keep_their_order_and_their_own_errors(client, run):
    wrong = [{"head": "nobody", "relation": "speaks"}, {"head": "person 1"}]
    table = client.predict_many(pd.DataFrame([*QUESTIONS[::-1], *wrong, QUESTIONS[0]]), k=2)
    assert list(table["question"]) == [1, 1, 2, 2, 3, 3, 4, 5, 6, 6]
    assert list(table["error"][6:8]) == ["unknown head", "give exactly two parts"]
    assert table["head"][6] == "nobody" and table["probability"][6:8].isna().all()
    expected = pd.concat(run.predict(**own, k=2) for own in [*QUESTIONS[::-1], QUESTIONS[0]])
    found = table[table["error"] == ""].drop(columns=["question", "error"])
    assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True), rtol=1e-3)


def test_score_gives_the_table_of_the_run_over_several_calls(client, run, facts):
    triples = facts.head(BATCH + 20).copy()
    triples.loc[::2, "tail"] = "country 2"
    triples.loc[3, "relation"] = "nothing"
    assert_frame_equal(client.score(triples), run.score(triples), check_like=True, rtol=1e-3)


def test_embed_gives_the_rows_of_the_run(client, run):
    expected = run.embeddings().loc[["person 0", "city 3"]]
    assert_frame_equal(client.embed(["Zoë <b>", "city 3"]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "ask", "message"),
    [
        ({"model": "other"}, Client.status, "has no model 'other'"),
        ({"version": 999}, Client.metadata, "has no version 999 of model 'world'"),
        ({}, lambda own: own.call("other", head=["a"]), "no signature 'other' in model 'world'"),
        ({}, lambda own: own.call("embed", head=["a"]), "refused the request.*entity"),
        ({}, lambda own: own.call("predict_tails", head="a", relation=[]), "of one length"),
        ({}, lambda own: own.predict("nobody", "speaks"), "Unknown head 'nobody'"),
        ({}, lambda own: own.predict("person 1"), "exactly two"),
        ({}, lambda own: own.predict("person 1", "speaks", k=0), "at least 1"),
        ({}, lambda own: own.embed("nobody"), "Unknown entity 'nobody'"),
        ({"tls": True}, Client.status, "agree on TLS"),
        ({"ca": __file__}, Client.status, "holds no certificate"),
        ({"server": "localhost"}, Client.status, "HOST:PORT"),
        ({"deadline": 0}, Client.status, "The deadline must be"),
    ],
)
def test_a_mistake_gives_one_line(server, options, ask, message):
    options = {"server": server.address, "model": "world", **options}
    with pytest.raises(UserError, match=message) as caught, Client(**options) as client:
        ask(client)
    assert "\n" not in str(caught.value)


def test_a_silent_server_meets_the_deadline():
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        Client(f"127.0.0.1:{silent.getsockname()[1]}", "world", deadline=0.2) as client,
        pytest.raises(UserError, match=r"within the deadline of 0\.2 s"),
    ):
        client.status()


def test_the_script_prints_one_line_when_the_server_is_down():
    script = Path(__file__).parents[2] / "pipelines/query.py"
    env = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        command = [sys.executable, script, "--server", address, "--model", "world", "--status"]
        done = subprocess.run(command, capture_output=True, text=True, env=env)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith(f"error: The server at {address} is unavail")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_checks_both_ends(run, tmp_path):
    key, certificate, both = (tmp_path / name for name in ("key", "certificate", "both"))
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    both.write_bytes(key.read_bytes() + certificate.read_bytes())
    pair = key.read_bytes(), certificate.read_bytes()
    server = Preview(run.exported.parent, "world").server()
    credentials = grpc.ssl_server_credentials([pair], pair[1], require_client_auth=True)
    address = f"127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
    server.start()
    try:
        # No version is loaded, so a client that gets through is told that.
        for options, code in [
            ({"ca": certificate, "certificate": both}, "NOT_FOUND"),
            ({"ca": certificate}, "UNAVAILABLE"),
            ({"certificate": both}, "UNAVAILABLE"),
            ({}, "UNAVAILABLE"),
        ]:
            with Client(address, "world", **options) as own, pytest.raises(UserError, match=code):
                own.status()
    finally:
        server.stop(None)


def test_query_prints_what_predict_does(query, run):
    status, out, err = query("--head", "person 1", "--relation", "speaks", "-k", "50", "--json")
    assert status == 0 and "lists 10 answers" in err
    assert_frame_equal(pd.DataFrame(json.loads(out)), run.predict("person 1", "speaks"), rtol=1e-3)


def test_query_scores_a_whole_triple(query):
    triple = ["--head", "person 0", "--relation", "married_to", "--tail"]
    (row,) = json.loads(query(*triple, "person 1", "--json")[1])
    assert (row["probability"], row["verdict"], row["known"]) == (1, True, True)
    assert query(*triple, "nobody") == (2, "", "error: Unknown tail 'nobody'.\n")


@pytest.mark.parametrize(
    "text",
    [
        "Relation,note,head\nspeaks,x,person 1\nspeaks,y,nobody\n",
        "person 1\tspeaks\t\nnobody\tspeaks\t\n",
    ],
)
def test_query_reads_a_file_of_questions(query, run, tmp_path, text):
    (tmp_path / "questions").write_text(text)
    status, out, err = query("--file", str(tmp_path / "questions"), "-k", "1")
    _, answered, failed = (line.split("\t") for line in out.splitlines())
    assert answered[:4] == ["1", *run.predict("person 1", "speaks").loc[0, PARTS]]
    assert (failed[1], failed[-1]) == ("nobody", "unknown head")
    assert status == 0 and "1 of the rows" in err


def test_query_shows_status_metadata_and_vectors(query, run):
    assert "AVAILABLE" in query("--status")[1]
    listed = json.loads(query("--metadata", "--json")[1])
    labels = {"signature": "predict_heads", "role": "output", "name": "labels", "dtype": "string"}
    assert labels | {"shape": [-1, 10]} in listed
    label, *vector = query("--embed", "city 3")[1].splitlines()[1].split("\t")
    assert list(map(float, vector)) == pytest.approx(list(run.embeddings().loc[label]), abs=1e-5)


def test_query_refuses_an_unclear_task(query, tmp_path):
    (tmp_path / "pairs").write_text("person 1\tspeaks\n")
    for arguments, message in [
        (["--head", "person 1"], "Give two or three"),
        (["--status", "--metadata"], "Give two or three"),
        (["--file", str(tmp_path / "pairs")], "needs a header"),
    ]:
        status, _, err = query(*arguments)
        assert status == 2 and message in err


def test_a_server_on_this_machine_is_not_asked_through_a_proxy(server, dead_proxy):
    with Client(server.address, "world") as client:
        assert len(client.predict("person 1", "nationality")) == 10


def test_query_answers_without_starting_tensorflow(server):
    asked = ["query", "--server", server.address, "--model", "world"]
    asked += ["--head", "person 7", "--relation", "nationality"]
    program = (
        "import sys; from kge_keras.cli import main; "
        f"assert main({asked}) == 0 and 'keras' not in sys.modules; "
        "assert not any(name.startswith('tensorflow.') for name in sys.modules); "
        "import kge_keras; assert kge_keras.Committee"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "country" in done.stdout, done.stderr
