import json

import pytest

from pinfold.model.constitution import Source
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.settings import Settings
from pinfold.rules.constitution import check_constitution

TOOLS = {
    "pay": {
        "type": "object",
        "properties": {
            "amount": {"type": "number"},
            "note": {"type": ["string", "null"]},
            "payee": {"type": "object", "properties": {"country": {"type": "string"}}, "required": ["country"]},
            "anything": {},
            "labels": {"type": "object", "additionalProperties": {"type": "string"}},
            "either": {"type": ["string", "boolean"]},
        },
        "required": ["amount", "payee"],
    },
    "search": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
}
PAY = 'action == Yutha::Action::"tool:pay"'
SEND = 'action == Yutha::Action::"SendEnvelope"'
CALLS = 'action in Yutha::Action::"CallTool"'
PERMIT_ALL = "permit (principal, action, resource);\n"


def check(text, tools=TOOLS, **settings):
    return check_constitution(Source("c.cedar", text), Source("e.yaml", ""), tools, Settings(**settings))


def forbid(action, condition):
    """A policy with the action on line 3 and the condition on line 6."""
    return (
        f"{PERMIT_ALL}forbid (principal, // it's \"quoted; (\n{action}, resource)\n"
        f"when {{\ntrue &&\n{condition}\n}};\n{PERMIT_ALL}"
    )


