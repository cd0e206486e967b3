"""The entities and actions that a constitution can name, and the attributes of each."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pinfold.model.envelope import Performative
from pinfold.model.facts import FactRecord
from pinfold.model.identity import Tier
from pinfold.rules.cedar.shapes import BOOLEAN, DECIMAL, LONG, STRING, STRINGS, Record, Scalar, Shape, cedar_type
from pinfold.rules.cedar.signatures import argument_shape, recorded_shape

NAMESPACE = "Yutha"
ACTION = "Yutha::Action"
AGENT = "Yutha::Agent"
CAPABILITY = "Yutha::Capability"
SWARM = "Yutha::Swarm"
TOOL = "Yutha::Tool"

SEND = "SendEnvelope"
ISSUE = "IssueCapability"
ATTENUATE = "AttenuateCapability"
REVOKE = "RevokeCapability"
CALL_TOOL = "CallTool"
TOOL_PREFIX = "tool:"
FACTS = "facts"

RESOURCE_ADVICE = "The resource is an Agent for a send, the action's own Tool for a call, and otherwise a Capability."
# A capability's recipients or tools where nothing limits them. An empty set or a missing attribute would slip past a
# forbid. This is no set, so a rule that uses it as one fails, and denies.
UNLIMITED = "any"

ENTITIES = {
    AGENT: Record(
        {
            "agent_id": STRING,
            "framework": STRING,
            "passport_hash": STRING,
            "passport_tier": Scalar("String", choices=tuple(tier.value for tier in Tier)),
            "reputation": DECIMAL,
            "roles": STRINGS,
        }
    ),
    CAPABILITY: Record(
        {
            "capability_id": STRING,
            "subject": STRING,
            "actions": STRINGS,
            "scope_action_kinds": STRINGS,
            "required_tags": STRINGS,
            "any_recipient": BOOLEAN,
            "recipients": STRINGS,
            "any_tool": BOOLEAN,
            "tools": STRINGS,
        }
    ),
    SWARM: Record({"swarm_id": STRING, "topology_mode": STRING, "constitution_version": STRING}),
    TOOL: Record(),
}


@dataclass(frozen=True)
class Action:
    resource_type: str
    context: Record

    @property
    def facts(self) -> Collection[str]:
        held = self.context.fields.get(FACTS)
        return held.fields if isinstance(held, Record) else ()


def _action(resource_type: str, **context: Shape) -> Action:
    shared: dict[str, Shape] = {
        "tags": STRINGS,
        "labels": STRINGS,
        "capability_id": STRING,
        "on_behalf_of": STRING,
        "current_time_unix_ns": LONG,
        "current_wall_clock": STRING,
    }
    if resource_type != CAPABILITY:
        shared["foreign_labels"] = STRINGS
    return Action(resource_type, Record({**shared, **context}))


def actions_for(tools: Mapping[str, Mapping[str, Any]], facts: Collection[FactRecord] = ()) -> dict[str, Action]:
    """The actions that a request can have, by id."""
    actions = _own_actions(tools)
    return {name: _with_facts(action, facts) for name, action in actions.items()} if facts else actions


def applicable(facts: Iterable[FactRecord], arguments: Collection[str]) -> list[FactRecord]:
    """The facts of a tool that declares these arguments. A send has none."""
    return [fact for fact in facts if all(name in arguments for name in fact.arguments)]


def _with_facts(action: Action, facts: Iterable[FactRecord]) -> Action:
    arguments = action.context.fields.get("args")
    # A capability is handled outside any run, where there is no provider to ask.
    usable = () if action.resource_type == CAPABILITY else facts
    shapes = [
        recorded_shape(fact.returns)
        for fact in applicable(usable, arguments.fields if isinstance(arguments, Record) else ())
    ]
    fields = {name: field for shape in shapes for name, field in shape.fields.items()}
    optional = frozenset(name for shape in shapes for name in shape.optional)
    return Action(action.resource_type, Record({**action.context.fields, FACTS: Record(fields, optional)}))


def _own_actions(tools: Mapping[str, Mapping[str, Any]]) -> dict[str, Action]:
    performative = Scalar("String", choices=tuple(each.value for each in Performative))
    calls = {TOOL_PREFIX + name: _action(TOOL, args=argument_shape(tools[name])) for name in sorted(tools)}
    return {
        SEND: _action(AGENT, performative=performative, payload_schema_id=STRING),
        ISSUE: _action(CAPABILITY, issuer_kind=STRING, scope_action_kinds=STRINGS),
        ATTENUATE: _action(CAPABILITY, child_scope_action_kinds=STRINGS),
        REVOKE: _action(CAPABILITY, revoker_kind=STRING, reason=STRING),
        # Cedar refuses a rule about an empty group, so until there is a tool the group stands in for one.
        **(calls or {CALL_TOOL: _action(TOOL, args=Record())}),
    }


def schema_text(actions: Mapping[str, Action]) -> str:
    """The schema in Cedar's JSON format."""
    entity_types: dict[str, Any] = {
        name.removeprefix(f"{NAMESPACE}::"): {
            "shape": cedar_type(shape),
            "memberOfTypes": [SWARM] if name == AGENT else [],
        }
        for name, shape in ENTITIES.items()
    }
    declared: dict[str, Any] = {CALL_TOOL: {}}
    for name, action in actions.items():
        declared[name] = {
            "memberOf": [{"id": CALL_TOOL}] if name.startswith(TOOL_PREFIX) else [],
            "appliesTo": {
                "principalTypes": [AGENT],
                "resourceTypes": [action.resource_type],
                "context": cedar_type(action.context),
            },
        }
    schema = {NAMESPACE: {"entityTypes": entity_types, "actions": declared}}
    return json.dumps(schema, sort_keys=True, separators=(",", ":"))
