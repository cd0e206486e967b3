"""Every `Runner.run` under an acting agent is governed: the run's own, a sub-agent's, and one inside a tool."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import Any

from agents import Agent, AgentsException, RunConfig, RunResult, RunResultStreaming, exceptions
from agents.logger import logger as sdk_logger
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.run_internal.turn_preparation import validate_run_hooks
from agents.tracing import get_trace_provider, set_trace_provider
from temporalio import workflow
from temporalio.exceptions import FailureError
from temporalio.openai_agents import AgentsWorkflowError

from pinfold.activities.failures import in_workflow_terms
from pinfold.adapters.openai_agents import extras, providers
from pinfold.adapters.openai_agents.call_ids import DistinctCallIds
from pinfold.adapters.openai_agents.governing import Governor
from pinfold.adapters.openai_agents.sessions import RunSession
from pinfold.adapters.openai_agents.streaming import no_run_streamed
from pinfold.adapters.openai_agents.tracing import OptInTracing
from pinfold.app.acting import Acting, acting_or_none, following
from pinfold.model.errors import Invalid, PinfoldError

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
    def __init__(self, inner: AgentRunner, governor_for: Callable[[Acting, RunConfig], Governor]) -> None:
        self._inner = inner
        self._governor_for = governor_for

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        acting = acting_or_none()
        if acting is None:
            return await self._inner.run(starting_agent, input, **options)
        if workflow.in_workflow() and not isinstance(options.get("session"), RunSession | None):
            raise Invalid(
                "a session store cannot be read from inside a run",
                "Start the agent with the `session` option, or pass the history as the input.",
            )
        config = options.get("run_config") or RunConfig()
        config = RunConfig(**config) if isinstance(config, dict) else config
        if config.model_settings:
            extras.check_no_tools(config.model_settings, f"the run config of {starting_agent.name}")
        governor = self._governor_for(acting, config)
        options["run_config"] = replace(
            config,
            model=None,
            input_guardrails=[replace(each, run_in_parallel=False) for each in config.input_guardrails or ()],
            tool_not_found_behavior="return_error_to_model",
        )
        options["hooks"] = DistinctCallIds(validate_run_hooks(options.get("hooks")))
        try:
            # An agent that a hook or a tool's guardrail starts is not talking to the run's caller.
            with following(lambda: governor.acting.with_caller(stream=False)):
                result = await self._inner.run(await governor.enter(starting_agent), input, **options)
        except (AgentsException, AgentsWorkflowError, FailureError) as error:
            if tripped := tripwire(error):
                await governor.acting.trip(*tripped)
            if (cause := _underlying(error)) is error:
                raise
            raise cause from None
        result._last_agent = governor.originals[result.last_agent.name]
        vars(result)[_PASSPORT] = governor.acting.caller.agent
        return result

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if acting_or_none() is None:
            return self._inner.run_sync(starting_agent, input, **options)
        if workflow.in_workflow():
            raise Invalid("an agent's body cannot block on `Runner.run_sync`", "Await `Runner.run`.")
        return asyncio.run(self.run(starting_agent, input, **options))

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        if acting_or_none() is None:
            return self._inner.run_streamed(starting_agent, input, **options)
        raise no_run_streamed()


class Installation:
    """The SDK has one runner per process. It must stay governed until the last worker stops, in whatever order."""

    def __init__(self, governor_for: Callable[[Acting, RunConfig], Governor]) -> None:
        self._governor_for = governor_for
        self._users = 0
        self._undo = AsyncExitStack()

    @asynccontextmanager
    async def held(self, plugin_context: Callable[[], AbstractAsyncContextManager[None]]) -> AsyncIterator[None]:
        self._users += 1
        try:
            if self._users == 1:
                sdk_logger.addFilter(providers.is_news)
                self._undo.callback(sdk_logger.removeFilter, providers.is_news)
                users = get_trace_provider()
                # On leaving, the plugin puts back the runner and the trace provider that it found.
                await self._undo.enter_async_context(plugin_context())
                set_trace_provider(OptInTracing(users))
                set_default_agent_runner(GovernedRunner(get_default_agent_runner(), self._governor_for))
            yield
        finally:
            self._users -= 1
            if self._users == 0:
                await self._undo.aclose()


def _underlying(error: BaseException) -> BaseException:
    """Our own error, or an activity's, out of the SDK's and the plugin's wrapping. Any other stays as it is."""
    inner: BaseException | None = error
    while isinstance(inner, AgentsException | AgentsWorkflowError):
        inner = inner.__cause__
    if isinstance(inner, FailureError):
        return in_workflow_terms(inner)
    return inner if isinstance(inner, PinfoldError) else error
