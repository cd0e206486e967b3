"""Finds the agents that an app can reach, and refuses what could not be governed."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from agents import Agent, AgentOutputSchema, AgentOutputSchemaBase, FunctionTool, Handoff, HostedMCPTool, ModelSettings
from agents.mcp import MCPServer
from agents.sandbox import SandboxAgent
from agents.tool import _FailureHandlingFunctionToolInvoker

from pinfold.adapters.openai_agents.hosted import is_hosted
from pinfold.app.provider_tools import provider_tool
from pinfold.model.errors import Invalid


def reachable(roots: Iterable[Agent[Any]]) -> dict[str, Agent[Any]]:
    found: dict[str, Agent[Any]] = {}
    waiting = list(roots)
    while waiting:
        agent = waiting.pop()
        if agent.name in found:
            if found[agent.name] is not agent:
                raise Invalid(f"two different agents are named {agent.name!r}", "Rename one.")
            continue
        check_governable(agent)
        found[agent.name] = agent
        waiting += filter(None, [*map(handoff_target, agent.handoffs), *map(sub_agent, agent.tools)])
    return found


def check_governable(agent: Agent[Any]) -> None:
    def refuse(what: str, advice: str) -> Invalid:
        return Invalid(f"the agent {agent.name} {what}, which Pinfold cannot govern", advice)

    if isinstance(agent, SandboxAgent):
        raise refuse("is a SandboxAgent", "Use an Agent with function tools.")
    if not all(isinstance(server, MCPServer) for server in agent.mcp_servers):
        raise refuse("has something among its mcp_servers that is no MCPServer", "Give the server itself.")
    if isinstance(agent.output_type, AgentOutputSchemaBase) and not isinstance(agent.output_type, AgentOutputSchema):
        raise refuse("has an output schema of its own class", "Give a type, or an `AgentOutputSchema`.")
    if any(getattr(type(agent), each) is not getattr(Agent, each) for each in ("get_all_tools", "get_mcp_tools")):
        raise refuse("finds its tools by a method of its own", "List them in `tools`, and use `is_enabled`.")
    check_no_tools(agent.model_settings, f"the agent {agent.name}")
    if agent.prompt:
        raise refuse("uses a stored prompt that may bring tools of its own", "Give its text as `instructions`.")
    for tool in agent.tools:
        if is_hosted(tool):
            continue
        if isinstance(tool, HostedMCPTool):
            # Its calls act on the world unjudged, and a model call that is tried again would repeat them.
            raise refuse("has its provider call an MCP server", "List an `MCPServerStreamableHttp` in `mcp_servers`.")
        if not isinstance(tool, FunctionTool):
            name = getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__)
            raise refuse(f"has the {type(tool).__name__} {name}", "Wrap the work in @function_tool.")
        if not (isinstance(tool.needs_approval, bool) or callable(tool.needs_approval)):
            raise refuse(f"sets needs_approval on {tool.name} to {tool.needs_approval!r}", "Give a bool or a function.")
        if sub_agent(tool) and _has_on_stream(tool):
            raise refuse(f"sets on_stream on {tool.name}", "Leave it out, and start the run with `stream=True`.")


def check_no_tools(settings: ModelSettings, owner: str) -> None:
    """Refuses on loading what would be refused on its way out, and any `tools` that would replace the agent's."""
    for extra in (settings.extra_body, settings.extra_args, (settings.extra_args or {}).get("extra_body")):
        if isinstance(extra, Mapping) and (key := "tools" if "tools" in extra else provider_tool(extra)):
            raise Invalid(
                f"{owner} passes {key} in its model settings, which Pinfold cannot govern", "List the tool in `tools`."
            )


def handoff_target(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | None:
    """None for a hand-built `Handoff`, whose target shows only when it is invoked."""
    if isinstance(handoff, Agent):
        return handoff
    target = handoff._agent_ref and handoff._agent_ref()
    return target if isinstance(target, Agent) else None


def sub_agent(tool: object) -> Agent[Any] | None:
    """The agent behind a tool made by `as_tool`."""
    agent = tool._agent_instance if isinstance(tool, FunctionTool) else None
    return agent if isinstance(agent, Agent) else None


def _has_on_stream(tool: FunctionTool) -> bool:
    """The SDK keeps the options of `as_tool` only in a closure. A user's own `on_invoke_tool` hides that."""
    invoker = tool.on_invoke_tool
    if not isinstance(invoker, _FailureHandlingFunctionToolInvoker):
        return False
    return bool(inspect.getclosurevars(invoker._invoke_tool_impl).nonlocals.get("on_stream"))
