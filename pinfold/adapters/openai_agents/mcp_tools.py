"""The tools of MCP servers, as function tools: offered as they were pinned, and checked again before each call."""

import asyncio
import copy
import json
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn, cast

from agents import Agent, AgentsException, FunctionTool, RunContextWrapper
from agents.mcp import MCPServer, MCPUtil
from agents.tool import resolve_function_tool_failure_error_function
from agents.tool_context import ToolContext

from pinfold.adapters.openai_agents.mcp_connection import PATIENCE_SECONDS, Connection, Listed, in_background
from pinfold.adapters.openai_agents.mcp_versions import as_json, is_error_result
from pinfold.adapters.openai_agents.tools import answering, checked_arguments, tool_context
from pinfold.app.acting import acting
from pinfold.app.tools import BoundCall, Tool
from pinfold.app.verbs import chosen_capability
from pinfold.model.errors import Invalid, ToolFailed, error_text, nearest
from pinfold.model.outcomes import NoEffect, OutcomeUnknown, ResultLost
from pinfold.model.pins import Definition, Listing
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
        raise Invalid(f"{self.name} has not been accepted, or no agent of the app lists its MCP server")


class Servers:
    """Those of one app. Its runs share one connection to each."""

    def __init__(self, agents: Iterable[Agent[Any]]) -> None:
        self._agents = [agent for agent in agents if agent.mcp_servers]
        self._servers = {id(server): server for agent in self._agents for server in agent.mcp_servers}
        self._connections = {key: Connection(server) for key, server in self._servers.items()}
        self._offered: dict[str, list[tuple[FunctionTool, Tool]]] = {}

    @cached_property
    def _listed(self) -> dict[int, list[Any]]:
        """Asks every server for its tools, and hangs up."""
        return in_background(self._list()).result() if self._servers else {}

    def listings(self) -> list[Listing]:
        """Raises `Invalid` if a server does not list its tools, or lacks one that the app declares."""
        tools: dict[int, dict[str, Definition]] = {key: {} for key in self._servers}
        for agent in self._agents:
            for server, listed, function in _as_functions(agent, self._listed):
                tools[id(server)][function.name] = Definition.listed(as_json(listed))
        for key, server in self._servers.items():
            for name, each in _tools_of(server).items():
                if each.declared and name not in tools[key]:
                    raise Invalid(
                        f"the MCP server {server._error_name} has no tool {name!r}", nearest(name, tools[key])
                    )
        return [Listing(server._error_name, tools[key]) for key, server in self._servers.items()]

    def load(self, pinned: Mapping[str, Definition]) -> list[Tool]:
        """Offers each listed tool that is in `pinned`, as it is there."""
        for agent in self._agents:
            shown: dict[int, list[Any]] = {id(server): [] for server in agent.mcp_servers}
            for server, listed, function in _as_functions(agent, self._listed):
                # The others stay for now, since the SDK's name for a tool can depend on its neighbours.
                pin = pinned.get(function.name)
                shown[id(server)].append(_as_pinned(listed, pin) if pin else listed)
            self._offered[agent.name] = [
                self._offer(agent, server, listed, function, pinned[function.name])
                for server, listed, function in _as_functions(agent, shown)
                if function.name in pinned
            ]
        self._check_shared()
        return [tool for offered in self._offered.values() for _, tool in offered]

    def offered_by(self, agent: Agent[Any]) -> list[tuple[FunctionTool, Tool]]:
        if not agent.mcp_servers:
            return []
        # An agent that a body has cloned has the tools of the one that it was cloned from.
        alike = [
            each
            for each in self._agents
            if (each.mcp_servers, each.mcp_config) == (agent.mcp_servers, agent.mcp_config)
        ]
        if not alike:
            raise Invalid(
                f"the MCP servers of {agent.name} are not the app's, so their tools are not pinned",
                "List the agent in `App(helpers=...)`.",
            )
        return self._offered[next((each for each in alike if each.name == agent.name), alike[0]).name]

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

    async def _list(self) -> dict[int, list[Any]]:
        answers = await asyncio.gather(*map(_listing, self._servers.values()), return_exceptions=True)
        listings = {}
        for key, answer in zip(self._servers, answers, strict=True):
            if isinstance(answer, BaseException):
                raise answer
            listings[key] = answer
        return listings

    def _offer(
        self, agent: Agent[Any], server: Any, listed: Any, function: FunctionTool, pin: Definition
    ) -> tuple[FunctionTool, Tool]:
        if callable(getattr(server, "tool_filter", None)):

            async def passes_filter(context: RunContextWrapper[Any], asking: Any) -> bool:
                return bool(await server._apply_dynamic_tool_filter([listed], context, asking))

            function.is_enabled = passes_filter

        schema = pin.signature()

        def validate(text: str) -> BoundCall:
            arguments = checked_arguments(schema, text)
            call = _Call(self._connections[id(server)], server, listed, pin, function, json.dumps(arguments))
            return BoundCall(arguments, call.run)

        source = ServerTool.of(server, function.name)
        return function, Tool(
            function.name,
            source,
            schema,
            validate,
            chosen_capability(source, server),
            read_only=pin.hint("readOnlyHint"),
            idempotent=pin.hint("idempotentHint"),
        )


