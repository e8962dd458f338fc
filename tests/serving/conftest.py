import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from kge_keras.serving.client import Client


@contextmanager
def _serving(folder, *options, env=None):
    command = [sys.executable, "-m", "kge_keras.cli", "serve", folder, "--port", "0", *options]
    log = folder.with_suffix(".log")
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=env) as process,
    ):
        try:
            ready = re.fullmatch(r"Serving \S+ at (\S+)\n", process.stdout.readline().decode())
            assert ready, log.read_text()
            yield SimpleNamespace(address=ready[1], folder=folder, log=log, process=process)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def serving():
    """Runs `kge-keras serve` for the length of a `with` block."""
    return _serving


@pytest.fixture(scope="session")
def server(run, tmp_path_factory):
    """Whichever server `serve` starts, with the run's export as "world". Tests add versions."""
    folder = tmp_path_factory.mktemp("served") / "world"
    shutil.copytree(run.exported, folder / "1")
    with _serving(folder) as started:
        yield started


@pytest.fixture(scope="session")
def client(server):
    with Client(server.address, "world", deadline=120) as client:
        yield client
