"""Which failures of an MCP call leave its outcome unknown. These run on both major versions of `mcp`."""

import asyncio
import math
from contextlib import asynccontextmanager

import mcp
import pytest
from agents import Agent
from agents.mcp._compat import MCP_V2, MCPError

import pinfold
from pinfold import NoEffect, OutcomeUnknown
from pinfold.adapters.openai_agents.mcp_connection import Connection
from pinfold.adapters.openai_agents.mcp_versions import HTTPX, WAITS_AFTER_202
from pinfold.model.outcomes import may_have_taken_effect
from pinfold.testing import calls
from tests.openai_agents.test_mcp import answers
from tests.runs.support import until

ON_BOTH = {
    **{f"http {status}": OutcomeUnknown for status in (303, 408, 500, 502, 503, 504)},
    **{f"http {status}": NoEffect for status in (400, 401, 404, 429)},
    **{f"error {code}": OutcomeUnknown for code in (-32000, -32001, 408)},
    **{f"error {code}": MCPError for code in (-32600, -32602, -32603, 7)},
    "hangs up": OutcomeUnknown,
    "bad result": OutcomeUnknown,
    "stream ends": OutcomeUnknown,
}
FAULTS = {
    "sse": ON_BOTH,
    "http": {
        **ON_BOTH,
        "half answered": OutcomeUnknown,
        "http 200": OutcomeUnknown,
        **({} if WAITS_AFTER_202 else {"http 202": OutcomeUnknown}),
    },
}
transports = pytest.mark.parametrize("transport", FAULTS)


@asynccontextmanager
async def connected(server):
    async with (connection := Connection(server)).in_use():
        yield connection


async def pay(listed, how):
    """The text of the result, or the error."""
    try:
        return (await listed.call("pay", {"how": how}, math.inf)).content[0].text
    except Exception as error:
        return error


@transports
async def test_each_fault_is_told_apart_and_no_call_is_sent_twice(bank, transport):
    async with connected(bank.client(transport, max_retry_attempts=3, retry_backoff_seconds_base=0)) as connection:
        ended = {how: type(await pay(await connection.list_tools(), how)) for how in FAULTS[transport]}

    assert ended == FAULTS[transport]
    assert len(bank.received) == len(ended)


@transports
async def test_a_refused_connection_is_a_plain_failure(bank, transport):
    async with connected(bank.client(transport)) as connection:
        listed = await connection.list_tools()
        bank.stop_listening()

        assert isinstance(await pay(listed, "well"), NoEffect)


@transports
@pytest.mark.parametrize(("timeout", "ending"), [("ConnectTimeout", NoEffect), ("ReadTimeout", OutcomeUnknown)])
async def test_only_a_timeout_in_connecting_is_a_plain_failure(bank, transport, timeout, ending):
    class TimingOut(HTTPX.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            if b"tools/call" in request.content:
                raise getattr(HTTPX, timeout)("https://bank.example/?key=secret")
            return await super().handle_async_request(request)

    params = {"httpx_client_factory": lambda **options: HTTPX.AsyncClient(transport=TimingOut(), **options)}
    async with connected(bank.client(transport, params)) as connection:
        error = await pay(await connection.list_tools(), "well")

    assert type(error) is ending
    assert "secret" not in str(error)


async def test_one_calls_failure_leaves_another_its_answer(bank):
    async with connected(bank.client()) as connection:
        listed = await connection.list_tools()
        slow = asyncio.create_task(pay(listed, "slowly"))
        await until(lambda: bank.received)

        assert isinstance(await pay(listed, "http 504"), OutcomeUnknown)
        assert isinstance(await pay(listed, "http 429"), NoEffect)
        bank.released.set()
        assert await slow == "went slowly"


async def test_a_refusal_of_one_of_two_equal_calls_does_not_excuse_the_other(bank):
    class RefusingTheSecond(HTTPX.AsyncHTTPTransport):
        sent = 0

        async def handle_async_request(self, request):
            self.sent += (is_call := b"tools/call" in request.content)
            if is_call and self.sent == 2:
                await until(lambda: bank.received)
                raise HTTPX.ConnectError("refused")
            return await super().handle_async_request(request)

    params = {"httpx_client_factory": lambda **options: HTTPX.AsyncClient(transport=RefusingTheSecond(), **options)}
    async with connected(bank.client("http", params)) as connection:
        listed = await connection.list_tools()
        both = [asyncio.create_task(pay(listed, "slowly")) for _ in range(2)]
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        bank.released.set()
        first, _ = await asyncio.gather(*both)

    assert first == "went slowly" or isinstance(first, OutcomeUnknown)
    assert bank.received == ["pay"]


async def test_nothing_is_sent_after_the_deadline_or_on_a_closed_connection(bank):
    async with connected(bank.client()) as connection:
        listed = await connection.list_tools()
        with pytest.raises(NoEffect):
            await listed.call("pay", {}, deadline=0)

    assert isinstance(await pay(listed, "well"), NoEffect)
    assert bank.received == []


@transports
async def test_a_model_can_try_again_after_a_failure_but_not_after_a_lost_answer(swarm, bank, transport):
    app = pinfold.App("shop", [Agent("desk", mcp_servers=[bank.client(transport)])])
    hows = ["badly", "error -32603", "http 429", "stream ends", "well"]

    results = await answers(swarm, app, *(calls("pay", how=how) for how in hows))

    assert [text.startswith("Denied (outcome_unknown)") for text in results] == [False, False, False, True, True]
    assert (len(bank.received), len(swarm.unknown_outcomes())) == (4, 1)


async def test_a_timeout_before_the_call_is_a_failure_and_an_error_after_it_blocks_the_tool(swarm, bank):
    def resolve(asked):
        if asked.arguments.get("how") == "never sent":
            raise TimeoutError

    def extract(_):
        raise ValueError("no such field")

    def listing_gives(status, how):
        def line(_):
            bank.listing_status = status
            return calls("pay", how=how)

        return line

    server = bank.client(tool_meta_resolver=resolve, custom_data_extractor=extract)
    lines = [listing_gives(504, "well"), listing_gives(200, "never sent"), calls("pay"), calls("pay")]

    *failed, _, again = await answers(swarm, pinfold.App("shop", [Agent("desk", mcp_servers=[server])]), *lines)

    assert [text[:17] for text in failed] == ["An error occurred"] * 2
    assert again.startswith("Denied (outcome_unknown)")
    assert bank.received == ["pay"]


@pytest.mark.skipif(not MCP_V2, reason="only version 2 reports these as a server's errors")
@pytest.mark.parametrize("how", ["http 504", "http 200", "half answered", "stream ends", "error -32602"])
async def test_a_lost_answer_is_unknown_also_in_a_tool_that_has_its_own_client(bank, how):
    async with mcp.Client(f"{bank.url}/http") as client:
        with pytest.raises(MCPError) as raised:
            await client.call_tool("pay", {"how": how})

    assert may_have_taken_effect(raised.value) is (how != "error -32602")
