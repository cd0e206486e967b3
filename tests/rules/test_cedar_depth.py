"""Whatever passes the check on depth must be safe in Cedar. A crash would end the process, so that runs in another."""

import json
import subprocess
import sys

import pytest
from cedarpy import policies_to_pst
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.model.constitution import Source
from pinfold.model.errors import LimitExceeded
from pinfold.model.settings import Settings
from pinfold.rules.cedar.depth import line_past_depth
from pinfold.rules.cedar.expressions import operands
from pinfold.rules.cedar.tokens import split_statements
from pinfold.rules.constitution import check_constitution

NESTINGS = {
    "brackets": lambda n: "(" * n + "true" + ")" * n,
    "sets": lambda n: "[" * n + "1" + "]" * n + ".isEmpty() == false",
    "records": lambda n: "{a:" * n + "1" + "}" * n + " has a",
    "else": lambda n: "if false then false else " * n + "true",
    "then": lambda n: "if true then " * n + "true" + " else false" * n,
    "if": lambda n: "if " * n + "true" + " then true else false" * n,
    "and": lambda n: "true && " * n + "true",
    "or": lambda n: "false || " * n + "true",
    "sum": lambda n: "1 + " * n + "1 > 0",
    "product": lambda n: "1 * -1 * -1 * " * n + "1 > 0",
    "not": lambda n: "!(!" * n + "true" + ")" * n,
    "calls": lambda n: "[true].contains(" * n + "true" + ")" * n,
    "clauses": lambda n: "true } when { " * n + "true",
    "copies by has": lambda n: "(if " * n + "true" + " then {a:{b:1}} else {a:{b:1}}) has a.b" * n,
    "copies by is": lambda n: "(if " * n + "true" + " then principal else principal) is Yutha::Agent in principal" * n,
}
NEVER_VALID = {
    "attributes": lambda n: "context" + ".a" * n,
    "indexes": lambda n: "context" + '["a"]' * n,
    "dotted has": lambda n: "context has a" + ".a" * n,
    "bare nots": lambda n: "!" * n + "true",
    "minuses": lambda n: "-" * n + "1",
    "comparisons": lambda n: "1 == " * n + "1",
    "open brackets": lambda n: "(" * n,
    "after a comment that ends in a carriage return": lambda n: "// x\r" + "(" * n + "true" + ")" * n,
}
JUDGE_ON_A_THREAD = """
import json, sys
from concurrent.futures import ThreadPoolExecutor
from pinfold.model.constitution import Source
from pinfold.model.settings import Settings
from pinfold.rules.constitution import Policy, Question, check_constitution

def judge(text):
    check_constitution(Source("c", text), Source("e", ""), {}, Settings(max_policy_depth=100))
    agent = {"type": "Yutha::Agent", "id": "a"}
    denial = Policy(text).judge(Question(agent, {"type": "Yutha::Action", "id": "SendEnvelope"}, agent, {}, ()))
    return denial and denial.deny_reason

with ThreadPoolExecutor(1) as thread:
    print(json.dumps({name: thread.submit(judge, text).result() for name, text in json.load(sys.stdin).items()}))
"""


def permit(condition):
    return f"\npermit (principal, action, resource) when {{ {condition} }};"


def is_within(text, limit):
    return not any(line_past_depth(statement, limit) for statement in split_statements(text))


@pytest.mark.parametrize("count", [70, 5000])
@pytest.mark.parametrize("nest", (NESTINGS | NEVER_VALID).values(), ids=NESTINGS | NEVER_VALID)
def test_a_deep_expression_is_refused(nest, count):
    with pytest.raises(LimitExceeded, match=r"^c:2: .* limit of 64\. .*PINFOLD_MAX_POLICY_DEPTH"):
        check_constitution(Source("c", permit(nest(count))), Source("e", ""), {}, Settings())


@pytest.mark.parametrize("name", ["brackets", "else", "and", "or", "clauses"])
def test_the_limit_is_exact_for_plain_nesting(name):
    assert is_within(permit(NESTINGS[name](63)), 64)
    assert not is_within(permit(NESTINGS[name](64)), 64)


def test_the_deepest_that_passes_is_judged_on_a_thread():
    deepest = {
        name: next(text for n in range(100, 0, -1) if is_within(text := permit(nest(n)), 100))
        for name, nest in NESTINGS.items()
    }
    judged = subprocess.run(
        [sys.executable, "-c", JUDGE_ON_A_THREAD], input=json.dumps(deepest), capture_output=True, text=True
    )
    assert judged.returncode == 0, judged.stderr
    assert json.loads(judged.stdout) == dict.fromkeys(NESTINGS)


FORMS = [
    *(f"{{}} {operator} {{}}" for operator in ("&&", "||", "+", "-", "*", "* -", "==")),
    *("({})", "!({})", "-({})", "({}).a", '({})["a"]', "[{}, {}]", "{{a: {}}}", "({}).contains({})"),
    *("(if {} then {} else {})", "(({}) has a.b.c)", "(({}) is T in ({}))", '(({}) like "*")'),
]
EXPRESSIONS = st.recursive(
    st.sampled_from(["1", "context", "context.a.b"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner, inner),
    max_leaves=60,
)


def height(expression):
    return max((1 + height(each) for each in operands(expression)), default=0)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(EXPRESSIONS)
def test_the_measure_is_never_below_the_depth_that_cedar_builds(expression):
    if not is_within(permit(expression), 100):
        return
    try:
        (rule,) = policies_to_pst(permit(expression)).static_policies.values()
    except ValueError:
        return
    assert not is_within(permit(expression), height(rule.clauses[0].expr))
