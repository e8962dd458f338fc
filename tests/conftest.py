import socket

import numpy as np
import pandas as pd
import pytest

# Small and quick, with every part of the default recipe.
QUICK = {
    "members": "transe,complex",
    "pretraining.dim": 16,
    "pretraining.epochs": 12,
    "pretraining.checks": 2,
    "min_steps": 8,
    "audit.max_facts": 0,
}


def pytest_collection_modifyitems(items):
    """The readers' quick tests go last, so that two processes finish together."""
    items.sort(key=lambda item: item.path.parent.name == "graph")


def world(seed=0, people=90, cities=12, countries=4):
    """Facts with rules to find: nationality follows from the birthplace, and marriage is mutual."""
    rng = np.random.default_rng(seed)
    facts = [(f"city {c}", "city_of", f"country {c % countries}") for c in range(cities)]
    for person in range(people):
        name, city = f"person {person}", int(rng.integers(cities))
        facts.append((name, "born_in", f"city {city}"))
        facts.append((name, "married_to", f"person {person ^ 1}"))
        facts.append((name, "speaks", f"language {city % countries}"))
        if person >= 6:  # the first six are missing their nationality
            facts.append((name, "nationality", f"country {city % countries}"))
    return pd.DataFrame(facts, columns=["head", "relation", "tail"])


@pytest.fixture(scope="session")
def facts():
    return world()


@pytest.fixture(scope="session")
def crowd():
    return world(people=160)


@pytest.fixture
def no_export(monkeypatch):
    """A third of a small training's time, for the tests that do not look at it."""
    monkeypatch.setattr("kge_keras.run.run.export", lambda _, folder, *__: folder / "1")


@pytest.fixture(scope="session")
def quick():
    return dict(QUICK)


@pytest.fixture(scope="session")
def run(tmp_path_factory, facts, quick):
    """A finished run on one file, so with its held-out facts folded in. Leave it unchanged."""
    import kge_keras

    folder = tmp_path_factory.mktemp("trained")
    names = pd.DataFrame({"label": ["person 0", "country 1"], "name": ["Zoë <b>", "=Utopia"]})
    return kge_keras.train(
        facts,
        settings=quick,
        names=names,
        out=folder / "run",
        export_dir=folder / "model",
        verbose=False,
    )


@pytest.fixture
def write(tmp_path):
    def write(content, name="facts.csv"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def dead_proxy(monkeypatch):
    """Sets `https_proxy` to a port of ours that refuses every connection."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy", "grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield
