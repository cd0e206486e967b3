"""The tools of MCP servers, as function tools: listed when the app loads, and checked again before each call."""

import asyncio
import copy
import json
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, cast

from agents import Agent, AgentsException, FunctionTool, RunContextWrapper
from agents.mcp import MCPServer, MCPUtil
from agents.mcp._compat import result_is_error, tool_input_schema
from agents.tool import resolve_function_tool_failure_error_function
from agents.tool_context import ToolContext
from agents.tracing.scope import Scope

from pinfold.adapters.openai_agents.mcp_connection import PATIENCE_SECONDS, Connection, in_background
from pinfold.adapters.openai_agents.tools import answering, checked_arguments, tool_context
from pinfold.app.acting import acting
from pinfold.app.tools import BoundCall, CutOff, Tool
from pinfold.app.verbs import chosen_capability
from pinfold.model.canonical import sha256
from pinfold.model.errors import Invalid, ToolFailed, error_text, nearest
from pinfold.model.verdict import DenyReason, deny
from pinfold.swarm.direct import Direct


@dataclass(eq=False)
class ServerTool:
    """What the app knows one of a server's tools by. It can be declared before the server has been asked."""

    server: MCPServer
    name: str
    declared: bool = False

    @classmethod
    def of(cls, server: MCPServer, name: str) -> "ServerTool":
        return _tools_of(server).setdefault(name, cls(server, name))

    def declare(self) -> Tool:
        """It only carries the app's options. The listed tool takes its place."""
        self.declared = True
        return Tool(self.name, self, {}, self._refuse)

    def _refuse(self, _: str) -> NoReturn:
        raise Invalid(f"no agent of the app lists the MCP server of {self.name}")


class Servers:
    """Those of one app. Its runs share one connection to each."""

    def __init__(self, agents: Iterable[Agent[Any]]) -> None:
        self._agents = [agent for agent in agents if agent.mcp_servers]
        self._servers = {id(server): server for agent in self._agents for server in agent.mcp_servers}
        self._connections = {key: Connection(server) for key, server in self._servers.items()}
        self._offered: dict[str, list[tuple[FunctionTool, Tool]]] = {}

    def load(self) -> list[Tool]:
        """Asks every server for its tools, and hangs up."""
        if self._agents:
            in_background(self._load()).result()
        tools = [tool for offered in self._offered.values() for _, tool in offered]
        self._check_shared()
        for server in self._servers.values():
            names = {tool.name for tool in tools if cast(ServerTool, tool.source).server is server}
            for name, each in _tools_of(server).items():
                if each.declared and name not in names:
                    raise Invalid(f"the MCP server {server._error_name} has no tool {name!r}", nearest(name, names))
        return tools

    def offered_by(self, agent: Agent[Any]) -> list[tuple[FunctionTool, Tool]]:
        if not agent.mcp_servers:
            return []
        if not any(known.name == agent.name and known.mcp_servers == agent.mcp_servers for known in self._agents):
            raise Invalid(
                f"the worker does not know the MCP servers of {agent.name}", "List the agent in `App(helpers=...)`."
            )
        return self._offered[agent.name]

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for connection in self._connections.values():
                await stack.enter_async_context(connection.in_use())
            yield

    def _check_shared(self) -> None:
        """The worker runs a tool by its name alone, whichever agent calls it."""
        first: dict[object, tuple[str, object]] = {}
        for agent, offered in self._offered.items():
            for function, tool in offered:
                wording = resolve_function_tool_failure_error_function(function)
                other, others_wording = first.setdefault(tool.source, (agent, wording))
                if wording != others_wording:
                    raise Invalid(
                        f"{other} and {agent} share the MCP server {cast(ServerTool, tool.source).server._error_name}, "
                        "but not their failure_error_function",
                        "Set it on the server, or give both the same in `mcp_config`.",
                    )

    async def _load(self) -> None:
        answers = await asyncio.gather(*map(_listing, self._servers.values()), return_exceptions=True)
        listings = {}
        for key, answer in zip(self._servers, answers, strict=True):
            if isinstance(answer, BaseException):
                raise answer
            listings[key] = answer
        for agent in self._agents:
            listed = [(server, tool) for server in agent.mcp_servers for tool in listings[id(server)]]
            self._offered[agent.name] = [
                self._offer(agent, server, tool, function)
                for (server, tool), function in zip(listed, await _as_functions(agent, listings), strict=True)
            ]

    def _offer(self, agent: Agent[Any], server: Any, listed: Any, function: Any) -> tuple[FunctionTool, Tool]:
        if callable(getattr(server, "tool_filter", None)):

            async def passes_filter(context: RunContextWrapper[Any], _: Any) -> bool:
                return bool(await server._apply_dynamic_tool_filter([listed], context, agent))

            function.is_enabled = passes_filter

        def validate(text: str) -> BoundCall:
            arguments = checked_arguments(tool_input_schema(listed), text)
            call = _Call(self._connections[id(server)], server, listed, function, json.dumps(arguments))
            return BoundCall(arguments, call.run)

        # The wording steers the model and is not the app's own, so here a change to it makes another signature.
        schema = {**tool_input_schema(listed), "$comment": _digest(listed)}
        source = ServerTool.of(server, function.name)
        return function, Tool(function.name, source, schema, validate, chosen_capability(source, server))


@dataclass
class _Call:
    connection: Connection
    server: MCPServer
    listed: Any
    function: FunctionTool
    arguments: str
    failure: str | None = None

    async def run(self) -> Any:
        context = tool_context(self.function, self.arguments)
        async with self.connection.in_use():
            answer = await answering(self.function, context, partial(self._invoke, context))
        if self.failure is not None:
            raise ToolFailed(self.failure)
        return answer

    async def _invoke(self, context: ToolContext[Any]) -> Any:
        deadline = cast(Direct, acting()).replies_until
        try:
            # Begun after its timeout, the call could take effect when the operator has already said that it did not.
            listed = await asyncio.wait_for(asyncio.shield(self.connection.tools()), deadline - time.monotonic())
        except TimeoutError:
            self.failure = f"{self.function.name} was not called: its MCP server did not answer in time."
            return None
        if _digest(self.listed) not in map(_digest, listed):
            raise deny(
                DenyReason.UNKNOWN_TOOL,
                f"{self.function.name} was not called: its MCP server has changed or withdrawn it. "
                "The operator must run `pinfold apply`, and restart the workers.",
            ).error()
        front = copy.copy(self.server)
        front.call_tool = partial(self._call_tool, deadline)  # type: ignore[method-assign]
        Scope.set_current_span(None)  # The call's span is in the workflow, and the SDK would warn of that.
        try:
            meta = MCPUtil._extract_static_meta(self.listed)
            return await MCPUtil.invoke_mcp_tool(front, self.listed, context, self.arguments, meta=meta)
        except AgentsException as error:
            if isinstance(error.__cause__, CutOff):
                raise error.__cause__ from None
            raise

    async def _call_tool(self, deadline: float, tool: str, arguments: dict[str, Any] | None, **meta: Any) -> Any:
        result = await self.connection.call(tool, arguments, deadline, **meta)
        if result_is_error(result):  # The SDK passes this on as any other answer, but the receipt must tell.
            self.failure = "\n".join(part.text for part in result.content if part.type == "text")
        return result


async def _listing(server: MCPServer) -> list[Any]:
    connection = Connection(server)
    try:
        async with connection.in_use():
            return await asyncio.wait_for(connection.tools(), PATIENCE_SECONDS)
    except Exception as error:
        raise Invalid(
            f"the MCP server {server._error_name} did not list its tools: {error_text(error)}",
            "They are recorded when the app loads, so the server must be reachable from here.",
        ) from None


async def _as_functions(agent: Agent[Any], listings: dict[int, list[Any]]) -> list[Any]:
    """The SDK's own conversion, which follows the agent's `mcp_config`."""

    def front(server: MCPServer) -> MCPServer:
        async def list_tools(*_: Any) -> list[Any]:
            return listings[id(server)]

        answered = copy.copy(server)
        answered.list_tools = list_tools  # type: ignore[method-assign, assignment]
        return answered

    asking = copy.copy(agent)
    asking.mcp_servers, asking.handoffs = list(map(front, agent.mcp_servers)), []
    try:
        return await asking.get_mcp_tools(RunContextWrapper(None))
    except AgentsException as error:
        raise Invalid(f"the MCP servers of {agent.name} cannot be used: {error}") from None


def _tools_of(server: MCPServer) -> dict[str, ServerTool]:
    tools: dict[str, ServerTool] = vars(server).setdefault("__pinfold_tools__", {})
    return tools


def _digest(listed: Any) -> str:
    shown = [listed.name, listed.title, listed.description, tool_input_schema(listed)]
    return sha256(json.dumps(shown, sort_keys=True).encode())
