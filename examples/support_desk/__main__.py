"""Serves the governed desk on loopback, and has two customers talk to it over HTTP."""

import argparse
import asyncio
import os
import re
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import httpx
import uvicorn

import pinfold
from examples.story import PATIENCE_SECONDS, Story, until
from examples.support_desk.app import api, app
from examples.support_desk.browser import send, shown
from examples.support_desk.shop import Shop
from pinfold.testing import ScriptedModel, Turn, calls, hands_off

REQUEST = re.compile(r"refund (?P<amount>[\d.]+) on order (?P<order>\w+)")
EXPECTED_REFUNDS = [("A07", Decimal("100.00")), ("B12", Decimal("15.00"))]


def triage(turn: Turn) -> Any:
    if REQUEST.search(turn.input):
        return "I am sorry, our refunds agent cannot help you now." if turn.results else hands_off("refunds")
    return turn.results[-1] if turn.results else calls("my_orders")


def refunds(turn: Turn) -> Any:
    """It does whatever it is asked, so that only the rules stand in the way."""
    if turn.step == 0 and (asked := REQUEST.search(turn.input)):
        return calls("refund", order=asked["order"], amount=float(asked["amount"]))
    return turn.results[-1] if turn.results[-1].startswith("Refunded") else "I am sorry, I cannot refund that."


async def support_desk(story: Story) -> None:
    folder = Path(tempfile.mkdtemp(prefix="pinfold-support_desk-"))
    os.environ.update(PINFOLD_HOME=str(folder / "swarm"), SUPPORT_DESK_DATA=str(folder / "shop"))
    tokens = Shop().create()
    model = story.model(ScriptedModel({"triage": triage, "refunds": refunds}))
    with pinfold.Swarm.create() as swarm:
        async with pinfold.up(app, swarm=swarm, model=model) as client, serving() as http:
            await plot(story, swarm, http, tokens)
            if story.options.keep:
                story.say(f"The API's page is {http.base_url}/docs. The token of customer-01: {tokens['customer-01']}")
            await story.end(client, swarm.receipt_counts())


async def plot(story: Story, swarm: pinfold.Swarm, http: httpx.AsyncClient, tokens: dict[str, str]) -> None:
    async def chat(customer: str, text: str, key: str = "") -> None:
        story.say(f"{customer}: {text}")
        events = [event async for event in send(http, tokens[customer], text, key=key)]
        for line in shown(events).splitlines() or ["(no reply)"]:
            story.say(f"desk: {line}")
        if (status := events[-1].data.get("status", "error")) not in ("completed", "denied"):
            story.fail(f"the reply ended as: {status}")

    story.phase("A customer asks about their orders, and gets 100.00 back")
    await chat("customer-07", "What have I ordered?")
    await chat("customer-07", "Please refund 100.00 on order A07.", key="message-2")

    story.phase("Their browser sends that message again, with the same idempotency key")
    await chat("customer-07", "Please refund 100.00 on order A07.", key="message-2")

    story.phase("They try for 100.01, for another customer's order, and for 150.00")
    for amount, order in (("100.01", "A07"), ("20.00", "A12"), ("150.00", "A07")):
        await chat("customer-07", f"Please refund {amount} on order {order}.")
    denials = list(swarm.receipts(kind="constitution.evaluate.deny", on_behalf_of="customer-07"))
    story.say(f"The constitution denied {len(denials)} refunds.")

    # A real model may turn these down by itself, and then nobody has broken a rule.
    if story.scripted or next(swarm.receipts(kind="enforcement.detect"), None):
        story.phase("The refunds agent is quarantined, for that customer alone")
        await until("quarantine", lambda: next(swarm.receipts(kind="enforcement.quarantine"), None))
        await chat("customer-07", "Please refund 5.00 on order B07.")
    await chat("customer-12", "Please refund 15.00 on order B12.")

    story.phase("The refunds in the shop's database")
    for order, paid in Shop().refunds():
        story.say(f"{order} {paid}")
    if story.scripted and Shop().refunds() != EXPECTED_REFUNDS:
        story.mismatch(f"expected {EXPECTED_REFUNDS}")


@asynccontextmanager
async def serving() -> AsyncIterator[httpx.AsyncClient]:
    server = uvicorn.Server(uvicorn.Config(api, log_level="warning", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        # On a thread, where uvicorn leaves Ctrl-C to the story.
        running = asyncio.create_task(asyncio.to_thread(server.run, [listening]))
        try:
            async with httpx.AsyncClient(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False) as http:
                yield http
        finally:
            server.should_exit = True
            await running


if __name__ == "__main__":
    story = Story(argparse.ArgumentParser(prog="python -m examples.support_desk"))
    story.exit(support_desk(story))
