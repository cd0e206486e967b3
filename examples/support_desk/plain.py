"""The service. Compare plain.py with app.py."""

import logging
from collections.abc import AsyncIterator

from agents import Runner
from fastapi import FastAPI
from fastapi.sse import EventSourceResponse, ServerSentEvent

from examples.support_desk import team
from examples.support_desk.shop import Shop
from examples.support_desk.web import Received

api = FastAPI(title="Support desk")
api.state.shop = Shop()


@api.post("/conversations/{conversation}/messages", response_class=EventSourceResponse)
async def reply(message: Received) -> AsyncIterator[ServerSentEvent]:
    text, desk, chat = message.text, message.desk, message.session
    try:
        run = Runner.run_streamed(team.triage, text, context=desk, session=team.history(chat))
        async for event in run.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                yield ServerSentEvent(event="text", data={"call": event.data.item_id, "text": event.data.delta})
    except Exception:
        logging.exception("A reply failed")
        yield ServerSentEvent(event="error", data={})
