"""The adapter itself: what an app's OpenAI agents add to a worker, and how one is run."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

from agents import Agent, AgentsException, FunctionTool, ModelBehaviorError, RunConfig, Runner
from agents.mcp import MCPServer

from pinfold.adapters.openai_agents import graph, hosted, results, tools, tracing
from pinfold.adapters.openai_agents.context_types import context_type
from pinfold.adapters.openai_agents.continuing import first_of_turn, last_of
from pinfold.adapters.openai_agents.governing import Governor
from pinfold.adapters.openai_agents.mcp_tools import Servers, ServerTool
from pinfold.adapters.openai_agents.models import Models
from pinfold.adapters.openai_agents.runner import install, last_passport, tripwire
from pinfold.adapters.openai_agents.sessions import session_of
from pinfold.adapters.openai_agents.stores import OwnStores
from pinfold.adapters.openai_agents.turns import Turns
from pinfold.app.acting import acting
from pinfold.app.adapter import Adapter, Finished
from pinfold.app.catalog import Catalog
from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.errors import GuardrailTripped, Invalid, RunFailed
from pinfold.model.pins import Definition, Listing
from pinfold.swarm.in_run import InRun


class OpenAIAgentsAdapter(Adapter):
    framework = "openai-agents"

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        super().__init__(members, helpers, passports, model)
        for helper in helpers:
            self.name_of(helper)
        self._agents = graph.reachable([*members.values(), *helpers])
        self._passport_of = {agent.name: name for name, agent in members.items()}
        if namesake := min(self._agents.keys() & set(passports) - self._passport_of.keys(), default=None):
            raise Invalid(f"two different agents are named {namesake!r}", "Rename one.")
        self.tools = [self.tool_of(tool) for agent in self._agents.values() for tool in agent.tools]
        self._servers = Servers(self._agents.values())
        self._models, self._stores = Models(model), OwnStores()

    @staticmethod
    def name_of(agent: Any) -> str:
        if not isinstance(agent, Agent):
            raise Invalid(f"a {type(agent).__name__} cannot be an agent", "Give an `Agent`.")
        return agent.name

    @staticmethod
    def tool_of(source: Any) -> Tool:
        if isinstance(source, FunctionTool):
            return tools.function_tool_of(source)
        if isinstance(source, ServerTool):
            return source.declare()
        if hosted.is_hosted(source):
            return hosted.hosted_tool(source)
        if isinstance(source, MCPServer):
            raise Invalid("an MCP server is not one tool", 'Declare each with `app.action(server, "NAME", ...)`.')
        raise Invalid(f"a {type(source).__name__} is not a function tool", "Wrap the work in @function_tool.")

    @staticmethod
    def part_of(source: Any, name: str) -> Any:
        return ServerTool.of(source, name) if isinstance(source, MCPServer) else Adapter.part_of(source, name)

    def context_type(self, name: str) -> type[Any] | None:
        return context_type(graph.reachable([self.members[name]]).values())

    def has_own_history(self, name: str, catalog: Catalog) -> bool:
        return catalog.sessions is not None

    def listings(self) -> list[Listing]:
        return self._servers.listings()

    def remote_tools(self, pinned: Mapping[str, Definition]) -> list[Tool]:
        return self._servers.load(pinned)

    async def run(self, name: str, input: Any) -> Finished:
        now = cast(InRun, acting())
        # A list is a conversation, roles and all. Only the run's caller may supply one, never an envelope's sender.
        if not (isinstance(input, str) or (isinstance(input, list) and now.caller.message is None)):
            input = json.dumps(input, ensure_ascii=False)
        trace_id = tracing.trace_id_of(now.caller.run)
        config = RunConfig(workflow_name=name, trace_id=trace_id, model_provider=self._models.provider)
        try:
            async with session_of(now, self._stores, input) as session:
                first, its_turn = await first_of_turn(now, self.members[name], self._agents, self._passport_of)
                with its_turn.entered():
                    result = await Runner.run(
                        first,
                        input,
                        context=now.caller.context,
                        max_turns=now.settings.max_turns,
                        run_config=config,
                        session=session,
                    )
        except ModelBehaviorError as error:
            raise RunFailed(f"a model in the run of {name} gave no usable answer: {error.message}") from error
        except AgentsException as error:
            if tripped := tripwire(error):
                raise GuardrailTripped("the guardrail {} refused the {}".format(*tripped)) from error
            raise
        return results.finished(result, trace_id, last_of(result.last_agent, last_passport(result)))

    def restore(self, name: str, finished: Finished) -> Any:
        return results.restore(self._agents, finished)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self._models, self._stores = Models(self.model), OwnStores()
        self._models.prepare_for(self._agents.values())
        install(_governor_for)
        async with self._servers.in_use():
            yield

    def governor(self, turns: Turns, config: RunConfig | None) -> Governor:
        config = config or RunConfig(model_provider=self._models.provider)
        return Governor(self._passport_of, self._models, self._servers, config, turns)


def _governor_for(turns: Turns, config: RunConfig | None) -> Governor:
    catalog = turns.acting.catalog
    for adapter in catalog.adapters if catalog else ():
        if isinstance(adapter, OpenAIAgentsAdapter):
            return adapter.governor(turns, config)
    raise Invalid("an OpenAI agent can be started only in a run of an app that lists one", "Use `App(helpers=...)`.")
