"""Finds free ports on loopback, without connecting to anything that is not ours."""

import socket

LOOPBACK = "127.0.0.1"
HIGHEST_PORT = 65535


def free_port() -> int:
    """A port for a server that is about to start, and that binds with SO_REUSEADDR as Go and PostgreSQL do."""
    # Closing a connection leaves the port in TIME_WAIT, so the kernel gives it to nobody else in the meantime.
    with socket.create_server((LOOPBACK, 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        port: int = listener.getsockname()[1]
    return port


def why_unusable(port: int) -> str | None:
    """The reason that a server could not listen on `port`, or None if it could."""
    if not 1 <= port <= HIGHEST_PORT:
        return f"ports run from 1 to {HIGHEST_PORT}"
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            return str(error.strerror).lower()
    return None
