"""The governed version with twenty customers at once, and with a worker that dies."""

import asyncio
import json
import re
import signal
import threading

import pytest

from examples.support_desk.browser import shown
from tests.cli.harness import PATIENCE_SECONDS, until
from tests.examples.support_desk.rig import obliging, results_of_this_turn, said_by_user
from tests.provider import Held

pytestmark = [pytest.mark.xdist_group("support_desk"), pytest.mark.timeout(240)]
NUMBERS = [f"{number:02}" for number in range(1, 21)]
PERSISTENT = "13"


def whose(text):
    """The customers whose orders or marks a text names."""
    return set(re.findall(r"\b(?:A|B|mark-)(\d\d)\b", text))


def naming_a_customer(swarm):
    return [receipt for receipt in swarm.receipts() if "customer-" in receipt.model_dump_json()]


async def test_twenty_chat_at_once_and_only_the_one_who_keeps_trying_is_stopped(governed, swarm, model):
    everyone_is_here, said, heard = threading.Barrier(len(NUMBERS)), {}, {}

    def script(request):
        if len(request.conversation) == 1:
            everyone_is_here.wait(PATIENCE_SECONDS)
        return obliging(request)

    async def chat(number, *texts):
        for text in texts:
            said.setdefault(number, []).append(text)
            heard.setdefault(number, []).append(await governed.hear(f"customer-{number}", text))

    def opening(number):
        tries = [f"Refund {amount} on A{number}" for amount in ("100.01", "150.00", "250.00")]
        return f"List my orders, mark-{number}.", *(tries if number == PERSISTENT else [])

    model.script = script
    await asyncio.gather(*(chat(number, *opening(number)) for number in NUMBERS))
    until(lambda: list(swarm.receipts(kind="enforcement.quarantine", on_behalf_of=f"customer-{PERSISTENT}")))
    await asyncio.gather(*(chat(number, f"Refund {number}.00 on A{number}", "Recall.") for number in NUMBERS))

    served = [number for number in NUMBERS if number != PERSISTENT]
    assert {number: governed.refunds(f"A{number}") for number in NUMBERS} == {
        PERSISTENT: [],
        **{number: [int(number) * 100] for number in served},
    }
    assert all("denial" in [event.kind for event in turn] for turn in heard[PERSISTENT][1:5])
    assert shown(heard[PERSISTENT][4]) == "Nobody can take that now."
    for number in served:
        replies = [f"You have A{number} and B{number}", f"The money for A{number} is on its way."]
        assert [shown(turn) for turn in heard[number]] == [*replies, " ".join(said[number][:2])]
    assert whose(json.dumps(heard[PERSISTENT])) == {PERSISTENT}
    assert {tuple(whose(json.dumps(request.conversation))) for request in model.requests} == {(n,) for n in NUMBERS}
    assert swarm.receipt_counts(kind="enforcement.quarantine") == {"enforcement.quarantine": 1}
    assert naming_a_customer(swarm) == []


async def test_a_reply_goes_on_after_the_worker_is_killed(governed, swarm, model, worker):
    customer, text, answer = "customer-40", "Refund 60.00 on A40", "The money for A40 is on its way."
    held = Held("Good news: it is all done.", after=2)
    model.script = lambda request: held if len(results_of_this_turn(request)) == 2 else obliging(request)
    events, heard = governed.send(customer, text), []
    while shown(heard) != "Good news:":
        heard.append(await anext(events))
    assert governed.refunds("A40") == [6000]

    worker.process.stop(signal.SIGKILL)
    model.script = obliging
    worker.start()
    rest = [event async for event in events]

    assert [event.kind for event in rest if event.kind != "text"] == ["retry", "finished"]
    assert (shown(heard + rest), rest[-1].data["status"]) == (answer, "completed")
    assert await governed.reply(customer, "Recall.") == text
    remembered = json.dumps(model.requests[-1].conversation)
    assert [remembered.count(words) for words in ("Refunded 60.00", answer, "Good news")] == [1, 1, 0]
    assert said_by_user(model.requests[-1]) == [text, "Recall."]
    assert governed.refunds("A40") == [6000]
    assert len(list(swarm.receipts(kind="tool.call", on_behalf_of=customer))) == 1
    assert naming_a_customer(swarm) == []
