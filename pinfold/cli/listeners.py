"""The HTTP servers that commands start. Each is imported only by the command that does."""

import ipaddress
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from temporalio.client import Client

from pinfold.app.catalog import Catalog
from pinfold.cli.listening import LOOPBACK, USUAL_PORTS, Where
from pinfold.cli.output import Output
from pinfold.model.errors import Invalid
from pinfold.swarm.core import Core
from pinfold.swarm.payload_keys import PayloadKeys
from pinfold.swarm.swarm import Swarm
from pinfold.web.server import Address, listening


@dataclass(frozen=True)
class Listener:
    name: str
    open: Callable[[Address], AbstractAsyncContextManager[str]]
    address: Address
    any_port: bool
    """No port was asked for, so the address's does not count."""

    @classmethod
    def at(cls, name: str, open: Callable[[Address], AbstractAsyncContextManager[str]], where: Where) -> Self:
        host, port, certificate, key = where
        return cls(name, open, Address(host, port or 0, certificate, key), any_port=port is None)

    async def start(self, out: Output, home: Path, stack: AsyncExitStack) -> str:
        """Gives the URL. Others keep that, so a swarm comes back to the port that it first had, if that is free."""
        if not (self.name == "monitor" or self.address.certificate or _is_loopback(self.address.host)):
            out.warn(f"the {self.name} speaks plain HTTP beyond this machine. Give --tls-cert, or use a TLS proxy.")
        if not self.any_port:
            return await stack.enter_async_context(self.open(self.address))
        file = home / f"{self.name}.port"
        earlier = _port_in(file)
        try:
            url = await stack.enter_async_context(
                self.open(replace(self.address, port=earlier or USUAL_PORTS[self.name]))
            )
        except Invalid:
            url = await stack.enter_async_context(self.open(replace(self.address, port=0)))
            if earlier:
                out.warn(f"the {self.name}'s earlier port, {earlier}, is taken, so its URL has changed.")
        if not earlier:
            with suppress(OSError):  # A home may be read-only.
                file.write_text(url.rpartition(":")[2])
        return url


def gateway(core: Core, catalog: Catalog | None, where: Where) -> Listener:
    from pinfold.web.gateway.serving import gateway_at

    return Listener.at("gateway", lambda address: gateway_at(address, core, catalog), where)


def console(swarm: Swarm, where: Where, temporal_ui: str | None, namespace: str) -> Listener:
    from pinfold.web.console.serving import console_at
    from pinfold.web.console.visits import Site

    return Listener.at("console", lambda address: console_at(address, Site(swarm, temporal_ui, namespace)), where)


def monitor(core: Core, where: Where, temporal: Client | None = None) -> Listener:
    from pinfold.web.monitor import monitor_at

    probe = temporal.service_client.check_health if temporal else None
    return Listener.at("monitor", lambda address: monitor_at(address, core, probe), where)


def codec(core: Core, ui_url: str | None) -> list[Listener]:
    """Only for a swarm that has payload keys and its own Temporal. A cluster's is `pinfold codec serve`."""
    from pinfold.web.codec import codec_app

    if not (ui_url and PayloadKeys.of(core)):
        return []
    app = codec_app(core, [ui_url, ui_url.replace("127.0.0.1", "localhost")])
    return [Listener.at("codec", lambda address: listening(app, address), (LOOPBACK, None, None, None))]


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
