"""Carries models' text to the store. All that a worker's runs say within a moment shares one commit."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime

from pinfold.app.stepping import Say
from pinfold.model.documents import fresh_id
from pinfold.model.errors import Unavailable
from pinfold.model.events import Happening
from pinfold.store import streams, tables
from pinfold.store.database import Database
from pinfold.store.transaction import Transaction

logger = logging.getLogger("pinfold")
# Between two commits, unless a call has ended and waits for the next.
_PAUSE_SECONDS = 0.025
_PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class _Attempt:
    run: str
    speaker: str
    call: str
    id: str = field(default_factory=fresh_id)


class _Batch:
    def __init__(self) -> None:
        self.begun: list[_Attempt] = []
        self.said: dict[_Attempt, list[str]] = {}
        self.wanted = threading.Event()
        self.written: Future[None] = Future()
        self.written.set_running_or_notify_cancel()  # So that no one who waits for it can cancel it for the others.
        self._trace: tuple[str, int, datetime] | None = None

    def write(self, tx: Transaction) -> None:
        if self._trace:
            run, number, when = self._trace
            if (row := tables.events.find(tx, run=run, number=number)) and row.time == when:
                return  # The last try's commit only seemed to fail.
        for run, news in sorted(self._news().items()):
            if last := streams.append(tx, run, news):
                self._trace = run, last, tx.now

    def _news(self) -> dict[str, list[streams.Told]]:
        news: dict[str, list[streams.Told]] = {}
        for attempt, words in (*((each, None) for each in self.begun), *self.said.items()):
            text = "".join(words or ()).encode(errors="replace").decode()
            happening = Happening(
                kind="text" if words else "model", agent=attempt.speaker, text=text, call=attempt.call
            )
            news.setdefault(attempt.run, []).append(streams.Told(happening, attempt=attempt.id))
        return news


_lock = threading.Lock()
_filling: dict[Database, _Batch] = {}
"""A store is here for as long as a thread writes to it."""


@asynccontextmanager
async def speech(database: Database, run: str, speaker: str, call: str) -> AsyncIterator[Say]:
    """One attempt at a model call. What it said is durable on leaving, so before the events of what it asked for."""
    attempt, over = _Attempt(run, speaker, call), False
    with _lock:
        (last := _batch(database)).begun.append(attempt)

    def say(text: str) -> None:
        nonlocal last
        with _lock:
            if text and not over:
                (last := _batch(database)).said.setdefault(attempt, []).append(text)

    try:
        yield say
    finally:
        over = True
    last.wanted.set()
    await asyncio.wrap_future(last.written)


def _batch(database: Database) -> _Batch:
    if database not in _filling:
        _filling[database] = _Batch()
        threading.Thread(target=_write_until_quiet, args=(database,), name="pinfold-speech", daemon=True).start()
    return _filling[database]


def _write_until_quiet(database: Database) -> None:
    while True:
        with _lock:
            batch = _filling.pop(database)
            if not (batch.begun or batch.said):
                return
            following = _filling[database] = _Batch()
        try:
            _write(database, batch)
        except Exception as error:  # The answer itself is kept by other means, and must not be lost over this.
            logger.warning("Some of a model's text was not streamed: %s", error)
        batch.written.set_result(None)
        following.wanted.wait(_PAUSE_SECONDS)


def _write(database: Database, batch: _Batch) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return database.write(batch.write)
        except Unavailable:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)
