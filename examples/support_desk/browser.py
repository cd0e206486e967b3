"""What a customer's browser does: send a message, and show the reply as it comes."""

from collections.abc import AsyncIterator, Iterable
from typing import Any, NamedTuple

import httpx
from httpx_sse import aconnect_sse


class Heard(NamedTuple):
    id: str
    kind: str
    data: dict[str, Any]


async def send(
    http: httpx.AsyncClient, token: str, text: str, conversation: str = "main", key: str = "", last_event_id: str = ""
) -> AsyncIterator[Heard]:
    """To reconnect, send the same text and key again, with the id of the last event that was heard."""
    headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key, "Last-Event-ID": last_event_id}
    given = {name: value for name, value in headers.items() if value}
    path = f"/conversations/{conversation}/messages"
    async with aconnect_sse(http, "POST", path, json={"text": text}, headers=given) as source:
        source.response.raise_for_status()
        async for event in source.aiter_sse():
            if event.data:  # The client library reports a keep-alive as an event too.
                yield Heard(event.id, event.event, event.json())


def shown(events: Iterable[Heard]) -> str:
    """The reply so far. A `retry` takes back what one call of the model has said."""
    calls: dict[str, list[str]] = {}
    for event in events:
        if event.kind == "retry":
            calls.pop(event.data["call"], None)
        elif event.kind == "text":
            calls.setdefault(event.data["call"], []).append(event.data["text"])
    return "\n".join(map("".join, calls.values()))
