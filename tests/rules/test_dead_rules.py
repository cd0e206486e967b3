"""Rules, and parts of rules, that can never apply."""

import json
from itertools import product

import pytest
from cedarpy import validate_policies
from hypothesis import given, settings
from hypothesis import strategies as st

import pinfold
from pinfold.model.constitution import Source, ToolRecord
from pinfold.model.settings import Settings
from pinfold.rules.constitution import (
    Policy,
    check_constitution,
    check_rules_apply,
    issue_question,
    send_question,
    tool_question,
)
from pinfold.swarm.orders import warnings_about
from tests.gate.rig import PERMIT
from tests.rules.test_cedar_judging import ANN, BOB, CAPABILITY, SITUATION

SWARM_ID = "0f0e0d0c-0b0a-4908-8706-050403020100"
SIGNATURES = {
    "pay": {
        "properties": {
            "amount": {"type": "integer"},
            "reason": {"type": "string", "default": ""},
            "note": {"type": ["string", "null"]},
            "currency": {"$ref": "#/$defs/Currency"},
        },
        "required": ["amount", "currency"],
        "$defs": {"Currency": {"enum": ["EUR", "USD"], "type": "string"}},
    },
    "search": {"properties": {"query": {"type": "string"}}, "required": ["query"]},
}
TOOLS = [
    ToolRecord(name=name, parameters=json.dumps(schema), tags=["payment"] if name == "pay" else [])
    for name, schema in SIGNATURES.items()
]
ENGINE = Source("e.yaml", "tags: {card: {matches: '[0-9]{16}'}}")
PAY, SEND, ISSUE = (f'action == Yutha::Action::"{name}"' for name in ("tool:pay", "SendEnvelope", "IssueCapability"))
CALLS = 'action in Yutha::Action::"CallTool"'
LARGE = "context.args.amount > 100"
IS_ANN, IS_BOB = (f'principal == Yutha::Agent::"{name}"' for name in ("ann", "bob"))


def validated(text):
    return check_constitution(Source("c.cedar", text), ENGINE, SIGNATURES, Settings())


def check(text):
    return check_rules_apply(validated(text), TOOLS, SWARM_ID, lambda: False)


def forbid(action, clauses, principal="principal", resource="resource"):
    """The scope is on line 1, and the clauses begin on line 2."""
    return f"forbid ({principal}, {action}, {resource})\n{clauses};"


def when(action, condition):
    return forbid(action, f"when {{ {condition} }}")


