"""The HTTP servers that `pinfold up` and `pinfold serve` start."""

import ipaddress
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pinfold.app.catalog import Catalog
from pinfold.cli.output import Output
from pinfold.model.errors import Invalid
from pinfold.swarm.core import Core
from pinfold.swarm.payload_keys import PayloadKeys
from pinfold.web.codec import codec_app
from pinfold.web.gateway.serving import gateway_at
from pinfold.web.server import Address, listening


@dataclass(frozen=True)
class Listener:
    name: str
    open: Callable[[Address], AbstractAsyncContextManager[str]]
    usual_port: int
    address: Address
    any_port: bool
    """No port was asked for, so the address's does not count."""

    async def start(self, out: Output, home: Path, stack: AsyncExitStack) -> str:
        """Gives the URL. Others keep that, so a swarm comes back to the port that it first had, if that is free."""
        if not (self.address.certificate or _is_loopback(self.address.host)):
            out.warn(f"the {self.name} speaks plain HTTP beyond this machine. Give --tls-cert, or use a TLS proxy.")
        if not self.any_port:
            return await stack.enter_async_context(self.open(self.address))
        file = home / f"{self.name}.port"
        earlier = _port_in(file)
        try:
            url = await stack.enter_async_context(self.open(replace(self.address, port=earlier or self.usual_port)))
        except Invalid:
            url = await stack.enter_async_context(self.open(replace(self.address, port=0)))
            if earlier:
                out.warn(f"the {self.name}'s earlier port, {earlier}, is taken, so its URL has changed.")
        if not earlier:
            with suppress(OSError):  # A home may be read-only.
                file.write_text(url.rpartition(":")[2])
        return url


def gateway(
    core: Core, catalog: Catalog | None, host: str, port: int | None, certificate: Path | None, key: Path | None
) -> Listener:
    address = Address(host, port or 0, certificate, key)
    return Listener("gateway", lambda at: gateway_at(at, core, catalog), 7480, address, any_port=port is None)


def codec(core: Core, ui_url: str | None) -> list[Listener]:
    """Only for a swarm that has payload keys and its own Temporal. A cluster's is `pinfold codec serve`."""
    if not (ui_url and PayloadKeys.of(core)):
        return []
    app = codec_app(core, [ui_url, ui_url.replace("127.0.0.1", "localhost")])
    return [Listener("codec", lambda at: listening(app, at), 8234, Address(), any_port=True)]


def _port_in(file: Path) -> int | None:
    try:
        return int(file.read_text())
    except (OSError, ValueError):
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
