"""Shows a run's receipts as they appear, and says what a silent run is waiting for."""

import asyncio
import time
from contextlib import suppress

from pinfold.cli.output import Output, as_text, short
from pinfold.cli.receipts import in_words
from pinfold.client.client import RunHandle
from pinfold.model.errors import Unavailable
from pinfold.model.receipt import ReceiptKind
from pinfold.store import search
from pinfold.store.search import ReceiptFilter
from pinfold.swarm.swarm import Swarm, core_of

_POLL_SECONDS = 0.1
_SILENCE_SECONDS = 3
_ANSWER_SECONDS = 5


class Progress:
    def __init__(self, out: Output, swarm: Swarm, handle: RunHandle) -> None:
        self._out = out
        self._swarm = swarm
        self._database = core_of(swarm).database
        self._handle = handle
        self._shown = 0
        self._heard_at = time.monotonic()
        self._last_explanation: str | None = None

    async def __aenter__(self) -> None:
        self._tasks = [asyncio.create_task(self._follow()), asyncio.create_task(self._explain_silences())]

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self._show_new()

    async def _follow(self) -> None:
        while True:
            await self._show_new()
            await asyncio.sleep(_POLL_SECONDS)

    async def _show_new(self) -> None:
        new = search.scan(self._database, ReceiptFilter(run=self._handle.run_id), self._shown)
        with suppress(Unavailable):  # The run waits for the store too.
            for row in await asyncio.to_thread(list, new):
                self._out.note(f"  {row.time.astimezone():%H:%M:%S}  {in_words(row.document)}")
                self._shown, self._heard_at, self._last_explanation = row.seq or 0, time.monotonic(), None
                if row.kind == ReceiptKind.INPUT_REQUEST:
                    await self._show_prompt(row.document.evidence["prompt"])

    async def _show_prompt(self, wanted: str) -> None:
        for prompt in await asyncio.to_thread(self._swarm.prompts):
            if prompt.id == wanted:
                self._out.note(f"{prompt.agent} asks: {as_text(prompt.question)}")
                self._out.note(f"In another terminal: pinfold answer {short(prompt.id)} TEXT (or --data JSON)")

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
