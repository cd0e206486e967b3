import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, create_model

from pinfold.model.constitution import Source
from pinfold.model.envelope import Performative
from pinfold.model.errors import Invalid
from pinfold.model.identity import AdmissionMode, Tier
from pinfold.model.settings import Settings
from pinfold.rules.constitution import (
    Policy,
    Question,
    attenuate_question,
    check_constitution,
    issue_question,
    revoke_question,
    send_question,
    tool_question,
)
from pinfold.rules.facts import AgentFacts, CapabilityFacts, Situation

ANN = AgentFacts("ann", "id-1", "hash-1", "plain", Tier.STANDARD, ("buyer",), Decimal("0.95"))
BOB = AgentFacts("bob", "id-2", "hash-2", "crewai", Tier.SUPERVISOR, (), Decimal(1))
NOW = datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC)
SITUATION = Situation("swarm-1", AdmissionMode.OPEN, 7, ANN, NOW, ("urgent",), None, None)
CAPABILITY = CapabilityFacts("cap-1", "bob", ("envelope.send",), ("bank",), (), ("rfp",))
PERMIT_ALL = "permit (principal, action, resource);"
OVERFLOW = "context.current_time_unix_ns * 100 > 0"
FORBIDDEN, ERROR = "forbid_rule_matched", "evaluation_error"


def activate(text, tools=None):
    check_constitution(Source("c.cedar", text), Source("e.yaml", ""), tools or {}, Settings())
    return Policy(text)


def forbid(condition, action="action", name="rule"):
    return f'@id("{name}") forbid (principal, {action}, resource) when {{ {condition} }};\n'


def reason(policy, question):
    """The deny reason or None, which must survive storing the question."""
    denial = policy.judge(question)
    stored = question.to_json().encode()
    assert policy.judge(Question.from_json(json.loads(stored))) == denial
    return denial and denial.deny_reason


def call(condition, parameters, arguments):
    policy = activate(forbid(condition, 'action == Yutha::Action::"tool:t"') + PERMIT_ALL, {"t": parameters})
    return reason(policy, tool_question(SITUATION, "t", json.dumps(parameters), arguments))


def one(schema, **rest):
    return {"type": "object", "properties": {"x": schema}, "required": ["x"], **rest}


def typed(annotation):
    return create_model("Arguments", x=(annotation, ...)).model_json_schema()


SEND = send_question(SITUATION, BOB, Performative.INFORM, None)
FACTS = {
    "principal": (
        SEND,
        'principal == Yutha::Agent::"ann" && principal.agent_id == "id-1" && principal.passport_hash == "hash-1" && '
        'principal.framework == "plain" && principal.passport_tier == "standard" && principal.roles == ["buyer"] && '
        'principal.reputation == decimal("0.95")',
    ),
    "recipient": (SEND, 'resource == Yutha::Agent::"bob" && resource.passport_tier == "supervisor"'),
    "send to itself": (
        send_question(SITUATION, ANN, "query", "s"),
        'resource == principal && resource.framework == "plain"',
    ),
    "swarm": (
        SEND,
        'resource in Yutha::Swarm::"swarm-1" && Yutha::Swarm::"swarm-1".topology_mode == "open" && '
        'Yutha::Swarm::"swarm-1".constitution_version == "7" && Yutha::Swarm::"swarm-1".swarm_id == "swarm-1"',
    ),
    "context": (
        SEND,
        'context == {tags: ["urgent"], labels: context.labels, foreign_labels: context.foreign_labels, '
        'capability_id: "", on_behalf_of: "", performative: "inform", '
        'payload_schema_id: "", current_time_unix_ns: 1893553445000006000, '
        'current_wall_clock: "2030-01-02T03:04:05.000006Z"} && context.labels.isEmpty()',
    ),
    "optional context": (
        send_question(replace(SITUATION, capability_id="c", on_behalf_of="u"), BOB, "query", "s"),
        'context.capability_id == "c" && context.on_behalf_of == "u" && context.payload_schema_id == "s"',
    ),
    "a name that looks like Cedar": (
        send_question(SITUATION, replace(BOB, name='b", \\ é'), "query", None),
        r'resource == Yutha::Agent::"b\", \\ é" && resource.framework == "crewai"',
    ),
    "issue": (
        issue_question(SITUATION, CAPABILITY),
        'context.issuer_kind == "agent" && context.scope_action_kinds == resource.actions && resource.subject == "bob" '
        '&& resource.recipients == ["bank"] && resource.tools.isEmpty() && resource.required_tags == ["rfp"]',
    ),
    "attenuate": (
        attenuate_question(SITUATION, CAPABILITY),
        'context.child_scope_action_kinds == ["envelope.send"] && resource.scope_action_kinds == ["envelope.send"]',
    ),
    "revoke": (
        revoke_question(SITUATION, CAPABILITY, "issuer", "done"),
        'context.revoker_kind == "issuer" && context.reason == "done" && resource.capability_id == "cap-1"',
    ),
}


