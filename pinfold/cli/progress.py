"""Shows a run's receipts and its models' text as they appear, and says what a silent run is waiting for."""

import asyncio
import heapq
import time
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter

from pinfold.cli.approvals import waiting_lines
from pinfold.cli.output import Output, as_text
from pinfold.cli.receipts import in_words
from pinfold.client.client import RunHandle
from pinfold.model.errors import Unavailable
from pinfold.model.events import Event
from pinfold.model.showing import short
from pinfold.store import search, streams
from pinfold.store.records import ReceiptRow
from pinfold.store.search import ReceiptFilter
from pinfold.swarm.swarm import Swarm, core_of

_POLL_SECONDS = 0.05
_ALL_EVENTS = 2**31 - 1
_SILENCE_SECONDS = 3
_ANSWER_SECONDS = 5


class Progress:
    def __init__(self, out: Output, swarm: Swarm, handle: RunHandle) -> None:
        self._out = out
        self._database = core_of(swarm).database
        self._handle = handle
        self._last_receipt = self._last_event = 0
        self._words: list[str] = []
        self._heard_at = time.monotonic()
        self._last_explanation: str | None = None

    @property
    def last_words(self) -> str:
        """What the latest model call has said."""
        return "".join(self._words)

    async def __aenter__(self) -> None:
        self._tasks = [asyncio.create_task(self._follow()), asyncio.create_task(self._explain_silences())]

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._show_new()
        self._out.end_quote()

    async def _follow(self) -> None:
        while True:
            await self._show_new()
            await asyncio.sleep(_POLL_SECONDS)

    async def _show_new(self) -> None:
        with suppress(Unavailable):  # The run waits for the store too.
            for each in await asyncio.to_thread(self._news):
                self._heard_at, self._last_explanation = time.monotonic(), None
                if isinstance(each, Event):
                    self._show(each)
                    self._last_event = each.id
                else:
                    self._out.note(f"  {each.time.astimezone():%H:%M:%S}  {in_words(each.document)}")
                    self._last_receipt = each.seq or 0

    def _news(self) -> Iterable[ReceiptRow | Event]:
        # Receipts first, so that the text which led to one is among the events.
        run = self._handle.run_id
        receipts = list(search.scan(self._database, ReceiptFilter(run=run), self._last_receipt))
        events = self._database.read(lambda tx: streams.read(tx, run, self._last_event, _ALL_EVENTS))
        return heapq.merge(receipts, events, key=attrgetter("time"))

    def _show(self, event: Event) -> None:
        """Those that no receipt tells as well."""
        if event.kind in ("model", "retry"):
            self._words = []
            self._out.end_quote()
        if event.kind == "text":
            self._words.append(event.text)
            self._out.quote(f"  {event.agent} | ", event.text)
        elif event.kind == "retry":
            self._out.note(f"  The model of {event.agent} is asked again, and what it had said so far is void.")
        elif event.kind == "wait" and event.data["for"] == "turn":
            self._out.note("  Waiting for an earlier turn of the session.")
        elif event.kind == "wait" and event.data["for"] == "approval":
            for line in waiting_lines(event):
                self._out.note(line)
        elif event.kind == "wait" and event.data["for"] == "person":
            self._out.note(f"{event.agent} asks: {as_text(event.data.get('question'))}")
            self._out.note(f"In another terminal: pinfold answer {short(event.data['prompt'])} ANSWER --type TYPE")

    async def _explain_silences(self) -> None:
        while True:
            await asyncio.sleep(_SILENCE_SECONDS)
            if time.monotonic() - self._heard_at < _SILENCE_SECONDS:
                continue
            explanation = await self._explanation()
            if explanation and explanation != self._last_explanation:
                self._out.note(explanation)
                self._last_explanation = explanation

    async def _explanation(self) -> str | None:
        try:
            doing = (await asyncio.wait_for(self._handle.status(), _ANSWER_SECONDS))["doing"]
        except (TimeoutError, Unavailable):
            return (
                "No worker answers for this run. Either the agent's code is blocking, "
                "or the run waits for `pinfold up` or `pinfold worker` to serve its app."
            )
        return f"  Under way: {'; '.join(doing)}" if doing else None
