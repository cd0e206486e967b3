"""Tools for an agent that runs natively, and has joined a host."""

from typing import TYPE_CHECKING, Unpack

from agents import Tool, function_tool

from pinfold.remote.tools import ToolOptions, tool_functions

if TYPE_CHECKING:
    from pinfold.remote.remote import Remote


def remote_tools(remote: "Remote", **options: Unpack[ToolOptions]) -> list[Tool]:
    """`send_message`, `ask_agent` and `read_messages`, for `Agent(tools=...)`."""
    return [function_tool(function) for function in tool_functions(remote, options)]
