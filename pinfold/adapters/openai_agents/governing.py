"""Governed copies of the user's agents, made for one `Runner.run`. The originals are never changed."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, cast

from agents import (
    Agent,
    AgentBase,
    FunctionTool,
    Handoff,
    HandoffInputData,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    handoff,
)
from agents.run_internal.turn_preparation import get_model_settings

from pinfold.adapters.openai_agents.callbacks import journalled_hooks, off_the_loop
from pinfold.adapters.openai_agents.graph import check_governable
from pinfold.adapters.openai_agents.guardrails import Checkpoint, Guard, guards_of
from pinfold.adapters.openai_agents.mcp_tools import Servers
from pinfold.adapters.openai_agents.models import Models, SteppingModel
from pinfold.adapters.openai_agents.results import output_schema
from pinfold.adapters.openai_agents.tools import GovernedTool, checked_arguments
from pinfold.adapters.openai_agents.turns import Offerable, Turns, offerables
from pinfold.app.stepping import Stepping
from pinfold.app.tools import BadArguments
from pinfold.model.deferring import without_stalling
from pinfold.model.errors import Denied, Invalid, LimitExceeded

HANDOFF_TAG = "openai_agents_handoff"
_LENT = "_pinfold_lent_guards"
_CALLBACKS = ("call_model_input_filter", "session_input_callback", "tool_error_formatter")


@dataclass
class _Refusable(Handoff[Any, Any]):
    """A refused handoff leads back to its source, and the model is told why."""

    refusal: list[str] = field(default_factory=list)
    """Of the latest try."""

    def get_transfer_message(self, agent: AgentBase[Any]) -> str:
        return self.refusal[0] if self.refusal else super().get_transfer_message(agent)


def guarded_as(named: Agent[Any], agent: Agent[Any], now: Stepping) -> Agent[Any]:
    """For an agent that takes a turn in the place of `named`, whose input guardrails then come before its own."""
    guards = zip(guards_of(named.input_guardrails, named.name, now, named), named.input_guardrails, strict=True)
    guarded = copy.copy(agent)
    vars(guarded)[_LENT] = [guard for guard, guardrail in guards if guardrail not in agent.input_guardrails]
    return guarded


class Governor:
    def __init__(
        self, passports: Mapping[str, str], models: Models, servers: Servers, config: RunConfig, turns: Turns
    ) -> None:
        """`passports` has the name of each agent's own, by the agent's name in the SDK."""
        self.turns = turns
        self.originals: dict[str, Agent[Any]] = {}
        self._passports = passports
        self._models = models
        self._servers = servers
        self._config = config
        self._copies: dict[tuple[int, str], Agent[Any]] = {}
        self._input: Checkpoint
        self._output: Checkpoint
        self._tools: Sequence[GovernedTool] = ()
        """Of the agent that answered last."""

    def governed_config(self) -> RunConfig:
        """The governed agents have its model and its guardrails."""
        callbacks: dict[str, Any] = {
            name: partial(self.turns.call, name, own) for name in _CALLBACKS if (own := getattr(self._config, name))
        }
        return replace(
            self._config,
            model=None,
            input_guardrails=None,
            output_guardrails=None,
            tool_not_found_behavior="return_error_to_model",
            **callbacks,
        )

    async def enter(self, agent: Agent[Any]) -> Agent[Any]:
        """Starting an agent that has a passport of its own is a handoff to it, however it is started."""
        turns = self.turns
        if self._passports.get(agent.name) not in (None, turns.acting.caller.agent):
            turns.acting = await self._hand_off(turns.acting, turns.acting.caller.agent, agent.name, "")
        governed = self._copy(agent, turns.acting)
        guards = [*vars(agent).get(_LENT, ()), *self._guards(agent, "input_guardrails", turns.acting)]
        self._input = Checkpoint.at(turns.acting, turns.name, "input", guards)
        governed.input_guardrails = self._input.for_agent()
        return governed

    def finish(self) -> None:
        self._output.passed()

    def tripped_step(self) -> str | None:
        of_calls = (each for tool in self._tools for call in tool.calls.values() for each in (call.before, call.after))
        return next(filter(None, (each.tripped_step for each in (self._input, self._output, *of_calls))), None)

    async def _hand_off(self, caller: Stepping, source: str, target: str, arguments: str) -> Stepping:
        passport = self._passports.get(target, caller.caller.agent)
        return await caller.hand_off(source, target, passport, arguments, HANDOFF_TAG)

    def _guards(self, agent: Agent[Any], kind: str, caller: Stepping) -> list[Guard]:
        return guards_of([*getattr(agent, kind), *(getattr(self._config, kind) or ())], agent.name, caller, agent)

    def _copy(self, agent: Agent[Any], caller: Stepping) -> Agent[Any]:
        key = (id(agent), caller.caller.agent)
        if key not in self._copies:
            check_governable(agent)
            self.originals[agent.name] = agent
            self._copies[key] = self._governed(agent, caller)
        self._guard_output(self._copies[key], agent, caller)
        return self._copies[key]

    def _governed(self, agent: Agent[Any], caller: Stepping) -> Agent[Any]:
        governed, turns, config = copy.copy(agent), self.turns, self._config
        # Hosted tools join them at each model call, if the gate then allows.
        own = [(tool, caller.tool(tool)) for tool in agent.tools if isinstance(tool, FunctionTool)]
        tools = [GovernedTool(*each, caller, turns, config) for each in (*self._servers.offered_by(agent), *own)]
        handoffs = [handoff(each) if isinstance(each, Agent) else each for each in agent.handoffs]
        names = offerables([*(each.source.name for each in tools), *(each.tool_name for each in handoffs)])

        async def get_all_tools(context: RunContextWrapper[Any]) -> list[Any]:
            turns.begin()  # The SDK asks for them first in each turn.
            named = zip(names, tools, strict=False)
            return [
                tool.shown
                for name, tool in named
                if await turns.offers(name, tool.source.is_enabled, context, governed)
            ]

        def on_answer(step: str, response: ModelResponse) -> None:
            calls, self._tools = turns.answered(step, response), tools
            self._input.passed()
            self._guard_output(governed, agent, caller)
            for tool in tools:
                tool.expect([call for call in calls if call.name == tool.source.name])

        vars(governed)["get_all_tools"] = get_all_tools
        governed.tools, governed.mcp_servers = [each.shown for each in tools], []
        governed.handoffs = [
            self._handoff(each, name, governed, caller)
            for each, name in zip(handoffs, names[len(tools) :], strict=True)
        ]
        # A structured output is for code, and may have fields that no reader should see.
        speaker = caller.with_caller(stream=False) if caller.caller.stream and output_schema(agent) else caller
        governed.model = SteppingModel(agent, speaker, self._models, config, turns, on_answer)
        if config.model:  # The SDK's default settings depend on the model's name.
            governed.model_settings = get_model_settings(agent, config)
        governed.hooks = journalled_hooks(agent.hooks, turns.call, agent.name)
        if callable(own_instructions := agent.instructions):
            governed.instructions = lambda context, agent: turns.call("instructions", own_instructions, context, agent)
        if callable(agent.tool_use_behavior):
            governed.tool_use_behavior = partial(turns.call, "tool_use_behavior", agent.tool_use_behavior)
        return governed

    def _guard_output(self, governed: Agent[Any], agent: Agent[Any], caller: Stepping) -> None:
        """For the output that the latest answer may lead to."""
        guards = self._guards(agent, "output_guardrails", caller)
        self._output = Checkpoint.at(caller, self.turns.name, "output", guards)
        governed.output_guardrails = self._output.for_agent()

    def _handoff(
        self, original: Handoff[Any, Any], name: Offerable, source: Agent[Any], caller: Stepping
    ) -> Handoff[Any, Any]:
        turns, own_filter = self.turns, original.input_filter or self._config.handoff_input_filter
        refusal: list[str] = []

        async def on_invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            refusal.clear()
            try:
                if original.input_json_schema.get("properties"):
                    check = partial(checked_arguments, original.input_json_schema, arguments)
                    await without_stalling(check, caller.caller.agent)
                receiver = await self._hand_off(caller, source.name, original.agent_name, arguments or "")
            except (Denied, LimitExceeded) as denied:
                refusal.append(str(denied))
                return source
            except BadArguments as fault:
                refusal.append(f"There was no handoff: {fault}.")
                return source
            own = off_the_loop(original.on_invoke_handoff, "on_handoff")

            async def on_handoff() -> Agent[Any]:
                return cast(Agent[Any], await own(context, arguments))

            target = await turns.call("on_handoff", on_handoff)
            if target.name != original.agent_name:
                raise Invalid(f"the handoff to {original.agent_name} led to {target.name}", "Give each target its own.")
            turns.acting = receiver
            return self._copy(target, receiver)

        async def unless_refused(data: HandoffInputData) -> HandoffInputData:
            return data if refusal or own_filter is None else await turns.call("input_filter", own_filter, data)

        kept = {each.name: getattr(original, each.name) for each in fields(Handoff) if each.init}
        changed: dict[str, Any] = {
            "on_invoke_handoff": on_invoke,
            "input_filter": own_filter and unless_refused,
            "is_enabled": partial(turns.offers, name, off_the_loop(original.is_enabled, "is_enabled")),
            "refusal": refusal,
        }
        return _Refusable(**(kept | changed))
