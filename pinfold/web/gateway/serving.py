"""Starts the gateway."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from fastapi import FastAPI

from pinfold.app.app import App
from pinfold.app.catalog import Catalog
from pinfold.swarm.core import Core
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.web.gateway import problems
from pinfold.web.gateway.desk import Desk
from pinfold.web.gateway.door import OPENAPI, Door
from pinfold.web.gateway.routes import router
from pinfold.web.server import NO_TELEMETRY, Address, listening
from pinfold.worker.ports import LOOPBACK


@dataclass(frozen=True)
class Gateway:
    url: str


@asynccontextmanager
async def serve(
    swarm: Swarm,
    app: App | None = None,
    *,
    host: str = LOOPBACK,
    port: int = 0,
    certificate: str | Path | None = None,
    key: str | Path | None = None,
) -> AsyncIterator[Gateway]:
    """Lets invited agents reach the swarm over HTTP, or HTTPS with a `certificate`. Port 0 is any that is free.

    `app` supplies the facts that rules read; without it a request that needs one is denied.
    """
    address = Address(host, port, Path(certificate) if certificate else None, Path(key) if key else None)
    catalog = app.catalog() if app else None
    async with (
        catalog.resources.opened() if catalog else nullcontext(),
        gateway_at(address, core_of(swarm), catalog) as url,
    ):
        yield Gateway(url)


@asynccontextmanager
async def gateway_at(address: Address, core: Core, catalog: Catalog | None) -> AsyncIterator[str]:
    await asyncio.to_thread(core.with_log_key, lambda _: None)  # Without that key it could answer nothing.
    desk = Desk(core, catalog)
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(listening(application(desk), address))
        stack.callback(setattr, desk.inboxes, "closing", True)
        yield url


def application(desk: Desk) -> FastAPI:
    api = FastAPI(
        title="Pinfold gateway",
        version="1",
        summary="How an agent on another party's machine takes part in a swarm.",
        openapi_url=OPENAPI,
        # FastAPI's own pages load their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys(problems.HANDLED, problems.handle),
        **NO_TELEMETRY,
    )
    api.state.desk = desk
    api.include_router(router)
    api.add_middleware(Door, core=desk.core)
    return api
