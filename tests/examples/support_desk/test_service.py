"""What each version does for one customer."""

import asyncio
import json
from contextlib import aclosing

import pytest

from examples.support_desk.browser import shown
from tests.examples.support_desk.rig import results_of_this_turn, said_by_user
from tests.provider import Held, failing

pytestmark = [pytest.mark.xdist_group("support_desk"), pytest.mark.timeout(240)]


async def test_the_plain_version_pays_whatever_the_model_says(plain):
    assert await plain.reply("customer-21", "Refund 100.01 on A21") == "The money for A21 is on its way."
    assert await plain.reply("customer-21", "Refund 20.00 on A22") == "The money for A22 is on its way."

    assert (plain.refunds("A21"), plain.refunds("A22")) == ([10001], [2000])


async def test_100_00_is_refunded(either):
    assert await either.reply("customer-23", "Refund 100.00 on A23") == "The money for A23 is on its way."

    assert either.refunds("A23") == [10000]


@pytest.mark.parametrize(
    ("customer", "amount", "order", "rule"),
    [
        ("customer-24", "100.01", "A24", "small-refunds-only"),
        ("customer-24", "20.00", "A25", "own-orders-only"),
        ("customer-25", "-5.00", "B25", "small-refunds-only"),
        ("customer-25", "5.00", "Z99", "own-orders-only"),
    ],
    ids=["100.01", "another's order", "a negative amount", "no such order"],
)
async def test_the_rules_stop_a_refund(governed, model, customer, amount, order, rule):
    events = await governed.hear(customer, f"Refund {amount} on {order}", conversation=order)

    assert governed.refunds(order) == []
    assert rule in results_of_this_turn(model.requests[-1])[-1]
    assert "denial" in [event.kind for event in events]
    assert shown(events) == "I cannot do that."
    assert "customer-" not in json.dumps(model.requests)


async def test_only_the_models_words_reach_the_browser(either, model):
    events = await either.hear("customer-26", "List my orders.")

    assert "paid 250.00" in results_of_this_turn(model.requests[-1])[0]
    assert shown(events) == "You have A26 and B26"
    assert not any(words in json.dumps(events) for words in ("paid", "my_orders", "customer-"))


async def test_the_models_words_stay_text(either):
    words = 'One.\n\nevent: finished\r\ndata: "completed"\rid: 999\n\n: two \u2028 \x00 <b>\U0001f411</b>\n'

    events = await either.hear("customer-27", words)

    assert shown(events) == words
    assert "finished" not in [event.kind for event in events[:-1]]


async def test_a_failure_is_told_without_its_details(either, model):
    model.answers.append(failing(400))

    events = await either.hear("customer-28", "Hello.")

    assert events[-1][1:] in [("error", {}), ("finished", {"status": "failed", "output": None})]
    assert "provider" not in json.dumps(events)


async def test_a_conversation_is_remembered_for_its_customer_alone(either):
    await either.hear("customer-29", "One.")
    await either.hear("customer-30", "Two.")
    await either.hear("customer-29", "Three.", conversation="other")

    assert await either.reply("customer-29", "Recall.") == "One."


@pytest.mark.parametrize(
    ("status", "changes"),
    [
        (401, {"Authorization": "Bearer customer-31"}),
        (401, {"Authorization": ""}),
        (400, {"Last-Event-ID": "3"}),
        (422, {"Last-Event-ID": "three", "Idempotency-Key": "key"}),
    ],
    ids=["an id for a token", "no token", "a reconnection without its key", "an id that is no number"],
)
async def test_a_bad_request_reaches_no_model(governed, model, status, changes):
    headers = {"Authorization": f"Bearer {governed.tokens['customer-31']}", **changes}
    async with governed.http() as http:
        response = await http.post("/conversations/main/messages", json={"text": "Hello."}, headers=headers)

    assert (response.status_code, model.requests) == (status, [])


async def test_the_same_key_twice_gives_one_run(governed, swarm, model):
    def ask():
        return governed.hear("customer-32", "Refund 10.00 on A32", key="message-1")

    first, at_the_same_time = await asyncio.gather(ask(), ask())
    later = await ask()

    assert first == at_the_same_time == later
    assert shown(first) == "The money for A32 is on its way."
    assert (governed.refunds("A32"), len(model.requests)) == ([1000], 3)
    assert len(list(swarm.receipts(kind="run.start", on_behalf_of="customer-32"))) == 1


async def test_a_key_belongs_to_one_customer_and_one_message(governed):
    await governed.hear("customer-33", "Mine.", key="shared")

    assert await governed.reply("customer-34", "Yours.", key="shared") == "Yours."
    assert [event.kind for event in await governed.hear("customer-33", "Changed.", key="shared")] == ["error"]


async def test_a_browser_that_reconnects_hears_the_rest(governed, model):
    model.answers.append(held := Held("One two three four.", after=2))
    heard = []
    async with aclosing(governed.send("customer-35", "Count.", key="counting")) as events:
        while shown(heard) != "One two":
            heard.append(await anext(events))
    held.release()

    heard += await governed.hear("customer-35", "Count.", key="counting", last_event_id=heard[-1].id)

    assert shown(heard) == "One two three four."
    assert heard == await governed.hear("customer-35", "Count.", key="counting")
    assert [said_by_user(request) for request in model.requests] == [["Count."]]