FAULTY_CONDITIONS = {
    "attribute": (SEND, 'context.tag.contains("x")', "no attribute 'tag'", "Did you mean 'tags'?"),
    "attribute of an agent": (SEND, 'resource.role.contains("x")', "no attribute 'role'", "'roles'"),
    "attribute behind has": (PAY, "context.args has amout", "no attribute 'amout'", "'amount'"),
    "attribute behind a dotted has": (PAY, "context has args.payee.contry", "no attribute 'contry'", "'country'"),
    "attribute behind a quoted has": (CALLS, 'context.args has "qery"', "no attribute 'qery'", "'query'"),
    "attribute in brackets": (PAY, 'context.args["amont"] == 1', "no attribute 'amont'", "'amount'"),
    "attribute in dead code": (SEND, "false && principal.tier == 1", "no attribute 'tier'", "passport_tier"),
    "attribute of a choice": (
        SEND,
        "(if true then principal else if false then resource else principal) has rols",
        "no attribute 'rols'",
        "'roles'",
    ),
    "attribute of another tool": (PAY, "context.args has query", "no attribute 'query'", "amount"),
    "attribute of another action": (SEND, "context has args", "no attribute 'args'", "CallTool"),
    "attribute of a third agent": (SEND, 'Yutha::Agent::"x" has roles', "cannot read the attributes", "principal"),
    "attribute that one tool lacks": (CALLS, 'context.args.query == ""', "`args.query`", "Narrow"),
    "optional attribute": (PAY, 'context.args.note == ""', "optional attribute", "has"),
    "any value": (PAY, "context.args has anything", "because it may hold any value", "signature"),
    "free object": (PAY, 'context.args.labels.x == ""', "keys are not declared", "signature"),
    "mixed union": (PAY, "context.args has either", "several types", "signature"),
    "tool as an action": ("action", 'action == Yutha::Action::"tool:pey"', "no tool 'pey'", "'pay'"),
    "tool as a resource": (CALLS, 'resource == Yutha::Tool::"serch"', "no tool 'serch'", "'search'"),
    "tool without its prefix": ("action", 'action == Yutha::Action::"pay"', "no action 'pay'", "'tool:pay'"),
    "action": ("action", 'action == Yutha::Action::"sendEnvelope"', "no action", "'SendEnvelope'"),
    "equals CallTool": ("action", 'action == Yutha::Action::"CallTool"', "no action equals", "action in"),
    "differs from CallTool": ("action", 'Yutha::Action::"CallTool" != action', "no action equals", "action in"),
    "set holds CallTool": ("action", '[Yutha::Action::"CallTool"].contains(action)', "no action equals", "action in"),
    "no namespace": (SEND, 'principal == Agent::"x"', "lacks its namespace", "Yutha::Agent"),
    "no namespace after is": (SEND, "resource is Agent", "lacks its namespace", "Yutha::Agent"),
    "type": (SEND, "resource is Yutha::Agnet", "no type Yutha::Agnet", "'Yutha::Agent'"),
    "decimal and a whole number": (PAY, "context.args.amount > 100", "decimal", '.greaterThan(decimal("100.00"))'),
    "decimal and a decimal": (PAY, 'context.args.amount > decimal("1.0")', "decimal", ".greaterThan("),
    "decimal and a fraction": (PAY, "context.args.amount > 100.00", "100.00", '.greaterThan(decimal("100.00"))'),
    "decimal without a point": (PAY, 'context.args.amount.lessThan(decimal("5"))', "decimal value", "a point"),
    "string and a number": (SEND, "context.on_behalf_of == 5", "not compatible", ""),
    "string in a set": (SEND, '"x" in context.tags', "unexpected type", ".contains("),
    "performative": (SEND, 'context.performative == "INFORM"', "never 'INFORM'", "'inform'"),
    "performative in a set": (SEND, '["query", "comit"].contains(context.performative)', "never 'comit'", "'commit'"),
    "tier": (SEND, '"superviser" != resource.passport_tier', "never 'superviser'", "'supervisor'"),
    "single equals sign": (SEND, 'context.on_behalf_of = "x"', "'='", "=="),
    "single quotes": (SEND, "context.on_behalf_of == 'x'", "unexpected character", "double quotes"),
    "curly quotes": (SEND, "context.on_behalf_of == \u201cx\u201d", "unexpected character", "plain double quotes"),
    "and": (SEND, "true and false", "`and`", "&&"),
    "doubled operator": (SEND, "&& true", "`&&`", ""),
    "method": (SEND, 'context.tags.contain("x")', "`contain`", "'contains'"),
    "variable": (SEND, "contxt has tags", "contxt", "'context'"),
    "open string": (SEND, 'context.on_behalf_of == "x', "not closed", "double quote"),
    "bad escape": (SEND, r'context.on_behalf_of == "C:\qux"', "escape", ""),
    "huge number": (SEND, "context.current_time_unix_ns > 99999999999999999999", "too large", ""),
}
FAULTY_POLICIES = {
    **{name: (forbid(*case[:2]), 6, *case[2:]) for name, case in FAULTY_CONDITIONS.items()},
    "CallTool in the scope": (forbid('action == Yutha::Action::"CallTool"', "true"), 3, "no action equals", "in"),
    "tool in the scope": (forbid('action in [Yutha::Action::"tool:Pay"]', "true"), 3, "no tool 'Pay'", "'pay'"),
    "no namespace in the scope": (forbid('action == Action::"SendEnvelope"', "true"), 3, "namespace", "Yutha::Action"),
    "wrong resource": (f"\nforbid (principal, {SEND}, resource is Yutha::Tool);", 2, "applicable action", "Agent"),
    "one tool's action on another": (
        f'\nforbid (principal, {PAY}, resource == Yutha::Tool::"search");',
        2,
        "can never apply",
        "Tool",
    ),
    "template": ("permit (\nprincipal == ?principal, action, resource);", 2, "template", "entity"),
    "effect": ("\n\nalow (principal, action, resource);", 3, "alow", "permit"),
    "missing semicolon": (f"permit (principal, action, resource)\n\n{PERMIT_ALL}", 3, "unexpected token", "semicolon"),
    "missing last semicolon": ("\npermit (principal,\naction, resource)\n", 3, "not finished", "semicolon"),
    "stray semicolon": (f"{PERMIT_ALL};", 2, "`;`", ""),
    "hash comment": (f"{PERMIT_ALL}# note\n{PERMIT_ALL}", 2, "'#'", "//"),
    "repeated id": (f'@id("a") {PERMIT_ALL}\n@id("a") {PERMIT_ALL}', 3, "already used on line 1", "its own"),
    "empty id": (f"\n@id {PERMIT_ALL}", 2, "not a name", "128"),
    "long id": (f'@id("{"x" * 129}") {PERMIT_ALL}', 1, "not a name", "128"),
    "unprintable id": (f'@id("a\\nb") {PERMIT_ALL}', 1, "not a name", "printable"),
    "lone surrogate": (f"{PERMIT_ALL}// \ud800", 2, "not valid Unicode", "UTF-8"),
}


