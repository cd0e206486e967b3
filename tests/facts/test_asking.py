import asyncio
import json
import threading
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

import pinfold
from pinfold.model.content import Content
from pinfold.model.documents import fresh_id
from pinfold.model.envelope import Envelope
from pinfold.model.errors import Invalid, NotAuthentic, Unavailable
from pinfold.rules.constitution import Policy, Question
from pinfold.store import tables
from tests.facts.support import ORDERS, OWN_ORDERS, OWNS, REFUND, Desk, owner
from tests.gate.rig import PERMIT, cases, forbid, on_sqlite, rule

ANY_DENIAL = rule(trigger="", quarantine="escalate_after: 0s")


def counted(asked):
    def owner(order: str) -> str | None:
        asked.append(order)
        return ORDERS.get(order)

    return owner


async def test_only_the_end_users_own_order_is_refunded(bare):
    desk = Desk(bare, owner)

    verdicts = [await desk.call(order=order) for order in ("A1", "B2", "unknown")]

    assert verdicts == ["allow", "forbid_rule_matched", "forbid_rule_matched"]
    assert desk.refunds == ["A1"]


async def test_answers_are_signed_and_kept_for_judging_again_but_are_in_no_receipt(bare):
    desk = Desk(bare, owner)
    await desk.call(order="A1")
    await desk.call(order="B2")

    (allowed,), (denied,) = bare.receipts("tool.call"), bare.receipts("constitution.evaluate.deny")
    for receipt, customer, rule_ids in ((allowed, "customer-ann", None), (denied, "customer-bob", ("own-orders",))):
        digests = receipt.request["facts_digest"], receipt.evidence["input_digest"]
        answers, questions = (bare.read(lambda tx, each=each: tables.get_content(tx, each)) for each in digests)
        assert (answers.digest, answers.value["owner"]["value"]) == (digests[0], customer)
        denial = Policy(OWN_ORDERS).judge(Question.from_json(questions.value[0]))
        assert (denial and denial.rule_ids) == rule_ids
    assert "customer-" not in json.dumps([receipt.to_json() for receipt in bare.receipts()])


@on_sqlite
async def test_answers_other_than_those_signed_are_not_taken(bare):
    Desk(bare, owner)
    payload, signed, other = Content.of("hi", "it"), Content.of({}, "it"), Content.of({}, "it")
    odd = Content.of({"owner": "ann"}, "it")

    def envelope(facts):
        fields = {"payload_digest": payload.digest, "facts_digest": facts and facts.digest}
        return bare.core.actor("alice").sign(Envelope, None, recipient=pinfold.Recipient.for_agent("bob"), **fields)

    for named, given in ((signed, other), (signed, None), (None, signed)):
        with pytest.raises(NotAuthentic):
            bare.gate.submit(envelope(named), payload, given)
    with pytest.raises(Invalid, match="the facts are not valid"):
        bare.gate.submit(envelope(odd), payload, odd)
    assert bare.mail() == []


async def test_a_repeat_gets_its_first_answer_without_the_provider(bare):
    desk, steps = Desk(bare, counted(asked := [])), {"A1": fresh_id(), "B2": fresh_id()}
    first = [await desk.call(order=order, step=step) for order, step in steps.items()]

    desk.declare()

    assert [await desk.call(order=order, step=step) for order, step in steps.items()] == first
    assert (first, asked, desk.refunds) == (["allow", "forbid_rule_matched"], ["A1", "B2"], ["A1"])


@on_sqlite
async def test_no_provider_runs_unless_a_rule_reaches_its_fact(bare):
    def unread() -> bool:
        asked.append("unread")
        return True

    large = f'context.args.amount.greaterThan(decimal("10.0")) && !({OWNS})'
    desk = Desk(bare, counted(asked := []), unread, policy=forbid("large", large, REFUND) + PERMIT, rules=ANY_DENIAL)

    assert [await desk.send(), await desk.call(order="B2"), await desk.call(order=7)] == [
        "allow",
        "allow",
        "invalid_arguments",
    ]
    assert asked == []
    assert await desk.call(order="B2", amount=11) == "forbid_rule_matched"
    bare.gate.advance(bare.receipts("enforcement.detect")[0].evidence["chain"])
    assert await desk.call(order="A1", amount=11) == "subject_quarantined"
    assert asked == ["B2"]


