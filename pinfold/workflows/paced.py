"""Running a framework that cannot run inside a workflow. The workflow schedules the steps that it comes to."""

import asyncio
from abc import abstractmethod
from collections import deque
from datetime import timedelta
from typing import Any, cast

from temporalio import workflow

from pinfold.activities.paced import OPENING, Advance, Advanced, Keep, Opening, PacedActivities
from pinfold.app.acting import acting
from pinfold.app.adapter import Adapter, Finished
from pinfold.model.errors import PinfoldError
from pinfold.model.raised import Raised
from pinfold.model.steps import Entry, Parked, Wait
from pinfold.workflows.display import summary
from pinfold.workflows.durable import Durable

# Well below a worker's slots, so that one wide run leaves room for the others.
_STEPS_AT_ONCE = 50

_STEP_NAMES: dict[object, str] = {PacedActivities.find_steps: "find_steps", PacedActivities.take_step: "take_step"}
"""Hashed into the ids of activities in open runs' histories, so these never change."""


class PacedAdapter(Adapter):
    @abstractmethod
    async def body(self, name: str, input: Any) -> Finished:
        """Runs the framework on the worker, as the agent. It may be run again, and must then come to the same steps."""

    async def run(self, name: str, input: Any) -> Finished:
        return await _Conductor(cast(Durable, acting())).conduct(input)


class _Conductor:
    def __init__(self, acting: Durable) -> None:
        self._acting = acting
        self._progress = acting.progress
        self._run = cast(str, acting.caller.run)
        self._queued: deque[Parked] = deque()
        self._running = 0
        self._seen: set[str] = set()
        """A worker goes on reporting a step until it learns that another has taken it."""
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._latest: str | None = None
        self._look_due = True
        self._outcome: Finished | BaseException | None = None

    async def conduct(self, input: Any) -> Finished:
        opening = Opening(caller=self._acting.packed(), input=input, root=self._acting.steps.name("body"))
        await self._keep(OPENING, Entry(value=opening.model_dump(mode="json")), "the input")
        try:
            while self._outcome is None:
                wakes, self._look_due = self._progress.wakes, False
                what = summary("{} finds its next step", self._acting.caller.agent)
                self._hear(await self._advance(PacedActivities.find_steps, self._latest, what))
                await workflow.wait_condition(
                    lambda wakes=wakes: (  # type: ignore[misc]
                        self._outcome is not None or self._look_due or self._progress.wakes != wakes
                    )
                )
        finally:
            for task in self._tasks.values() if self._progress.is_current() else ():
                task.cancel()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _hear(self, advanced: Advanced) -> None:
        if self._outcome is None and advanced.finished:
            self._outcome = advanced.finished
            self._acting.adopt(advanced.changes)
        for step in advanced.next if self._outcome is None else ():
            if step.id not in self._seen:
                self._seen.add(step.id)
                (self._start if step.wait else self._queued.append)(step)
        while self._queued and self._running < _STEPS_AT_ONCE and self._outcome is None:
            self._running += 1
            self._start(self._queued.popleft())

    def _start(self, step: Parked) -> None:
        async def see_through() -> None:
            try:
                await (self._wait(step.id, step.wait) if step.wait else self._take(step))
            except Exception as error:
                self._outcome = self._outcome or error

        task = self._tasks[step.id] = asyncio.create_task(see_through())
        task.add_done_callback(lambda _: self._tasks.get(step.id) is task and self._tasks.pop(step.id))

    async def _take(self, step: Parked) -> None:
        what = summary("{}", step.what)
        advanced = await self._advance(PacedActivities.take_step, step.id, what)
        reasons = (receipt.evidence.get("deny_reason") for receipt in advanced.receipts)
        self._progress.tell(what, next(filter(None, reasons), "done"))
        if advanced.taken:
            self._latest = step.id
        else:
            self._seen.remove(step.id)
        self._running -= 1
        self._hear(advanced)
        # Steps that ended on different workers may lead to one that none of those has come to.
        self._look_due |= not self._running

    async def _wait(self, step: str, wait: Wait) -> None:
        waiter, span = self._acting.as_agent(wait.agent), cast(timedelta, wait.span)
        try:
            if wait.kind == "sleep":
                await waiter.sleep(span)
                entry = Entry()
            elif wait.kind == "approval":
                await waiter.until_answered(wait.question, wait.span)
                entry = Entry()
            elif wait.kind == "reply":
                entry = Entry(value=(await waiter.reply_to(wait.question, span)).model_dump(mode="json"))
            else:
                entry = Entry(value=await waiter.answer_to(wait.question, wait.answer_schema, step))
        except PinfoldError as error:
            entry = Entry(raised=Raised.of(error))
        await self._keep(step, entry, "the end of a wait")
        self._latest, self._look_due = step, True

    async def _advance(self, method: Any, step: str | None, what: str) -> Advanced:
        name = self._acting.steps.name(_STEP_NAMES[method], step)
        return cast(Advanced, await self._acting.at_length(method, Advance(run=self._run, step=step), name, what))

    async def _keep(self, step: str, entry: Entry, what: str) -> None:
        keep = Keep(run=self._run, step=step, entry=entry)
        await self._progress.at_gate(PacedActivities.keep, keep, summary("Keep {}", what))
