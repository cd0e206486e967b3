"""`pinfold constitution test`."""

import shutil

import pytest

from tests.cli.harness import write
from tests.gate.rig import PERMIT, cases, forbid
from tests.rehearsal.support import PAY, ask

APP = """
import pinfold
from pydantic import BaseModel

class Terms(BaseModel):
    days: int = 30

def pay(amount: float, order: str, terms: Terms, urgent: bool = False) -> None: ...
def is_known(order: str) -> bool: ...
async def clerk(text): ...

app = pinfold.App("shop", tools=[pay], facts=[is_known])
app.agent(clerk, roles=["staff"])
"""
POLICY = (
    forbid("rushed", "context.args.urgent && context.args.terms.days > 7", PAY)
    + forbid("strangers", 'context.args.order like "0*" && !context.facts.is_known', PAY)
    + ask("dear", 'context.args.amount.greaterThan(decimal("100.00"))')
    + forbid("late", 'context.tags.contains("late") && !context.tags.contains("checked")')
    + forbid("apart", 'resource.roles.contains("vendor") && context.foreign_labels.contains("vendor:*")')
    + forbid("wide", "resource.any_recipient", '== Yutha::Action::"IssueCapability"')
    + forbid("idle", 'principal.reputation.lessThan(decimal("0.1"))')
    + '@id("rest") '
    + PERMIT
)
ENGINE = """
tags: {late: {after: 2030-01-01T00:00:00Z}, checked: {attested_by: staff}}
labels: {"vendor:*": {roles: [vendor]}}
budgets: {cash: {sum: amount, tools: pay, per: agent, limit: 500}}
"""
CALL = "agent: clerk, call: pay, args: {amount: 5, order: A1, terms: {}}"
CASES = f"""\
agents:
  acme: {{roles: vendor}}
cases:
  - {{name: small, {CALL}, expect: allow, rule: rest}}
  - {{name: defaults, agent: clerk, call: pay, args: {{amount: 5, order: 12, terms: {{}}, urgent: True}},
     expect: deny, rule: rushed}}
  - {{name: fact, agent: clerk, call: pay, args: {{amount: 5, order: 007, terms: {{}}}},
     facts: {{is_known: false}}, expect: deny}}
  - {{name: dear, agent: clerk, call: pay, args: {{amount: 100.01, order: A1, terms: {{}}}}, expect: Ask, rule: dear}}
  - {{name: spent, {CALL}, spent: {{cash: 495.01}}, expect: deny, reason: budget_exceeded}}
  - {{name: late, agent: acme, send: clerk, time: 2030-01-01 02:00 +01:00, expect: deny, rule: late}}
  - {{name: vouched, agent: acme, send: clerk, time: 2031-01-01T00:00Z, attested: checked, expect: allow}}
  - {{name: a lie, agent: acme, send: clerk, tags: checked, expect: deny, reason: tag_not_attested}}
  - {{name: leak, agent: clerk, send: acme, labels: "vendor:other", expect: deny, rule: apart}}
  - {{name: wide, agent: clerk, issue: {{actions: envelope.send}}, expect: deny, rule: wide}}
"""


@pytest.fixture
def shop(cli):
    write("app.py", APP)
    write("constitution.cedar", POLICY)
    write("engine.yaml", ENGINE)
    return lambda text, *options, code=0: cli("constitution", "test", write("cases.yaml", text), *options, code=code)


def test_the_starter_apps_cases_pass_with_no_swarm_and_fail_once_its_rule_is_gone(cli, project):
    cli("init")
    shutil.rmtree(project / ".pinfold")
    assert cli("constitution", "test", "cases.yaml").out.endswith("2 passed, 0 failed.\nEvery rule was reached.\n")

    write("constitution.cedar", (project / "constitution.cedar").read_text().replace("*password*", "*secret*"))
    failed = cli("constitution", "test", "cases.yaml", code=1).out

    assert "(cases.yaml:9): expected deny, and got allow (everything-else)" in failed
    assert "No case reached: no-passwords-in-notes" in failed
    assert not (project / ".pinfold").exists()


def test_cases_set_up_all_that_rules_read_however_the_file_is_saved(shop):
    report = shop(CASES, "--json").json

    assert (report["passed"], report["unreached"]) == (10, ["idle"])
    assert shop("\ufeff" + CASES.replace("\n", "\r\n") + "\r\n\r\n", "--json").json == report


def test_the_right_verdict_for_the_wrong_reason_fails(shop):
    wrong = CASES.replace("rule: rushed", "rule: strangers").replace("budget_exceeded", "no_permit")

    faults = [each["fault"] for each in shop(wrong, "--json", code=1).json["cases"] if not each["passed"]]

    assert faults == [
        "expected the rule strangers to decide, and rushed did",
        "expected the reason no_permit, and got budget_exceeded",
    ]


@cases(
    ("case", "words"),
    {
        "key": (f"{CALL}, expekt: deny", "there is no key 'expekt' here\nDid you mean 'expect'?"),
        "verdict": (f"{CALL}, expect: denied", "Did you mean 'deny'?"),
        "agent": ("agent: clerck, send: clerk, expect: deny", "there is no agent 'clerck'\nDid you mean 'clerk'?"),
        "tool": ("agent: clerk, call: pai, expect: deny", "there is no tool 'pai'"),
        "argument": (f"{CALL.replace('order', 'ordre')}, expect: deny", "Did you mean 'order'?"),
        "missing": (f"{CALL.replace('amount: 5, ', '')}, expect: deny", "the argument amount of pay is missing"),
        "type": (f"{CALL.replace('5', 'five')}, expect: deny", "cannot hold the value of amount"),
        "fact": (f"{CALL.replace('A1', '01')}, expect: deny", "a rule needs the fact is_known"),
        "rule": (f"{CALL}, expect: deny, rule: rushd", "Did you mean 'rushed'?"),
        "label": (f"{CALL}, labels: vendr, expect: deny", "there is no label 'vendr'"),
        "two deeds": (f"{CALL}, send: clerk, expect: deny", "exactly one of"),
        "stray": (f"{CALL}, tags: x, expect: deny", "tags means nothing to a case with `call`"),
        "time": (f"{CALL}, time: 01/02/2030, expect: deny", "not one certain moment"),
    },
)
def test_a_case_that_makes_no_sense_is_refused_with_its_line(shop, case, words):
    told = shop(f"cases:\n\n  - {{name: one, {case}}}\n", code=1).err

    assert told.startswith("error: cases.yaml:3: ")
    assert words in told


def test_without_an_app_it_uses_the_swarms_agents_and_constitution(cli, team):
    file = write("cases.yaml", "cases: [{name: leak, agent: alice, send: bob, tags: secret, expect: deny}]")

    cli("constitution", "test", file)
    cli("constitution", "test", file, "--policy", write("open.cedar", PERMIT), code=1)
    assert "no cases" in cli("constitution", "test", write("cases.yaml", "cases: []"), code=1).err
