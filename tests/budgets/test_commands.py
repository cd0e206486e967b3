import asyncio
import json

import pytest

import pinfold
from tests.budgets.support import pay
from tests.cli.conftest import cli, project, team
from tests.cli.harness import write
from tests.gate.rig import PERMIT, on_sqlite

__all__ = ["cli", "project", "team"]
ENGINE = """budgets:
  mail: {count: sends, per: agent, window: 1h, limit: 1}
  words: {count: tokens, per: run}
"""


def words(result):
    return [" ".join(line.split()) for line in result.out.splitlines()]


@pytest.mark.usefixtures("team")
def test_budgets_shows_what_is_spent(cli):
    assert "declares no budgets" in cli("budgets").err
    cli("constitution", "activate", write("policy.cedar", PERMIT), "--engine", write("engine.yaml", ENGINE))
    cli("send", "hello", "--from", "alice", "--to", "bob")
    assert words(cli("budgets"))[1:] == [
        "mail alice 1 0 1 sends per agent in 1h",
        "words - 0 - any number tokens per run",
    ]
    assert json.loads(cli("budgets", "--agent", "bob", "--json").out)["spending"] == [
        {"by": "bob", "spent": "0", "left": "1"}
    ]
    assert "'mail'" in cli("budgets", "mial", code=1).err


@on_sqlite
def test_spending_can_be_looked_up_by_run_and_by_end_user(rig):
    def look(**which):
        return {each.name: [(one.spent, one.left) for one in each.spending] for each in rig.swarm.budgets(**which)}

    rig.budget(paid="sum: amount, tools: pay, per: end_user, limit: 10", calls="count: calls, per: run")
    first_run = rig.run_for("customer-1")
    pay(rig, 3, run=first_run)
    rig.wait("1s")
    pay(rig, 4, run=rig.run_for("customer-2"))
    assert look(on_behalf_of="customer-1") == {"paid": [(3, 7)]}
    assert look(run=first_run[:12]) == {"calls": [(1, None)]}
    assert look(name="paid", limit=1) == {"paid": [(4, 6)]}


@pytest.mark.usefixtures("team")
def test_a_capability_is_shown_with_what_is_left(cli):
    issue = ("cap", "issue", "alice", "--action", "envelope.send", "--delegable")
    root = json.loads(cli(*issue, "--uses", 3, "--total", "n=10", "--json").out)["id"]
    assert "uses left 2 of 2; n left 10;" in cli("cap", "attenuate", root, "--to", "bob", "--uses", 2).out
    cli("cap", "check", root, "--action", "envelope.send", "--value", "n=10")
    with pinfold.Swarm.open() as swarm:
        asyncio.run(swarm.agent("alice").send("bob", {"n": 2.5}, capability=root))
    assert "uses left 2 of 3; n left 7.5 of 10" in cli("cap", "list", "alice").out
    assert "only 7.5 left" in cli("cap", "check", root, "--action", "envelope.send", "--value", "n=8", code=3).err
    assert "--total" in cli(*issue, "--total", "n=-1", code=2).err
