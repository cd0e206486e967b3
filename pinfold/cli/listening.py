"""What the commands that run HTTP servers share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pinfold.cli.options import named
from pinfold.cli.output import Output

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from pinfold.web.server import Address

LOOPBACK = "127.0.0.1"
USUAL_PORTS = {"gateway": 7480, "console": 7481, "monitor": 7482, "codec": 8234}
Where = tuple[str, int | None, Path | None, Path | None]
"""A listener's host and port, and its TLS certificate and key."""


def host_option(flag: str, server: str) -> Any:
    return named(flag, "ADDRESS", f"Where the {server} listens. 0.0.0.0 opens it to other machines.")


def port_option(flag: str, server: str) -> Any:
    usual = USUAL_PORTS[server]
    help = f"The {server}'s; 0 is any. The default is the one that it had before, or {usual}, if that is free."
    return typer.Option(flag, metavar="N", min=0, max=65535, help=help)


Host = Annotated[str, host_option("--host", "server")]
Port = Annotated[int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 takes any free port.")]
Certificate = Annotated[
    Path | None, typer.Option("--tls-cert", metavar="FILE", help="A certificate, as PEM. It turns HTTPS on.")
]
CertificateKey = Annotated[
    Path | None, typer.Option("--tls-key", metavar="FILE", help="Its private key, unless that is in the same file.")
]
MonitorHost = Annotated[str, host_option("--monitor-host", "monitor")]
MonitorPort = Annotated[
    int | None,
    typer.Option("--monitor-port", metavar="N", min=0, max=65535, help="Serve metrics and health routes there."),
]


def serve_until_stopped(out: Output, app: "ASGIApp", address: "Address", ready: Callable[[str], None]) -> None:
    import asyncio

    from pinfold.cli.hosting import until_stopped
    from pinfold.web.server import listening

    async def serve() -> None:
        async with listening(app, address) as url:
            ready(url)
            await asyncio.Event().wait()

    until_stopped(out, serve())
