"""Function tools: how the worker runs one, and what stands in for it in the agent's loop."""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, cast

from agents import Agent, FunctionTool, ModelBehaviorError, RunConfig, RunContextWrapper
from agents.function_schema import function_schema
from agents.tool import (
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    maybe_invoke_function_tool_failure_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from pinfold.adapters.openai_agents.graph import sub_agent
from pinfold.adapters.openai_agents.guardrails import CallChecks, for_tool, guards_of
from pinfold.adapters.openai_agents.turns import Turns
from pinfold.app.acting import acting, meaning
from pinfold.app.stepping import Stepping
from pinfold.app.threads import invoke
from pinfold.app.tools import BadArguments, BoundCall, Tool, validated
from pinfold.app.verbs import chosen_capability
from pinfold.model.canonical import fingerprint
from pinfold.model.deferring import without_stalling
from pinfold.model.errors import Denied, LimitExceeded, ToolFailed, error_text
from pinfold.model.json_schemas import schema_fault
from pinfold.model.outcomes import OutcomeUnknown, ResultLost, keeping_result


def function_tool_of(source: FunctionTool) -> Tool:
    function = getattr(source, "__wrapped__", None)
    if inspect.isfunction(function) or inspect.ismethod(function):
        schema, validate = _by_signature(source, function)
    else:
        schema, validate = source.params_json_schema, _by_schema(source)
    timeout = timedelta(seconds=source.timeout_seconds) if source.timeout_seconds else None
    return Tool(source.name, source, schema, validate, chosen_capability(source, function), timeout)


class GovernedTool:
    """One agent's tool in one `Runner.run`. Its calls go through the gate, and a refusal is its answer."""

    def __init__(self, source: FunctionTool, tool: Tool, caller: Stepping, turns: Turns, config: RunConfig) -> None:
        self.source = source
        self.calls: dict[str, CallChecks] = {}
        """Of the model's latest answer, by their ids."""
        self.shown = shown = copy.copy(source)
        """What the SDK's loop gets. It is the same tool to the model."""
        shown.on_invoke_tool, shown.timeout_seconds = self._on_invoke, None
        shown.needs_approval, shown.is_enabled = False, True
        self._tool = tool
        self._caller = caller
        self._turns = turns
        self._config = config

    def expect(self, calls: list[ResponseFunctionToolCall]) -> None:
        """Sets up the guardrails for the calls that a model's answer makes."""
        self.calls = {}
        if not calls:
            return
        now, source, shown = self._caller, self.source, self.shown
        inputs = guards_of(source.tool_input_guardrails or (), source.name, now)
        outputs = guards_of(source.tool_output_guardrails or (), source.name, now)
        latest: dict[Any, CallChecks] = {}
        for call in calls:
            # With the arguments, since a retry can replace the answer by one that uses the same ids.
            place = fingerprint(self._turns.name, call.call_id, call.name, call.arguments)
            checks = self.calls[call.call_id] = CallChecks(now, place, inputs, outputs)
            alike = len(calls) > 1 and meaning(call.arguments)
            checks.twin, latest[alike] = latest.get(alike), checks
        shown.tool_input_guardrails = for_tool("tool input", {id: its.before for id, its in self.calls.items()})
        shown.tool_output_guardrails = for_tool("tool output", {id: its.after for id, its in self.calls.items()})

    async def _on_invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        source, checks = self.source, self.calls[context.tool_call_id]
        asks_first = False
        try:
            await self._check_enabled(checks.place, context)
            asks_first = await self._needs_approval(checks.place, context, arguments)
        except Exception:
            if not checks.before.is_past:  # Otherwise the call has been made, and the journal answers it.
                raise
        # Equal calls are told apart by their order, so each must come in its turn, however long its callbacks took.
        twin = checks.twin
        while twin:
            await twin.has_set_off.wait()
            twin = twin.twin if twin.before.has_rejected else None
        checks.has_set_off.set()
        # A sub-agent runs in place, so that each of its own steps is durable and gated.
        body = partial(self._run_sub_agent, context, arguments) if sub_agent(source) else None
        try:
            now = self._caller.with_context(context.context)
            answer = (await now.call(self._tool, arguments, body, needs_approval=asks_first)).result()
        except (Denied, LimitExceeded) as refusal:
            answer = str(refusal)
        except ToolFailed as failure:
            if resolve_function_tool_failure_error_function(source) is None:
                raise
            answer = failure.message
        checks.answered()
        return answer

    async def _check_enabled(self, place: str, context: ToolContext[Any]) -> None:
        """As the SDK does, since the tool may have been switched off while the model was thinking."""
        is_enabled, agent = self.source.is_enabled, cast(Agent[Any], context.agent)
        if callable(is_enabled) and not await self._turns.says_yes(f"{place} is enabled", is_enabled, context, agent):
            raise ModelBehaviorError(f"Tool {self.source.name} is currently disabled for agent {agent.name}.")

    async def _needs_approval(self, place: str, context: ToolContext[Any], arguments: str) -> bool:
        """The SDK would end the run to ask, and take an unsigned yes. The gate asks instead."""
        needs, question, now = self.source.needs_approval, f"{place} needs approval", self._caller
        if not callable(needs):
            return bool(now.note(question, True) if needs else now.noted(question))
        try:
            # With the defaults, or the model could avoid the question by leaving an argument out.
            check = partial(checked_arguments, self._tool.schema, arguments.strip() or "{}")
            given = await without_stalling(check, now.caller.agent)
        except BadArguments:
            return True
        return await self._turns.says_yes(question, needs, context, given, context.tool_call_id)

    async def _run_sub_agent(self, outer: ToolContext[Any], arguments: str) -> Any:
        context = copy.copy(outer)
        context.run_config = self._config  # The sub-agent inherits the user's own, and is governed anew.
        return await answering(self.source, context, partial(_raising(self.source), context, arguments))


def _by_signature(
    source: FunctionTool, function: Callable[..., Any]
) -> tuple[dict[str, Any], Callable[[str], BoundCall]]:
    """Validates once and calls the function itself, so that it gets the very values that were judged."""
    signature = function_schema(function, name_override=source.name, strict_json_schema=False)

    def validate(text: str) -> BoundCall:
        instance, arguments = validated(signature.params_pydantic_model, text)
        args, kwargs = signature.to_call_args(instance)

        async def call() -> Any:
            context = tool_context(source, text)
            leading = [context] if signature.takes_context else []
            return await answering(source, context, partial(invoke, function, *leading, *args, **kwargs))

        return BoundCall(arguments, call)

    return signature.params_json_schema, validate


def checked_arguments(schema: dict[str, Any], text: str) -> Any:
    """The arguments with the schema's defaults, if they fit it. Raises `BadArguments`."""
    properties = schema.get("properties", {})
    defaults = {
        name: each["default"]
        for name, each in properties.items()
        if isinstance(each, dict) and each.get("default") is not None
    }
    try:
        arguments = {**defaults, **json.loads(text)}
    except (ValueError, TypeError, RecursionError):
        raise BadArguments("the arguments are not a JSON object") from None
    if fault := schema_fault(schema, arguments):
        raise BadArguments(fault)
    return arguments


def _by_schema(source: FunctionTool) -> Callable[[str], BoundCall]:
    """For a tool that has only a JSON Schema. It is handed the judged arguments, written out again."""

    def validate(text: str) -> BoundCall:
        arguments = checked_arguments(source.params_json_schema, text)

        async def call() -> Any:
            context = tool_context(source, judged := json.dumps(arguments))
            return await answering(source, context, partial(_raising(source), context, judged))

        return BoundCall(arguments, call)

    return validate


def _raising(source: FunctionTool) -> Callable[[ToolContext[Any], str], Awaitable[Any]]:
    """The tool's own invoker without its error handling, which would hide a failure from the receipt."""
    return set_function_tool_failure_error_function(copy.copy(source), None).on_invoke_tool


def tool_context(source: FunctionTool, arguments: str) -> ToolContext[Any]:
    caller = acting().caller
    return ToolContext(
        caller.context, tool_name=source.name, tool_call_id=caller.idempotency_key, tool_arguments=arguments
    )


async def answering(source: FunctionTool, context: RunContextWrapper[Any], call: Callable[[], Awaitable[Any]]) -> Any:
    """Runs the tool. Its result or error comes out as the model would see it."""
    try:
        result = await call()
        with keeping_result(source.name):
            return _for_model(result)
    except (Denied, OutcomeUnknown, ResultLost):
        raise
    except Exception as error:
        answer = None
        with suppress(Exception):  # Even the SDK's own wording fails for an error that has no text.
            answer = await maybe_invoke_function_tool_failure_error_function(
                function_tool=source, context=context, error=error
            )
        raise ToolFailed(error_text(error) if answer is None else answer) from error


def _for_model(result: Any) -> Any:
    """JSON passes as it is. The SDK shows the model anything else as `str` does, and that must survive the journey."""
    parts = result if isinstance(result, list | tuple) and result else [result]
    if all(isinstance(part, ToolOutputText | ToolOutputImage | ToolOutputFileContent) for part in parts):
        return [part.model_dump(exclude_none=True) for part in parts]
    try:
        survives = json.loads(json.dumps(result, allow_nan=False)) == result
    except (TypeError, ValueError):
        survives = False
    return result if survives else str(result)
