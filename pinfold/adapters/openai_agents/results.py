"""A run's result as JSON, and from that the SDK's own `RunResult` again."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agents import Agent, AgentOutputSchema, ItemHelpers, ModelBehaviorError, RunContextWrapper, RunResult, Usage, items
from agents.run_internal.turn_preparation import get_output_schema
from openai._models import construct_type
from openai.types.responses import ResponseOutputItem
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from pinfold.adapters.openai_agents.edits import edited
from pinfold.app.adapter import Finished

# Each kind of item that a governed run can make, and whether its raw form is a model's output or a plain dict.
_ITEMS: dict[str, tuple[Any, bool]] = {
    "message_output_item": (items.MessageOutputItem, True),
    "reasoning_item": (items.ReasoningItem, True),
    "tool_call_item": (items.ToolCallItem, True),
    "tool_call_output_item": (items.ToolCallOutputItem, False),
    "handoff_call_item": (items.HandoffCallItem, True),
    "handoff_output_item": (items.HandoffOutputItem, False),
}
_USAGE = ("requests", "input_tokens", "output_tokens", "total_tokens")


class Result(RunResult):
    trace_id: str | None = None
    """None unless tracing was on."""


def finished(result: RunResult, trace_id: str | None, last: Any) -> Finished:
    details = {
        "trace_id": trace_id,
        "input": result.input,
        "items": [_dump(item) for item in result.new_items if item.type in _ITEMS],
        "usage": {name: getattr(result.context_wrapper.usage, name) for name in _USAGE},
    }
    return Finished(result.last_agent.name, result.final_output, to_jsonable_python(details, fallback=str), last)


def restore(agents: Mapping[str, Agent[Any]], done: Finished) -> Result:
    def agent(name: str) -> Agent[Any]:
        return agents.get(name) or Agent(name=name)

    details = done.details or {"input": [], "items": [], "usage": {}}
    last = agent(done.agent)
    new_items = [_load(item, agent) for item in details["items"]]
    output = typed_output(last, done.output, _last_words(new_items))
    if last.output_guardrails:  # They may have masked a part of what the model wrote.
        output = edited(output, to_jsonable_python(output), done.output)
    result = Result(
        input=details["input"],
        new_items=new_items,
        raw_responses=[],
        final_output=output,
        input_guardrail_results=[],
        output_guardrail_results=[],
        tool_input_guardrail_results=[],
        tool_output_guardrail_results=[],
        context_wrapper=RunContextWrapper(done.context, usage=Usage(**details["usage"])),
        _last_agent=last,
    )
    result.trace_id = details.get("trace_id")
    return result


def typed_output(agent: Agent[Any], value: Any, text: str | None) -> Any:
    """A final output that has been through JSON, as the agent's `output_type` again.

    The model's own `text` comes first, since a type's serialisers need not undo its validators.
    """
    if schema := output_schema(agent):
        # An agent that stops at a tool gives that tool's result, whatever its output type.
        with suppress(ModelBehaviorError, ValidationError):
            if text is not None:
                return schema.validate_json(text)
            return TypeAdapter(schema.output_type).validate_json(json.dumps(value))
    return value


def output_schema(agent: Agent[Any]) -> AgentOutputSchema | None:
    schema = get_output_schema(agent)
    return schema if isinstance(schema, AgentOutputSchema) and not schema.is_plain_text() else None


def raw_json(item: Any) -> dict[str, Any]:
    """An item of a model's output, as the SDK would send it back."""
    return item.model_dump(mode="json", exclude_unset=True, warnings=False) if isinstance(item, BaseModel) else item


def output_item(raw: dict[str, Any]) -> Any:
    """Undoes `raw_json`. As in the `openai` package's own client, nothing is validated, and unknown keys stay."""
    return construct_type(type_=ResponseOutputItem, value=raw)


def _last_words(new_items: list[Any]) -> str | None:
    """None if the run ended with a tool's answer."""
    for item in reversed(new_items):
        if isinstance(item, items.MessageOutputItem):
            return ItemHelpers.extract_text(item.raw_item)
        if isinstance(item, items.ToolCallOutputItem):
            break
    return None


def _dump(item: Any) -> dict[str, Any]:
    raw = raw_json(item.raw_item)
    dumped = {"type": item.type, "agent": item.agent.name, "raw": raw}
    if isinstance(item, items.ToolCallOutputItem) and item.output != raw.get("output"):
        dumped["output"] = item.output
    if isinstance(item, items.HandoffOutputItem):
        dumped["target"] = item.target_agent.name
    return dumped


def _load(dumped: dict[str, Any], agent: Any) -> Any:
    kind, is_of_model = _ITEMS[dumped["type"]]
    fields = {
        "agent": agent(dumped["agent"]),
        "raw_item": output_item(dumped["raw"]) if is_of_model else dumped["raw"],
    }
    if kind is items.ToolCallOutputItem:
        fields["output"] = dumped.get("output", dumped["raw"].get("output"))
    if kind is items.HandoffOutputItem:
        fields |= {"source_agent": fields["agent"], "target_agent": agent(dumped["target"])}
    return kind(**fields)
