"""The work of `pinfold up`, `worker` and `serve`."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from pinfold.app.app import App
from pinfold.cli.hosting import apply_first, until_stopped
from pinfold.cli.output import Output
from pinfold.client import connection
from pinfold.model.errors import Invalid
from pinfold.swarm.cosigning import keep_witnessed
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.worker.loading import load_app
from pinfold.worker.ports import why_unusable
from pinfold.worker.up import Running, start

if TYPE_CHECKING:
    from pinfold.cli.listeners import Listener

USUAL_PORT = 7233
Where = tuple[str, int | None, Path | None, Path | None]
"""A listener's host and port, and its TLS certificate and key."""


def up(out: Output, reference: str | None, port: int | None, gateway_at: Where) -> None:
    from pinfold.cli import listeners  # Here, since `worker` and `run` need no web server.

    with Swarm.open() as swarm, out.running_users_code():
        app, cluster = load_app(reference), connection.configured_cluster()
        other = None if cluster else connection.running_up(swarm.home)
        # Before applying, so that a refusal has changed nothing.
        if other and (app is None or app.name == other.app):
            raise _already_up(other.address)
        if port and (cluster or other):
            out.warn("--port has no effect, since this uses a Temporal server that runs elsewhere.")
        apply_first(out, swarm, app)
        catalog = app.catalog() if app else None
        starting = start(swarm, catalog, "up", port=port or usual_port(), notify=out.note)

        def servers(ui_url: str | None) -> "list[Listener]":
            return [
                listeners.gateway(core_of(swarm), catalog, *gateway_at),
                *listeners.codec(core_of(swarm), ui_url),
            ]

        until_stopped(out, _serve(out, app, starting, servers))


def gateway(out: Output, reference: str | None, at: Where) -> None:
    from pinfold.cli import listeners

    async def serve() -> None:
        async with AsyncExitStack() as stack:
            if catalog:
                await stack.enter_async_context(catalog.resources.opened())
            url = await listeners.gateway(core_of(swarm), catalog, *at).start(out, swarm.home, stack)
            out.result(
                {"url": url, "gateway_url": url, "home": str(swarm.home)},
                f"Gateway   {url}",
                f"Swarm     {swarm.home}",
                "The gateway is ready. Ctrl-C stops it.",
            )
            # There may be no worker to do these.
            await asyncio.gather(core_of(swarm).sequencer.run(), keep_witnessed(core_of(swarm)))

    with Swarm.open() as swarm, out.running_users_code():
        app = load_app(reference) if reference else None
        catalog = app.catalog() if app else None
        until_stopped(out, serve())


def worker(out: Output, reference: str | None) -> None:
    with Swarm.open() as swarm, out.running_users_code():
        app = load_app(reference)
        until_stopped(out, _serve(out, app, start(swarm, app.catalog() if app else None, "worker")))


def usual_port() -> int | None:
    """Where Temporal's own tools look first, unless it is taken."""
    return None if why_unusable(USUAL_PORT) else USUAL_PORT


async def _serve(
    out: Output,
    app: App | None,
    starting: AbstractAsyncContextManager[Running],
    listeners: "Callable[[str | None], Sequence[Listener]]" = lambda ui_url: (),
) -> None:
    async with starting as running, AsyncExitStack() as stack:
        if not running.has_worker:
            raise _already_up(running.address)
        ui_url, home = running.client.ui_url, running.client.swarm.home
        urls = {each.name: await each.start(out, home, stack) for each in listeners(ui_url)}
        served = f"the app {app.name} and enforcement" if app else "enforcement, with no app"
        out.result(
            {"address": running.address, "ui_url": ui_url, "app": app.name if app else None, "home": str(home)}
            | {f"{name}_url": url for name, url in urls.items()},
            f"Temporal  {running.address}",
            *([f"UI        {ui_url}"] if ui_url else []),
            *(f"{name.capitalize():<10}{url}" for name, url in urls.items()),
            f"Swarm     {home}",
            f"Pinfold is ready, and runs {served}. Ctrl-C stops it.",
        )
        await running.forever()


def _already_up(address: str) -> Invalid:
    # Scripts wait for "ready", so no other line that `up` prints may say "already".
    return Invalid(
        f"another `pinfold up` is running and does all this work, with Temporal at {address}",
        "Stop it to load new code. `pinfold apply` changes the rules while it runs.",
    )
