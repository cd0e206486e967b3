"""All that differs between versions 1 and 2 of the `mcp` package."""

from typing import Any

from agents.mcp._compat import MCP_HTTPX, MCP_V2, MCPError, mcp_error_code, result_is_error

HTTPX: Any = MCP_HTTPX
"""Version 1 uses `httpx`, and version 2 `httpx2`."""
NOTICES_BROKEN_STREAM = MCP_V2
"""Version 1 goes on waiting for an answer whose HTTP response has ended, or could not be parsed."""
WAITS_AFTER_202 = not MCP_V2
"""For an answer on another stream. Version 2 reports an invalid request instead."""

# The library raises its own errors in the same class as a server's. A proxy passes these on for the server behind it.
_CONNECTION_CLOSED, _TIMEOUT_IN_1, _TIMEOUT_IN_2, _UNREADABLE = -32000, 408, -32001, -32700
_LOST = (_CONNECTION_CLOSED, _TIMEOUT_IN_1, _TIMEOUT_IN_2, _UNREADABLE)
# Version 2 makes "invalid request" and "internal error" out of an HTTP response that is not MCP's.
_MADE_FROM_HTTP = (-32600, -32603) if MCP_V2 else ()


def is_servers_answer(error: Exception, http_is_ruled_out: bool) -> bool:
    """Whether this is a JSON-RPC error with which the server answered, rather than a report that no answer came."""
    doubtful = _LOST if http_is_ruled_out else (*_LOST, *_MADE_FROM_HTTP)
    return isinstance(error, MCPError) and mcp_error_code(error) not in doubtful


def is_error_result(result: Any) -> bool:
    return bool(result_is_error(result))


def as_json(tool: Any) -> dict[str, Any]:
    """With the protocol's own names, which version 2 spells otherwise in Python."""
    listed: dict[str, Any] = tool.model_dump(by_alias=True)
    return listed
