"""How far a retry sets an agent's own code back: to the step that the run's error quotes, and no further."""

import asyncio
import itertools
import threading

import agents
import pytest

import pinfold
from pinfold.model.retries import quotes
from tests.operations.retries import ended, lost, retried, serving
from tests.provider import failing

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


@pytest.mark.parametrize(
    ("ending", "error", "expected"),
    [
        ("RunFailed: TimeoutError (shop.py:3)", "TimeoutError", True),
        ("TimeoutError: slow", "TimeoutError", False),
        ("no such order: A12", "no such order: A1", False),
        ("ReadTimeoutError", "TimeoutError", False),
        ("we gave up: " + "x" * 300, "x" * 4000, True),
        ("anything", "", False),
    ],
    ids=range(6),
)
def test_an_error_is_quoted_only_whole(ending, error, expected):
    assert quotes(ending, error) is expected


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

        assert (await retried(client, run), shop.paid) == ("Written.", ["back"])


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


@pytest.mark.parametrize("earlier", [TimeoutError(), TimeoutError("slow")], ids=["bare", "shorter"])
async def test_an_error_that_is_only_part_of_the_last_one_stands(shop, earlier):
    @shop.app.agent
    async def boss() -> str:
        try:
            await pinfold.call("fetch", what="card")
            await pinfold.call("pay", how="card")
        except pinfold.ToolFailed:
            await pinfold.call("pay", how="voucher")
        return await pinfold.call("fetch", what="address")

    shop.errors.update(card=earlier, address=TimeoutError("slow again"))
    async with serving(shop.app) as client:
        run = await ended(await client.start(boss), "slow again")
        shop.errors.clear()

        assert (await retried(client, run), shop.paid) == ("found", ["voucher"])


async def test_a_retry_is_refused_if_a_reply_that_the_run_did_without_could_now_be_found(shop):
    @shop.app.agent(listens=True)
    async def expert(question: str) -> str:
        raise ValueError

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

        with pytest.raises(pinfold.Invalid, match="has acted on the lack of a reply"):
            await client.retry(run.id)


async def test_the_retry_of_a_retry_that_never_began_goes_no_further_back(shop, provider):
    worker_is_free, numbers = threading.Event(), itertools.count()

    @shop.app.agent
    async def boss() -> None:
        worker_is_free.wait()
        calls = pinfold.call("pay", how=await write()), pinfold.call("fetch", what="address")
        for each in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(each, Exception):
                raise each

    shop.errors["address"], provider.script = ConnectionError("it is down"), lambda _: f"way {next(numbers)}"
    worker_is_free.set()
    async with serving(shop.app) as client:
        run = await ended(await client.start(boss), "is down")
        shop.errors.clear()
        worker_is_free.clear()
        try:
            await lost(client, await client.retry(run.id))
        finally:
            worker_is_free.set()

        await retried(client, run)

    assert shop.paid == ["way 0"]
