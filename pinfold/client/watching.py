"""Waiting for runs' events. However many runs a client follows, it asks the store one question at a time."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from pinfold.model.errors import Unavailable
from pinfold.store import streams
from pinfold.store.database import Database

# The pause between two looks is this share of the silence so far, within these bounds.
_SHARE_OF_SILENCE = 0.02
_LEAST_SECONDS, _MOST_SECONDS = 0.008, 0.25


class Watcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[asyncio.Future[None], tuple[str, int]] = {}
        self._heard_at = 0.0
        self._looking: asyncio.Task[None] | None = None

    def news(self, run: str, after: int) -> asyncio.Future[None]:
        """Is done once the run has a later event. Cancel it when it is no longer wanted."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        future.add_done_callback(self._waiting.pop)
        self._waiting[future], now = (run, after), time.monotonic()
        if self._looking is None or self._looking.done() or self._pause() > 4 * _LEAST_SECONDS:
            if self._looking:
                self._looking.cancel()
            self._looking = asyncio.create_task(self._look())
        self._heard_at = now
        return future

    def _pause(self) -> float:
        return min(max(_SHARE_OF_SILENCE * (time.monotonic() - self._heard_at), _LEAST_SECONDS), _MOST_SECONDS)

    async def _look(self) -> None:
        while self._waiting:
            await asyncio.sleep(self._pause())
            runs = [run for run, _ in self._waiting.values()]
            with suppress(Unavailable):  # The runs wait for the store too.
                lengths = await self._database.aread(partial(streams.lengths, runs=runs)) if runs else {}
                for future, (run, after) in self._waiting.items():
                    if lengths.get(run, 0) > after and not future.done():
                        future.set_result(None)
