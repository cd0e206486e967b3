"""MCP tools that the app's own code has listed, with LangChain's or CrewAI's client, and given to its agents.

They are known by the module of their class or function, so that none of those clients is imported.
"""

from collections.abc import Callable, Iterable
from typing import Any

from pinfold.app.tools import Tool
from pinfold.model.errors import Invalid
from pinfold.model.pins import Definition, Listing

_RETRYING = ("crewai.tools.mcp_native_tool", "crewai.tools.mcp_tool_wrapper")
_CLIENTS = (
    *_RETRYING,
    "crewai_tools.adapters.mcp_adapter",
    "mcpadapt.crewai_adapter",
    "langchain.mcp.tools",
    "langchain_mcp_adapters.tools",
)


def listings_in(tools: Iterable[Tool]) -> list[Listing]:
    """One for each client, since a tool does not say which server it came from."""
    found: dict[str, dict[str, Definition]] = {}
    for tool in tools:
        if client := _client_of(tool.source):
            source: Any = tool.source
            listed = {"name": tool.name, "description": source.description, "inputSchema": tool.schema}
            found.setdefault(client, {})[tool.name] = Definition.listed(listed)
    return [Listing(f"behind {client}", listed, can_withhold=False) for client, listed in found.items()]


def refuse_own_retries(tools: Iterable[Tool], may_repeat: Callable[[Tool], bool]) -> None:
    """Raises `Invalid` for a tool with effects whose client would send a call again, unseen by the gate."""
    for tool in tools:
        if _client_of(tool.source) in _RETRYING and not may_repeat(tool):
            raise Invalid(
                f"{tool.name} is an {type(tool.source).__name__}, which repeats a call that has timed out",
                "Declare it `read_only=True` or `idempotent=True` if it is. "
                "Otherwise take it from `crewai_tools.MCPServerAdapter`, or call the server in a tool of your own.",
            )


def _client_of(source: object) -> str | None:
    modules = (
        getattr(each, "__module__", None) for each in (*type(source).__mro__, getattr(source, "coroutine", None))
    )
    return next((module for module in modules if module in _CLIENTS), None)
