"""Watches the HTTP request that carries an MCP call, to tell whether it reached the server.

The `mcp` package does not say. It reports a refused connection and a 504 alike as a closed connection, or over SSE only
logs them. It also ends the whole connection, and with it the other calls that are under way.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agents.mcp import MCPServerSse, MCPServerStreamableHttp
from agents.mcp.server import _create_default_streamable_http_client

from pinfold.adapters.openai_agents.mcp_versions import HTTPX, NOTICES_BROKEN_STREAM, WAITS_AFTER_202
from pinfold.model.outcomes import NoEffect, OutcomeUnknown

_TIMEOUT_STATUSES = (408, 499)
_REDIRECTS_OF_THE_SAME_REQUEST = (307, 308)
_ANSWER_TYPES = ("application/json", "text/event-stream")


@dataclass(eq=False)
class Call:
    """One that is under way."""

    tool: str
    arguments: dict[str, Any]
    deadline: float
    request_id: object = None
    """Its JSON-RPC id, once its HTTP request has been seen."""
    failure: asyncio.Future[Exception] = field(default_factory=asyncio.Future)
    """Gets a `NoEffect` or an `OutcomeUnknown` when HTTP shows that no answer will come."""

    def fail(self, error: Exception) -> None:
        if not self.failure.done():
            self.failure.set_result(error)


class Watcher:
    def __init__(self, server: MCPServerSse | MCPServerStreamableHttp, calls: Collection[Call]) -> None:
        """Changes `server`, which must be Pinfold's own copy, and not connected yet."""
        self._calls = calls
        self._answers_in_response = isinstance(server, MCPServerStreamableHttp)
        self._waiting: set[asyncio.Task[None]] = set()
        make_client = server.params.get("httpx_client_factory") or _create_default_streamable_http_client

        def watched_client(*args: Any, **options: Any) -> Any:
            client: Any = make_client(*args, **options)
            client.send = partial(self._send, client.send)
            return client

        server.params = server.params.copy()
        server.params["httpx_client_factory"] = watched_client

    async def _send(self, send: Callable[..., Awaitable[Any]], request: Any, **options: Any) -> Any:
        if (call := self._call_in(request)) is None:
            return await send(request, **options)
        # Only an error's class is passed on, since its text may quote a URL or header with a secret in it.
        try:
            response = await send(request, **options)
        except (HTTPX.ConnectError, HTTPX.ConnectTimeout, HTTPX.PoolTimeout) as error:
            call.fail(NoEffect(f"the MCP server could not be reached ({type(error).__name__})"))
        except Exception as error:
            call.fail(OutcomeUnknown(f"the request to the MCP server failed ({type(error).__name__})"))
        else:
            if self._may_bring_answer(response):
                if self._answers_in_response and response.status_code == 200 and not NOTICES_BROKEN_STREAM:
                    self._waiting.add(task := asyncio.create_task(_fail_after(asyncio.current_task(), call)))
                    task.add_done_callback(self._waiting.discard)
                return response
            call.fail(await _failure_in(response))
        return HTTPX.Response(202, request=request)  # So that the library keeps the connection.

    def _call_in(self, request: Any) -> Call | None:
        """None for any other request, and where two equal calls leave it open whose this one is."""
        with suppress(ValueError, LookupError, TypeError):
            message = json.loads(request.content)
            if message["method"] == "tools/call":
                sent = message["params"]["name"], message["params"].get("arguments") or {}
                equal = [call for call in self._calls if (call.tool, call.arguments) == sent]
                found = [call for call in equal if call.request_id == message["id"]]
                (call,) = found or [call for call in equal if call.request_id is None]
                call.request_id = message["id"]
                return call
        return None

    def _may_bring_answer(self, response: Any) -> bool:
        if not response.is_success:
            return response.status_code in _REDIRECTS_OF_THE_SAME_REQUEST
        if not self._answers_in_response:
            return True
        if response.status_code == 202:
            return WAITS_AFTER_202
        return bool(response.headers.get("content-type", "").lower().startswith(_ANSWER_TYPES))


async def _failure_in(response: Any) -> Exception:
    """A 4xx refuses the request. Any 5xx may come after the effect, also a proxy's 503 for a server that hung up."""
    status, reason = response.status_code, ""
    with suppress(Exception):
        if response.headers.get("content-type", "").lower().startswith("application/json"):
            reason = f": {json.loads(await response.aread())['error']['message']}"
    with suppress(Exception):
        await response.aclose()
    if response.is_client_error and status not in _TIMEOUT_STATUSES:
        return NoEffect(f"the MCP server refused the call with HTTP {status}{reason}")
    return OutcomeUnknown(f"the MCP server gave HTTP {status}, and no answer{reason}")


async def _fail_after(reader: asyncio.Task[Any] | None, call: Call) -> None:
    """The library reads each response, and resumes it if it can, in one task. After that no answer can come."""
    assert reader is not None
    await asyncio.wait([reader])
    # One that did come is still on its way to the caller. Many short waits, since a stalled process would use up one.
    for _ in range(20):
        if (await asyncio.wait([call.failure], timeout=0.05))[0]:
            return
    call.fail(OutcomeUnknown("the MCP server's response ended without an answer"))
