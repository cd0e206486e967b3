"""One connection for all of a program's streams, made when the first is asked for."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Unpack

from pinfold.app.app import App
from pinfold.client.client import Client, RunOptions, connect
from pinfold.client.handle import Cursor
from pinfold.model.errors import Unavailable
from pinfold.model.events import Event

_connecting: dict[tuple[asyncio.AbstractEventLoop, App], asyncio.Task[Client]] = {}


async def stream(
    app: App, agent: object, input: Any = None, *, after: Cursor = None, **options: Unpack[RunOptions]
) -> AsyncGenerator[Event]:
    """`client.stream`, for a web service that would rather not hold a client. Its workers run elsewhere."""
    key = asyncio.get_running_loop(), app
    for stale in [each for each in list(_connecting) if each[0].is_closed()]:
        _connecting.pop(stale, None)
    if key not in _connecting:
        _connecting[key] = asyncio.create_task(connect(app))
    connecting = _connecting[key]
    try:
        client = await asyncio.shield(connecting)
        async with aclosing(client.stream(agent, input, after=after, **options)) as events:
            async for event in events:
                yield event
    except Exception as error:
        # A `pinfold up` that was started again may have another port.
        if (isinstance(error, Unavailable) or connecting.exception()) and _connecting.get(key) is connecting:
            del _connecting[key]
        raise
