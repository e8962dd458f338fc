"""Named benchmarks, against a server on the loopback interface."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from kge_keras.errors import UserError
from kge_keras.graph import load_graph
from kge_keras.io import downloads

SPLITS = {"train.txt": b"a\tr\tb\nb\tr\tc\n", "valid.txt": b"c\tr\ta\n", "test.txt": b"a\tr\tc\n"}
IDS = [[0, 0, 1], [1, 0, 2], [2, 0, 0], [0, 0, 2]]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves three benchmarks, named loose, zipped and tarred, from the folder it returns."""
    site = tmp_path / "site"
    site.mkdir()
    with zipfile.ZipFile(site / "a.zip", "w") as zipped:
        with tarfile.open(site / "a.tar.gz", "w:gz") as tar:
            for name, content in SPLITS.items():
                (site / name).write_bytes(content)
                zipped.writestr(f"wn18/wordnet-mlj12-{name}", content)
                member = tarfile.TarInfo(f"../../{name}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        zipped.writestr("__MACOSX/wn18/._wordnet-mlj12-train.txt", b"\0")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    owners = {"a.zip": "zipped", "a.tar.gz": "tarred"} | dict.fromkeys(SPLITS, "loose")
    lines = [
        f"{owner}\thttp://127.0.0.1:{server.server_port}/{file}\t"
        + hashlib.sha256((site / file).read_bytes()).hexdigest()
        for file, owner in owners.items()
    ]
    (site / "sources.tsv").write_text("\n".join(["name\turl\tsha256", *lines]))
    monkeypatch.setattr(downloads, "SOURCES", site / "sources.tsv")
    monkeypatch.setenv("KGE_KERAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield site
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["loose", "zipped", "tarred"])
def test_downloads_once(name, site, tmp_path):
    graph = load_graph(name.upper())
    assert (graph.name, graph.facts.tolist()) == (name, IDS)
    assert [path.name for path in (tmp_path / "cache").iterdir()] == [name]
    assert len(list((tmp_path / "cache" / name).iterdir())) == 3
    for file in ["a.zip", "a.tar.gz", *SPLITS]:
        (site / file).unlink()
    assert load_graph(name).facts.tolist() == IDS


def test_a_failed_download_leaves_nothing(site, tmp_path):
    (site / "test.txt").write_bytes(b"x\tr\ty\n")
    with pytest.raises(UserError, match=r"Cannot download loose.*SHA256"):
        load_graph("loose")
    (site / "test.txt").unlink()
    with pytest.raises(UserError, match="404"):
        load_graph("loose")
    assert not list((tmp_path / "cache").iterdir())
    (site / "test.txt").write_bytes(SPLITS["test.txt"])
    assert load_graph("loose").facts.tolist() == IDS


def test_names_and_concepts_come_too_even_after_a_failure(site, tmp_path):
    about = {
        "entities.json": {"a": {"label": 'The "A"', "wiki": ""}, "b": {"label": ""}},
        "relations.json": {"r": {"label": "rules"}},
        "types.json": {"T1": {"label": "letter"}},
        "entity2types.json": {"a": ["T1"], "c": ["T1", "T2"]},
    }
    address = next(iter(downloads.sources()["loose"])).rpartition("/")[0]
    with downloads.SOURCES.open("a") as listed:
        listed.writelines(f"\nloose\t{address}/{name}" for name in about)
    graph = load_graph("loose")
    assert graph.facts.tolist() == IDS and "could not be fetched" in graph.notes[0]
    for name, content in about.items():
        (site / name).write_text(json.dumps(content))
    graph = load_graph("loose")
    assert (graph.entities.names, graph.relations.names) == ({"a": 'The "A"'}, {"r": "rules"})
    assert graph.concept_labels == ("T2", "letter")
    assert graph.concepts.tolist() == [[0, 1], [2, 0], [2, 1]]


def test_wordnets_definitions_give_names(site, tmp_path):
    (folder := tmp_path / "cache" / "zipped").mkdir(parents=True)
    (folder / "train.txt").write_text("01\t_hypernym\t02\n")
    (folder / "wordnet-definitions.txt").write_text("01\t__bar_stool_NN_2\ta high seat\n")
    assert load_graph("zipped").entities.names == {"01": "bar_stool.nn.2"}


def test_an_existing_path_wins(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loose").write_text("x,likes,y")
    assert list(load_graph("loose").entities.labels) == ["x", "y"]


def test_the_shipped_list():
    counts = {name: len(files) for name, files in downloads.sources().items()}
    assert counts == {"wn18": 1, "fb15k": 3, "wn18rr": 1, "fb15k-237": 1, "umls": 1, "codex-s": 5}
