"""The work of `pinfold up`, `worker`, `serve` and `console`."""

import asyncio
import getpass
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager
from typing import Any

from pinfold.app.app import App
from pinfold.cli import listeners, logs
from pinfold.cli.hosting import apply_first, until_stopped
from pinfold.cli.listeners import Listener
from pinfold.cli.listening import Where
from pinfold.cli.output import Output
from pinfold.client import connection
from pinfold.model.errors import Invalid
from pinfold.swarm.cosigning import keep_witnessed
from pinfold.swarm.rehearsal.shadowing import Follower
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.worker.loading import load_app
from pinfold.worker.ports import why_unusable
from pinfold.worker.up import Running, start

USUAL_PORT = 7233


def up(
    out: Output,
    reference: str | None,
    port: int | None,
    gateway_at: Where,
    console_at: Where,
    monitor_at: Where,
    person: str | None,
) -> None:
    with _hosting(out) as swarm:
        app, cluster, core = load_app(reference), connection.configured_cluster(), core_of(swarm)
        other = None if cluster else connection.running_up(swarm.home)
        # Before applying, so that a refusal has changed nothing.
        if other and (app is None or app.name == other.app):
            raise _already_up(other.address)
        if port and (cluster or other):
            out.warn("--port has no effect, since this uses a Temporal server that runs elsewhere.")
        catalog = apply_first(out, swarm, app)
        starting = start(swarm, catalog, "up", port=port or usual_port(), notify=out.note)

        def servers(running: Running) -> list[Listener]:
            return [
                listeners.console(swarm, console_at, running.client.ui_url, running.temporal.namespace),
                listeners.gateway(core, catalog, gateway_at),
                listeners.monitor(core, monitor_at, running.temporal),
                *listeners.codec(core, running.client.ui_url),
            ]

        until_stopped(out, _serve(out, app, starting, servers, person))


def worker(out: Output, reference: str | None, monitor_at: Where) -> None:
    def servers(running: Running) -> list[Listener]:
        return [] if monitor_at[1] is None else [listeners.monitor(core_of(swarm), monitor_at, running.temporal)]

    with _hosting(out) as swarm:
        app = load_app(reference)
        until_stopped(out, _serve(out, app, start(swarm, app.catalog() if app else None, "worker"), servers))


def gateway(out: Output, reference: str | None, at: Where, monitor_at: Where) -> None:
    async def serve() -> None:
        async with AsyncExitStack() as stack:
            if catalog:
                await stack.enter_async_context(catalog.resources.opened())
            servers = [
                listeners.gateway(core, catalog, at),
                *([] if monitor_at[1] is None else [listeners.monitor(core, monitor_at)]),
            ]
            fields, lines = await _start(out, swarm, servers, stack)
            out.result({"url": fields["gateway_url"], **fields}, *lines, "The gateway is ready. Ctrl-C stops it.")
            # There may be no worker to do these.
            await asyncio.gather(core.sequencer.run(), keep_witnessed(core), Follower(core).run())

    with _hosting(out) as swarm:
        core, app = core_of(swarm), load_app(reference) if reference else None
        catalog = app.catalog() if app else None
        until_stopped(out, serve())


def console(out: Output, at: Where, person: str | None, temporal_ui: str | None) -> None:
    async def serve() -> None:
        async with AsyncExitStack() as stack:
            running, cluster = connection.running_up(swarm.home), connection.configured_cluster() or {}
            ui_url = temporal_ui or (running.ui_url if running and not cluster else None)
            server = listeners.console(swarm, at, ui_url, cluster.get("namespace") or "default")
            fields, lines = await _start(out, swarm, [server], stack, person)
            out.result(fields, *lines, "The console is ready. Ctrl-C stops it.")
            await asyncio.Event().wait()

    with _hosting(out) as swarm:
        until_stopped(out, serve())


def usual_port() -> int | None:
    """Where Temporal's own tools look first, unless it is taken."""
    return None if why_unusable(USUAL_PORT) else USUAL_PORT


@contextmanager
def _hosting(out: Output) -> Iterator[Swarm]:
    with Swarm.open() as swarm, out.running_users_code():
        if logs.are_json():
            logs.set_up(out)
            core_of(swarm).observers.append(logs.log_decision)
        yield swarm


async def _serve(
    out: Output,
    app: App | None,
    starting: AbstractAsyncContextManager[Running],
    servers: Callable[[Running], Sequence[Listener]],
    person: str | None = None,
) -> None:
    async with starting as running, AsyncExitStack() as stack:
        if not running.has_worker:
            raise _already_up(running.address)
        ui_url, served = (
            running.client.ui_url,
            f"the app {app.name} and enforcement" if app else "enforcement, with no app",
        )
        fields, lines = await _start(out, running.client.swarm, servers(running), stack, person)
        out.result(
            {"address": running.address, "ui_url": ui_url, "app": app.name if app else None, **fields},
            f"Temporal  {running.address}",
            *([f"UI        {ui_url}"] if ui_url else []),
            *lines,
            f"Pinfold is ready, and runs {served}. Ctrl-C stops it.",
        )
        await running.forever()


async def _start(
    out: Output, swarm: Swarm, servers: Sequence[Listener], stack: AsyncExitStack, person: str | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Gives what to announce, as fields and as lines."""
    urls = {each.name: await each.start(out, swarm.home, stack) for each in servers}
    fields: dict[str, Any] = {**{f"{name}_url": url for name, url in urls.items()}, "home": str(swarm.home)}
    if "console" in urls and (link := _first_link(out, swarm, urls["console"], person)):
        urls["console"] = fields["login_url"] = link
    return fields, [*(f"{name.capitalize():<10}{url}" for name, url in urls.items()), f"Swarm     {swarm.home}"]


def _first_link(out: Output, swarm: Swarm, url: str, person: str | None) -> str | None:
    from pinfold.web.console.serving import link_for

    try:
        return link_for(core_of(swarm), person or _user_name(), operator=True, console_url=url)[0]
    except Invalid as error:  # The rest can run without one.
        out.warn(f"there is no link to log in with: {error.message}. `pinfold login NAME` prints one.")
        return None


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has none.
        return "operator"


def _already_up(address: str) -> Invalid:
    # Scripts wait for "ready", so no other line that `up` prints may say "already".
    return Invalid(
        f"another `pinfold up` is running and does all this work, with Temporal at {address}",
        "Stop it to load new code. `pinfold apply` changes the rules while it runs.",
    )