@on_sqlite
async def test_a_quarantined_agent_that_tries_again_does_not_seem_to_comply(bare):
    terms = "escalate_after: 0s, compliance_check: {no_more_of: own-orders, for: 1h}"
    desk = Desk(bare, owner, rules=rule(trigger="", quarantine=terms))
    await desk.call(order="B2")
    bare.gate.advance(bare.receipts("enforcement.detect")[0].evidence["chain"])

    assert [await desk.call(order=order) for order in ("A1", "B2")] == ["subject_quarantined"] * 2
    assert [each.evidence.get("relapse") for each in bare.receipts("capability.check.deny")] == [None, "own-orders"]


async def test_a_late_answer_denies_even_if_its_provider_blocked_the_timer(bare):
    async def owner(order: str) -> str | None:
        threading.Event().wait(0.05)
        return "customer-ann"

    assert await Desk(bare, (owner, {"timeout": timedelta(milliseconds=10)})).call(order="A1") == "fact_unavailable"


async def test_providers_run_together_and_hold_no_lock(bare):
    both = threading.Barrier(2, timeout=20)

    def left() -> bool:
        both.wait()
        return bare.send("alice", "bob", "from a provider").allowed

    def right() -> bool:
        both.wait()
        return True

    policy = forbid("both", "!(context.facts.left && context.facts.right)", REFUND) + PERMIT
    desk = Desk(bare, (left, {"timeout": "30s"}), (right, {"timeout": "30s"}), policy=policy)

    assert await desk.call(order="A1") == "allow"


async def test_a_constitution_that_changes_meanwhile_gets_its_own_facts(bare):
    def owner(order: str) -> str | None:
        bare.govern(forbid("frozen", "context.facts has frozen && context.facts.frozen", REFUND) + PERMIT)
        return "customer-ann"

    def frozen() -> bool | None:
        return True

    desk = Desk(bare, owner, frozen)

    assert await desk.call(order="A1") == "forbid_rule_matched"
    assert bare.receipts("constitution.evaluate.deny")[0].evidence["rule_ids"] == ["frozen"]


@on_sqlite
async def test_an_answer_to_a_declaration_that_was_replaced_meanwhile_does_not_count(bare):
    def newer(order: str, amount: Decimal) -> str | None:
        return None

    def owner(order: str) -> str | None:
        old = desk.catalog
        bare.swarm.apply(desk.declare((newer, {"name": "owner"})))
        desk.catalog = old
        return "customer-ann"

    desk = Desk(bare, owner)

    assert await desk.call(order="A1") == "fact_unavailable"


@on_sqlite
@pytest.mark.parametrize("committed", [False, True])
async def test_after_the_store_was_away_answers_are_fresh_and_the_tool_runs_once(bare, monkeypatch, committed):
    desk, call, lost = Desk(bare, counted(asked := [])), bare.gate.call, []

    def losing_the_first_with_facts(request, arguments, facts, **options):
        if facts and not lost:
            lost.append(committed and call(request, arguments, facts, **options))
            raise Unavailable("the store is away")
        return call(request, arguments, facts, **options)

    monkeypatch.setattr(bare.gate, "call", losing_the_first_with_facts)

    assert await desk.call(order="A1") == "allow"
    assert (asked, desk.refunds) == (["A1"] * (1 if committed else 2), ["A1"])


class Address(BaseModel):
    country: str = "NO"


@dataclass
class Standing:
    limit: Decimal
    flags: set[str]


@on_sqlite
async def test_parameters_are_the_tools_own_values_and_a_model_cannot_shadow_the_others(bare):
    got = []

    def ship(price: Decimal, to: Address, on_behalf_of: str, agent: str, db: str, facts: str) -> None:
        got.append((price, to))

    async def standing(price: Decimal, to: Address, on_behalf_of, agent, db: "Unimported", rush=False) -> Standing:  # noqa: F821
        got.extend([(on_behalf_of, agent, db, pinfold.resource("db"), rush), (price, to.model_copy())])
        to.country = "changed"
        return Standing(Decimal("100.00"), {"vip"})

    fits = 'context.args.price.lessThanOrEqual(context.facts.standing.limit) && context.facts.standing.flags == ["vip"]'
    policy = forbid("limit", f"!({fits})", '== Yutha::Action::"tool:ship"') + PERMIT
    desk = Desk(bare, standing, policy=policy, tools=[ship], resources={"db": lambda: "the pool"})
    forged = dict.fromkeys(["on_behalf_of", "agent", "db", "facts"], "forged")

    assert await desk.call("ship", price="100.00", to={}, **forged) == "allow"
    assert got == [("customer-ann", "alice", "the pool", "the pool", False), *[(Decimal("100.00"), Address())] * 2]
    assert await desk.call("ship", price="100.01", to={}, **forged) == "forbid_rule_matched"


