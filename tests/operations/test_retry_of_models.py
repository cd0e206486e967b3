"""Retries of OpenAI agents and of crews."""

import asyncio

import agents
import pytest
from crewai.tools import tool

import pinfold
from tests.crews.support import agent, crew_of, task
from tests.openai_agents.test_own_sessions import InMemory
from tests.operations.retries import ended, govern, retried, serving
from tests.provider import Held, calling, failing
from tests.runs.support import until

pytestmark = pytest.mark.usefixtures("temporal", "project")
MODEL = "gpt-4.1"


class Bank:
    def __init__(self):
        self.paid, self.is_down = [], False

        def refund(order: str) -> str:
            """Refunds an order."""
            if self.is_down:
                raise ConnectionRefusedError("the bank is down")
            self.paid.append(order)
            return f"Refunded {order}."

        self.refund = refund
        self.clerk = agents.Agent(
            "clerk", model=MODEL, tools=[agents.function_tool(refund, failure_error_function=None)]
        )


@pytest.fixture
def bank():
    return Bank()


def refunding_once(request):
    return "Done." if request.results else calling("refund", order="A1")


def kinds(items):
    return [item.get("role") or item["type"] for item in items]


@pytest.mark.parametrize("store", [None, InMemory], ids=["built in", "the user's"])
@pytest.mark.parametrize("failure", ["the first answer", "the last answer", "the tool"])
async def test_a_session_holds_a_retried_turn_once(provider, bank, store, failure):
    own = store and store()
    async with serving(
        pinfold.App("shop", [bank.clerk], constitution=None, sessions=own and (lambda _: own))
    ) as client:
        provider.answers += ["Hello.", *[calling("refund", order="A1")] * (failure != "the first answer"), failing(401)]
        bank.is_down = failure == "the tool"
        await client.run("clerk", "Hello.", session="s")
        run = await ended(await client.start("clerk", "Refund A1.", session="s"), "401|bank is down")
        provider.reset()
        provider.script, bank.is_down = refunding_once, False

        assert (await retried(client, run, rerun_tool=True)).final_output == "Done."
        await client.run("clerk", "Did you?", session="s")

    turns = ["user", "assistant", "user", "function_call", "function_call_output"]
    *_, in_the_retry, afterwards = provider.requests
    assert (bank.paid, kinds(in_the_retry.conversation)) == (["A1"], turns)
    assert kinds(afterwards.conversation) == [*turns, "assistant", "user"]


async def test_a_store_with_a_limit_gives_the_retry_the_history_that_the_run_first_had(provider, bank, tmp_path):
    def store(name):
        return agents.SQLiteSession(name, tmp_path / "sessions.db", session_settings=agents.SessionSettings(limit=2))

    provider.answers += ["Hello.", failing(401), "Done."]
    async with serving(pinfold.App("shop", [bank.clerk], constitution=None, sessions=store)) as client:
        await client.run("clerk", "Hi.", session="s")

        await retried(client, await ended(await client.start("clerk", "Refund A1.", session="s"), "401"))

    _, first, again = provider.requests
    assert again.conversation == first.conversation


async def test_a_turn_whose_history_was_erased_is_not_retried(provider, bank):
    provider.answers += ["Hello.", failing(401)]
    async with serving(pinfold.App("shop", [bank.clerk], constitution=None)) as client:
        await client.run("clerk", "Hi.", session="s")
        run = await ended(await client.start("clerk", "Refund A1.", session="s"), "401")
        client.swarm.erase(receipt=next(client.swarm.receipts(kind="run.start")).id)

        with pytest.raises(pinfold.Erased, match="an earlier turn"):
            await client.retry(run.id)
        assert client.swarm.run_info(run.id).status == "failed"


async def test_a_turn_that_the_users_store_did_not_take_is_added_by_a_retry(provider, bank):
    class Flaky(InMemory):
        is_down = True

        async def add_items(self, items):
            if self.is_down:
                raise ConnectionError
            await super().add_items(items)

    store, provider.script = Flaky(), refunding_once
    async with serving(pinfold.App("shop", [bank.clerk], constitution=None, sessions=lambda _: store)) as client:
        run = await ended(await client.start("clerk", "Refund A1.", session="s"), "session store")
        store.is_down = False

        assert (await retried(client, run)).final_output == "Done."

    assert (bank.paid, len(provider.requests), len(store.items)) == (["A1"], 2, 4)


async def test_a_retry_keeps_the_answers_that_another_branch_acted_on(provider, bank):
    writer, slow_failure = agents.Agent("writer", model=MODEL), Held(failing(401))
    app, other_is_done = pinfold.App("shop", helpers=[bank.clerk, writer], constitution=None), []

    @app.agent
    async def boss() -> str:
        async def other():
            await agents.Runner.run(bank.clerk, "pay")
            other_is_done.append(True)

        await asyncio.gather(agents.Runner.run(writer, "write"), other())
        return "done"

    def script(request):
        if request.prompt == "write" and not slow_failure.released.is_set():
            return slow_failure
        return refunding_once(request) if request.prompt == "pay" else "Done."

    provider.script = script
    async with serving(app) as client:
        run = await client.start(boss)
        await until(lambda: other_is_done and slow_failure.arrived.is_set())
        slow_failure.release()
        await ended(run, "401")

        assert await retried(client, run) == "done"

    assert (bank.paid, [each.prompt for each in provider.requests].count("pay")) == (["A1"], 2)


async def test_a_crews_handoff_that_was_refused_is_judged_anew(provider):
    first, second = agent("First"), agent("Second")
    app, provider.script = (
        pinfold.App("desk", [crew_of(task(first), task(second))], constitution=None),
        lambda _: "Done.",
    )
    app.agent(first, name="first")
    app.agent(second, name="second")
    async with serving(app, forbidden="SendEnvelope") as client:
        run = await ended(await client.start("desk", "A1"), "forbids")
        govern(client)

        assert str(await retried(client, run)) == "Done."

    assert len(provider.requests) == 2


async def test_a_crews_tool_whose_error_ended_the_run_is_called_anew(provider, bank):
    refund = tool(bank.refund)
    refund.tool_failure_policy, bank.is_down, provider.script = "raise", True, refunding_once
    async with serving(pinfold.App("desk", [crew_of(task(agent("Clerk", refund)))], constitution=None)) as client:
        run = await ended(await client.start("desk", "A1"), "bank is down")
        bank.is_down = False

        assert str(await retried(client, run, rerun_tool=True)) == "Done."

    assert (bank.paid, len(provider.requests)) == (["A1"], 2)
