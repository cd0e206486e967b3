"""Pinfold's own connection to an MCP server. The user's object only says how to reach it, and is never connected."""

import asyncio
import copy
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from agents.mcp import MCPServer, MCPServerSse, MCPServerStdio, MCPServerStreamableHttp
from agents.mcp.server import _MCPServerWithClientSession

from pinfold.adapters.openai_agents.mcp_http import Call, Watcher
from pinfold.adapters.openai_agents.mcp_versions import is_servers_answer
from pinfold.model.errors import error_text
from pinfold.model.outcomes import NoEffect, OutcomeUnknown

T = TypeVar("T")
PATIENCE_SECONDS = 60
SILENT_SECONDS = 10
"""A server that has nothing to do, and does not list its tools in this time, is replaced."""
_STARTING = threading.Lock()


@dataclass(frozen=True)
class Listed:
    """A server's tools, and the session that listed them. Another session might reach a server with other tools."""

    tools: list[Any]
    _session: "_Session"

    async def call(self, tool: str, arguments: dict[str, Any] | None, deadline: float, **meta: Any) -> Any:
        """Sends the call at most once, and not after `deadline`.

        Raises `NoEffect` if it was not sent or was refused unread, the server's own JSON-RPC error if it answered with
        one, and otherwise `OutcomeUnknown`.
        """
        return await asyncio.wrap_future(in_background(self._session.call(tool, arguments, deadline, **meta)))


class Connection:
    """Opened when first needed, and again after it broke. It serves callers on any thread or event loop."""

    def __init__(self, server: MCPServer) -> None:
        self._server = server
        self._session: _Session | None = None
        self._users: set[object] = set()

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """The last to leave hangs up, so a worker that stops does not cut off a call."""
        self._users.add(user := object())
        try:
            yield
        finally:
            self._users.discard(user)
            if not self._users:
                await self._close()

    async def list_tools(self) -> Listed:
        """As the server lists them now."""
        return await asyncio.wrap_future(in_background(self._list_tools()))

    async def _close(self) -> None:
        session, self._session = self._session, None
        if session:
            await asyncio.wrap_future(in_background(session.close()))

    async def _list_tools(self) -> Listed:
        if session := self._session:
            with suppress(Exception):
                return Listed(await session.tools(SILENT_SECONDS), session)
            if self._session is session:  # Otherwise another caller has found it broken first.
                await self._close()
        session = self._session = self._session or _Session(_unconnected(self._server))
        return Listed(await session.tools(PATIENCE_SECONDS), session)


class _Session:
    """One task holds it from start to end, since the MCP library's scopes cannot pass between tasks."""

    def __init__(self, server: MCPServer) -> None:
        self._server = server
        self._connected, self._closing = asyncio.Event(), asyncio.Event()
        self._fault = "the connection was closed"
        self._calls: set[Call] = set()
        if isinstance(server, MCPServerSse | MCPServerStreamableHttp):
            Watcher(server, self._calls)
        # It serves every run, so it must not act as the one that happened to open it.
        self._holder = asyncio.create_task(self._hold(), context=Context())

    async def call(self, tool: str, arguments: dict[str, Any] | None, deadline: float, **meta: Any) -> Any:
        if self._closing.is_set() or self._holder.done():
            raise NoEffect(f"{tool} was not called: {self._fault}")
        # Begun after its timeout, the call could take effect when the operator has already said that it did not.
        if time.monotonic() > deadline:
            raise NoEffect(f"{tool} was not called: its time was up")
        self._calls.add(call := Call(tool, arguments or {}, deadline))
        try:
            return await self._ask(lambda server: server.call_tool(tool, arguments, **meta), call.failure)
        except Exception as error:
            if call.failure.done():
                raise call.failure.result() from None
            if is_servers_answer(error, call.request_id is not None or isinstance(self._server, MCPServerStdio)):
                raise
            raise OutcomeUnknown(error_text(error)) from error
        finally:
            self._calls.remove(call)
            call.failure.cancel()

    async def tools(self, patience: float) -> list[Any]:
        """Many servers do one thing at a time, so silence counts only while no call has the right to take longer."""
        listing = asyncio.create_task(self._ask(lambda server: server.list_tools()))
        try:
            while True:
                was_busy = self._is_busy()
                if (await asyncio.wait([listing], timeout=patience))[0]:
                    return listing.result()
                if not (was_busy or self._is_busy()):
                    raise TimeoutError("the server does not answer")
        finally:
            listing.cancel()

    def _is_busy(self) -> bool:
        return not self._connected.is_set() or any(call.deadline > time.monotonic() for call in self._calls)

    async def _ask(self, request: Callable[[MCPServer], Awaitable[T]], *ends: asyncio.Future[Any]) -> T:
        """Raises `ConnectionError` if the connection or one of `ends` is over first."""

        async def once_connected() -> T:
            await self._connected.wait()
            return await request(self._server)

        asking = asyncio.create_task(once_connected())
        try:
            await asyncio.wait([asking, self._holder, *ends], return_when=asyncio.FIRST_COMPLETED)
            if not asking.done() or asking.cancelled():
                raise ConnectionError(self._fault)
            return asking.result()
        finally:
            asking.cancel()

    async def close(self) -> None:
        self._closing.set()
        if not self._connected.is_set():
            self._holder.cancel()
        await asyncio.wait([self._holder])

    async def _hold(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._server.connect()  # type: ignore[no-untyped-call]
            self._connected.set()
            await self._closing.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self._fault = error_text(error)
        finally:
            with suppress(Exception):
                await self._server.cleanup()  # type: ignore[no-untyped-call]


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """A connection belongs to one event loop, but apps are loaded, and tools called, from many."""
    with _STARTING:
        return asyncio.run_coroutine_threadsafe(work, _loop())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="pinfold-mcp", daemon=True).start()
    return loop


def _unconnected(server: MCPServer) -> MCPServer:
    own = copy.copy(server)
    if isinstance(own, _MCPServerWithClientSession):
        own.session, own.exit_stack = None, AsyncExitStack()
        own._cleanup_lock, own._request_lock = asyncio.Lock(), asyncio.Lock()
        own.cache_tools_list = False
        own._serialize_session_requests = False  # Or one call that is never answered would hold up every run.
        # The SDK would repeat a call, or give it up as failed, when it may have taken effect. That is for the gate.
        own.max_retry_attempts, own.client_session_timeout_seconds = 0, None
        if callable(own.tool_filter):
            own.tool_filter = None  # It is applied in each run, which has the context that it needs.
    return own
