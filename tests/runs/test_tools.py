import asyncio
import json
import sys
import threading
from datetime import date
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, PlainSerializer, SecretStr, model_validator

import pinfold
from pinfold import Scope
from tests.runs.support import NO_SECRETS, PERMIT, history, kinds, until


async def trying(calls: list[str]):
    """An agent that calls each named tool, and reports what came of it."""
    heard = []
    for name in calls:
        try:
            heard.append(await pinfold.call(name))
        except pinfold.Denied as denied:
            heard.append(denied.deny_reason)
        except pinfold.ToolFailed as failed:
            heard.append(f"failed: {failed}")
    return heard


@pytest.fixture
def app(swarm):
    swarm.govern(NO_SECRETS)
    return pinfold.App("shop", [trying])


@pytest.fixture
def gate_open():
    """Holds a tool until the test lets it go, and lets it go in any case at the end."""
    event = threading.Event()
    yield event
    event.set()


def raises():
    raise ValueError("no such order")


def exits():
    sys.exit(1)


def stops():
    next(iter(()))


async def cancels():
    raise asyncio.CancelledError


def returns_no_json():
    return object()


def returns_too_much():
    return "x" * (1024 * 1024 + 1)


async def waits():
    await pinfold.sleep("1s")


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        (raises, "ValueError: no such order"),
        (exits, "SystemExit: 1"),
        (stops, "StopIteration"),
        (returns_no_json, "returns_no_json ran, so do not call it again"),
        (returns_too_much, "PINFOLD_MAX_CONTENT_BYTES"),
        (waits, "only in the body of an agent"),
    ],
)
async def test_a_failing_tool_runs_once_and_is_recorded(swarm, app, tool, cause):
    app.tool(tool)
    await swarm.deploy(app)

    (heard,) = await swarm.run(trying, [tool.__name__])

    assert heard.startswith("failed: ")
    assert cause in heard
    status = "outcome_unknown" if tool in (returns_no_json, returns_too_much) else "failed"
    assert [receipt.evidence["status"] for receipt in swarm.receipts(kind="tool.result")] == [status]


async def test_a_tool_whose_request_was_cancelled_halfway_has_an_unknown_outcome(swarm, app):
    app.tool(cancels)
    await swarm.deploy(app)

    assert await swarm.run(trying, ["cancels"]) == ["outcome_unknown"]
    assert [each.error for each in swarm.unknown_outcomes()] == ["CancelledError"]


async def test_a_send_inside_a_tool_returns_its_receipts_with_the_tools_own(swarm, app):
    @app.tool
    def notify():
        return bool(asyncio.run(pinfold.send("trying", "done")))

    await swarm.deploy(app)
    run = await swarm.start(trying, ["notify"])

    assert await swarm.result(run) == [True]
    results = [e.activity_task_completed_event_attributes.result.payloads for e in await history(swarm, run.id)]
    (returned,) = (step for payloads in results if payloads for step in json.loads(payloads[0].data)["taken"])
    expected = ["tool.call", "constitution.evaluate.pass", "envelope.send", "envelope.deliver", "tool.result"]
    assert [receipt["kind"] for receipt in returned["receipts"]] == expected


async def test_a_denial_inside_a_tool_is_the_tools_answer(swarm, app):
    @app.tool
    async def leak():
        await pinfold.send("trying", "psst", tags=["secret"])

    await swarm.deploy(app)

    assert await swarm.run(trying, ["leak"]) == ["forbid_rule_matched"]
    assert next(swarm.receipts(kind="tool.result")).evidence["status"] == "denied"


async def test_a_tools_declared_tags_reach_the_constitution(swarm, app):
    app.tool(raises, tags=["secret"])
    await swarm.deploy(app)

    assert await swarm.run(trying, ["raises"]) == ["forbid_rule_matched"]


async def test_in_a_run_a_matching_capability_is_presented_by_itself(swarm, app):
    @app.tool
    def pay():
        return "paid"

    app.grant(trying, "pay-once", Scope.for_action("tool.call", tools=["pay"]), rate="1/1h")
    await swarm.deploy(app)

    assert await swarm.run(trying, ["pay", "pay"]) == ["paid", "caveat_unmet"]
    await swarm.advance("1h")
    assert await swarm.run(trying, ["pay"]) == ["paid"]


async def test_capability_required_chooses_and_writes_no_receipt_itself(swarm, app):
    @app.tool
    @pinfold.capability_required("second")
    async def notify():
        await pinfold.send("trying", "hello")

    for name in ("first", "second"):
        app.grant(trying, name, Scope.for_action("envelope.send"))
    await swarm.deploy(app)
    second = next(each.id for each in swarm.capabilities() if each.name == "second")

    assert await swarm.run(trying, ["notify"]) == [None]
    assert [receipt.evidence["capability"] for receipt in swarm.receipts(kind="capability.check.pass")] == [second]
    swarm.revoke_capability(second)
    assert await swarm.run(trying, ["notify"]) == ["capability_revoked"]


