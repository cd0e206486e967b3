"""The adapter itself: what an app's OpenAI agents add to a worker, and how one is run."""

import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

from agents import Agent, AgentsException, FunctionTool, ModelBehaviorError, RunConfig, Runner
from agents.mcp import MCPServer
from temporalio.common import RetryPolicy
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
from temporalio.openai_agents._model_parameters import ModelSummaryProvider

from pinfold.adapters.openai_agents import graph, hosted, results, tools, tracing
from pinfold.adapters.openai_agents.context_types import context_type
from pinfold.adapters.openai_agents.continuing import first_of_turn, last_of
from pinfold.adapters.openai_agents.converter import ModelConverter
from pinfold.adapters.openai_agents.eviction import EvictingRunner
from pinfold.adapters.openai_agents.governing import Governor
from pinfold.adapters.openai_agents.guardrails import GuardrailActivities
from pinfold.adapters.openai_agents.mcp_tools import Servers, ServerTool
from pinfold.adapters.openai_agents.models import Models
from pinfold.adapters.openai_agents.providers import MODEL_ACTIVITY
from pinfold.adapters.openai_agents.runner import Installation, last_passport, tripwire
from pinfold.adapters.openai_agents.sessions import SessionActivities, session_of
from pinfold.app.acting import Acting, acting
from pinfold.app.adapter import Adapter, Finished, Host, WorkerParts
from pinfold.app.catalog import Catalog
from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.errors import GuardrailTripped, Invalid, RunFailed
from pinfold.model.pins import Definition, Listing
from pinfold.workflows.display import summary
from pinfold.workflows.durable import Durable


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
        self._models: Models | None = None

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
        now = cast(Durable, acting())
        # A list is a conversation, roles and all. Only the run's caller may supply one, never an envelope's sender.
        if not (isinstance(input, str) or (isinstance(input, list) and now.caller.message is None)):
            input = json.dumps(input, ensure_ascii=False)
        config = RunConfig(workflow_name=name, trace_id=tracing.trace_id_of(now.caller.run))
        try:
            async with session_of(now, input) as session:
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
            raise RunFailed(f"a model in the run of {name} gave no usable answer: {error.message}") from None
        except AgentsException as error:
            if tripped := tripwire(error):
                raise GuardrailTripped("the guardrail {} refused the {}".format(*tripped)) from None
            raise
        return results.finished(result, config.trace_id, last_of(result.last_agent, last_passport(result)))

    def restore(self, name: str, finished: Finished) -> Any:
        return results.restore(self._agents, finished)

    def worker_parts(self, host: Host) -> WorkerParts:
        settings = host.settings
        self._models = Models(self._agents, self.model, host)
        parameters = ModelActivityParameters(
            start_to_close_timeout=settings.model_timeout,
            heartbeat_timeout=settings.heartbeat_timeout,
            retry_policy=RetryPolicy(maximum_attempts=settings.model_attempts),
            summary_override=_ModelSummary(),
        )
        plugin = OpenAIAgentsPlugin(parameters, self._models, add_temporal_spans=False)
        plugin.data_converter = None  # Pinfold's stays, and hands only the model activity to the plugin's.
        plugin.workflow_runner = runner = EvictingRunner()
        plugins_own = plugin.run_context

        @asynccontextmanager
        async def run_context() -> AsyncIterator[None]:
            async with _INSTALLATION.held(plugins_own), self._servers.in_use(), runner.in_use():  # type: ignore[arg-type]
                yield

        plugin.run_context = run_context
        guardrails, sessions = GuardrailActivities(self._agents, host), SessionActivities(host)
        activities: list[Any] = [guardrails.check, sessions.read, sessions.keep]
        return WorkerParts([plugin], activities, {MODEL_ACTIVITY: ModelConverter()})

    def governor(self, start: Acting, config: RunConfig) -> Governor:
        assert self._models is not None, "runs happen only on a worker"
        return Governor(self._agents, self._passport_of, self._models, self._servers, config, start)


class _ModelSummary(ModelSummaryProvider):
    def provide(self, agent: Agent[Any] | None, instructions: str | None, input: Any) -> str:
        return summary("{} asks its model", agent.name if agent else "An agent")


def _governor_for(start: Acting, config: RunConfig) -> Governor:
    for adapter in start.catalog.adapters if start.catalog else ():
        if isinstance(adapter, OpenAIAgentsAdapter):
            return adapter.governor(start, config)
    raise Invalid("an OpenAI agent can be started only in a run of an app that lists one", "Use `App(helpers=...)`.")


_INSTALLATION = Installation(_governor_for)
