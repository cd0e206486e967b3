"""Governed copies of the user's agents, made for one `Runner.run`. The originals are never changed."""

import copy
import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    Handoff,
    HandoffInputData,
    Model,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    handoff,
)
from agents.models import get_default_model_settings
from temporalio import workflow

from pinfold.adapters.openai_agents import extras
from pinfold.adapters.openai_agents.graph import check_governable
from pinfold.adapters.openai_agents.guardrails import make_durable
from pinfold.adapters.openai_agents.hosted import is_hosted
from pinfold.adapters.openai_agents.mcp_tools import Servers
from pinfold.adapters.openai_agents.models import ModelKey, Models, Offering
from pinfold.adapters.openai_agents.providers import is_default
from pinfold.adapters.openai_agents.results import output_schema
from pinfold.adapters.openai_agents.tools import checked_arguments, governed_tool
from pinfold.app.acting import Acting
from pinfold.app.tools import BadArguments
from pinfold.model.errors import Denied, Invalid, LimitExceeded

HANDOFF_TAG = "openai_agents_handoff"


@dataclass
class _Refusable(Handoff[Any, Any]):
    """A refused handoff leads back to its source, and the model is told why."""

    refusal: list[str] = field(default_factory=list)
    """Of the latest try. A list, so that the copies which Temporal's plugin makes share it."""

    def get_transfer_message(self, agent: AgentBase[Any]) -> str:
        return self.refusal[0] if self.refusal else super().get_transfer_message(agent)


class Governor:
    def __init__(
        self,
        known: Mapping[str, Agent[Any]],
        passports: Mapping[str, str],
        models: Models,
        servers: Servers,
        config: RunConfig,
        start: Acting,
    ) -> None:
        """`passports` has the name of each agent's own, by the agent's name in the SDK."""
        self.acting = start
        """Whose turn it is."""
        self.originals: dict[str, Agent[Any]] = {}
        self._known = known
        self._passports = passports
        self._models = models
        self._servers = servers
        self._config = config
        self._copies: dict[tuple[int, str], Agent[Any]] = {}

    async def enter(self, agent: Agent[Any]) -> Agent[Any]:
        """Starting an agent that has a passport of its own is a handoff to it, however it is started."""
        if self._passports.get(agent.name) not in (None, self.acting.caller.agent):
            self.acting = await self._hand_off(self.acting, self.acting.caller.agent, agent.name, "")
        return self._copy(agent, self.acting)

    async def _hand_off(self, caller: Acting, source: str, target: str, arguments: str) -> Acting:
        passport = self._passports.get(target, caller.caller.agent)
        return await caller.hand_off(source, target, passport, arguments, HANDOFF_TAG)

    def _copy(self, agent: Agent[Any], caller: Acting) -> Agent[Any]:
        key = (id(agent), caller.caller.agent)
        if key not in self._copies:
            check_governable(agent)
            self.originals[agent.name] = agent
            governed = self._copies[key] = copy.copy(agent)
            self._set_model(governed, caller)
            # Hosted tools join them at each model call, if the gate then allows.
            own = [(tool, caller.tool(tool)) for tool in agent.tools if isinstance(tool, FunctionTool)]
            governed.tools = [governed_tool(*each, caller) for each in (*self._servers.offered_by(agent), *own)]
            governed.mcp_servers = []
            governed.handoffs = [self._handoff(each, governed, caller) for each in agent.handoffs]
            if workflow.in_workflow():
                make_durable(governed, agent, self._known, caller)
            # Left to run in parallel, an input guardrail can trip after a tool has already run.
            governed.input_guardrails = [replace(each, run_in_parallel=False) for each in governed.input_guardrails]
        return self._copies[key]

    def _set_model(self, agent: Agent[Any], caller: Acting) -> None:
        """On a governed copy."""
        model, known = self._config.model or agent.model, self._known.get(agent.name)
        own = model if isinstance(model, Model) else None
        hosted = list(filter(is_hosted, agent.tools))
        key = ModelKey(
            agent=agent.name,
            passport=caller.caller.agent,
            run=caller.caller.run,
            model=None if own else model,
            own_object=own is not None,
            offering=Offering(capability=caller.chosen) if hosted else None,
        )
        if not workflow.in_workflow():
            agent.model = self._models.advised(key, agent, own, self._config.model_provider)
            return
        if own and own is not getattr(known, "model", None):
            raise Invalid(
                f"the worker does not know the model object of {agent.name}",
                "Name the model, or set it on an agent that is listed in `App(helpers=...)`.",
            )
        if hosted and hosted != list(filter(is_hosted, known.tools if known else ())):
            raise Invalid(
                f"the worker does not know the hosted tools of {agent.name}", "List the agent in `App(helpers=...)`."
            )
        if not own and not is_default(self._config.model_provider):
            raise Invalid(
                f"the worker does not know the model_provider in the run config of {agent.name}",
                "Give the agent a model object, or use `set_default_openai_client`.",
            )
        left_out = extras.only(agent.model_settings)
        if own_extras := bool(known and left_out != ModelSettings() and left_out == extras.only(known.model_settings)):
            agent.model_settings = extras.without(agent.model_settings)
        extras.check_no_credentials(agent.model_settings.resolve(self._config.model_settings), agent.name)
        for_the_activity = {
            "default_settings": agent.model_settings == get_default_model_settings(),
            "own_extras": own_extras,
            # A structured output is for code, and may have fields that no reader should see.
            "stream": output_schema(agent) is None and caller.caller.stream,
            "guarded": bool(agent.output_guardrails or self._config.output_guardrails),
        }
        agent.model = str(key.model_copy(update=for_the_activity))

    def _handoff(
        self, declared: Agent[Any] | Handoff[Any, Any], source: Agent[Any], caller: Acting
    ) -> Handoff[Any, Any]:
        original = handoff(declared) if isinstance(declared, Agent) else declared
        own_filter = original.input_filter or self._config.handoff_input_filter
        refusal: list[str] = []

        async def on_invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            refusal.clear()
            try:
                if original.input_json_schema.get("properties"):
                    checked_arguments(original.input_json_schema, arguments)
                receiver = await self._hand_off(caller, source.name, original.agent_name, arguments or "")
            except (Denied, LimitExceeded) as denied:
                refusal.append(str(denied))
                return source
            except BadArguments as fault:
                refusal.append(f"There was no handoff: {fault}.")
                return source
            target = await original.on_invoke_handoff(context, arguments)
            if target.name != original.agent_name:
                raise Invalid(f"the handoff to {original.agent_name} led to {target.name}", "Give each target its own.")
            self.acting = receiver
            return self._copy(target, receiver)

        async def unless_refused(data: HandoffInputData) -> HandoffInputData:
            filtered = data if refusal or own_filter is None else own_filter(data)
            return await filtered if inspect.isawaitable(filtered) else filtered

        kept = {each.name: getattr(original, each.name) for each in fields(Handoff) if each.init}
        changed: dict[str, Any] = {
            "on_invoke_handoff": on_invoke,
            "input_filter": own_filter and unless_refused,
            "refusal": refusal,
        }
        return _Refusable(**(kept | changed))
