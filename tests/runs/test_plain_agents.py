import asyncio
import re
import sys
from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel
from temporalio.client import WorkflowFailureError

import pinfold
from tests.runs.support import NO_SECRETS, PERMIT, history, kinds


class Order(BaseModel):
    id: str
    total: Decimal


async def deployed(swarm, agent, *tools, policy=PERMIT):
    await swarm.deploy(pinfold.App("shop", [agent], tools=tools))
    swarm.govern(policy)


async def test_a_run_calls_a_tool_and_leaves_its_receipts(swarm):
    def find(id: str) -> Order:
        return Order(id=id, total=Decimal("12.50"))

    async def clerk(wanted: Order) -> Order:
        found = await pinfold.call(find, id=wanted.id)
        return Order(id=found.id, total=found.total + wanted.total)

    await deployed(swarm, clerk, find)
    run = await swarm.start(clerk, Order(id="A1", total=1))

    assert await swarm.result(run) == Order(id="A1", total=Decimal("13.50"))
    assert kinds(swarm, run=run.run_id) == ["run.start", "tool.call", "tool.result", "run.finish"]
    assert [(each.id, each.workflow_id, each.status) for each in swarm.runs()] == [(run.run_id, run.id, "completed")]


async def test_identical_calls_in_one_run_each_take_effect(swarm):
    keys = []

    def pay(amount: int):
        keys.append(pinfold.current().idempotency_key)

    async def clerk():
        await pinfold.call(pay, amount=5)
        await asyncio.gather(pinfold.call(pay, amount=5), pinfold.call("pay", amount=5))

    await deployed(swarm, clerk, pay)
    await swarm.run(clerk)

    assert len(set(keys)) == len(keys) == 3


async def test_the_agent_and_its_tools_see_what_the_run_was_started_with(swarm):
    def whoami():
        return pinfold.current().model_dump(include={"agent", "context", "session", "on_behalf_of"})

    async def clerk():
        return [pinfold.current().run, await pinfold.call(whoami)]

    await deployed(swarm, clerk, whoami)
    run = await swarm.start(clerk, context={"plan": "gold"}, session="s1", on_behalf_of="customer-7")

    seen = {"agent": "clerk", "context": {"plan": "gold"}, "session": "s1", "on_behalf_of": "customer-7"}
    assert await swarm.result(run) == [run.run_id, seen]
    assert "customer-7" not in "".join(str(receipt.to_json()) for receipt in swarm.receipts())


async def test_the_constitution_sees_the_end_user(swarm):
    def refund(customer: str):
        return "refunded"

    async def clerk(customer: str):
        return await pinfold.call(refund, customer=customer)

    own_only = 'forbid (principal, action == Yutha::Action::"tool:refund", resource)'
    await deployed(
        swarm, clerk, refund, policy=f"{own_only} unless {{ context.args.customer == context.on_behalf_of }};{PERMIT}"
    )

    assert await swarm.run(clerk, "c1", on_behalf_of="c1") == "refunded"
    with pytest.raises(pinfold.ConstitutionDenied):
        await swarm.run(clerk, "c2", on_behalf_of="c1")


async def test_an_agent_can_catch_a_denial_and_carry_on(swarm):
    async def clerk():
        try:
            await pinfold.send("clerk", "psst", tags=["secret"])
        except pinfold.ConstitutionDenied as denied:
            return [denied.deny_reason, *denied.rule_ids]

    await deployed(swarm, clerk, policy=NO_SECRETS)

    assert await swarm.run(clerk) == ["forbid_rule_matched", "no-secrets"]
    assert swarm.receipt_counts(kind="constitution.evaluate.deny") == {"constitution.evaluate.deny": 1}
    assert swarm.inbox("clerk") == []


async def test_an_uncaught_denial_ends_the_run_as_denied(swarm):
    async def clerk():
        await pinfold.send("clerk", "psst", tags=["secret"])

    await deployed(swarm, clerk, policy=NO_SECRETS)

    with pytest.raises(pinfold.ConstitutionDenied) as denied:
        await swarm.run(clerk)
    assert (denied.value.deny_reason, denied.value.rule_ids) == ("forbid_rule_matched", ("no-secrets",))
    assert swarm.runs()[0].status == "denied"


async def test_a_month_of_sleep_is_skipped_and_the_gate_follows(swarm):
    async def clerk():
        await pinfold.send("clerk", "before")
        await pinfold.sleep("30d")
        await pinfold.send("clerk", "after")

    await deployed(swarm, clerk)
    await swarm.run(clerk)

    before, after = swarm.inbox("clerk")
    assert timedelta(days=30) <= after.time - before.time < timedelta(days=30, hours=1)


async def raises():
    raise KeyError("lost")


async def exits():
    sys.exit(3)


async def cancels_itself():
    raise asyncio.CancelledError


async def raises_the_root_of_all():
    raise BaseException("odd")


