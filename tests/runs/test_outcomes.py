"""What may follow a call that failed or was cut off: a repeat, a block, and the operator's word."""

import asyncio
from contextlib import suppress

import pytest
from agents import Agent, function_tool
from langchain_core.tools import tool

import pinfold
from pinfold.testing import ScriptedModel, calls
from tests.runs.support import PERMIT, until

MODEL_ATTEMPTS = 1


class Bank:
    """Its tool does as each of `script` says in turn, after its effect, and then returns."""

    def __init__(self, *script):
        self.script, self.keys, self.late = list(script), [], asyncio.Event()

    async def pay(self, invoice: str) -> str:
        self.keys.append(pinfold.current().idempotency_key)
        step = self.script.pop(0) if self.script else None
        if step in ("hang", "hang and fail"):
            await self.late.wait()
        if step not in (None, "hang"):
            raise ValueError if step == "hang and fail" else step
        return "paid"

    def app(self, **options):
        app = pinfold.App("bank", [clerk])
        app.tool(self.pay, **options)
        return app


async def clerk(invoices: list[str]):
    heard = []
    for invoice in invoices:
        try:
            heard.append(await pinfold.call("pay", invoice=invoice))
        except pinfold.Denied as denied:
            heard.append(denied.deny_reason)
        except pinfold.ToolFailed:
            heard.append("failed")
    return heard


@pytest.fixture
def swarm_settings(database_url):
    return {"database_url": database_url, "model_attempts": MODEL_ATTEMPTS}


@pytest.fixture(autouse=True)
def governed(swarm):
    swarm.govern(PERMIT)
    yield
    swarm.verify()


def numbered(keys):
    return [list(dict.fromkeys(keys)).index(key) for key in keys]


async def test_a_tool_can_say_either_whatever_it_raises(swarm):
    no_effect = pinfold.NoEffect("the bank was closed")
    no_effect.__cause__ = TimeoutError()
    await swarm.deploy(Bank(no_effect, pinfold.OutcomeUnknown("the bank said 'pending'")).app())

    assert await swarm.run(clerk, ["A", "A", "B"]) == ["failed", "outcome_unknown", "outcome_unknown"]
    (unknown,) = swarm.unknown_outcomes()
    assert unknown.error == "OutcomeUnknown: the bank said 'pending'"
    swarm.resolve(unknown.id, happened=False)


async def test_a_key_is_kept_from_a_timeout_until_a_result_and_only_in_its_session(swarm):
    bank = Bank(TimeoutError, None, None, ConnectionRefusedError)
    await swarm.deploy(bank.app(idempotent=True))

    assert await swarm.run(clerk, ["A", "B"], session="s") == ["failed", "paid"]
    assert await swarm.run(clerk, ["A"], session="another") == ["paid"]
    assert await swarm.run(clerk, ["A", "A", "A"], session="s") == ["failed", "paid", "paid"]

    assert numbered(bank.keys) == [0, 1, 2, 0, 0, 3]


async def test_an_idempotent_tool_that_used_up_its_attempts_can_be_called_again_only_with_the_same_key(swarm):
    bank = Bank("hang", "hang", "hang")
    await swarm.deploy(bank.app(idempotent=True, timeout="50ms"))

    heard = await swarm.run(clerk, ["A", "B", "A", "B"])
    bank.late.set()

    assert heard == ["outcome_unknown", "outcome_unknown", "paid", "paid"]
    assert (numbered(bank.keys), swarm.unknown_outcomes()) == ([0, 0, 0, 0, 1], [])


async def test_what_an_idempotent_tool_did_before_its_timeout_is_not_done_again(swarm):
    bank, mails = Bank(), []
    app = bank.app()

    @app.tool(idempotent=True)
    async def check_out() -> None:
        await pinfold.call(bank.pay, invoice="A")
        mails.append("sent")
        if len(mails) == 1:
            raise TimeoutError

    @app.agent
    async def till():
        with suppress(pinfold.ToolFailed):
            await pinfold.call(check_out)
        await pinfold.call(check_out)

    await swarm.deploy(app)
    await swarm.run(till)

    assert (len(bank.keys), len(mails)) == (1, 2)


