"""The service. Compare plain.py with app.py."""

import logging
from collections.abc import AsyncIterator

from fastapi import FastAPI
from fastapi.sse import EventSourceResponse, ServerSentEvent

import pinfold
from examples.support_desk import team
from examples.support_desk.shop import Shop
from examples.support_desk.web import Received


def owner(order: str, shop: Shop) -> str:
    return shop.owner_of(order) or "nobody"


app = pinfold.App("desk", [team.triage, team.refunds], resources={"shop": Shop}, sessions=team.history, facts=[owner])
api = FastAPI(title="Support desk")
api.state.shop = Shop()


@api.post("/conversations/{conversation}/messages", response_class=EventSourceResponse)
async def reply(message: Received) -> AsyncIterator[ServerSentEvent]:
    text, desk, chat = message.text, message.desk, message.session
    try:
        turn = pinfold.RunOptions(context=desk, session=chat, on_behalf_of=desk.customer, idempotency_key=message.key)
        async for event in pinfold.stream(app, team.triage, text, after=message.last_event_id, **turn):
            yield ServerSentEvent(event=event.kind, data=event.public, id=str(event.id))
    except Exception:
        logging.exception("A reply failed")
        yield ServerSentEvent(event="error", data={})
