import json
from datetime import timedelta

import pytest

from pinfold import Recipient
from pinfold.model.calls import HostedUse, ToolOffer
from pinfold.model.content import Content
from pinfold.store.transaction import Transaction
from tests.budgets.support import CALLS, EXCEEDED, buy, pay, paying, spent
from tests.gate.rig import cases, forbid, on_sqlite, reason

PAID = "sum: amount, tools: [pay], per: swarm"
PRICES = "sum: basket.price, tools: order, per: swarm"
BOTH = {"calls": "count: calls, per: swarm, limit: 1", "paid": f"{PAID}, limit: 1000"}


def test_a_limit_needs_no_rule_and_is_exact_at_the_boundary(rig):
    rig.budget(paid=f"{PAID}, limit: 100")
    assert [pay(rig, n) for n in (60, 41, 40, 1, 0)] == ["allow", EXCEEDED, "allow", EXCEEDED, "allow"]
    assert spent(rig, "paid") == {"swarm": "100"}


@on_sqlite
def test_a_rule_sees_a_budget_with_the_request_in_it(rig):
    rules = forbid("few", "context.budgets.mail > 2")
    rules += forbid("cheap", 'context.budgets.paid.greaterThan(decimal("10.0"))', CALLS)
    rig.budget(rules, mail="count: sends, per: agent", paid=PAID)
    assert [reason(rig.send()) for _ in range(3)] == ["allow", "allow", "forbid_rule_matched"]
    assert [pay(rig, n) for n in (11, 9, 2, 1)] == ["forbid_rule_matched", "allow", "forbid_rule_matched", "allow"]
    assert (spent(rig, "mail"), spent(rig, "paid")) == ({"alice": "2"}, {"swarm": "10"})


@on_sqlite
def test_a_rule_can_read_a_budget_that_its_action_does_not_spend(rig):
    rig.budget(forbid("look-first", "context.budgets.looks == 0"), looks="count: calls, tools: look, per: agent")
    assert (pay(rig), reason(rig.send())) == ("allow", "forbid_rule_matched")
    rig.claim("look")
    assert reason(rig.send()) == "allow"


@on_sqlite
def test_a_broadcast_is_one_send_and_no_call(rig):
    rig.budget(mail="count: sends, per: swarm", calls="count: calls, per: swarm")
    rig.send(to=Recipient.for_role("staff")).or_raise()
    assert (spent(rig, "mail"), spent(rig, "calls")) == ({"swarm": "1"}, {"swarm": "0"})


@on_sqlite
@cases(
    ("per", "separate"),
    {
        "agent": ("agent", {"bob's run"}),
        "run": ("run", {"second run", "bob's run", "other user", "no user", "no run"}),
        "end user": ("end_user", {"other user", "no user"}),
        "swarm": ("swarm", set()),
    },
)
def test_who_shares_a_counter(rig, per, separate):
    rig.budget(once=f"count: calls, per: {per}, limit: 1")
    requests = {
        "first": {"run": rig.run_for("customer-1")},
        "second run": {"run": rig.run_for("customer-1")},
        "bob's run": {"run": rig.run_for("customer-1", "bob"), "agent": "bob"},
        "other user": {"run": rig.run_for("customer-2")},
        "no user": {"run": rig.start().id},
        "no run": {},
        "no run either": {},
    }
    assert {name for name, fields in requests.items() if pay(rig, **fields) == "allow"} == {"first", *separate}
    assert {pay(rig, **fields) for fields in requests.values()} == {EXCEEDED}


def test_a_window_slides(rig):
    rig.budget(paid=f"{PAID}, window: 1h, limit: 10")
    assert [pay(rig, 2), pay(rig, 4)] == ["allow", "allow"]
    rig.wait("40m")
    assert pay(rig, 4) == "allow"
    rig.now += timedelta(minutes=20, microseconds=-1)
    assert pay(rig, 1) == EXCEEDED
    rig.now += timedelta(microseconds=1)
    assert [pay(rig, 7), pay(rig, 6)] == [EXCEEDED, "allow"]
    rig.wait("1h")
    assert spent(rig, "paid") == {"swarm": "0"}