@pytest.mark.parametrize(("question", "condition"), FACTS.values(), ids=FACTS)
def test_rules_see_the_facts(question, condition):
    action = f'action == Yutha::Action::"{question.action["id"]}"'
    assert reason(activate(forbid(condition, action) + PERMIT_ALL), question) == FORBIDDEN


VERDICTS = {
    "permitted": (PERMIT_ALL, None, None),
    "no rules": ("", "no_permit", ()),
    "a permit for another action": (
        'permit (principal, action in Yutha::Action::"CallTool", resource);',
        "no_permit",
        (),
    ),
    "a forbid without an id": (f"{PERMIT_ALL}\n\nforbid (principal, action, resource);", FORBIDDEN, ("line-3",)),
    "a forbid that fails": (forbid(OVERFLOW) + PERMIT_ALL, ERROR, ("rule",)),
    "a failure and no permit": (forbid(OVERFLOW), ERROR, ("rule",)),
    "a permit that fails": (
        f"{PERMIT_ALL}\npermit (principal, action, resource) when {{ {OVERFLOW} }};",
        ERROR,
        ("line-2",),
    ),
    "a match beside a failure": (forbid(OVERFLOW) + forbid("true", name="real") + PERMIT_ALL, FORBIDDEN, ("real",)),
    "many matches": ("".join(forbid("true", name=n) for n in range(30)), FORBIDDEN, tuple(map(str, range(16)))),
}


@pytest.mark.parametrize(("text", "deny_reason", "rule_ids"), VERDICTS.values(), ids=VERDICTS)
def test_verdict(text, deny_reason, rule_ids):
    denial = activate(text).judge(SEND)
    assert ((denial.deny_reason, denial.rule_ids) if denial else (None, None)) == (deny_reason, rule_ids)


def test_a_denial_carries_the_advice_of_its_rule():
    denial = activate('@advice("Ask\\n  first.")' + forbid("true")).judge(SEND)
    assert denial.message == "The constitution forbids this message to 'bob' (rule rule). Ask first."
    assert len(activate(f'@advice("{"x" * 5000}")' + forbid("true")).judge(SEND).message) < 400


@pytest.mark.parametrize("value", [4611686018427387904, 46116860184273879040], ids=["overflow", "unreadable"])
def test_a_denial_holds_no_argument(value):
    policy = activate(forbid("context.args.x * 4 > 0", 'action in Yutha::Action::"CallTool"'), {"t": typed(int)})
    denial = policy.judge(tool_question(SITUATION, "t", json.dumps(typed(int)), {"x": value}))
    assert denial.deny_reason == ERROR
    assert "4611" not in denial.message


SCOPES = {
    "the group": ('action in Yutha::Action::"CallTool", resource', FORBIDDEN),
    "the group in a list": (
        'action in [Yutha::Action::"SendEnvelope", Yutha::Action::"CallTool"], resource',
        FORBIDDEN,
    ),
    "the tool": ('action in Yutha::Action::"tool:a", resource', FORBIDDEN),
    "the tool as a resource": ('action, resource == Yutha::Tool::"a"', FORBIDDEN),
    "another tool": ('action == Yutha::Action::"tool:b", resource', None),
    "another tool as a resource": ('action, resource in Yutha::Tool::"b"', None),
}