@dataclass
class _Call:
    connection: Connection
    server: MCPServer
    listed: Any
    pin: Definition
    function: FunctionTool
    arguments: str
    unknown: OutcomeUnknown | None = None
    has_returned: bool = False
    failure: str | None = None

    async def run(self) -> Any:
        context = tool_context(self.function, self.arguments)
        cause = None
        try:
            async with self.connection.in_use():
                answer = await answering(self.function, context, partial(self._invoke, context))
        except ToolFailed as failed:
            # `_invoke` has raised all doubt as such. A timeout in this error's chain is the listing's, or a callback's.
            self.failure, cause = failed.message, NoEffect(f"{self.function.name} failed")
            cause.__cause__ = failed.__cause__
        if self.failure is not None:
            raise ToolFailed(self.failure) from cause
        return answer

    async def _invoke(self, context: ToolContext[Any]) -> Any:
        deadline = cast(Direct, acting()).replies_until
        try:
            now = await asyncio.wait_for(asyncio.shield(self.connection.list_tools()), deadline - time.monotonic())
        except TimeoutError:
            self.failure = f"{self.function.name} was not called: its MCP server did not answer in time."
            return None
        namesakes = [Definition.listed(as_json(tool)) for tool in now.tools if tool.name == self.listed.name]
        if not (namesakes and all(map(self.pin.covers, namesakes))):
            raise deny(
                DenyReason.UNKNOWN_TOOL,
                f"{self.function.name} was not called: its MCP server has changed or withdrawn it. "
                "The operator must run `pinfold apply`, accept the change that it shows, and restart the workers.",
            ).error()
        front = copy.copy(self.server)
        front.call_tool = partial(self._call_tool, now, deadline)  # type: ignore[method-assign]
        try:
            meta = MCPUtil._extract_static_meta(self.listed)
            return await MCPUtil.invoke_mcp_tool(front, self.listed, context, self.arguments, meta=meta)
        except Exception as error:
            if self.unknown:
                raise self.unknown from self.unknown.__cause__
            if self.has_returned:
                raise ResultLost(error_text(error)) from error
            raise

    async def _call_tool(
        self, now: Listed, deadline: float, tool: str, arguments: dict[str, Any] | None, **meta: Any
    ) -> Any:
        try:
            result = await now.call(tool, arguments, deadline, **meta)
        except OutcomeUnknown as unknown:
            self.unknown = unknown  # The SDK wraps it in an error of its own.
            raise
        except asyncio.CancelledError:
            self.unknown = OutcomeUnknown(f"the call of {tool} was cancelled")
            raise
        if is_error_result(result):  # The SDK passes this on as any other answer, but the receipt must tell.
            self.failure = "\n".join(part.text for part in result.content if part.type == "text")
        self.has_returned = self.failure is None
        return result


async def _listing(server: MCPServer) -> list[Any]:
    connection = Connection(server)
    try:
        async with connection.in_use():
            return (await asyncio.wait_for(connection.list_tools(), PATIENCE_SECONDS)).tools
    except Exception as error:
        raise Invalid(
            f"the MCP server {server._error_name} did not list its tools: {error_text(error)}",
            "They are recorded when the app loads, so the server must be reachable from here.",
        ) from None


def _as_functions(agent: Agent[Any], listings: dict[int, list[Any]]) -> list[tuple[MCPServer, Any, FunctionTool]]:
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
        functions: list[Any] = in_background(asking.get_mcp_tools(RunContextWrapper(None))).result()
    except AgentsException as error:
        raise Invalid(f"the MCP servers of {agent.name} cannot be used: {error}") from None
    listed = [(server, tool) for server in agent.mcp_servers for tool in listings[id(server)]]
    return [(server, tool, function) for (server, tool), function in zip(listed, functions, strict=True)]


def _as_pinned(listed: Any, pin: Definition) -> Any:
    """The listed tool, with nothing that a model would see but what was accepted."""
    now, accepted = as_json(listed), pin.to_json()
    if pin.annotations is None:
        # A `tool_filter` or `require_approval` may still read the hints. The title would stand in for a description.
        accepted["annotations"] = now["annotations"] and {**now["annotations"], "title": None}
    elif pin.covers(Definition.listed(now)):
        return listed
    return type(listed).model_validate({**now, "title": None, "description": None, **accepted, "name": listed.name})


def _tools_of(server: MCPServer) -> dict[str, ServerTool]:
    tools: dict[str, ServerTool] = vars(server).setdefault("__pinfold_tools__", {})
    return tools
