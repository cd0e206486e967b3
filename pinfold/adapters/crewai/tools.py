"""CrewAI's tools: how Pinfold runs one, and what stands in for it in the agent's loop."""

import inspect
import json
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool as FunctionTool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.tools.tool_failure import ToolFailure, ToolFailureReason
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import BaseModel, PrivateAttr, ValidationError

from pinfold.adapters.crewai.patching import overriding
from pinfold.adapters.crewai.work import current_work, now, settle
from pinfold.app.threads import invoke
from pinfold.app.tools import BoundCall, Tool, as_received, describing_arguments, name_in_schema, validated
from pinfold.app.verbs import chosen_capability
from pinfold.model.calls import Outcome
from pinfold.model.errors import Denied, Invalid, LimitExceeded, ToolFailed
from pinfold.model.outcomes import keeping_result

# A tool is described anew for each task and each direct call.
_SCHEMAS: WeakKeyDictionary[type[BaseModel], dict[str, Any]] = WeakKeyDictionary()


def tool_of(source: object, caller: str = "run") -> Tool:
    """The `caller` is code, which has come by `run` or by `arun`, or else the `model`."""
    if not isinstance(source, BaseTool):
        raise Invalid(f"a {type(source).__name__} is not a CrewAI tool", "Use @tool, or a subclass of `BaseTool`.")
    name, model, entrance = sanitize_tool_name(source.name), source.args_schema, "arun" if caller == "arun" else "run"
    if getattr(source, entrance).__module__ != BaseTool.__module__:
        raise Invalid(
            f"the tool {name} overrides `{entrance}`, which would parse its arguments again after they were judged",
            f"Move that code to `_{entrance}`.",
        )
    work = partial(_answer, source) if caller == "model" else partial(_result, source, f"_{entrance}")
    if (schema := _SCHEMAS.get(model)) is None:
        with describing_arguments(name):
            schema = _SCHEMAS[model] = model.model_json_schema()

    def validate(text: str) -> BoundCall:
        # As CrewAI does it: a tool gets the dump of its arguments, or whatever was sent if it declares none.
        instance = validated(model, text)[0]
        values = instance.model_dump() if model.model_fields else json.loads(text)
        return BoundCall(as_received(_named_as_in_schema(values, instance)), partial(work, values))

    return Tool(name, source, schema, validate, capability_of(source), restore=partial(_restored, source))


def capability_of(source: BaseTool) -> str | None:
    return chosen_capability(source, _function(source))


def parameters_of(source: BaseTool) -> list[str]:
    """Those that can be given by position."""
    parameters = inspect.signature(_function(source)).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def identity_of(source: object) -> Hashable:
    """Crews build a tool anew for each agent that has it. Under one name, the same code is the same tool."""
    if not isinstance(source, BaseTool):
        return id(source)
    function = inspect.unwrap(_function(source))
    return type(source), source.name, id(getattr(function, "__code__", function))


class GatedTool(BaseTool):
    """The same tool to the model. It never raises, since CrewAI would call it again."""

    _tool: Tool = PrivateAttr()

    @classmethod
    def of(cls, source: BaseTool) -> "GatedTool":
        tool = source._tool if isinstance(source, GatedTool) else _recorded(source)
        shown = ("name", "description", "args_schema", "result_as_answer", "max_usage_count", "tool_failure_policy")
        gated = cls(**{field: getattr(source, field) for field in shown})
        gated._tool = tool
        return gated

    def run(self, *args: Any, **arguments: Any) -> Any:
        return self._claim_usage() or self._run(**arguments)

    def _run(self, *args: Any, **arguments: Any) -> Any:
        work, text = current_work(), json.dumps(arguments, ensure_ascii=False, default=repr)
        outcome = settle(self._call(text))
        work.conversation.tell("tool", self._tool.name, text, outcome.status, outcome.value)
        try:
            return outcome.result()
        except (Denied, ToolFailed) as error:
            if isinstance(error, Denied):
                failure = ToolFailure(message=str(error))
            else:
                failure = ToolFailure(message=error.message, reason=ToolFailureReason.EXCEPTION)
            work.kickoff.failed_calls.append((failure, error))
            return failure

    def to_structured_tool(self) -> CrewStructuredTool:
        structured = super().to_structured_tool()
        structured.__class__ = _Unparsed
        return structured

    async def _call(self, arguments: str) -> Outcome:
        agent, calls = now(), current_work().calls
        try:
            if agent.catalog and agent.catalog.is_idempotent(self._tool):
                return await agent.call(self._tool, arguments)
            # As floats, since a model that wrote 5 may write 5.0 the next time.
            meaning = json.loads(arguments, parse_int=_number)
            call = json.dumps([agent.caller.agent, self._tool.name, meaning], sort_keys=True)
            if not (outcome := calls.repeated(call)):
                outcome = await agent.call(self._tool, arguments)
                calls.made.append((call, outcome))
            return outcome
        except LimitExceeded as error:
            return Outcome.of_error(error)


@overriding
class _Unparsed(CrewStructuredTool):
    """For calls written as text. Their arguments reach the gate as the model gave them, and are validated once."""

    def _parse_args(self, raw_args: Any) -> dict[str, Any]:
        return dict(raw_args)


def _recorded(source: BaseTool) -> Tool:
    """This very instance, with its own settings. Raises `Invalid` unless the app has a tool of its kind."""
    now().tool(source)
    return tool_of(source, "model")


def _number(digits: str) -> float | int:
    return float(digits) if len(digits) < 16 else int(digits)


def _function(source: BaseTool) -> Any:
    return source.func if isinstance(source, FunctionTool) else source._run


def _named_as_in_schema(dumped: Any, value: Any) -> Any:
    """A dump has the fields' own names, while the model and the rules know them by their aliases."""
    if isinstance(dumped, dict) and isinstance(value, BaseModel):
        names = {name: name_in_schema(name, field) for name, field in type(value).model_fields.items()}
        return {names.get(key, key): _named_as_in_schema(item, vars(value).get(key)) for key, item in dumped.items()}
    if isinstance(dumped, dict) and isinstance(value, dict):
        return {key: _named_as_in_schema(item, value.get(key)) for key, item in dumped.items()}
    if isinstance(dumped, list | tuple) and isinstance(value, list | tuple) and len(dumped) == len(value):
        return list(map(_named_as_in_schema, dumped, value))
    return dumped


async def _result(source: BaseTool, method: str, values: dict[str, Any]) -> Any:
    result = source._claim_usage() or await invoke(getattr(source, method), **values)
    if isinstance(result, ToolFailure):
        raise ToolFailed(result.as_agent_message())
    return result


def _restored(source: BaseTool, result: Any) -> Any:
    """JSON, unless the function says that it returns a model."""
    shape, declared = source.result_schema, inspect.signature(_function(source)).return_annotation
    with suppress(ValidationError):
        if shape and declared in (shape, shape.__name__):
            return shape.model_validate(result, by_name=True)
    return result


async def _answer(source: BaseTool, values: dict[str, Any]) -> Any:
    """Runs the tool. Its result is kept as JSON where that reads the same to the model, and otherwise as text."""
    result = await invoke(source._run, **values)
    with keeping_result(source.name):
        text = str(source.format_output_for_agent(result))
    if isinstance(result, ToolFailure):
        raise ToolFailed(text)
    try:
        return result if str(json.loads(json.dumps(result, allow_nan=False))) == text else text
    except (TypeError, ValueError):
        return text