@pytest.mark.parametrize(("scope", "expected"), SCOPES.values(), ids=SCOPES)
def test_a_scope_selects_tools(scope, expected):
    policy = activate(f"forbid (principal, {scope}); {PERMIT_ALL}", {"a": {}, "b": {}})
    assert reason(policy, tool_question(SITUATION, "a", json.dumps({}), {})) == expected


def test_the_group_holds_a_tool_recorded_after_activation():
    policy = activate(forbid('action in Yutha::Action::"CallTool"') + PERMIT_ALL)
    assert reason(policy, tool_question(SITUATION, 'new "tool"', json.dumps({}), {})) == FORBIDDEN
    assert reason(policy, SEND) is None


LIMITS = {
    "listed": ('resource.recipients.contains("bank")', ("bank",), FORBIDDEN),
    "nothing": ('resource.recipients.contains("bank")', (), None),
    "no limit, unguarded": ('resource.recipients.contains("bank")', None, ERROR),
    "no limit, behind has": ('resource has recipients && resource.recipients.contains("bank")', None, ERROR),
    "no limit, guarded": ('resource.any_recipient || resource.recipients.contains("bank")', None, FORBIDDEN),
    "nothing, guarded": ("resource.any_recipient || resource.any_tool", (), None),
}


@pytest.mark.parametrize(("condition", "recipients", "expected"), LIMITS.values(), ids=LIMITS)
def test_no_limit_differs_from_nothing(condition, recipients, expected):
    policy = activate(forbid(condition, 'action == Yutha::Action::"IssueCapability"') + PERMIT_ALL)
    assert reason(policy, issue_question(SITUATION, replace(CAPABILITY, recipients=recipients))) == expected


class Colour(Enum):
    RED = "red"


class Place(BaseModel):
    name: str
    height: float | None = None
    extra: Any = None


class Tree(BaseModel):
    label: str
    child: "Tree | None" = None


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]


