"""Finds the agents that an app can reach, and refuses what could not be governed."""

from collections.abc import Iterable
from typing import Any

from agents import Agent, FunctionTool, Handoff
from agents.sandbox import SandboxAgent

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
    if agent.mcp_servers:
        raise refuse("uses an MCP server", "Call the server from a function tool.")
    if agent.prompt:
        raise refuse("uses a stored prompt that may bring tools of its own", "Give its text as `instructions`.")
    for tool in agent.tools:
        if not isinstance(tool, FunctionTool):
            name = getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__)
            raise refuse(f"has the tool {name}, not a function tool", "Wrap the work in @function_tool.")
        if tool.needs_approval is not False:
            raise refuse(f"sets needs_approval on {tool.name}", "Put the condition in the constitution.")


def handoff_target(handoff: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | None:
    """None for a hand-built `Handoff`, whose target shows only when it is invoked."""
    if isinstance(handoff, Agent):
        return handoff
    target = handoff._agent_ref and handoff._agent_ref()
    return target if isinstance(target, Agent) else None


def sub_agent(tool: object) -> Agent[Any] | None:
    """The agent behind a tool made by `as_tool`."""
    agent = getattr(tool, "_agent_instance", None)
    return agent if isinstance(agent, Agent) else None