@pytest.mark.parametrize(("text", "line", "what", "advice"), FAULTY_POLICIES.values(), ids=FAULTY_POLICIES)
def test_a_fault_is_refused_with_its_line(text, line, what, advice):
    with pytest.raises(Invalid) as refusal:
        check(text)
    assert refusal.value.message.startswith(f"c.cedar:{line}: ")
    assert what in refusal.value.message
    assert advice in refusal.value.advice


SOUND_POLICIES = {
    "empty": "",
    "only comments": '// nothing; "yet',
    "punctuation in strings": forbid(SEND, r'context.on_behalf_of == "; // \" ((( \\"'),
    "in CallTool as a condition": forbid("action", f'{CALLS} || action in [Yutha::Action::"CallTool"]'),
    "has for what one tool has": forbid(CALLS, 'context.args has query && context.args.query like "*x*"'),
    "has for what one action has": forbid("action", 'context has performative && context.performative == "abort"'),
    "the swarm": forbid(SEND, 'principal in Yutha::Swarm::"s" && Yutha::Swarm::"s".topology_mode == "open"'),
    "a capability": forbid('action == Yutha::Action::"IssueCapability"', 'resource.recipients.contains("bank")'),
    "forty conditions": forbid(SEND, " && ".join(['!context.tags.contains("x")'] * 40)),
    "a long set": forbid(SEND, f"context.tags.containsAny({json.dumps([str(n) for n in range(5000)])})"),
}


@pytest.mark.parametrize("text", SOUND_POLICIES.values(), ids=SOUND_POLICIES)
def test_a_sound_policy_is_accepted(text):
    assert len(check(text).rule_ids) == text.count("(principal,")


def test_a_rule_about_all_tools_is_accepted_before_there_is_one():
    assert check(forbid(CALLS, "true"), tools={}).rule_ids == ("line-1", "line-2", "line-8")


def test_the_result_names_rules_agents_and_the_schema():
    checked = check(
        '@id("no-bank") forbid (principal == Yutha::Agent::"b", action, resource)\n'
        'when { resource in [Yutha::Agent::"a", Yutha::Agent::"b"] };\n' + PERMIT_ALL.strip() * 2
    )
    assert checked.rule_ids == ("no-bank", "line-3", "line-3.2")
    assert checked.agent_names == ("a", "b")
    pay = json.loads(checked.cedar_schema)["Yutha"]["actions"]["tool:pay"]
    arguments = pay["appliesTo"]["context"]["attributes"]["args"]["attributes"]
    assert sorted(arguments) == ["amount", "note", "payee"]
    assert arguments["note"] == {"type": "String", "required": False}


def test_a_policy_is_limited_in_bytes():
    text = f"{PERMIT_ALL}// {'é' * 20}"
    assert check(text, max_policy_bytes=81).rule_ids == ("line-1",)
    with pytest.raises(LimitExceeded, match=r"c\.cedar:2: the file has 81 bytes.*PINFOLD_MAX_POLICY_BYTES"):
        check(text, max_policy_bytes=80)


def test_a_mebibyte_of_small_rules_is_accepted():
    rule = f'forbid (principal, {SEND}, resource) when {{ context.tags.contains("{"x" * 100}") }};\n'
    count = 2**20 // len(rule)
    assert len(check(rule * count).rule_ids) == count


def test_a_rule_is_limited_in_operators():
    faults = '1 + "a", ' * 2000
    with pytest.raises(LimitExceeded, match=r"c\.cedar:2: a rule has more than 2,000 operators"):
        check(forbid(SEND, f"[{faults}].isEmpty()"))