X = "context.args.x"
OVER_100 = f'{X}.greaterThan(decimal("100.00"))'
HIGH = f'{X} has height && {X}.height.greaterThan(decimal("9.0"))'
ODD_PLACE = {"name": "a", "height": 0.00001}
ESCAPE = {"__entity": {"type": "Yutha::Agent", "id": "ann"}}
ARGUMENTS = {
    "float at the bound": (typed(float), 100.00, OVER_100, None),
    "float over the bound": (typed(float), 100.01, OVER_100, FORBIDDEN),
    "float given as an integer": (typed(float), 101, OVER_100, FORBIDDEN),
    "Decimal at the bound": (typed(Decimal), "100.000000", OVER_100, None),
    "Decimal over the bound": (typed(Decimal), "100.0001", OVER_100, FORBIDDEN),
    "Decimal with an exponent": (typed(Decimal), "1E+3", OVER_100, FORBIDDEN),
    "optional Decimal": (typed(Decimal | None), "101", f"context.args has x && {OVER_100}", FORBIDDEN),
    "greatest decimal": (typed(Decimal), "922337203685477.5807", OVER_100, FORBIDDEN),
    "least decimal": (typed(Decimal), "-922337203685477.5808", OVER_100, None),
    "int or float": (typed(int | float), 101, OVER_100, FORBIDDEN),
    "greatest integer": (typed(int), 2**63 - 1, f"{X} == 9223372036854775807", FORBIDDEN),
    "integer with a point": (typed(int), 3.0, f"{X} == 3", FORBIDDEN),
    "false": (typed(bool), False, f"!{X}", FORBIDDEN),
    "empty string": (typed(str), "", f'{X} == ""', FORBIDDEN),
    "None": (typed(str | None), None, "!(context.args has x)", FORBIDDEN),
    "enum": (typed(Colour), "red", f'{X} == "red"', FORBIDDEN),
    "list": (typed(list[str]), ["a", "b", "a"], f'{X} == ["b", "a"]', FORBIDDEN),
    "list of models": (typed(list[Dog]), [{"kind": "dog"}], f'{X}.contains({{kind: "dog"}})', FORBIDDEN),
    "tuple": (typed(tuple[int, int]), [1, 2], f"{X}.contains(2)", FORBIDDEN),
    "model": (typed(Place), {"name": "a", "height": 9.5}, HIGH, FORBIDDEN),
    "union of models": (typed(Cat | Dog), {"kind": "cat", "lives": 9}, f"{X} has lives && {X}.lives == 9", FORBIDDEN),
    "recursive model": (
        typed(Tree),
        {"label": "a", "child": {"label": "b", "child": {"label": "c", "child": {"label": "d"}}}},
        f'{X} has child.child && {X}.child.child.label == "c"',
        FORBIDDEN,
    ),
    "type list": (one({"type": ["integer", "null"]}), 1, f"context.args has x && {X} == 1", FORBIDDEN),
    "enum without a type": (one({"enum": [1, 2]}), 2, f"{X} == 2", FORBIDDEN),
    "allOf": (
        one({"allOf": [{"$ref": "#/definitions/n"}]}, definitions={"n": {"type": "integer"}}),
        1,
        f"{X} == 1",
        FORBIDDEN,
    ),
    "constraints beside a type": (one({"type": "integer", "anyOf": [{"minimum": 1}]}), 1, f"{X} == 1", FORBIDDEN),
    "odd name": (
        one({"properties": {'a "b"': {"type": "boolean"}}}),
        {'a "b"': True},
        rf'{X} has "a \"b\""',
        FORBIDDEN,
    ),
    "five places": (typed(float), 100.00001, OVER_100, ERROR),
    "forty places": (typed(Decimal), "100." + "0" * 39 + "1", OVER_100, ERROR),
    "decimal out of range": (typed(Decimal), "922337203685477.5808", OVER_100, ERROR),
    "huge exponent": (typed(Decimal), "1e999999999999999999999", OVER_100, ERROR),
    "tiny exponent": (typed(Decimal), "1e-999999999", OVER_100, ERROR),
    "NaN": (typed(float), float("nan"), OVER_100, ERROR),
    "NaN as text": (typed(Decimal), "NaN", OVER_100, ERROR),
    "infinity": (typed(float), float("inf"), OVER_100, ERROR),
    "integer beyond 64 bits": (typed(int), 2**63, f"{X} == 1", ERROR),
    "lone surrogate": (typed(str), "\ud800", f'{X} == "a"', ERROR),
    "null in a list": (typed(list[str | None]), ["a", None], f'{X}.contains("b")', ERROR),
    "null where none is allowed": (typed(float), None, "context.args has x", ERROR),
    "text for a number": (typed(float), "101", OVER_100, ERROR),
    "true for an integer": (typed(int), True, f"{X} == 2", ERROR),
    "number for a string": (typed(str), 1, f'{X} == "1"', ERROR),
    "unreadable behind has": (typed(Place), ODD_PLACE, HIGH, ERROR),
    "unreadable in a record used whole": (typed(Place), ODD_PLACE, f"{X} == {X}", ERROR),
    "unreadable in the context used whole": (typed(Place), ODD_PLACE, "context != context", ERROR),
    "unreadable through a choice": (typed(Place), ODD_PLACE, f"(if true then {X} else {X}) has height", ERROR),
    "unreadable through a record": (typed(Place), ODD_PLACE, f"{{y: {X}}}.y has height", ERROR),
    "unreadable record": (typed(Place), "text", f"{X} has height", ERROR),
    "untyped in a record used whole": (typed(Place), {"name": "a", "extra": 1}, f"{X} != {X}", ERROR),
    "undeclared in a record used whole": (typed(Dog), {"kind": "dog", "\ud800": 1}, f"{X} != {X}", ERROR),
    "unreadable beside what is read": (typed(Place), ODD_PLACE, f'{X}.name == "a"', FORBIDDEN),
    "unreadable inside what is tested": (typed(Place), ODD_PLACE, "!(context.args has x)", None),
    "unreadable after a false condition": (typed(Place), ODD_PLACE, f'{X}.name == "b" && {HIGH}', None),
    "unreadable for another principal": (typed(Place), ODD_PLACE, f'principal == Yutha::Agent::"bob" && {HIGH}', None),
    "escape for a string": (typed(str), ESCAPE, f'{X} == "a"', ERROR),
    "escape in an untyped field": (typed(Place), {"name": "a", "extra": ESCAPE}, f'{X}.name == "b"', None),
    "escape as an undeclared key": (typed(Dog), {"kind": "dog", "__expr": "1"}, f'{X}.kind == "dog"', FORBIDDEN),
    "escape as a declared key": (
        one({"properties": {"__expr": {"type": "string"}, "y": {"type": "string"}}}),
        {"__expr": "1"},
        f"{X} has y",
        None,
    ),
}