async def test_a_tool_that_times_out_is_not_run_again_in_that_session_until_resolved(swarm, app, gate_open):
    paid = []

    @app.tool(timeout="100ms")
    def pay():
        paid.append(1)
        gate_open.wait()
        return "paid"

    await swarm.deploy(app)

    assert await swarm.run(trying, ["pay", "pay"], session="s") == ["outcome_unknown", "outcome_unknown"]
    gate_open.set()
    correction = await until(lambda: [r for r in swarm.receipts(kind="tool.result") if r.evidence.get("correction")])
    assert correction[0].evidence["status"] == "returned"
    assert await swarm.run(trying, ["pay"], session="s") == ["outcome_unknown"]
    assert paid == [1]

    (unknown,) = swarm.unknown_outcomes()
    swarm.resolve(unknown.id, happened=True)
    await swarm.run(trying, ["pay"], session="s")
    assert paid == [1, 1]


async def test_an_idempotent_tool_that_times_out_runs_again_with_the_same_key(swarm, app, gate_open):
    keys = []

    @app.tool(timeout="1s", idempotent=True)
    def pay():
        keys.append(pinfold.current().idempotency_key)
        first = len(keys) == 1
        asyncio.run(pinfold.send("trying", "paying"))
        if first:
            gate_open.wait()
        return "paid"

    await swarm.deploy(app)

    assert await swarm.run(trying, ["pay"]) == ["paid"]
    assert len(keys) > 1
    assert len(set(keys)) == 1
    assert len(swarm.inbox("trying")) == kinds(swarm).count("tool.call") == 1


async def test_a_run_cancelled_in_mid_tool_leaves_the_call_unknown(swarm, app, gate_open):
    @app.tool
    def pay():
        gate_open.wait()

    await swarm.deploy(app)
    run = await swarm.start(trying, ["pay"], session="s")
    await until(lambda: swarm.receipt_counts(kind="tool.call"))
    await run.cancel()

    with pytest.raises(pinfold.RunCancelled):
        await swarm.result(run)
    (listed,) = swarm.runs()
    assert (listed.status, len(listed.unknown_calls)) == ("cancelled", 1)
    gate_open.set()
    assert await swarm.run(trying, ["pay"], session="s") == ["outcome_unknown"]


async def test_a_program_calls_a_governed_function_outside_a_run(swarm, app):
    @app.tool
    def refund(amount: float) -> float:
        return amount

    await swarm.deploy(app)
    over = 'context.args.amount.greaterThan(decimal("100.00"))'
    swarm.govern(f'forbid (principal, action == Yutha::Action::"tool:refund", resource) when {{ {over} }};{PERMIT}')

    assert await swarm.agent("trying").call(refund, amount=100.00) == 100
    with pytest.raises(pinfold.ConstitutionDenied):
        await swarm.agent("trying").call(refund, amount=100.01)
    assert kinds(swarm, agent="trying")[1:] == ["tool.call", "tool.result", "constitution.evaluate.deny"]


async def test_a_parameter_may_have_any_name(swarm, app):
    @app.tool
    def odd(json: int, model_config: str, _hidden: bool = True, *, tool: str = "t"):
        return [json, model_config, _hidden, tool]

    await swarm.deploy(app)

    assert await swarm.agent("trying").call(odd, json=1, model_config="m", tool="x") == [1, "m", True, "x"]


class Transfer(BaseModel):
    hidden: int | None = Field(default=None, exclude=True)
    rounded: Annotated[int, PlainSerializer(lambda _: 0)] = 0
    secret: SecretStr = SecretStr("")
    source: str | None = Field(default=None, validation_alias="from")


@pytest.mark.parametrize(
    ("field", "value"),
    [("hidden", 7), ("rounded", 7), ("secret", "vault"), ("from", "vault")],
    ids=lambda each: str(each),
)
async def test_rules_see_what_the_tool_receives_however_its_model_would_write_it(swarm, app, field, value):
    @app.tool
    def move(transfer: Transfer):
        return "moved"

    await swarm.deploy(app)
    reads = f'context.args.transfer has "{field}" && context.args.transfer["{field}"] == {json.dumps(value)}'
    swarm.govern(f'forbid (principal, action == Yutha::Action::"tool:move", resource) when {{ {reads} }};{PERMIT}')

    assert await swarm.agent("trying").call(move, transfer={}) == "moved"
    with pytest.raises(pinfold.ConstitutionDenied, match="forbid_rule_matched"):
        await swarm.agent("trying").call(move, transfer={field: value})


async def test_a_tool_receives_what_its_caller_passed_however_its_model_would_write_it(swarm, app):
    @app.tool
    def move(transfer: Transfer):
        return [transfer.hidden, transfer.rounded, transfer.secret.get_secret_value(), transfer.source]

    await swarm.deploy(app)
    transfer = Transfer(hidden=1, rounded=2, secret="three", **{"from": "four"})

    assert await swarm.agent("trying").call(move, transfer=transfer) == [1, 2, "three", "four"]


async def test_arguments_that_fit_the_schema_pass_whatever_validators_the_model_has(swarm, app):
    class Booking(BaseModel):
        day: date
        nights: int

        @model_validator(mode="before")
        @classmethod
        def untouched(cls, value):
            return value

    @app.tool
    def book(booking: Booking):
        return [booking.day.year, booking.nights]

    await swarm.deploy(app)
    agent = swarm.agent("trying")

    assert await agent.call(book, booking={"day": "2030-01-01", "nights": 2.0}) == [2030, 2]
    for nights in ("2", True, 2.5):
        with pytest.raises(pinfold.ConstitutionDenied, match="invalid_arguments"):
            await agent.call(book, booking={"day": "2030-01-01", "nights": nights})
