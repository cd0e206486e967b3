"""A retry takes again the step whose error ended the run, of whatever kind, and the steps around it. No other."""

import asyncio
import itertools

import agents
import pytest

import pinfold
from tests.operations.retries import ended, retried, serving
from tests.provider import calling, failing

WRITER = agents.Agent("writer", model="gpt-4.1")


class Shop:
    def __init__(self):
        self.app = pinfold.App("shop", helpers=[WRITER], constitution=None)
        self.paid, self.errors = [], {}

        @self.app.tool
        def pay(how: str) -> None:
            self.paid.append(how)

        @self.app.tool(idempotent=True)
        def fetch(what: str) -> str:
            if error := self.errors.get(what):
                raise error
            return "found"


@pytest.fixture
def shop(temporal, project):
    return Shop()


async def write():
    return (await agents.Runner.run(WRITER, "Write.")).final_output


async def test_a_models_error_is_taken_again_though_the_run_undid_its_work(shop, provider):
    @shop.app.agent
    async def boss() -> str:
        try:
            return await write()
        except Exception:
            await pinfold.call("pay", how="back")
            raise

    provider.answers += [failing(401), "Written."]
    async with serving(shop.app) as client:
        run = await ended(await client.start(boss), "401")

        await ended(await client.retry(run.id), "ended before it came again to 'boss calls pay'")

        assert (await retried(client, run, skip_recorded=True), shop.paid) == ("Written.", ["back"])


async def test_a_models_error_that_the_run_got_past_stands(shop, provider):
    bugs = [ValueError("a slip")]

    @shop.app.agent
    async def boss() -> None:
        try:
            letter = await write()
        except Exception:
            letter = "The stock letter."
        await pinfold.send("audit", letter)
        if bugs:
            raise bugs[0]

    provider.answers += [failing(401), "The model's letter."]
    async with serving(shop.app) as client:
        client.swarm.add_agent("audit")
        run = await ended(await client.start(boss), "a slip")
        bugs.clear()

        await retried(client, run)

        assert [each.payload for each in client.swarm.inbox("audit")] == ["The stock letter."]


async def test_a_tools_error_is_taken_again_though_a_model_spoke_after_it(shop, provider):
    @shop.app.agent
    async def boss() -> str:
        try:
            return await pinfold.call("fetch", what="order")
        except pinfold.ToolFailed:
            await write()
            raise

    shop.errors["order"], provider.script = ConnectionError("it is down"), lambda _: "Sorry."
    async with serving(shop.app) as client:
        run = await ended(await client.start(boss), "is down")
        shop.errors.clear()

        assert await retried(client, run) == "found"


async def test_the_lack_of_a_reply_that_the_run_acted_on_stands(shop):
    @shop.app.agent(listens=True)
    async def expert(question: str) -> str:
        if shop.errors:
            raise ValueError
        return "card"

    @shop.app.agent
    async def boss() -> str:
        try:
            how = (await pinfold.ask("expert", "How?")).payload
        except pinfold.NoReply:
            how = "voucher"
        await pinfold.send("audit", f"Pay by {how}.")
        return await pinfold.call("fetch", what="address")

    shop.errors["address"] = ConnectionError("it is down")
    async with serving(shop.app) as client:
        client.swarm.add_agent("audit")
        run = await ended(await client.start(boss), "is down")

        shop.errors.clear()
        await retried(client, client.swarm.runs()[-1])

        assert await retried(client, run) == "found"
        assert [each.payload for each in client.swarm.inbox("audit")] == ["Pay by voucher."]


async def test_a_models_answer_that_another_branch_acted_on_stands(shop, provider):
    numbers = itertools.count()

    @shop.app.agent
    async def boss() -> None:
        calls = pinfold.call("pay", how=await write()), pinfold.call("fetch", what="address")
        for each in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(each, Exception):
                raise each

    shop.errors["address"], provider.script = ConnectionError("it is down"), lambda _: f"way {next(numbers)}"
    async with serving(shop.app) as client:
        run = await ended(await client.start(boss), "is down")
        shop.errors.clear()

        await retried(client, run)

    assert shop.paid == ["way 0"]


async def test_the_error_of_a_sub_agents_model_is_taken_again_and_its_calls_are_not(provider, temporal, project):
    paid = []

    @agents.function_tool
    def pay() -> str:
        """Pays."""
        paid.append(1)
        return "paid"

    payer = agents.Agent("payer", model="gpt-4.1", tools=[pay])
    boss = agents.Agent("boss", model="gpt-4.1", tools=[payer.as_tool("settle", "Pays.", failure_error_function=None)])
    provider.answers += [calling("settle", input="A1"), calling("pay"), failing(401), "Paid.", "Done."]
    async with serving(pinfold.App("shop", [boss], constitution=None)) as client:
        run = await ended(await client.start("boss", "Settle A1."), "401")

        assert ((await retried(client, run)).final_output, paid) == ("Done.", [1])