@pytest.mark.parametrize(("parameters", "value", "condition", "expected"), ARGUMENTS.values(), ids=ARGUMENTS)
def test_an_argument_is_judged_exactly_or_not_at_all(parameters, value, condition, expected):
    assert call(condition, parameters, {"x": value}) == expected
    assert call("context.tags.isEmpty()", parameters, {"x": value}) is None


def test_an_unreadable_argument_does_not_hide_another_offence():
    calls = 'action in Yutha::Action::"CallTool"'
    policy = activate(forbid(HIGH, calls) + forbid(f'{X}.name == "a"', calls, "real"), {"t": typed(Place)})
    denial = policy.judge(tool_question(SITUATION, "t", json.dumps(typed(Place)), {"x": ODD_PLACE}))
    assert (denial.deny_reason, denial.rule_ids) == (FORBIDDEN, ("real",))


@pytest.mark.parametrize("parameters", [typed(Any), {"type": "object"}], ids=["untyped", "undeclared"])
def test_a_rule_for_all_tools_cannot_be_passed_through_a_loosely_typed_one(parameters):
    text = forbid(f"context.args has x && {OVER_100}", 'action in Yutha::Action::"CallTool"') + PERMIT_ALL
    policy = activate(text, {"strict": typed(float), "loose": parameters})
    assert reason(policy, tool_question(SITUATION, "loose", json.dumps(parameters), {"x": 500})) == ERROR


def test_a_signature_that_multiplies_keeps_its_first_levels():
    fields = {f"f{n}": {"$ref": f"#/$defs/{n}"} for n in range(10)} | {"name": {"type": "string"}}
    parameters = {"properties": fields, "$defs": {str(n): {"properties": fields} for n in range(10)}}
    assert call("context.args has f9.name", parameters, {"f9": {"name": "a"}}) == FORBIDDEN


@pytest.mark.parametrize("reference", ["#/properties/x", "#/nowhere", "other.json"])
def test_a_reference_that_leads_nowhere_has_no_type(reference):
    with pytest.raises(Invalid, match="'x' has no Cedar type"):
        call("context.args has x", one({"$ref": reference}), {})


KEYS = st.sampled_from(
    ["x", "name", "height", "type", "properties", "items", "anyOf", "allOf", "enum", "$ref", "required", "__extn"]
)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | KEYS
    | st.sampled_from(["#", "object", "array", "number"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.just(typed(Place)) | st.builds(one, JSON) | st.dictionaries(KEYS, JSON), JSON)
def test_any_signature_and_any_value_can_be_judged(parameters, value):
    assert call("context has args && context.tags.isEmpty()", parameters, {"x": value}) is None


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.decimals(99, 101, places=5) | st.decimals(99, 101, places=2))
def test_amounts_compare_as_they_do_in_python(amount):
    expected = ERROR if amount != round(amount, 4) else FORBIDDEN if amount > 100 else None
    assert call(OVER_100, typed(Decimal), {"x": str(amount)}) == expected
    assert call(OVER_100, typed(float), {"x": float(amount)}) == expected


def test_one_policy_serves_many_threads():
    policy = activate(forbid(OVER_100, 'action in Yutha::Action::"CallTool"') + PERMIT_ALL, {"t": typed(float)})
    questions = [tool_question(SITUATION, "t", json.dumps(typed(float)), {"x": x}) for x in (1, 101, 0.00001)]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda each: reason(policy, each), questions * 50)) == [None, FORBIDDEN, ERROR] * 50
