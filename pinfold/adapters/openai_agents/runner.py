"""Every `Runner.run` under an acting agent is governed: the run's own, a sub-agent's, and one inside a tool."""

import asyncio
from collections.abc import Callable
from typing import Any

from agents import Agent, AgentsException, ModelBehaviorError, RunConfig, RunResult, RunResultStreaming, exceptions
from agents.logger import logger as sdk_logger
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.tracing import get_trace_provider, set_trace_provider

from pinfold.adapters.openai_agents import models
from pinfold.adapters.openai_agents.callbacks import journalled_hooks
from pinfold.adapters.openai_agents.governing import Governor
from pinfold.adapters.openai_agents.graph import check_no_tools
from pinfold.adapters.openai_agents.sessions import RunSession
from pinfold.adapters.openai_agents.streaming import no_run_streamed
from pinfold.adapters.openai_agents.tracing import OptInTracing
from pinfold.adapters.openai_agents.turns import Turns
from pinfold.app.acting import acting_or_none, following
from pinfold.app.stepping import stepping
from pinfold.app.threads import blocking
from pinfold.model.conversations import conversation_digest
from pinfold.model.errors import Invalid, PinfoldError
from pinfold.model.raised import blame, steps_of

GovernorFor = Callable[[Turns, RunConfig | None], Governor]
_TRIPWIRES = {
    exceptions.InputGuardrailTripwireTriggered: "input",
    exceptions.OutputGuardrailTripwireTriggered: "output",
    exceptions.ToolInputGuardrailTripwireTriggered: "tool input",
    exceptions.ToolOutputGuardrailTripwireTriggered: "tool output",
}
_PASSPORT = "_pinfold_passport"


def last_passport(result: RunResult) -> str:
    """Under which the last agent of a governed run acted."""
    return str(vars(result)[_PASSPORT])


def tripwire(error: BaseException) -> tuple[str, str] | None:
    """The guardrail's name and stage, if that is what the error reports."""
    if (stage := _TRIPWIRES.get(type(error))) is None:
        return None
    source: Any = getattr(error, "guardrail_result", error)
    return source.guardrail.get_name(), stage


class GovernedRunner(AgentRunner):
    def __init__(self, inner: AgentRunner, governor_for: GovernorFor) -> None:
        self._inner = inner
        self._governor_for = governor_for

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if (now := stepping()) is None:
            return await self._inner.run(starting_agent, input, **options)
        is_replayed = now.caller.run and not now.caller.idempotency_key
        if is_replayed and not isinstance(options.get("session"), RunSession | None):
            raise Invalid(
                "a session store cannot be used by code that is replayed, which would then read its own turn",
                "Start the agent with the `session` option, or pass the history as the input.",
            )
        if not isinstance(input, str | list):
            raise Invalid(f"a {type(input).__name__} cannot be an agent's input here", "Give text, or a list of items.")
        config = options.get("run_config")
        config = RunConfig(**config) if isinstance(config, dict) else config
        if config and config.model_settings:
            check_no_tools(config.model_settings, f"the run config of {starting_agent.name}")
        turns = Turns(now, conversation_digest(starting_agent.name, input), options.get("context"))
        governor = self._governor_for(turns, config)
        options["run_config"] = governor.governed_config()
        options["hooks"] = journalled_hooks(options.get("hooks"), turns.call, "the run")
        try:
            # An agent that a hook or a tool's guardrail starts is not talking to the run's caller.
            with following(lambda: turns.acting.with_caller(stream=False)):
                result = await self._inner.run(await governor.enter(starting_agent), input, **options)
        except AgentsException as error:
            if tripped := tripwire(error):
                await turns.acting.trip(*tripped)
            # These steps did not fail, but they are what a retry must take again.
            cause = governor.tripped_step() if tripped else isinstance(error, ModelBehaviorError) and turns.answer_step
            if cause and not steps_of(error):
                blame(error, cause)
            if (ours := _underlying(error)) is None:
                raise
        else:
            governor.finish()
            result._last_agent = governor.originals[result.last_agent.name]
            vars(result)[_PASSPORT] = turns.acting.caller.agent
            return result
        raise ours

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if acting_or_none() is None:
            return self._inner.run_sync(starting_agent, input, **options)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            raise Invalid("async code cannot block on `Runner.run_sync`", "Await `Runner.run`.")
        return blocking(self.run(starting_agent, input, **options))

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        if acting_or_none() is None:
            return self._inner.run_streamed(starting_agent, input, **options)
        raise no_run_streamed()


def install(governor_for: GovernorFor) -> None:
    """Wraps the SDK's runner and its trace provider, which pass on whatever no acting agent starts.

    They stay for good, since a tool may outlast its worker, and must not then start an ungoverned agent.
    """
    sdk_logger.addFilter(models.is_news)
    if not isinstance(runner := get_default_agent_runner(), GovernedRunner):
        set_default_agent_runner(GovernedRunner(runner, governor_for))
    tracing: Any = get_trace_provider()
    if not isinstance(tracing, OptInTracing):
        set_trace_provider(OptInTracing(tracing))  # type: ignore[arg-type]


def _underlying(error: BaseException) -> PinfoldError | None:
    """Our own error, out of the SDK's wrapping."""
    inner: BaseException | None = error
    while isinstance(inner, AgentsException):
        inner = inner.__cause__
    return inner if isinstance(inner, PinfoldError) else None
