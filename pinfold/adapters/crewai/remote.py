"""Tools for a crew that runs natively, and has joined a host."""

from typing import TYPE_CHECKING, Unpack

from crewai.tools import BaseTool, tool

from pinfold.remote.tools import ToolOptions, blocking, tool_functions

if TYPE_CHECKING:
    from pinfold.remote.remote import Remote


def remote_tools(remote: "Remote", **options: Unpack[ToolOptions]) -> list[BaseTool]:
    """`send_message`, `ask_agent` and `read_messages`, for `Agent(tools=...)`."""
    tools: list[BaseTool] = [tool(blocking(function)) for function in tool_functions(remote, options)]
    for each in tools:
        each.cache_function = _never
    return tools


def _never(*_: object) -> bool:
    """A crew's cache would give the same mail again, and call a message sent that was not."""
    return False
