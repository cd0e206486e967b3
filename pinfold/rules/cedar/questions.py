"""Builds the complete Cedar input for one request."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import orjson

from pinfold.model.facts import Answer, FactRecord
from pinfold.model.times import EPOCH, MICROSECOND, format_time
from pinfold.rules.cedar import schema
from pinfold.rules.cedar.signatures import recorded_shape
from pinfold.rules.cedar.values import Path, cedar_decimal, cedar_value
from pinfold.rules.facts import AgentFacts, CapabilityFacts, Situation

Uid = dict[str, str]


@dataclass(frozen=True)
class Question:
    """All that Cedar is told about one request, in Cedar's JSON. It depends on no policy."""

    principal: Uid
    action: Uid
    resource: Uid
    context: dict[str, Any]
    entities: tuple[str, ...]
    """The JSON text of each, under which its parsed form is cached."""
    unreadable: tuple[Path, ...] = ()
    """The parts of the context that Cedar cannot hold."""
    asked: Mapping[str, bool] | None = None
    """The facts that were asked for, and whether each was answered. No rule can read any other."""

    def to_json(self) -> str:
        parts = {name: part for name, part in vars(self).items() if name != "entities" and part is not None}
        return f'{_encode(parts)[:-1]},"entities":[{",".join(self.entities)}]}}'

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Takes what `to_json` wrote, parsed."""
        entities = tuple(map(_encode, stored["entities"]))
        unreadable = tuple(tuple(path) for path in stored["unreadable"])
        request = stored["principal"], stored["action"], stored["resource"], stored["context"]
        return cls(*request, entities, unreadable, stored.get("asked"))


def can_hold(fact: FactRecord, value: Any) -> bool:
    """True also if only a field of it is unreadable, which no rule may reach."""
    unreadable: list[Path] = []
    cedar_value(recorded_shape(fact.returns), {fact.name: value}, (), unreadable)
    return (fact.name,) not in unreadable


def with_answers(question: Question, answers: Iterable[tuple[FactRecord, Answer]]) -> Question:
    held: dict[str, Any] = {}
    asked = {}
    unreadable = list(question.unreadable)
    for fact, answer in answers:
        if answer.failure is None:
            held |= cedar_value(recorded_shape(fact.returns), {fact.name: answer.value}, (schema.FACTS,), unreadable)
        asked[fact.name] = answer.failure is None
    return replace(
        question, context={**question.context, schema.FACTS: held}, unreadable=tuple(unreadable), asked=asked
    )


def send_question(
    situation: Situation, recipient: AgentFacts, performative: str, payload_schema_id: str | None
) -> Question:
    context = {"performative": str(performative), "payload_schema_id": payload_schema_id or ""}
    foreign = {"foreign_labels": situation.givers.foreign_to_agent(situation.labels, recipient.name, recipient.roles)}
    to_itself = recipient.name == situation.principal.name
    entities = () if to_itself else (_agent(recipient, situation.swarm_id),)
    return _question(situation, schema.SEND, _uid(schema.AGENT, recipient.name), context | foreign, entities)


def tool_question(situation: Situation, tool: str, parameters: str, arguments: dict[str, Any]) -> Question:
    """`arguments` are those that the tool receives, as JSON, and `parameters` is the text of their JSON Schema."""
    unreadable: list[Path] = []
    held = cedar_value(recorded_shape(parameters), arguments, ("args",), unreadable)
    context = {} if held is None else {"args": held}
    context["foreign_labels"] = situation.givers.foreign_to_tool(situation.labels, tool)
    action = schema.TOOL_PREFIX + tool
    return _question(situation, action, _uid(schema.TOOL, tool), context, _tool(tool), tuple(unreadable))


def issue_question(situation: Situation, capability: CapabilityFacts) -> Question:
    context = {"issuer_kind": "agent", "scope_action_kinds": list(capability.actions)}
    return _capability_question(situation, schema.ISSUE, capability, context)


def attenuate_question(situation: Situation, capability: CapabilityFacts) -> Question:
    """`capability` is the new, narrower one."""
    context = {"child_scope_action_kinds": list(capability.actions)}
    return _capability_question(situation, schema.ATTENUATE, capability, context)


def revoke_question(situation: Situation, capability: CapabilityFacts, revoker_kind: str, reason: str) -> Question:
    return _capability_question(situation, schema.REVOKE, capability, {"revoker_kind": revoker_kind, "reason": reason})


def _capability_question(
    situation: Situation, action: str, capability: CapabilityFacts, context: dict[str, Any]
) -> Question:
    attributes = {
        "capability_id": capability.id,
        "subject": capability.subject,
        "actions": capability.actions,
        "scope_action_kinds": capability.actions,
        "required_tags": capability.required_tags,
        "any_recipient": capability.recipients is None,
        "recipients": schema.UNLIMITED if capability.recipients is None else capability.recipients,
        "any_tool": capability.tools is None,
        "tools": schema.UNLIMITED if capability.tools is None else capability.tools,
    }
    resource = _uid(schema.CAPABILITY, capability.id)
    return _question(situation, action, resource, context, (_entity(resource, attributes),))


def _question(
    situation: Situation,
    action: str,
    resource: Uid,
    context: dict[str, Any],
    entities: tuple[str, ...],
    unreadable: tuple[Path, ...] = (),
) -> Question:
    shared = {
        "tags": list(situation.tags),
        "labels": list(situation.labels),
        "capability_id": situation.capability_id or "",
        "on_behalf_of": situation.on_behalf_of or "",
        "current_time_unix_ns": (situation.now - EPOCH) // MICROSECOND * 1000,
        "current_wall_clock": format_time(situation.now),
    }
    swarm = _swarm(situation.swarm_id, situation.admission, situation.constitution_version)
    return Question(
        principal=_uid(schema.AGENT, situation.principal.name),
        action=_uid(schema.ACTION, action),
        resource=resource,
        context=shared | context,
        entities=(swarm, _agent(situation.principal, situation.swarm_id), *entities),
        unreadable=unreadable,
    )


@lru_cache(maxsize=4096)
def _agent(agent: AgentFacts, swarm_id: str) -> str:
    attributes = {
        "agent_id": agent.agent_id,
        "framework": agent.framework,
        "passport_hash": agent.passport_hash,
        "passport_tier": agent.tier,
        "reputation": cedar_decimal(f"{agent.reputation:.4f}"),
        "roles": agent.roles,
    }
    return _entity(_uid(schema.AGENT, agent.name), attributes, _uid(schema.SWARM, swarm_id))


@lru_cache(maxsize=64)
def _swarm(swarm_id: str, admission: str, constitution_version: int) -> str:
    attributes = {"swarm_id": swarm_id, "topology_mode": admission, "constitution_version": str(constitution_version)}
    return _entity(_uid(schema.SWARM, swarm_id), attributes)


@lru_cache(maxsize=1024)
def _tool(name: str) -> tuple[str, ...]:
    # Cedar takes `action in CallTool` from the entities, never from the schema.
    return (_entity(_uid(schema.ACTION, schema.TOOL_PREFIX + name), {}, _uid(schema.ACTION, schema.CALL_TOOL)),)


def _entity(uid: Uid, attributes: Mapping[str, Any], *parents: Uid) -> str:
    return _encode({"uid": uid, "attrs": attributes, "parents": parents})


def _encode(entity: Mapping[str, Any]) -> str:
    return orjson.dumps(entity, option=orjson.OPT_SORT_KEYS).decode()


def _uid(entity_type: str, name: str) -> Uid:
    return {"type": entity_type, "id": name}
