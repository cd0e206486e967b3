"""Function tools: how the worker runs one, and what stands in for it in the agent's loop."""

import copy
import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from agents import FunctionTool, RunContextWrapper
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

from pinfold.adapters.openai_agents.graph import sub_agent
from pinfold.app.acting import Acting, acting
from pinfold.app.threads import invoke
from pinfold.app.tools import BadArguments, BoundCall, Tool, validated
from pinfold.app.verbs import chosen_capability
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


def governed_tool(source: FunctionTool, tool: Tool, caller: Acting) -> FunctionTool:
    """The same tool to the model. Its calls go through the gate, and a refusal is its answer."""

    async def on_invoke(context: ToolContext[Any], arguments: str) -> Any:
        # A sub-agent runs in place, so that each of its own steps is durable and gated.
        body = partial(_run_sub_agent, source, context, arguments) if sub_agent(source) else None
        asks_first = await _needs_approval(source, tool, context, arguments)
        try:
            now = caller.with_context(context.context)
            return (await now.call(tool, arguments, body, needs_approval=asks_first)).result()
        except (Denied, LimitExceeded) as refusal:
            return str(refusal)
        except ToolFailed as failure:
            if resolve_function_tool_failure_error_function(source) is None:
                raise
            return failure.message

    governed = copy.copy(source)
    governed.on_invoke_tool, governed.timeout_seconds, governed.needs_approval = on_invoke, None, False
    return governed


async def _needs_approval(source: FunctionTool, tool: Tool, context: ToolContext[Any], arguments: str) -> bool:
    """The SDK would end the run to ask, and take an unsigned yes. The gate asks instead."""
    if not callable(source.needs_approval):
        return source.needs_approval
    try:
        # With the defaults, or the model could avoid the question by leaving an argument out.
        given = checked_arguments(tool.schema, arguments.strip() or "{}")
    except BadArguments:
        return True
    answer: Any = source.needs_approval(context, given, context.tool_call_id)
    return bool(await answer if inspect.isawaitable(answer) else answer)


async def _run_sub_agent(source: FunctionTool, outer: ToolContext[Any], arguments: str) -> Any:
    context = copy.copy(outer)
    context.context = acting().caller.context  # Outside a workflow, the call has a copy of its own.
    return await answering(source, context, partial(_raising(source), context, arguments))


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
