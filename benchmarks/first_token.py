"""The time to the first token of a reply: through a worker in another process, and with the SDK alone."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

from agents import Agent, RunConfig, Runner, SQLiteSession, function_tool

import pinfold
from benchmarks.hosting import found, process
from benchmarks.timing import Row, compare
from tests.provider import serving

TARGET_RATIO = 1.5
SAMPLES, QUICK_SAMPLES, WARM_UP = 50, 15, 3
MODEL_SECONDS = 0.3
QUESTION, ANSWER = "Where is my order?", "It left the warehouse this morning, and should be with you in two days."
CUSTOMER, TURNS_OF_A_SESSION = "customer-07", 5
POLICY = """
forbid (principal, action == Yutha::Action::"tool:refund", resource)
when { context.args.amount.greaterThan(decimal("100.00")) };

permit (principal, action, resource);
"""


@function_tool
def refund(order: str, amount: float) -> str:
    return f"Refunded {amount:.2f} on order {order}."


def history(session: str) -> SQLiteSession:
    return SQLiteSession(session, "conversations.db")


support = Agent(name="support", instructions="Help customers with their orders.", tools=[refund])
app = pinfold.App("first_token", [support], sessions=history)


def measure(folder: Path, samples: int) -> Row:
    with serving() as model, chdir(folder), patch.dict(os.environ, model.environment):
        model.script = _answer
        found(folder, app, POLICY).close()
        with process(folder, "pinfold", "up", __file__, "--json"), asyncio.Runner() as loop:
            governed, direct = _sessions(), _sessions()
            return compare(
                "first_token",
                lambda: loop.run(_to_first_piece(_through_pinfold(next(governed)))),
                lambda: loop.run(_to_first_piece(_directly(next(direct)))),
                samples,
                WARM_UP,
                TARGET_RATIO,
            )


def _answer(_: object) -> str:
    time.sleep(MODEL_SECONDS)
    return ANSWER


def _sessions() -> Iterator[str]:
    while True:
        yield from [secrets.token_hex(8)] * TURNS_OF_A_SESSION


async def _through_pinfold(session: str) -> AsyncIterator[str]:
    options = {"session": session, "on_behalf_of": CUSTOMER, "idempotency_key": secrets.token_hex(8)}
    async for event in pinfold.stream(app, support, QUESTION, **options):
        if event.kind == "text":
            yield event.text


async def _directly(session: str) -> AsyncIterator[str]:
    run = Runner.run_streamed(support, QUESTION, session=history(session), run_config=RunConfig(tracing_disabled=True))
    async for event in run.stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield event.data.delta


async def _to_first_piece(reply: AsyncIterator[str]) -> float:
    """In milliseconds. It reads on to the end, so that the next sample does not share the machine with this one."""
    start = time.perf_counter()
    first = await anext(reply)
    elapsed = time.perf_counter() - start
    assert first + "".join([piece async for piece in reply]) == ANSWER
    return elapsed * 1000
