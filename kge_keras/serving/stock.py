"""Starts TF Serving's own server.

It has no option to listen on one interface only. So it gets a private Unix socket and no port, and
connections to the chosen address are passed on to it.
"""

import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread

from kge_keras.errors import UserError
from kge_keras.serving.listening import address, listen

PROGRAM = "tensorflow_model_server"


def serve(folder: Path, name: str, host: str, port: int, ready: Callable) -> None:
    """Serve until interrupted. `ready` gets the address."""
    with listen(host, port) as listener, tempfile.TemporaryDirectory() as private:
        path = Path(private, "grpc")
        flags = {"port": 0, "grpc_socket_path": path, "model_name": name, "model_base_path": folder}
        flags["max_num_load_retries"] = 0  # or a broken export is tried for five minutes
        server = subprocess.Popen([PROGRAM, *(f"--{key}={value}" for key, value in flags.items())])
        try:
            while server.poll() is None and not path.exists():  # it listens once it has loaded
                time.sleep(0.1)
            if server.poll() is None:
                Thread(target=_accept, args=(listener, path), daemon=True).start()
                ready(address(host, listener.getsockname()[1]))
            raise UserError(f"{PROGRAM} ended with the status {server.wait()}; see its log above.")
        finally:
            server.terminate()
            server.wait()


def _accept(listener: socket.socket, path: Path) -> None:
    while listener.fileno() >= 0:
        with suppress(OSError):
            Thread(target=_relay, args=(listener.accept()[0], path), daemon=True).start()


def _relay(client: socket.socket, path: Path) -> None:
    with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        server.connect(str(path))
        replies = Thread(target=_copy, args=(server, client), daemon=True)
        replies.start()
        _copy(client, server)
        replies.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
