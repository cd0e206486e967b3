"""Serves an ASGI app inside a program that has other work, and its own handling of signals."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from pinfold.model.errors import Invalid
from pinfold.worker.ports import LOOPBACK

_GRACE_SECONDS = 1
NO_TELEMETRY: dict[str, Any] = {"telemetry": {"tracing": False, "metrics": False, "logs": False}}
"""For `FastAPI`, whose own spans would carry queries, and so login links and end users' ids, to any tracer."""


@dataclass(frozen=True)
class Address:
    host: str = LOOPBACK
    port: int = 0
    """0 takes any that is free."""
    certificate: Path | None = None
    key: Path | None = None
    """The certificate's, unless it is in the same file."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


@asynccontextmanager
async def listening(app: ASGIApp, address: Address) -> AsyncIterator[str]:
    """Gives the URL, which takes connections from then on."""
    server = _Server(_config(app, address))
    with _bound(address) as listener:
        host = f"[{address.host}]" if listener.family is socket.AF_INET6 else address.host
        url = f"{'https' if address.certificate else 'http'}://{host}:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield url
        finally:
            server.should_exit = True
            await asyncio.shield(serving)


def _config(app: ASGIApp, address: Address) -> uvicorn.Config:
    if address.key and not address.certificate:
        raise Invalid("a TLS key needs its certificate")
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
    )
    try:
        config.load()
    except OSError as error:
        raise Invalid(
            f"cannot use the TLS certificate {address.certificate} and its key: {error.strerror}", "Give PEM files."
        ) from None
    return config


def _bound(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server((address.host, address.port), family=family)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0].lower()
        raise Invalid(f"cannot listen on {address.host}:{address.port}: {reason}", "Choose another.") from None