@pytest.mark.parametrize(
    ("error", "options", "heard", "charges"),
    [
        (TimeoutError, {}, ["outcome_unknown"] * 2, 1),
        (TimeoutError, {"read_only": True}, ["outcome_unknown"] * 2, 1),
        (ConnectionRefusedError, {}, ["failed", "paid"], 2),
    ],
)
async def test_a_tool_that_passes_on_the_timeout_of_one_that_it_called_is_in_doubt(
    swarm, error, options, heard, charges
):
    bank, charged = Bank(error), []
    app = pinfold.App("bank", [clerk])

    @app.tool(**options)
    async def confirm(invoice: str) -> str:
        return await bank.pay(invoice)

    @app.tool
    async def pay(invoice: str) -> str:
        charged.append(invoice)
        return await pinfold.call(confirm, invoice=invoice)

    await swarm.deploy(app)

    assert (await swarm.run(clerk, ["A", "A"]), len(charged)) == (heard, charges)


@pytest.mark.parametrize("is_langchain", [False, True])
async def test_an_idempotent_tool_keeps_its_key_and_repeats_only_the_inner_call_that_ended_it(swarm, is_langchain):
    card, ledger, keys = Bank(ValueError), Bank(TimeoutError, ConnectionRefusedError), []
    app = pinfold.App("bank", [clerk])

    @app.tool
    async def charge(invoice: str) -> str:
        return await card.pay(invoice)

    async def look_up(invoice: str) -> str:
        """Finds a payment."""
        return await ledger.pay(invoice)

    search = tool(look_up) if is_langchain else look_up
    app.tool(search, read_only=True)

    @app.tool(idempotent=True)
    async def pay(invoice: str) -> str:
        keys.append(pinfold.current().idempotency_key)
        try:
            await pinfold.call(charge, invoice=invoice)
        except pinfold.ToolFailed:
            await pinfold.call(charge, invoice=invoice)
        return await (search.ainvoke({"invoice": invoice}) if is_langchain else pinfold.call(search, invoice=invoice))

    await swarm.deploy(app)

    assert await swarm.run(clerk, ["A", "A"], session="s") == ["failed", "failed"]
    assert await swarm.run(clerk, ["A"], session="s") == ["paid"]
    assert (numbered(keys), len(card.keys), len(ledger.keys)) == ([0, 0, 0], 2, 3)


@pytest.mark.parametrize(("happened", "heard", "charges"), [(True, [], 1), (False, ["failed"], 2)])
async def test_an_idempotent_tool_goes_on_once_its_inner_call_is_resolved(swarm, happened, heard, charges):
    card, keys = Bank(TimeoutError), []
    app = pinfold.App("bank", [clerk])

    @app.tool
    async def charge() -> str:
        return await card.pay("A")

    @app.tool(idempotent=True)
    async def pay(invoice: str) -> str:
        keys.append(pinfold.current().idempotency_key)
        await pinfold.call(charge)
        return "paid"

    await swarm.deploy(app)
    assert await swarm.run(clerk, ["A", "A"], session="s") == ["outcome_unknown"] * 2
    swarm.resolve(swarm.unknown_outcomes()[0].id, happened=happened)

    assert await swarm.run(clerk, ["A"] * (len(heard) + 1), session="s") == [*heard, "paid"]
    assert (len(set(keys)), len(card.keys)) == (1, charges)


async def test_a_read_only_tool_is_never_unknown(swarm):
    bank = Bank("hang", "hang", "hang", *[pinfold.OutcomeUnknown] * 3, TimeoutError)
    await swarm.deploy(bank.app(read_only=True, timeout="50ms"))

    assert await swarm.run(clerk, ["A"] * 4) == ["failed", "failed", "failed", "paid"]
    bank.late.set()
    assert swarm.unknown_outcomes() == []


async def test_a_read_only_tool_that_is_running_when_its_run_is_cancelled_blocks_nothing(swarm):
    bank = Bank("hang")
    await swarm.deploy(bank.app(read_only=True))
    run = await swarm.start(clerk, ["A"], session="s")
    await until(lambda: bank.keys)

    await run.cancel()
    await until(lambda: swarm.runs()[0].finished_at)

    assert swarm.unknown_outcomes() == []
    assert await swarm.run(clerk, ["A"], session="s") == ["paid"]
    bank.late.set()


async def test_declaring_a_tool_read_only_lifts_its_blocks_and_keeps_its_other_options(swarm):
    bank = Bank(TimeoutError)
    await swarm.deploy(app := bank.app(tags=["slow"]))
    assert await swarm.run(clerk, ["A", "A"], session="s") == ["outcome_unknown"] * 2
    assert app.catalog().undeclared() == ["pay"]

    app.tool([bank.pay], read_only=True)
    await swarm.deploy(app)

    assert (swarm.unknown_outcomes(), app.catalog().undeclared()) == ([], [])
    assert [(record.read_only, record.tags) for record in app.catalog().records()] == [(True, ("slow",))]
    assert await swarm.run(clerk, ["A"], session="s") == ["paid"]