TAGS, ROLES = 'context.tags.contains("payment")', "principal.roles.contains("
DEAD = {
    "hasTag": (when("action", 'resource.hasTag("payment")'), 2, "hasTag can never match", TAGS),
    "hasTag as an alternative": (when(PAY, f'{LARGE} ||\nresource.hasTag("payment")'), 3, "hasTag", TAGS),
    "hasTag as an exception": (forbid(PAY, 'unless { principal.hasTag("boss") }'), 2, "hasTag", f'{ROLES}"boss")'),
    "getTag": (when(PAY, 'resource.hasTag("k") && resource.getTag("k") == "v"'), 2, "hasTag", "context.tags"),
    "getTag alone": (when(PAY, 'resource.getTag("payment") == "v"'), 2, "tag", "context.tags"),
    "tags of a tool": (when(PAY, "resource has tags"), 2, "no attribute 'tags'", "context.tags"),
    "a type": (when(SEND, "resource is Yutha::Tool"), 2, "never apply: the resource is never a Tool", "Agent"),
    "a type as an alternative": (
        when(PAY, f"resource is Yutha::Tool && {LARGE} ||\nprincipal is Yutha::Tool"),
        3,
        "a part of the rule is never true: the principal is never a Tool",
        "always an Agent",
    ),
    "a type as an exception": (forbid(PAY, "unless { resource is Yutha::Agent }"), 2, "never an Agent", "Tool"),
    "a type that an earlier test excludes": (
        when("action", f"{SEND} && ({IS_ANN} || resource is Yutha::Tool)"),
        2,
        "never a Tool",
        "",
    ),
    "the only type as an exception": (forbid(SEND, "unless { resource is Yutha::Agent }"), 2, "always an Agent", ""),
    "a hierarchy": (when(PAY, 'principal in Yutha::Tool::"pay"'), 2, "an Agent is never in a Tool", ROLES),
    "a hierarchy after is": (when(PAY, "principal is Yutha::Agent in resource"), 2, "never in a Tool", ROLES),
    "a tool in its swarm": (when(CALLS, f'resource in [Yutha::Swarm::"{SWARM_ID}"]'), 2, "never in a Swarm", ""),
    "a tool in the group of actions": (when(CALLS, 'resource in Yutha::Action::"CallTool"'), 2, "in an Action", ""),
    "a swarm by a name": (forbid(PAY, "", 'principal in Yutha::Swarm::"prod"'), 1, "swarm 'prod'", SWARM_ID),
    "entities of two types": (when(PAY, 'resource == Yutha::Agent::"pay"'), 2, "a Tool never equals an Agent", ""),
    "entities that always differ": (when(PAY, f"{LARGE} && principal != resource"), 2, "never equals", ""),
    "constants of two types": (when(PAY, f'{LARGE} || 1 == "1"'), 2, "different types", ""),
    "constants": (when(PAY, "1 == 2"), 2, "two constants", "when { false }"),
    "another action": (when(PAY, SEND), 2, "rules out 'SendEnvelope'", "Widen the scope"),
    "another tool": (when(PAY, f'{LARGE} || resource == Yutha::Tool::"search"'), 2, "rules out 'search'", ""),
    "another agent": (forbid(PAY, f"when {{ {IS_BOB} }}", IS_ANN), 2, "rules out 'bob'", ""),
    "another action's attribute": (when("action", f"{SEND} && context has args"), 2, "never an attribute 'args'", ""),
    "an argument with a default": (forbid(PAY, "unless { context.args has reason }"), 2, "always there", '!= ""'),
    "two values at once": (
        when(PAY, 'context.args.currency == "EUR" &&\ncontext.args.currency == "USD"'),
        3,
        "has fixed this value",
        "||",
    ),
    "not one or not the other": (
        forbid(PAY, 'unless { context.args.currency != "EUR" || context.args.currency != "USD" }'),
        1,
        "exclude each other",
        "&&",
    ),
    "an exception for two agents at once": (forbid(PAY, f"unless {{ {IS_ANN} && {IS_BOB} }}"), 2, "a part", "||"),
    "its own exception": (forbid(PAY, f"when {{ {LARGE} }} unless {{ {LARGE} }}"), 2, "has settled", ""),
    "a derived tag on a call": (when(CALLS, 'context.tags.contains("card")'), 2, "reserved tag 'card'", "context.args"),
    "a tag on a capability": (when(ISSUE, 'context.tags.contains("x")'), 2, "has no tags", "required_tags"),
    "a name as an id": (when(PAY, 'principal.agent_id == "ann"'), 2, "never 'ann'", IS_ANN),
    "names as ids": (forbid(SEND, 'unless { ["bob"].contains(resource.agent_id) }'), 2, "random id", IS_BOB),
    "a principal's type": (forbid(PAY, "", "principal is Yutha::Tool"), 1, "applicable action", "Agent"),
}


@pytest.mark.parametrize(("text", "line", "what", "advice"), DEAD.values(), ids=DEAD)
def test_what_can_never_apply_is_refused_with_what_works(text, line, what, advice):
    with pytest.raises(pinfold.Invalid) as refusal:
        check(text)
    assert refusal.value.message.startswith(f"c.cedar:{line}: ")
    assert what in refusal.value.message
    assert advice in refusal.value.advice


ALIVE = {
    "all tools but today's": forbid(CALLS, f'unless {{ {PAY} || resource == Yutha::Tool::"search" }}'),
    "an agent to come": when(SEND, 'resource == Yutha::Agent::"later"'),
    "a guard that is not needed": when(PAY, f"context.args has amount && {LARGE}"),
    "a guard the other way round": when(PAY, f"!(context.args has amount) || {LARGE}"),
    "a test that the scope has made": when(PAY, f'{LARGE} && action != Yutha::Action::"SendEnvelope"'),
    "an alternative that repeats": when(
        "action", f"resource is Yutha::Agent || (!(resource is Yutha::Agent) && {IS_ANN})"
    ),
    "a case for each action": when("action", f"({PAY} && {LARGE}) || ({SEND} && {IS_ANN})"),
    "a choice": when("action", f"if resource is Yutha::Agent then {IS_ANN} else false"),
    "an optional argument": forbid(PAY, "unless { context.args has note }"),
    "a derived tag on any action": when("action", 'context.tags.contains("card")'),
    "a tool's tag": when(CALLS, TAGS),
    "a part that is switched off": when(PAY, f"{LARGE} || false"),
    "this swarm": forbid(PAY, "", f'principal in Yutha::Swarm::"{SWARM_ID}"'),
    "an agent's id": when(PAY, f'principal.agent_id == "{SWARM_ID}"'),
    "frameworks": when(PAY, '["openai-agents", "our-own"].contains(principal.framework)'),
    "a capability's actions": when(ISSUE, 'resource.actions.containsAny(["tool.call", "door.open"])'),
    "a listed value": when(PAY, 'context.args.currency == "EUR" && context.args.reason == "eur"'),
}


