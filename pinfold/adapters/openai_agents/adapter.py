"""The adapter itself: what an app's OpenAI agents add to a worker, and how one is run."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from agents import Agent, AgentsException, RunConfig, Runner
from temporalio.common import RetryPolicy
from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin, OpenAIPayloadConverter
from temporalio.openai_agents._model_parameters import ModelSummaryProvider

from pinfold.adapters.openai_agents import graph, results, tools
from pinfold.adapters.openai_agents.governing import Governor
from pinfold.adapters.openai_agents.guardrails import GuardrailActivities
from pinfold.adapters.openai_agents.models import MODEL_ACTIVITY, Models
from pinfold.adapters.openai_agents.runner import Installation, tripwire
from pinfold.app.acting import Acting, acting
from pinfold.app.adapter import Adapter, Finished, Host, WorkerParts
from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.errors import GuardrailTripped, Invalid
from pinfold.workflows.display import summary


class OpenAIAgentsAdapter(Adapter):
    framework = "openai-agents"

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        super().__init__(members, helpers, passports, model)
        for helper in helpers:
            self.name_of(helper)
        self._agents = graph.reachable([*members.values(), *helpers])
        if namesake := next((name for name in passports if name in self._agents and name not in members), None):
            raise Invalid(f"two different agents are named {namesake!r}", "Rename one.")
        self.tools = [tools.tool_of(tool) for agent in self._agents.values() for tool in agent.tools]
        self._models: Models | None = None

    @staticmethod
    def name_of(agent: Any) -> str:
        if not isinstance(agent, Agent):
            raise Invalid(f"a {type(agent).__name__} cannot be an agent", "Give an `Agent`.")
        return agent.name

    @staticmethod
    def tool_of(source: Any) -> Tool:
        return tools.tool_of(source)

    async def run(self, name: str, input: Any) -> Finished:
        now = acting()
        # A list is a conversation, roles and all. Only the run's caller may supply one, never an envelope's sender.
        if not (isinstance(input, str) or (isinstance(input, list) and now.caller.message is None)):
            input = json.dumps(input, ensure_ascii=False)
        try:
            result = await Runner.run(
                self.members[name], input, context=now.caller.context, max_turns=now.settings.max_turns
            )
        except AgentsException as error:
            if tripped := tripwire(error):
                raise GuardrailTripped("the guardrail {} refused the {}".format(*tripped)) from None
            raise
        return results.finished(result)

    def restore(self, name: str, finished: Finished) -> Any:
        return results.restore(self._agents, finished)

    def worker_parts(self, host: Host) -> WorkerParts:
        settings = host.settings
        self._models = Models(self._agents, self.model, host.advice)
        parameters = ModelActivityParameters(
            start_to_close_timeout=settings.model_timeout,
            heartbeat_timeout=settings.heartbeat_timeout,
            retry_policy=RetryPolicy(maximum_attempts=settings.model_attempts),
            summary_override=_ModelSummary(),
        )
        plugin = OpenAIAgentsPlugin(parameters, self._models, add_temporal_spans=False)
        plugin.data_converter = None  # Pinfold's stays, and hands only the model activity to the plugin's.
        plugin.run_context = partial(_INSTALLATION.held, plugin.run_context)  # type: ignore[arg-type]
        guardrails = GuardrailActivities(self._agents, host)
        return WorkerParts([plugin], [guardrails.check], {MODEL_ACTIVITY: OpenAIPayloadConverter()})

    def governor(self, start: Acting, config: RunConfig) -> Governor:
        assert self._models is not None, "runs happen only on a worker"
        return Governor(self._agents, self.passports, self._models, config, start)


class _ModelSummary(ModelSummaryProvider):
    def provide(self, agent: Agent[Any] | None, instructions: str | None, input: Any) -> str:
        return summary("{} asks its model", agent.name if agent else "An agent")


def _governor_for(start: Acting, config: RunConfig) -> Governor:
    for adapter in start.catalog.adapters if start.catalog else ():
        if isinstance(adapter, OpenAIAgentsAdapter):
            return adapter.governor(start, config)
    raise Invalid("an OpenAI agent can be started only in a run of an app that lists one", "Use `App(helpers=...)`.")


_INSTALLATION = Installation(_governor_for)