async def raises_half_a_character():
    raise ValueError("bad \ud800 text")


async def fails_in_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(raises())


async def returns_no_json():
    return object()


async def returns_too_much():
    return "x" * (1024 * 1024 + 1)


async def calls_a_stranger():
    await pinfold.call("nothing")


async def sends_nonsense():
    await pinfold.send("someone", "hello", performative="shout")


async def wants_a_number(number: int):
    return number


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (raises, r"KeyError: 'lost' \(test_plain_agents.py:\d+\)"),
        (exits, "SystemExit: 3"),
        (cancels_itself, "CancelledError"),
        (raises_the_root_of_all, "BaseException: odd"),
        (raises_half_a_character, r"ValueError: bad \? text"),
        (fails_in_a_group, "KeyError: 'lost'"),
        (returns_no_json, "the output cannot be written as JSON"),
        (returns_too_much, "PINFOLD_MAX_CONTENT_BYTES"),
        (calls_a_stranger, "no tool named 'nothing'"),
        (sends_nonsense, "performative"),
        (wants_a_number, "the input does not fit wants_a_number"),
    ],
)
async def test_any_error_in_an_agent_fails_its_run_with_the_cause(swarm, agent, cause):
    await deployed(swarm, agent)

    with pytest.raises(pinfold.PinfoldError, match=cause):
        await swarm.run(agent, "text")
    (run,) = swarm.runs()
    assert run.status == "failed"
    assert re.search(cause, run.error)


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ("clerk", "not an object"),
        ({"input": "hi"}, "agent: Field required"),
        ({"agent": "clerk", "inptu": "hi"}, "inptu"),
        ({"agent": "clerc"}, "Did you mean 'clerk'"),
        ({"agent": "clerk", "envelope": "0" * 64}, "is not waiting for a run"),
        ({"agent": "clerk", "input": "x" * (1024 * 1024 + 1)}, "PINFOLD_MAX_CONTENT_BYTES"),
    ],
    ids=["text", "no agent", "misspelt key", "misspelt agent", "made-up envelope", "too large"],
)
async def test_a_workflow_started_by_hand_with_bad_input_fails_readably(swarm, input, cause):
    async def clerk():
        raise AssertionError("must not run")

    await deployed(swarm, clerk)

    with pytest.raises(WorkflowFailureError) as failed:
        await swarm.temporal.execute_workflow("AgentRun", input, id="by-hand", task_queue="shop")
    assert cause in failed.value.cause.message
    assert swarm.runs() == []


async def test_a_reused_workflow_id_gets_no_stale_answer(swarm):
    paid = []

    def pay():
        paid.append(1)
        return len(paid)

    async def clerk():
        return await pinfold.call(pay)

    await deployed(swarm, clerk, pay)
    results = [
        await swarm.temporal.execute_workflow("AgentRun", {"agent": "clerk"}, id="same", task_queue="shop")
        for _ in "12"
    ]

    assert [result["output"] for result in results] == [1, 2]
    assert results[0]["run"] != results[1]["run"]
    assert await (await swarm.client(clerk).attach(results[0]["run"])).result() == 1
    assert results[1]["receipts"] == {"run.finish": 1, "run.start": 1, "tool.call": 1, "tool.result": 1}


async def test_large_payloads_travel_by_reference(swarm):
    def reverse(text: str) -> str:
        return text[::-1]

    async def clerk(text: str) -> str:
        await pinfold.send("clerk", text)
        return await pinfold.call(reverse, text=text)

    await deployed(swarm, clerk, reverse)
    text = "ab" * 500_000
    run = await swarm.start(clerk, text)

    assert await swarm.result(run) == text[::-1]
    assert swarm.inbox("clerk")[0].payload == text
    assert sum(event.ByteSize() for event in await history(swarm, run.id)) < 32 * 1024


async def test_no_private_key_is_in_a_history(swarm):
    async def clerk():
        await pinfold.send("clerk", "hello")

    await deployed(swarm, clerk)
    run = await swarm.start(clerk)
    await swarm.result(run)

    recorded = b"".join(event.SerializeToString() for event in await history(swarm, run.id))
    secrets = [file.read_bytes().strip() for file in swarm.home.rglob("*.key")]
    assert len(secrets) == 3
    assert not any(secret in recorded for secret in secrets)


async def test_the_verbs_refuse_to_work_where_no_agent_acts():
    with pytest.raises(pinfold.Invalid, match="no agent is acting"):
        await pinfold.send("anyone", "hello")
    with pytest.raises(pinfold.Invalid, match="no agent is acting"):
        pinfold.capability_required("pay")(lambda: pytest.fail("ran"))()


async def test_results_keep_the_order_of_their_keys(swarm):
    def rank():
        return {"first": 1, "after": 2}

    async def clerk():
        return await pinfold.call(rank)

    await deployed(swarm, clerk, rank)

    assert list(await swarm.run(clerk)) == ["first", "after"]
