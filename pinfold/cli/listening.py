"""What the commands that run one HTTP server share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pinfold.cli.options import named
from pinfold.cli.output import Output

if TYPE_CHECKING:
    from starlette.types import ASGIApp

    from pinfold.web.server import Address

Host = Annotated[str, named("--host", "HOST", "The address to listen on.")]
Port = Annotated[int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 takes any free port.")]
Certificate = Annotated[Path | None, typer.Option("--tls-cert", metavar="FILE", help="Serve HTTPS with this.")]
CertificateKey = Annotated[Path | None, typer.Option("--tls-key", metavar="FILE", help="The certificate's key.")]


def serve_until_stopped(out: Output, app: "ASGIApp", address: "Address", ready: Callable[[str], None]) -> None:
    import asyncio

    from pinfold.cli.hosting import until_stopped
    from pinfold.web.server import listening

    async def serve() -> None:
        async with listening(app, address) as url:
            ready(url)
            await asyncio.Event().wait()

    until_stopped(out, serve())
