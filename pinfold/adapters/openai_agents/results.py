"""A run's result as JSON, and from that the SDK's own `RunResult` again."""

from collections.abc import Mapping
from typing import Any

from agents import Agent, AgentOutputSchemaBase, RunContextWrapper, RunResult, Usage, items
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseReasoningItem
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from pinfold.app.adapter import Finished

# Each kind of item that a governed run can make, and the model of its raw form if that is no plain dict.
_ITEMS: dict[str, tuple[Any, type[BaseModel] | None]] = {
    "message_output_item": (items.MessageOutputItem, ResponseOutputMessage),
    "reasoning_item": (items.ReasoningItem, ResponseReasoningItem),
    "tool_call_item": (items.ToolCallItem, ResponseFunctionToolCall),
    "tool_call_output_item": (items.ToolCallOutputItem, None),
    "handoff_call_item": (items.HandoffCallItem, ResponseFunctionToolCall),
    "handoff_output_item": (items.HandoffOutputItem, None),
}
_USAGE = ("requests", "input_tokens", "output_tokens", "total_tokens")


def finished(result: RunResult) -> Finished:
    details = {
        "input": result.input,
        "items": [_dump(item) for item in result.new_items if item.type in _ITEMS],
        "usage": {name: getattr(result.context_wrapper.usage, name) for name in _USAGE},
    }
    return Finished(result.last_agent.name, result.final_output, to_jsonable_python(details, fallback=str))


def restore(agents: Mapping[str, Agent[Any]], done: Finished) -> RunResult:
    def agent(name: str) -> Agent[Any]:
        return agents.get(name) or Agent(name=name)

    details = done.details or {"input": [], "items": [], "usage": {}}
    last = agent(done.agent)
    return RunResult(
        input=details["input"],
        new_items=[_load(item, agent) for item in details["items"]],
        raw_responses=[],
        final_output=typed_output(last, done.output),
        input_guardrail_results=[],
        output_guardrail_results=[],
        tool_input_guardrail_results=[],
        tool_output_guardrail_results=[],
        context_wrapper=RunContextWrapper(None, usage=Usage(**details["usage"])),
        _last_agent=last,
    )


def typed_output(agent: Agent[Any], value: Any) -> Any:
    """A final output that has been through JSON, as the agent's `output_type` again."""
    kind = agent.output_type
    if isinstance(kind, AgentOutputSchemaBase):
        kind = getattr(kind, "output_type", None)
    if kind in (None, str):
        return value
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        return value  # An agent that stops at a tool gives that tool's result, whatever its output type.


def _dump(item: Any) -> dict[str, Any]:
    raw = item.raw_item
    dumped = {
        "type": item.type,
        "agent": item.agent.name,
        "raw": raw.model_dump(mode="json", exclude_unset=True) if isinstance(raw, BaseModel) else raw,
    }
    if isinstance(item, items.ToolCallOutputItem) and item.output != raw.get("output"):
        dumped["output"] = item.output
    if isinstance(item, items.HandoffOutputItem):
        dumped["target"] = item.target_agent.name
    return dumped


def _load(dumped: dict[str, Any], agent: Any) -> Any:
    kind, model = _ITEMS[dumped["type"]]
    fields = {
        "agent": agent(dumped["agent"]),
        "raw_item": model.model_construct(**dumped["raw"]) if model else dumped["raw"],
    }
    if kind is items.ToolCallOutputItem:
        fields["output"] = dumped.get("output", dumped["raw"].get("output"))
    if kind is items.HandoffOutputItem:
        fields |= {"source_agent": fields["agent"], "target_agent": agent(dumped["target"])}
    return kind(**fields)
