"""Runs `kge-keras serve` for a benchmark."""

import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def served(folder):
    """Yields the server's address, once it is ready."""
    command = [sys.executable, "-m", "kge_keras.cli", "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
