"""The JSON Schema that the answer to an `interrupt()` must fit, when it is a prompt."""

from typing import Any, cast

from langgraph.types import Interrupt

from pinfold.model.prompting import Schema

_TEXT = {"type": "string"}


def answer_schema(asked: Interrupt[Any]) -> Schema | None:
    """Its `response_schema`, which LangGraph has turned into JSON Schema, or else that of a batched review."""
    if asked.response_schema is not None:
        return cast(Schema, asked.response_schema)
    # `HumanInTheLoopMiddleware` gives no schema in `batched` mode, and fails the run on an answer of another shape.
    if isinstance(asked.value, dict) and asked.value.keys() == {"action_requests", "review_configs"}:
        decisions = [_decision(each["allowed_decisions"]) for each in asked.value["review_configs"]]
        count = len(decisions)
        return _object(decisions={"type": "array", "prefixItems": decisions, "minItems": count, "maxItems": count})
    return None


def _decision(allowed: list[str]) -> Schema:
    needs = {
        "edit": _object(edited_action=_object(name=_TEXT, args={"type": "object"})),
        "respond": _object(message=_TEXT),
    }
    cases = [{"if": _object(type={"const": kind}), "then": needs[kind]} for kind in allowed if kind in needs]
    return _object(type={"enum": list(allowed)}) | ({"allOf": cases} if cases else {})


def _object(**properties: Any) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}
