"""The address that a server listens on."""

import socket

from kge_keras.errors import UserError


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int) -> socket.socket:
    if not host or not 0 <= port < 2**16:  # an empty host would mean every interface
        raise UserError(f"Give a host, and a port from 0 to 65535, not {address(host, port)!r}.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UserError(f"Cannot listen on {address(host, port)}: {error.strerror}.") from error
