import json
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, create_model

from pinfold.model.constitution import Source
from pinfold.model.errors import Invalid
from pinfold.model.facts import Answer, FactRecord
from pinfold.model.settings import Settings
from pinfold.rules.constitution import Policy, check_constitution, tool_question, with_answers
from tests.rules.test_cedar_activation import CALLS, PAY, SEND, TOOLS, forbid
from tests.rules.test_cedar_judging import PERMIT_ALL, SITUATION, reason
from tests.rules.test_cedar_judging import forbid as named_forbid


class Account(BaseModel):
    limit: Decimal
    flags: set[str]
    notes: Any = None


def fact(name, returns, *arguments):
    schema = create_model(name, **{name: (returns, ...)}).model_json_schema()
    return FactRecord(name=name, arguments=arguments, returns=json.dumps(schema))


FACTS = {
    each.name: each
    for each in (fact("owner", str | None, "payee"), fact("frozen", bool), fact("account", Account, "payee", "amount"))
}
OWNS = 'context.facts has owner && context.facts.owner == "ann"'


def check(text, facts=FACTS):
    return check_constitution(Source("c.cedar", text), Source("e.yaml", ""), TOOLS, Settings(), facts.values())


def payment(amount=5, failed=(), **values):
    answers = {name: {"value": value} for name, value in values.items()}
    answers |= {name: {"failure": "raised"} for name in failed}
    question = tool_question(SITUATION, "pay", json.dumps(TOOLS["pay"]), {"amount": amount, "payee": {"country": "NO"}})
    pairs = [(FACTS[name], Answer(declaration=FACTS[name].digest, **answer)) for name, answer in answers.items()]
    return with_answers(question, pairs) if pairs else question


def policy(*conditions, rest=PERMIT_ALL):
    text = "".join(named_forbid(each, PAY, f"rule-{index}") for index, each in enumerate(conditions)) + rest
    check(text)
    return Policy(text)


FAULTS = {
    "misspelt": (PAY, "context.facts.frozn", "no fact 'frozn'", "Did you mean 'frozen'?"),
    "misspelt behind has": (PAY, "context has facts.ownr", "no fact 'ownr'", "'owner'"),
    "misspelt field": (PAY, "context.facts.account has limt", "no attribute 'limt'", "'limit'"),
    "field without a type": (PAY, "context.facts.account has notes", "has no Cedar type", "signature"),
    "wrong type": (PAY, 'context.facts.frozen == "yes"', "Bool and String", ""),
    "optional": (PAY, 'context.facts.owner == "ann"', "optional attribute", "context.facts has NAME"),
    "on a send": (SEND, OWNS, "'owner' for SendEnvelope, which cannot", "payee. Narrow the scope to tool:pay."),
    "on a tool without the argument": (CALLS, OWNS, "'owner' for tool:search", "tool:pay"),
    "behind a test for any facts": (CALLS, f"context has facts && {OWNS}", "'owner' for tool:search", "tool:pay"),
    "on a capability": ("action", "context.facts has frozen", "for IssueCapability", "Only sends and tool calls"),
    "all facts at once": (PAY, "{all: context.facts}.all has owner", "context.facts as a whole", "facts.NAME"),
    "the whole context": (PAY, "{all: context}.all.facts has owner", "context as a whole", "facts.NAME"),
}


@pytest.mark.parametrize(("action", "condition", "what", "advice"), FAULTS.values(), ids=FAULTS)
def test_a_fact_that_a_rule_could_not_have_is_refused_with_its_line(action, condition, what, advice):
    with pytest.raises(Invalid) as refusal:
        check(forbid(action, condition))
    assert refusal.value.message.startswith("c.cedar:6: ")
    assert what in refusal.value.message
    assert advice in refusal.value.advice


def test_a_swarm_without_facts_says_how_to_declare_them_and_has_none_in_its_schema():
    with pytest.raises(Invalid, match=r"c\.cedar:6: .*App\(facts="):
        check(forbid(PAY, OWNS), {})
    assert "facts" not in check(PERMIT_ALL, {}).cedar_schema
    assert '"frozen"' in check(PERMIT_ALL).cedar_schema


@pytest.mark.parametrize("guard", ["context has args && context.args has payee", PAY])
def test_a_wide_rule_may_read_a_fact_where_only_actions_that_supply_it_arrive(guard):
    check(forbid("action", f"{guard} && {OWNS}"))


FORBIDDEN, UNAVAILABLE = "forbid_rule_matched", "fact_unavailable"
OVER = "context.args.amount.greaterThan(context.facts.account.limit)"
VERDICTS = {
    "a match": (OWNS, payment(owner="ann"), FORBIDDEN),
    "no match": (OWNS, payment(owner="bob"), None),
    "None is absent": (f"!({OWNS})", payment(owner=None), FORBIDDEN),
    "at a decimal limit": (OVER, payment(100, account={"limit": "100.00", "flags": []}), None),
    "over a decimal limit": (OVER, payment(100.01, account={"limit": "100.00", "flags": []}), FORBIDDEN),
    "a set": ('context.facts.account.flags.contains("x")', payment(account={"limit": 1, "flags": ["x"]}), FORBIDDEN),
    "failed, behind has": (OWNS, payment(failed=["owner"]), UNAVAILABLE),
    "failed, and then not reached": (
        f"context.facts.frozen && {OWNS}",
        payment(5, ["owner"], frozen=False),
        UNAVAILABLE,
    ),
    "never asked, behind has": ("context has facts.owner", payment(), UNAVAILABLE),
    "only another was asked": (OWNS, payment(frozen=False), UNAVAILABLE),
    "of the wrong type": (OWNS, payment(owner=5), UNAVAILABLE),
    "None where it may not be": ("context.facts has frozen", payment(frozen=None), UNAVAILABLE),
    "an entity in place of text": (OWNS, payment(owner={"__entity": {"type": "T", "id": "ann"}}), UNAVAILABLE),
    "a field that Cedar cannot hold": (OVER, payment(account={"limit": "0.00001", "flags": []}), UNAVAILABLE),
    "an entity's keys in a record": (OVER, payment(account={"limit": 9, "flags": [], "__entity": {"id": "x"}}), None),
}


@pytest.mark.parametrize(("condition", "question", "expected"), VERDICTS.values(), ids=VERDICTS)
def test_verdicts_on_facts_are_the_same_from_the_stored_question(condition, question, expected):
    assert reason(policy(condition), question) == expected


def test_an_offence_cannot_hide_behind_a_failed_fact_and_a_failed_permit_is_no_offence():
    large = 'context.args.amount.greaterThan(decimal("1.0"))'
    assert reason(policy(OWNS, large), payment(failed=["owner"])) == FORBIDDEN
    only_owners = policy(rest=f"permit (principal, {PAY}, resource) when {{ {OWNS} }};")
    assert reason(only_owners, payment(failed=["owner"])) == UNAVAILABLE
    assert reason(only_owners, payment(owner="bob")) == "no_permit"


def test_only_the_facts_of_rules_that_reach_one_are_needed():
    rules = policy(f'context.args.amount.greaterThan(decimal("9.0")) && ({OWNS} || {OVER})', "context.facts.frozen")
    assert rules.facts_needed(payment(9)) == {"frozen"}
    assert rules.facts_needed(payment(10)) == {"frozen", "owner", "account"}
    assert rules.facts_needed(tool_question(SITUATION, "search", json.dumps(TOOLS["search"]), {"query": ""})) == set()
    assert reason(rules, payment(9, frozen=False)) is None