@pytest.mark.parametrize("text", ALIVE.values(), ids=ALIVE)
def test_what_can_apply_is_accepted_without_a_word(text):
    assert check(text).warnings == ()


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (when(PAY, "false"), "c.cedar:1: the rule line-1 is switched off."),
        (forbid(PAY, f"when {{ {LARGE} }} unless {{ true }}"), "switched off"),
        (when(PAY, f"false && {LARGE}"), "switched off"),
        (when(CALLS, 'context.tags.contains("paymnet")'), "c.cedar:2: no tool in the rule's scope has the tag"),
        (when(PAY, '["USD", "eur"].contains(context.args.currency)'), "currency is never 'eur'. Did you mean 'EUR'?"),
        (forbid(PAY, "", f'principal in Yutha::Swarm::"{SWARM_ID[:-1]}1"'), "no agent is in the swarm"),
        (when(PAY, 'principal.framework == "OpenAI"'), "of framework. Did you mean 'openai-agents'?"),
        (when(ISSUE, 'context.issuer_kind == "operator"'), "c.cedar:2: 'operator' is no known value of issuer_kind"),
        (when(ISSUE, 'context.scope_action_kinds.contains("SendEnvelope")'), "envelope.send"),
        (when(ISSUE, 'resource.actions.containsAny(["tool_call"])'), "Did you mean 'tool.call'?"),
        (when(ISSUE, 'resource.any_tool || resource.tools.contains("pya")'), "Did you mean 'pay'?"),
    ],
)
def test_what_may_be_meant_is_accepted_with_a_warning(text, warning):
    (given,) = check(text).warnings
    assert warning in given


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (when(PAY, 'principal.roles.contains("payers")'), "'payers', and no agent has it. Did you mean 'payer'?"),
        (when(SEND, 'resource.roles.containsAny(["payer", "Payer"])'), "line-1 names the role 'Payer'"),
        (when(ISSUE, 'resource.subject == "anne"'), "no such agent. Did you mean 'ann'?"),
        (when(ISSUE, 'resource.any_recipient || resource.recipients.contains("bank")'), "names 'bank'"),
    ],
)
def test_a_role_or_a_name_that_no_agent_has_gets_a_warning(text, warning):
    (given,) = warnings_about(check(text), {"ann": ["payer"]})
    assert warning in given


TESTS = [
    *(PAY, SEND, CALLS, IS_ANN, IS_BOB, "true", "false", "principal == resource", "principal in resource"),
    *("resource is Yutha::Agent", "resource is Yutha::Tool", "resource is Yutha::Capability", "context has args"),
    *(
        'resource == Yutha::Tool::"pay"',
        "resource has roles",
        "context has performative",
        'action != Yutha::Action::"tool:search"',
    ),
]
CONDITIONS = st.recursive(
    st.sampled_from(TESTS),
    lambda inner: (
        st.builds("!({})".format, inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from(["&&", "||"]), inner)
        | st.builds("(if {} then {} else {})".format, inner, inner, inner)
    ),
    max_leaves=5,
)


def questions():
    for agent in (ANN, BOB):
        situation = type(SITUATION)(**{**vars(SITUATION), "principal": agent})
        yield issue_question(situation, CAPABILITY)
        yield from (send_question(situation, to, "inform", None) for to in (ANN, BOB))
        yield from (tool_question(situation, tool, "{}", {}) for tool in ("pay", "search", "later"))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(list(product(["action", CALLS, PAY, SEND], ["when", "unless"]))), CONDITIONS)
def test_it_finds_all_that_cedar_finds_and_no_rule_that_a_request_meets(shape, condition):
    text = forbid(shape[0], f"{shape[1]} {{ {condition} }}")
    try:
        checked = validated(text)
    except pinfold.Invalid:
        return
    said = " ".join(check_rules_apply(checked, TOOLS, None, lambda: True).warnings)
    policy = Policy(text + PERMIT)
    is_met = any((denial := policy.judge(question)) and denial.rule_ids for question in questions())
    # Cedar's validator does not look at a clause that it knows to be out of reach.
    is_impossible = not validate_policies(text[:-1] + " when { {}.nothing };", checked.cedar_schema).errors

    if is_met:
        assert "can never apply" not in said
        assert "switched off" not in said
    elif is_impossible:
        assert said
