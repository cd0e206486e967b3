"""Tools for a graph that runs natively, and has joined a host."""

from typing import TYPE_CHECKING, Unpack

from langchain_core.tools import BaseTool, StructuredTool

from pinfold.remote.tools import ToolOptions, blocking, tool_functions

if TYPE_CHECKING:
    from pinfold.remote.remote import Remote


def remote_tools(remote: "Remote", **options: Unpack[ToolOptions]) -> list[BaseTool]:
    """`send_message`, `ask_agent` and `read_messages`, for a `ToolNode` or a prebuilt agent."""
    return [StructuredTool.from_function(blocking(function), function) for function in tool_functions(remote, options)]