@on_sqlite
def test_a_clock_that_is_set_back_frees_nothing(rig):
    rig.budget(paid=f"{PAID}, window: 1h, limit: 10")
    pay(rig, 5)
    rig.now -= timedelta(minutes=2)
    assert [pay(rig, 5), pay(rig, 1)] == ["allow", EXCEEDED]


@on_sqlite
@cases(
    ("limit", "prices", "last"),
    {
        "floats add as they are written": ("0.3", [0.1, 0.2], 1e-9),
        "text": ("19.99", ["9.99", "10.00"], "0.01"),
        "finer than Cedar's decimals": ("1", ["0.99999", "0.00001"], "1e-999999"),
        "more digits than a float has": ("1" + "0" * 30 + ".01", ["1e30", "0.01"], "0.000001"),
        "a negative amount refunds nothing": ("5", [5, -5, "-1e999", "-0"], 1),
    },
)
def test_sums_are_exact(rig, limit, prices, last):
    rig.budget(prices=f"{PRICES}, limit: {limit}")
    assert {buy(rig, price) for price in prices} == {"allow"}
    assert buy(rig, last) == EXCEEDED
    assert spent(rig, "prices") == {"swarm": limit}


@on_sqlite
def test_a_rule_is_exact_though_the_sum_is_finer_or_larger_than_cedar_can_hold(rig):
    rig.budget(forbid("cheap", 'context.budgets.prices.greaterThan(decimal("1.0"))', CALLS), prices=PRICES)
    assert buy(rig, "1e20") == "evaluation_error"
    assert [buy(rig, price) for price in ("0.99999", "0.00001", "1e-9")] == ["allow", "allow", "forbid_rule_matched"]


@on_sqlite
def test_an_amount_that_cannot_be_read_denies_even_without_a_limit(rig):
    rig.budget(prices=PRICES)
    bad = [None, True, "ten", "NaN", "Infinity", "1e40", "1e99999999999999999999", [1], {"value": 1}]
    assert {buy(rig, price) for price in bad} == {"invalid_arguments"}
    assert {reason(rig.claim("order", each).verdict) for each in ({}, {"basket": 3})} == {"invalid_arguments"}
    assert spent(rig, "prices") == {"swarm": "0"}


@on_sqlite
def test_a_refused_request_is_charged_to_no_budget(rig):
    rig.budget(forbid("no-7", "context.args.amount == 7", '== Yutha::Action::"tool:pay"'), **BOTH)
    assert [pay(rig, 7), pay(rig, 1001)] == ["forbid_rule_matched", EXCEEDED]
    assert spent(rig, "calls") == spent(rig, "paid") == {"swarm": "0"}


def test_a_repeat_is_charged_once_and_still_allowed(rig):
    rig.budget(**BOTH, mail="count: sends, per: swarm, limit: 1")
    assert {reason(rig.claim("look", step="one").verdict) for _ in range(2)} == {"allow"}
    assert {reason(rig.send(step="two")) for _ in range(2)} == {"allow"}
    assert spent(rig, "calls") == spent(rig, "mail") == {"swarm": "1"}


@on_sqlite
def test_a_hosted_tool_is_charged_when_it_is_used_and_then_withheld(rig):
    def offer():
        request, content = rig.call_request("look")
        fields = request.model_dump(include={"tool", "parameters_digest", "arguments_digest"})
        return rig.core.actor("alice").submit(ToolOffer, None, content, **fields)

    rig.budget(**BOTH)
    offered, result = [offer(), offer()], Content.of("found", "the result")
    assert [reason(each) for each in offered] == ["allow", "allow"]
    fields = {"offer": offered[0].id, "status": "returned", "result_digest": result.digest}
    used = rig.core.actor("alice").submit(HostedUse, None, result, **fields)
    assert used.receipts[0].evidence["charged"] == {"calls": 1}
    assert reason(offer()) == EXCEEDED