async def raises(order: str) -> str | None:
    raise RuntimeError("password=secret")


def finds_nothing(order: str) -> str | None:
    return next(iter(()))


async def exits(order: str) -> str | None:
    raise SystemExit("password=secret")


async def cancels_itself(order: str) -> str | None:
    raise asyncio.CancelledError


async def acts(order: str) -> str | None:
    return await pinfold.call("refund", order=order)


def converts(order: int) -> str | None:
    return "customer-ann"


def returning(value, annotation=str | None):
    def provider(order: str) -> annotation:
        return value

    return provider


FAILURES = {
    "raises": (raises, "password=secret"),
    "stops an iteration": (finds_nothing, "StopIteration"),
    "exits": (exits, "password=secret"),
    "cancels itself": (cancels_itself, "was cancelled"),
    "calls a tool": (acts, "cannot send or call"),
    "would get a converted argument": (converts, "Annotate the two alike"),
    "wrong type": (returning(5), "does not fit its return annotation"),
    "an entity": (returning({"__entity": {"type": "Yutha::Agent", "id": "bob"}}), "does not fit"),
    "None where it may not": (returning(None, str), "does not fit"),
    "1 for true": (returning(1, bool), "does not fit"),
    "no JSON": (returning(object()), "Unable to serialize"),
    "too much": (returning("x" * 2**20), "MAX_CONTENT_BYTES"),
    "too many places": (returning(1 / 3, float), "Cedar cannot hold"),
    "not a number": (returning(float("nan"), float), "JSON"),
}


@on_sqlite
@cases("provider, logged", FAILURES)
async def test_a_failure_denies_behind_has_and_only_the_operator_learns_why(bare, caplog, provider, logged):
    policy = forbid("absent", "!(context.facts has owner)", REFUND) + PERMIT
    desk = Desk(bare, (provider, {"name": "owner"}), policy=policy, rules=ANY_DENIAL)

    assert await desk.call(order="007") == "fact_unavailable"

    assert "could not supply owner" in desk.message
    assert logged in caplog.text
    assert logged not in desk.message
    assert "secret" not in repr(bare.everything())
    assert (desk.refunds, bare.receipts("enforcement.detect")) == ([], [])


@on_sqlite
@pytest.mark.parametrize("kind", ["sync", "async", "deaf to its cancellation"])
async def test_a_provider_that_hangs_is_given_up_and_holds_up_nothing(bare, caplog, kind):
    release, released, daemons = threading.Event(), asyncio.Event(), []

    def blocking(order: str) -> str | None:
        daemons.append(threading.current_thread().daemon)
        release.wait()

    async def waiting(order: str) -> str | None:
        try:
            await released.wait()
        finally:
            if kind != "async":
                await released.wait()

    desk = Desk(bare, (blocking if kind == "sync" else waiting, {"name": "owner", "timeout": "20ms"}))
    try:
        assert await asyncio.gather(*(desk.call(order="A1") for _ in range(12))) == ["fact_unavailable"] * 12
        assert await desk.send() == "allow"
    finally:
        release.set()
        released.set()
    assert "no answer came within 20ms" in caplog.text
    assert set(daemons) == ({True} if kind == "sync" else set()), "the process could not exit"


@on_sqlite
async def test_without_the_applied_provider_nothing_passes(bare):
    def frozen() -> bool:
        return False

    def older(order: str) -> str:
        return "customer-ann"

    desk = Desk(bare, owner, frozen, policy=forbid("frozen", "context.facts.frozen") + OWN_ORDERS)
    assert [await desk.call(order="A1"), await desk.send()] == ["allow", "allow"]

    desk.declare((older, {"name": "owner"}))

    assert [await desk.call(order="A1"), await desk.send()] == ["fact_unavailable"] * 2
    alice = bare.swarm.agent("alice")
    for _ in range(2):
        for attempt in (alice.send("bob", "hi", idempotency_key="a"), alice.call_once("b", desk.tools[0], order="A1")):
            with pytest.raises(pinfold.ConstitutionDenied, match="fact_unavailable"):
                await attempt
    assert len(bare.receipts("constitution.evaluate.deny")) == 4
    assert (desk.refunds, bare.mail()) == (["A1"], ["hello"])
