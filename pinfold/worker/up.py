"""Brings up all that a swarm needs to run: Temporal, unless there is one, and the workers."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn, Unpack

from temporalio.client import Client as TemporalClient

from pinfold.activities.binding import Move, rebind, while_bound
from pinfold.app.app import App
from pinfold.app.catalog import Catalog
from pinfold.app.stand_in import StandIn
from pinfold.client import connection
from pinfold.client.client import Client, RunHandle, RunOptions
from pinfold.client.connection import Announcement
from pinfold.model.errors import Invalid, Unavailable
from pinfold.swarm import holds
from pinfold.swarm.apply import apply
from pinfold.swarm.core import Core
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.worker import sharing
from pinfold.worker.server import EmbeddedServer, embedded_server
from pinfold.worker.server_binary import Notify
from pinfold.worker.wakeups import Wakeups
from pinfold.worker.workers import enforcing, serving

logger = logging.getLogger("pinfold")
Purpose = Literal["up", "worker", "run"]


@dataclass(frozen=True)
class Running:
    client: Client
    temporal: TemporalClient
    address: str
    server: EmbeddedServer | None
    """If this process started it."""
    has_worker: bool
    """False when a running `pinfold up` already does all the work."""

    async def forever(self) -> NoReturn:
        """Raises `Unavailable` if the embedded server dies."""
        if self.server:
            await self.server.exited()
        if not connection.configured_cluster():
            await sharing.host_gone(self.client.swarm.home)
        while True:
            await asyncio.Event().wait()


@asynccontextmanager
async def up(
    app: App | None = None, *, swarm: Swarm | None = None, model: str | StandIn | None = None
) -> AsyncIterator[Client]:
    """`pinfold up` inside a program: applies the app, starts what is not running yet, and gives a client.

    `model` replaces every agent's own, in the worker that this starts.
    """
    async with AsyncExitStack() as stack:
        swarm = swarm or stack.enter_context(await asyncio.to_thread(Swarm.open))
        catalog = app.catalog(model) if app else None
        if app and catalog:
            for warning in (await asyncio.to_thread(apply, core_of(swarm), app, catalog)).warnings:
                logger.warning("%s", warning)
        running = await stack.enter_async_context(start(swarm, catalog, "up", notify=logger.warning))
        if model and not running.has_worker:
            raise Invalid(
                "a running `pinfold up` serves this app, with its own model", "Stop it, or leave `model` out."
            )
        yield running.client
        if running.server:
            await sharing.see_guests_out(swarm.home, logger.warning)


def run(app: App, agent: object, input: Any = None, **options: Unpack[RunOptions]) -> Any:
    """For a script: brings the app `up`, and blocks until one run has its result. Ctrl-C cancels the run."""
    if asyncio._get_running_loop():
        raise Invalid("`pinfold.run` would block this event loop", "Use `async with pinfold.up(app) as client`.")

    async def once() -> Any:
        async with up(app) as client:
            handle = await client.start(agent, input, **options)
            telling = asyncio.create_task(_tell_of_waits(handle))
            try:
                return await handle.result()
            except asyncio.CancelledError:
                await handle.cancel()  # Or else it would carry on when the script is next started.
                raise
            finally:
                telling.cancel()

    return asyncio.run(once())


async def _tell_of_waits(handle: RunHandle) -> None:
    with suppress(Unavailable):  # The wait for the result says so too.
        async for event in handle.events():
            if prompt := event.data.get("prompt"):
                question = event.data.get("question")
                command = f"pinfold answer {prompt[:12]} ANSWER --type TYPE"
                logger.warning("%s asks %r. Reply with: %s", event.agent, question, command)
            elif event.data.get("for") == "approval":
                logger.warning(
                    "%s waits for a person: see pinfold approvals %s", event.agent, event.data["approval"][:12]
                )


@asynccontextmanager
async def start(
    swarm: Swarm,
    catalog: Catalog | None,
    purpose: Purpose,
    *,
    port: int | None = None,
    notify: Notify = lambda _: None,
) -> AsyncIterator[Running]:
    """`worker` never starts a server. `run` starts one for itself alone, since it will soon be gone."""
    core, app = core_of(swarm), catalog.app if catalog else None
    async with AsyncExitStack() as stack:
        config, server, joined = await _find_server(core, stack, purpose, port, notify)
        temporal = await connection.connect_to(core, config, _embedded_place(core.home) if server else None)
        ui_url = server.ui_url if server else joined.ui_url if joined else None
        has_worker = joined is None or app not in (None, joined.app)
        if has_worker:
            if held := await core.database.aread(holds.in_words):
                logger.warning("Held since a restore: %s. See `pinfold held`.", held)
            await _start_workers(core, temporal, catalog, stack, notify)
        if server and purpose == "up":
            sharing.announce(core.home, Announcement(address=server.address, ui_url=ui_url, app=app), stack)
        address = temporal.service_client.config.target_host
        yield Running(Client(swarm, temporal, catalog, ui_url), temporal, address, server, has_worker)


async def bind(swarm: Swarm, *, abandon_runs: bool, take_over: bool, notify: Notify) -> Move:
    """The work of `pinfold bind`: binds the swarm to the Temporal that `start` would use."""
    core = core_of(swarm)
    await asyncio.to_thread(lambda: core.operator)  # A worker's machine has no operator's key, and may not do this.
    async with AsyncExitStack() as stack:
        config, server, _ = await _find_server(core, stack, "run", None, notify)
        temporal = await connection.connect_unchecked(core, config)
        embedded = _embedded_place(core.home) if server else None
        return await rebind(core, temporal, abandon_runs=abandon_runs, take_over=take_over, embedded=embedded)


async def _find_server(
    core: Core, stack: AsyncExitStack, purpose: Purpose, port: int | None, notify: Notify
) -> tuple[dict[str, Any], EmbeddedServer | None, Announcement | None]:
    """The settings to connect with, then the server if this started it, or else the `up` whose server it shares."""
    if purpose == "worker" or connection.configured_cluster():
        return await connection.existing_server(core), None, None
    if joined := await sharing.join_or_host(core.home, stack, notify):
        return {"target_host": joined.address}, None, joined
    starting = embedded_server(core.home / "temporal", port=port, ui=purpose == "up", notify=notify)
    server = await stack.enter_async_context(starting)
    return {"target_host": server.address}, server, None


def _embedded_place(home: Path) -> str:
    return f"the embedded server of {str(home)!r} on {socket.gethostname()}"


async def _start_workers(
    core: Core, temporal: TemporalClient, catalog: Catalog | None, stack: AsyncExitStack, notify: Notify
) -> None:
    await stack.enter_async_context(enforcing(core, temporal, Wakeups(core, temporal)))
    if catalog:
        await stack.enter_async_context(serving(core, temporal, catalog, notify))
    await stack.enter_async_context(while_bound(core, temporal))
