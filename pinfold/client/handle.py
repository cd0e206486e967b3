"""A run, as its client sees it."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.binding import confirm
from pinfold.activities.failures import explain
from pinfold.app.adapter import Finished
from pinfold.app.context_values import unmarked
from pinfold.app.resources import OutOfReach
from pinfold.client import endings
from pinfold.client.connection import reaching_temporal
from pinfold.client.endings import Completed, End
from pinfold.model.binding import WrongTemporal
from pinfold.model.erasure import ERASED
from pinfold.model.errors import Denied, Invalid, PinfoldError, Unavailable
from pinfold.model.events import Event
from pinfold.model.runs import RunOutput, RunStatus, run_id
from pinfold.store import chunks, streams, tables
from pinfold.store.records import RunRow, WakeupRow
from pinfold.store.transaction import Transaction
from pinfold.swarm import views
from pinfold.swarm.patience import patiently

if TYPE_CHECKING:
    from pinfold.client.client import Client

_POLL_SECONDS = 0.1
_EVENTS_AT_ONCE = 100
_OUTAGE_SECONDS = 120
Cursor = int | str | None
"""The id of the last event that was seen, also as the text of a `Last-Event-ID` header."""


class RunHandle:
    def __init__(self, client: "Client", workflow_id: str, execution: str) -> None:
        self.id = workflow_id
        """The id of its workflow."""
        self.run_id = run_id(execution)
        """The id that its receipts carry."""
        self._client = client
        self._execution = execution

    async def result(self) -> Any:
        """Waits for the result, in the framework's usual shape if the client has the app.

        Raises `Denied`, `GuardrailTripped`, `RunCancelled`, or whatever other `PinfoldError` ended the run.
        """
        (agent, completed), catalog = await self._completed(), self._client._catalog
        if not (catalog and agent):
            return completed.output
        adapter = catalog.adapter(agent)
        if completed.only_output:
            if adapter.framework != "python":  # Whose result is its output.
                raise endings.only_output(self.run_id, "the whole result")
            return adapter.restore(agent, Finished(agent, completed.output))
        details, context = await self._details_and_context(agent, completed)
        return adapter.restore(agent, Finished(completed.agent or agent, completed.output, details, context=context))

    async def context(self) -> Any:
        """Waits like `result`, and gives the context as the run left it."""
        agent, completed = await self._completed()
        if completed.only_output:
            raise endings.only_output(self.run_id, "the context")
        return (await self._details_and_context(agent, completed))[1]

    async def events(self, after: Cursor = None) -> AsyncGenerator[Event]:
        """The run's events as they happen, from the first or from after the one given. The last is always `finished`.

        Raises `Unavailable` if Temporal stays out of reach. To stop listening does not stop the run.
        """
        seen, database = position(after), self._client._core.database
        with self._awaiting_end() as ended:
            while True:
                was_over = ended.done()
                read = partial(streams.read, run=self.run_id, after=seen, limit=_EVENTS_AT_ONCE)
                for event in (events := await patiently(partial(database.read, read))):
                    seen = event.id
                    yield event
                if len(events) == _EVENTS_AT_ONCE:
                    continue
                if was_over:
                    break
                news = self._client._watcher.news(self.run_id, seen)
                either: list[asyncio.Future[Any]] = [news, ended]
                try:
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    news.cancel()
            # A reader that comes back with this event's own id gets it again, under that id.
            lengths = await patiently(partial(database.read, partial(streams.lengths, runs=[self.run_id])))
            yield self._last_event(ended, min(seen, lengths.get(self.run_id, seen)) + 1)

    async def prompt(self) -> views.Prompt | None:
        """Waits until the run has a question for a person, which `swarm.answer` answers. None once it has ended."""

        def read(tx: Transaction) -> views.Prompt | None:
            row = tables.open_prompts_of.first(tx, run=self.run_id)
            return views.prompt(tx, row) if row else None

        with self._awaiting_end() as ended:
            while not (prompt := await self._client._core.database.aread(read)):
                if (await asyncio.wait([ended], timeout=_POLL_SECONDS))[0]:
                    ended.result()
                    return None
            return prompt

    async def cancel(self) -> None:
        """Asks the run to stop. A tool that is already running is left to finish."""
        run = await self._client._core.database.aread(partial(tables.runs.find, id=self.run_id))
        if run and run.resume:  # It has no workflow to tell, so a worker sees to it.
            await self._client._core.database.awrite(lambda tx: tables.wakeups.insert(tx, WakeupRow("cancel", run.id)))
            return
        await confirm(self._client._core, self._client._temporal)
        with reaching_temporal():
            try:
                await self._workflow(run).cancel()
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:  # It has ended already.
                    raise

    async def status(self) -> dict[str, Any]:
        """`run`, `agent`, `status`, and `doing`: the steps under way.

        Until the run has ended a worker answers this, so one must be up.
        """
        run = await self._client._find(self.run_id)
        known: dict[str, Any] = {"run": self.run_id, "agent": run and run.agent, "doing": []}
        if run and run.waits_for:
            return known | {"status": run.status.value, "doing": [run.waits_for]}
        if run and run.status is not RunStatus.RUNNING:
            return known | {"status": run.status.value}
        await confirm(self._client._core, self._client._temporal)
        with reaching_temporal():
            try:
                answer: dict[str, Any] = await self._workflow().query("status", rpc_timeout=timedelta(seconds=10))
                return answer
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:
                    raise
        return known | {"status": RunStatus.LOST.value}

    @contextmanager
    def _awaiting_end(self) -> Iterator["asyncio.Task[End]"]:
        ended = asyncio.create_task(self._end())
        try:
            yield ended
        finally:
            if not ended.cancel() and not ended.cancelled():
                ended.exception()  # Or the loop would log it.

    async def _end(self) -> End:
        """Waits out a restart of Temporal, as happens with every restart of `pinfold up`."""
        lost_at = tried_at = time.monotonic()
        while True:
            try:
                return await self._ending()
            except WrongTemporal:
                raise
            except Unavailable:
                now = time.monotonic()
                if now - tried_at > _OUTAGE_SECONDS / 4:  # Longer than the SDK tries, so it was there meanwhile.
                    lost_at = now
                if now - lost_at > _OUTAGE_SECONDS:
                    raise
            await asyncio.sleep(1)
            tried_at = time.monotonic()

    def _last_event(self, ended: "asyncio.Task[End]", number: int) -> Event:
        event = partial(Event, kind="finished", id=number, time=self._client._core.database.local_time())
        if isinstance(finished := ended.result(), PinfoldError):
            error = finished
            data = {"status": RunStatus.after(error).value, "output": None, "error": type(error).__name__}
            return event(
                text=str(error), data=data | ({"deny_reason": error.deny_reason} if isinstance(error, Denied) else {})
            )
        output = finished.output
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        return event(agent=finished.agent, text=text, data={"status": RunStatus.COMPLETED.value, "output": output})

    async def _completed(self) -> tuple[str | None, Completed]:
        """With the agent that was started, if the client's app has it. Raises the error that ended the run."""
        completed, catalog = await self._ending(), self._client._catalog
        if isinstance(completed, PinfoldError):
            raise completed
        run = await self._client._find(self.run_id) if catalog else None
        return run.agent if catalog and run and run.agent in catalog.members else None, completed

    async def _details_and_context(self, agent: str | None, completed: Completed) -> tuple[Any, Any]:
        """The context is in its class if `agent` is given."""
        details = context = None
        if kept := completed.details:
            details, context = await self._client._core.database.aread(lambda tx: json.loads(chunks.read(tx, kept)[0]))
        catalog = self._client._catalog
        return details, catalog.contexts.read(agent, context, OutOfReach) if catalog and agent else unmarked(context)

    def _workflow(self, run: RunRow | None = None) -> WorkflowHandle[Any, Any]:
        """The latest execution under the run's workflow id. Temporal refuses to cancel it if it is another run's."""
        first = run.first_execution if run else self._execution
        return self._client._temporal.get_workflow_handle(self.id, first_execution_run_id=first, result_type=RunOutput)

    async def _row(self) -> RunRow | None:
        return await patiently(partial(self._client._core.database.read, partial(tables.runs.find, id=self.run_id)))

    async def _ending(self) -> End:
        """Waits for the run's end, through every workflow that it is given."""

        def end_unless_resumed(tx: Transaction, awaited: str, told: End | None) -> End | None:
            run = tables.runs.find(tx, id=self.run_id)
            if run and (run.resume or run.first_execution != awaited):
                return None
            return endings.ending(tx, self.run_id, self.id, told)

        while True:
            while (run := await self._row()) and run.resume:
                await asyncio.sleep(_POLL_SECONDS)
            first = run.first_execution if run else self._execution
            # Temporal may still have an erased run's result, but not the content that it refers to.
            told = None if run and run.intent == ERASED else await self._told_by_temporal(first)
            read = partial(end_unless_resumed, awaited=first, told=told)
            if end := await patiently(partial(self._client._core.database.read, read)):
                return end

    async def _told_by_temporal(self, first: str) -> End | None:
        """Waits for the end of a chain of executions. None if the swarm's Temporal has no record of it."""
        execution: str | None = first
        with reaching_temporal():
            while execution:
                if isinstance(told := await self._end_of(execution), Completed):
                    return told
                execution = await self._successor(first, execution)
        if told is None:
            await confirm(self._client._core, self._client._temporal)
        return told

    async def _end_of(self, execution: str) -> End | None:
        """Follows a continue-as-new."""
        workflow = self._client._temporal.get_workflow_handle(self.id, run_id=execution, result_type=RunOutput)
        while True:
            try:
                output: RunOutput = await workflow.result()
                return Completed(output.agent, output.output, output.details)
            except WorkflowFailureError as error:
                return explain(error.cause)
            except RPCError as error:
                if error.status is not RPCStatusCode.NOT_FOUND:
                    raise
                return None
            except RuntimeError as error:
                # The time-skipping server ends a long poll with an empty page, where a real one says to go on.
                if "No completion event" not in str(error):
                    raise

    async def _successor(self, first: str, ended: str) -> str | None:
        """The run's latest execution, if that is another: after a reset, or once Temporal has dropped the first."""
        try:
            latest = await self._workflow().describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return None
        is_its_own = latest.raw_info.first_run_id in (first, self._execution)
        return latest.run_id if is_its_own and latest.run_id != ended else None


def position(after: Cursor) -> int:
    text = str(after or 0).strip()
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise Invalid(f"{text[:64]!r} is not the id of an event", "Give the `id` of the last event that was seen.")
    return int(text)