@pytest.mark.parametrize("option", ["idempotent", "read_only"])
@pytest.mark.parametrize("fault", ["hang", TimeoutError])
async def test_a_release_that_is_applied_before_its_workers_does_not_let_the_old_code_repeat(swarm, option, fault):
    old = Bank(fault)
    await swarm.deploy(old.app(timeout="50ms"))
    swarm.apply(Bank().app(timeout="50ms", **{option: True}))

    assert await swarm.run(clerk, ["A", "A"]) == ["outcome_unknown"] * 2
    old.late.set()
    assert len(old.keys) == 1


async def test_code_that_is_no_longer_idempotent_does_not_repeat_a_call_that_timed_out(swarm):
    await swarm.deploy(Bank(TimeoutError).app(idempotent=True))
    assert await swarm.run(clerk, ["A"], session="s") == ["failed"]
    await swarm.deploy((new := Bank()).app())

    assert await swarm.run(clerk, ["A"], session="s") == ["outcome_unknown"]
    assert (new.keys, len(swarm.unknown_outcomes())) == ([], 1)


@pytest.mark.parametrize("late", ["hang", "hang and fail"])
async def test_it_did_not_is_refused_while_the_attempt_runs_and_after_its_success(swarm, late):
    bank = Bank(late)
    await swarm.deploy(bank.app(timeout="50ms"))
    await swarm.run(clerk, ["A"])
    (call,) = swarm.unknown_outcomes()
    await swarm.advance("1h")
    await until(lambda: swarm.unknown_outcomes()[0].doubt)  # Long after its timeout, the worker says that it runs.

    with pytest.raises(pinfold.Invalid, match=r"may still be running.*--force"):
        swarm.resolve(call.id, happened=False)
    bank.late.set()
    await until(lambda: swarm.unknown_outcomes()[0].late_outcome)
    if late == "hang":
        with pytest.raises(pinfold.Invalid, match=r"has reported success.*--force"):
            swarm.resolve(call.id, happened=False)
    swarm.resolve(call.id, happened=False, force=late == "hang")

    assert [each.evidence.get("forced", False) for each in swarm.receipts(kind="tool.resolve")] == [late == "hang"]


async def test_outside_a_run_an_unknown_outcome_blocks_the_same_call_and_no_other(swarm):
    bank = Bank(TimeoutError)
    await swarm.deploy(bank.app())
    agent = swarm.agent("clerk")

    for _ in range(2):
        with pytest.raises(pinfold.Denied, match="outcome_unknown"):
            await agent.call(bank.pay, invoice="A")

    assert await agent.call(bank.pay, invoice="B") == "paid"
    assert len(bank.keys) == 2


async def test_outside_a_run_an_idempotent_tool_keeps_its_key_too(swarm):
    bank = Bank(TimeoutError)
    await swarm.deploy(bank.app(idempotent=True))

    with pytest.raises(pinfold.ToolFailed):
        await swarm.agent("clerk").call(bank.pay, invoice="A")
    await swarm.agent("clerk").call(bank.pay, invoice="A")

    assert numbered(bank.keys) == [0, 0]


async def test_apps_that_share_a_tool_can_declare_it_one_after_the_other(swarm):
    bank = Bank(TimeoutError)
    other = pinfold.App("another", tools=[bank.pay])
    other.agent(clerk, name="teller")
    swarm.apply(other)
    await swarm.deploy(bank.app(read_only=True))

    assert await swarm.run(clerk, ["A", "A"]) == ["failed", "paid"]


@pytest.mark.parametrize(("options", "told"), [({}, "outcome_unknown"), ({"idempotent": True}, "Paid.")])
async def test_a_sub_agent_whose_model_times_out_after_a_payment_does_not_pay_again(swarm, options, told):
    bank, timeouts = Bank(), [TimeoutError] * MODEL_ATTEMPTS

    def conclude(_):
        if timeouts:
            raise timeouts.pop()
        return "Paid."

    ask = Agent(name="billing", tools=[function_tool(bank.pay)]).as_tool("ask", "")
    app = pinfold.App("bank", [triage := Agent(name="triage", tools=[ask])])
    app.tool(ask, **options)
    script = {
        "triage": [calls("ask", input="Pay."), calls("ask", input="Pay."), lambda turn: turn.results[-1]],
        "billing": [calls("pay", invoice="A"), conclude],
    }
    await swarm.deploy(app, model=ScriptedModel(script))

    assert told in (await swarm.run(triage, "Pay.")).final_output
    assert len(bank.keys) == 1
