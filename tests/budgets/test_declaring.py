import json
import re

import pytest

from pinfold import Invalid
from pinfold.adapters.plain import PlainAdapter
from pinfold.model.constitution import Source
from pinfold.model.settings import Settings
from pinfold.rules.constitution import check_constitution
from tests.budgets.support import order
from tests.gate.rig import PERMIT, cases, forbid, on_sqlite
from tests.test_docs import blocks

TOOLS = {"order": json.loads(PlainAdapter.tool_of(order).parameters)}
MAIL = "budgets:\n  mail: {count: sends, per: agent}\n"


def check(engine, policy=PERMIT):
    return check_constitution(Source("c.cedar", policy), Source("e.yaml", engine), TOOLS, Settings())


@cases(
    ("terms", "line", "words"),
    {
        "a misspelt key": ("count: calls; per: run; limt: 5", 5, "no key 'limt'.*'limit'"),
        "a misspelt count": ("count: call; per: run", 3, "no count 'call'.*'calls'"),
        "a misspelt per": ("count: calls; per: end-user", 4, "no per 'end-user'.*'end_user'"),
        "no per": ("count: calls", 2, "'per' is missing"),
        "nothing counted": ("per: run", 2, "either count or sum"),
        "both": ("count: calls; sum: a; per: run", 2, "either count or sum"),
        "a sum of no tool": ("sum: amount; per: run", 3, "which tools"),
        "a misspelt tool": ("count: calls; tools: [ordr]; per: run", 4, "no tool 'ordr'.*'order'"),
        "no tools": ("count: calls; tools: []; per: run", 4, "tools has no value"),
        "tools of sends": ("count: sends; tools: order; per: run", 4, "belong to no tool"),
        "a misspelt argument": ("sum: basket.prise; tools: order; per: run", 3, "no argument.*'price'"),
        "an object": ("sum: basket; tools: order; per: run", 3, "not a number.*price"),
        "a flag": ("sum: basket.gift; tools: order; per: run", 3, "not a number"),
        "into a list": ("sum: basket.items.n; tools: order; per: run", 3, "not into a list"),
        "an empty limit": ("count: calls; per: run; limit:", 5, "limit has no value"),
        "a negative limit": ("count: calls; per: run; limit: -1", 5, "limit"),
        "an endless limit": ("count: calls; per: run; limit: inf", 5, "limit"),
        "a comma in a limit": ("count: calls; per: run; limit: 1,000", 5, "limit"),
        "half a call": ("count: calls; per: run; limit: 1.5", 5, "whole number"),
        "a window of zero": ("count: calls; per: run; window: 0s", 5, "limit nothing"),
        "a window without a unit": ("count: calls; per: run; window: 60", 5, "not a duration"),
    },
)
def test_a_budget_that_could_not_work_is_refused_at_its_line(terms, line, words):
    with pytest.raises(Invalid) as refused:
        check("budgets:\n  mine:\n" + "".join(f"    {each}\n" for each in terms.split("; ")))
    assert re.match(f"e.yaml:{line}: .*{words}", f"{refused.value.message} {refused.value.advice}")


def test_a_name_that_cedar_would_misread_is_refused():
    with pytest.raises(Invalid, match=r"e.yaml:2: '__extn' is not a name"):
        check(MAIL.replace("mail", "__extn"))


@cases(
    ("engine", "condition", "words"),
    {
        "misspelt": (MAIL, "context.budgets.mial > 1", "no budget 'mial'.*'mail'"),
        "behind has": (MAIL, "context.budgets has mial", "no budget 'mial'"),
        "none declared": ("", "context has budgets", "there is none.*engine.yaml"),
        "a count as a decimal": (MAIL, 'context.budgets.mail.greaterThan(decimal("1.0"))', "whole number"),
    },
)
def test_a_rule_that_misreads_a_budget_is_refused(engine, condition, words):
    with pytest.raises(Invalid) as refused:
        check(engine, PERMIT + forbid("rule", condition))
    assert re.match(f"c.cedar:2: .*{words}", f"{refused.value.message} {refused.value.advice}")


@on_sqlite
def test_an_app_cannot_drop_the_tool_that_a_budget_sums(rig):
    rig.budget(paid="sum: amount, tools: pay, per: swarm")
    with pytest.raises(Invalid, match="there is no tool 'pay'"):
        rig.swarm.apply(rig.app(tools=[order]))


def test_the_manuals_examples_are_accepted():
    def refund(amount: float) -> None: ...

    tools = {name: json.loads(PlainAdapter.tool_of(refund).parameters) for name in ("refund", "search")}
    policy, engine = (Source(kind, "".join(blocks("docs/budgets.md", kind))) for kind in ("cedar", "yaml"))
    checked = check_constitution(policy, engine, tools, Settings())
    assert (len(checked.rule_ids), len(checked.engine.budgets)) == (2, 4)