@on_sqlite
def test_receipts_show_the_charge_and_the_refusing_budget_but_no_value(rig):
    rig.budget(paid="sum: amount, tools: pay, per: end_user, limit: 1000000000000", calls=BOTH["calls"])
    run = rig.run_for("customer-1")
    allowed, refused = paying(rig, 987654321987, run=run), paying(rig, run=run)
    assert allowed.receipts[-1].evidence["charged"] == {"calls": 1, "paid": "amount"}
    assert refused.receipts[-1].kind == "constitution.evaluate.deny"
    assert refused.receipts[-1].evidence["budget"] == "calls"
    assert refused.denial.message.startswith("The budget calls allows 1 calls for the swarm")
    written = json.dumps([receipt.to_json() for receipt in rig.receipts()])
    assert "987654321987" not in written
    assert "customer-1" not in written


def test_what_is_spent_outlasts_restarts_and_constitutions(rig):
    rig.budget(paid=f"{PAID}, limit: 10")
    pay(rig, 10)
    rig.reopen()
    rig.wait("2h")
    assert pay(rig, 1) == EXCEEDED
    rig.budget(paid=f"{PAID}, limit: 12, window: 1h")
    assert [pay(rig, 12), pay(rig, 1)] == ["allow", EXCEEDED]
    rig.budget()
    assert pay(rig, 500) == "allow"
    rig.budget(paid=f"{PAID}, window: 3h")
    assert spent(rig, "paid") == {"swarm": "22"}
    rig.budget(paid="sum: basket.price, tools: order, per: swarm")
    assert spent(rig, "paid") == {"swarm": "22"}
    rig.budget(paid="count: calls, per: swarm")
    assert spent(rig, "paid") == {"swarm": "0"}


@pytest.fixture
def statements(monkeypatch):
    """The SQL that transactions run, with its parameters."""
    seen = []

    def noting(method):
        def run(tx, statement, parameters):
            compiled = statement.compiled(tx._dialect)
            seen.append((compiled.sql, compiled.parameters(parameters)))
            return method(tx, statement, parameters)

        return run

    for name in ("rows", "execute"):
        monkeypatch.setattr(Transaction, name, noting(getattr(Transaction, name)))
    return seen


@on_sqlite
def test_without_budgets_no_counter_is_touched(rig, statements):
    rig.send(capability=rig.issue()).or_raise()
    pay(rig)
    assert statements
    assert not [sql for sql, _ in statements if "counters" in sql or "charges" in sql]


@on_sqlite
def test_the_work_for_a_window_does_not_grow_with_its_charges(rig, statements):
    def steps_of_reads():
        statements.clear()
        rig.wait("1s")
        pay(rig)
        reads = [each for each in statements if each[0].startswith(("SELECT counters", "SELECT charges"))]
        steps = []

        def count(tx):
            tx._connection.set_progress_handler(lambda: steps.append(1), 1)
            for sql, parameters in reads:
                tx._connection.execute(sql, parameters).fetchall()
            tx._connection.set_progress_handler(None, 1)

        rig.read(count)
        return len(steps)

    rig.budget(calls="count: calls, per: swarm, window: 20s")
    steps = [steps_of_reads() for _ in range(40)]
    assert 0 < steps[-1] <= steps[3]


@on_sqlite
def test_a_request_that_waits_for_approval_is_charged_when_it_runs_if_it_still_fits(rig):
    ask = '@approval("finance") ' + forbid("ask", 'context.budgets.paid.greaterThan(decimal("10.0"))', CALLS)
    rig.budget(ask, paid=f"{PAID}, limit: 100")
    rig.swarm.add_person("finance-lead", ["finance"])
    assert pay(rig, 101) == EXCEEDED
    waiting = [paying(rig, 60, step=step) for step in "ab"]
    assert ({each.outcome for each in waiting}, spent(rig, "paid")) == ({"pending"}, {"swarm": "0"})
    assert paying(rig, 5).allowed
    for each in waiting:
        rig.swarm.person("finance-lead").approve(each.id)
    assert paying(rig, 60, step="a").allowed
    assert pay(rig, 60, step="b") == EXCEEDED
    assert spent(rig, "paid") == {"swarm": "65"}
