"""Moves the workflows of format 1 to today's code, which cannot replay their histories."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

from temporalio.api.command.v1 import Command, ContinueAsNewWorkflowExecutionCommandAttributes
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import CommandType, TaskQueueKind, WorkflowTaskFailedCause
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    PollWorkflowTaskQueueRequest,
    PollWorkflowTaskQueueResponse,
    RespondWorkflowTaskCompletedRequest,
    RespondWorkflowTaskFailedRequest,
)
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.binding import confirm
from pinfold.migrations.format_1 import history, journal
from pinfold.migrations.format_1.failure import failed_steps
from pinfold.model.binding import Binding
from pinfold.model.erasure import ERASED
from pinfold.model.errors import Invalid, RunFailed, Unavailable, error_text
from pinfold.model.guests import host_execution
from pinfold.model.runs import RETRIABLE, Ending, RunStatus
from pinfold.store import resumed, tables
from pinfold.store.records import RunRow
from pinfold.store.stalls import on_thread
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core

logger = logging.getLogger("pinfold")

_LOOK_SECONDS = 0.5
_NUDGE_SECONDS = 15.0
# A task that an old worker died with comes back after its timeout, which Temporal lets be two minutes at most.
_GIVE_UP_SECONDS = 150.0
_MOST_ENDING_AT_ONCE = 100


async def carry_over_open_runs(core: Core, temporal: Client, app: str) -> None:
    """Returns once no run of the app is left in format 1. The app's worker must not poll before.

    Safe to cut short and repeat, and for several workers at once. Raises `Unavailable`.
    """
    carrier = _Carrier(core, temporal, app)
    if runs := await carrier.left():
        await confirm(core, temporal)
        logger.warning("Carrying over the open runs of %s from an earlier Pinfold: %d", app, len(runs))
        await carrier.carry_over()


async def carry_over_ended_run(core: Core, temporal: Client, run: RunRow) -> None:
    """Readies a run of format 1 for a retry, and does nothing for any other. Raises `Invalid` if it cannot go on."""
    if await core.database.aread(partial(journal.is_carried_over, run=run.id)):
        return
    workflow = await _workflow_of(temporal, run)
    past = await history.read(await _events(workflow[0]), temporal.data_converter) if workflow else None
    await core.database.awrite(partial(_write_journal, run=run, past=past, now=datetime.now(UTC)))


class _Carrier:
    """Takes each old workflow's next task, as a worker would, and answers that it continues as new.

    Unlike a workflow that was terminated or reset, that is still the same one to whoever waits for it: a client, a
    parent or a Schedule. And while the task is out, its history cannot change.
    """

    def __init__(self, core: Core, temporal: Client, app: str) -> None:
        self._core, self._temporal, self._app = core, temporal, app
        self._others: dict[str, bytes] = {}
        """The tasks of other workflows that came meanwhile. To give one back at once would only bring it again."""

    async def left(self) -> dict[str, RunRow]:
        runs = await self._core.database.aread(resumed.awaiting_carry_over.all)
        return {run.id: run for run in runs if run.app == self._app}

    async def carry_over(self) -> None:
        poll: asyncio.Task[PollWorkflowTaskQueueResponse] | None = None
        try:
            waiting = await self._nudge_all()
            moved_at = nudged_at = time.monotonic()
            while waiting:
                poll = poll or asyncio.create_task(self._next_task())
                if (await asyncio.wait([poll], timeout=_LOOK_SECONDS))[0]:
                    task, poll = poll.result(), None
                    if await self._take(task, waiting):
                        moved_at = nudged_at = time.monotonic()
                        continue
                # Another worker may have been given their tasks.
                before = len(waiting)
                waiting = await self._core.database.aread(partial(_still_waiting, waiting=waiting))
                if len(waiting) < before:
                    moved_at = nudged_at = time.monotonic()
                elif time.monotonic() - moved_at > _GIVE_UP_SECONDS:
                    for run in waiting.values():
                        await self._stop(run, "Temporal gave out no task for its workflow. Is an old worker still up?")
                    return
                elif time.monotonic() - nudged_at > _NUDGE_SECONDS:
                    waiting, nudged_at = await self._nudge_all(), time.monotonic()
        finally:
            if poll:
                poll.cancel()
            await self._give_back()

    async def _nudge_all(self) -> dict[str, RunRow]:
        """Gives the runs whose workflows now have a task, by workflow id."""
        runs = [*await self._core.database.aread(partial(_last_to_end, app=self._app)), *(await self.left()).values()]
        return {run.workflow_id: run for run in runs if await self._nudge(run)}

    async def _nudge(self, run: RunRow) -> bool:
        database = self._core.database
        if run.held or Binding.of((await database.aread(tables.swarm.get)).temporal).restored:
            await database.awrite(partial(_carry_over_restored, run=run))
            return False
        workflow, is_open = await _workflow_of(self._temporal, run) or (None, False)
        if (
            workflow
            and is_open
            and not await self._has_continued(await anext(workflow.fetch_history_events(page_size=1)))
        ):
            with _unless_gone():
                await workflow.signal("wake")
            return True
        # The reconciler closes a run that has lost its workflow, and a retry can then carry it over.
        if not run.finished_at:
            await self._unmark(run)
        return False

    async def _next_task(self) -> PollWorkflowTaskQueueResponse:
        queue = TaskQueue(name=self._app, kind=TaskQueueKind.TASK_QUEUE_KIND_NORMAL)
        request = PollWorkflowTaskQueueRequest(
            namespace=self._temporal.namespace, task_queue=queue, identity=self._temporal.identity
        )
        return await self._temporal.workflow_service.poll_workflow_task_queue(request, retry=True)

    async def _take(self, task: PollWorkflowTaskQueueResponse, waiting: dict[str, RunRow]) -> bool:
        """Returns whether that was progress."""
        if not task.task_token or task.HasField("query"):
            return False
        execution = task.workflow_execution
        run = waiting.get(execution.workflow_id)
        if run is None or await self._has_continued(task.history.events[0]):
            is_new = execution.run_id not in self._others
            self._others[execution.run_id] = task.task_token
            return is_new
        try:
            is_converted_now = await self._convert(run, execution, task.started_time.ToDatetime(UTC))
        except (Unavailable, RPCError):
            raise
        except Exception as error:
            await self._stop(run, error_text(error))
        else:
            try:
                await self._continue_as_new(run, task)
            except RPCError as error:
                # The task has timed out, or news has come for the workflow. Either way there will be another.
                if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.INVALID_ARGUMENT):
                    raise
                logger.info("The run %s is to be carried over with its next task: %s", run.id[:12], error)
                return is_converted_now
            await self._unmark(run)
            if run.finished_at:  # So that a client asks the store how it ended, and not the new workflow.
                await self._core.database.awrite(
                    lambda tx: tables.runs.update(tx, {"id": run.id}, resumed_as=run.execution)
                )
        del waiting[execution.workflow_id]
        return True

    async def _convert(self, run: RunRow, execution: WorkflowExecution, now: datetime) -> bool:
        """False if that has been done before."""
        if await self._core.database.aread(partial(journal.is_carried_over, run=run.id)):
            return False
        workflow = self._temporal.get_workflow_handle(execution.workflow_id, run_id=execution.run_id)
        past = await history.read(await _events(workflow), self._temporal.data_converter)
        await self._core.database.awrite(partial(_write_journal, run=run, past=past, now=now))
        return True

    async def _continue_as_new(self, run: RunRow, task: PollWorkflowTaskQueueResponse) -> None:
        old = task.history.events[0].workflow_execution_started_event_attributes
        kept = ("workflow_run_timeout", "workflow_task_timeout", "retry_policy", "header", "memo", "search_attributes")
        new = ContinueAsNewWorkflowExecutionCommandAttributes(
            workflow_type=old.workflow_type,
            task_queue=TaskQueue(name=self._app),
            input=await self._temporal.data_converter.encode_wrapper([{"agent": run.agent, "resume": run.id}]),
            **{name: getattr(old, name) for name in kept if old.HasField(name)},  # type: ignore[arg-type]
        )
        command = Command(
            command_type=CommandType.COMMAND_TYPE_CONTINUE_AS_NEW_WORKFLOW_EXECUTION,
            continue_as_new_workflow_execution_command_attributes=new,
        )
        request = RespondWorkflowTaskCompletedRequest(
            namespace=self._temporal.namespace,
            task_token=task.task_token,
            identity=self._temporal.identity,
            commands=[command],
        )
        await self._temporal.workflow_service.respond_workflow_task_completed(request, retry=True)

    async def _give_back(self) -> None:
        for token in self._others.values():
            request = RespondWorkflowTaskFailedRequest(
                namespace=self._temporal.namespace,
                task_token=token,
                identity=self._temporal.identity,
                cause=WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
                failure=Failure(message="Put off until the runs of an earlier Pinfold have been carried over"),
            )
            with suppress(RPCError):  # It comes back after its timeout in any case.
                await self._temporal.workflow_service.respond_workflow_task_failed(request)

    async def _has_continued(self, first: HistoryEvent) -> bool:
        """Format 1 never continued as new."""
        if not first.workflow_execution_started_event_attributes.continued_execution_run_id:
            return False
        return "resume" in await history.request_of(first, self._temporal.data_converter)

    async def _unmark(self, run: RunRow) -> None:
        marked = {"id": run.id, "resume": "format_1"}
        await self._core.database.awrite(lambda tx: tables.runs.update(tx, marked, resume=None))

    async def _stop(self, run: RunRow, why: str) -> None:
        error = RunFailed(
            f"the run {run.id[:12]} could not be carried over from an earlier Pinfold: {why.rstrip('.')}",
            "Nothing was repeated, and its receipts are whole. Once that is mended, `pinfold retry` tries again.",
        )
        logger.warning("Stopped: %s", error)
        with _unless_gone():
            workflow = self._temporal.get_workflow_handle(run.workflow_id, first_execution_run_id=run.execution)
            await workflow.terminate(reason="It could not be carried over from an earlier Pinfold")
        await on_thread(partial(self._core.gate.close_orphan, run.id, RunStatus.FAILED, error))


def _write_journal(tx: Transaction, run: RunRow, past: history.History | None, now: datetime) -> None:
    tx.lock([run.agent])
    if journal.is_carried_over(tx, run.id):
        return
    # A cancellation is to reach the agent once that is back where it was, so that its handlers are there.
    if past and not past.cancellation and tables.wakeups.find(tx, kind="cancel", target=run.id):
        tables.wakeups.delete(tx, kind="cancel", target=run.id)
        past.activities.append(history.cancelled("", now))
    failures = journal.carry_over(tx, run, past, now)
    if run.status in RETRIABLE and run.ending is None:
        tables.runs.update(tx, {"id": run.id}, ending=Ending(steps=tuple(failed_steps(tx, run, failures)) or None))


def _still_waiting(tx: Transaction, waiting: dict[str, RunRow]) -> dict[str, RunRow]:
    marked = {run.id for run in resumed.awaiting_carry_over.all(tx)}
    return {
        workflow: run
        for workflow, run in waiting.items()
        if run.id in marked or (run.finished_at and tables.runs.get(tx, id=run.id).resumed_as is None)
    }


def _last_to_end(tx: Transaction, app: str) -> list[RunRow]:
    """Their worker may have been killed before it could tell Temporal."""
    runs = tables.runs.c
    ended = tables.runs.select(runs.app == app, runs.finished_at.is_not(None), runs.ending.is_(None))
    latest = tables.runs.query(ended.order_by(runs.finished_at.desc()).limit(_MOST_ENDING_AT_ONCE)).all(tx)
    return [run for run in latest if run.intent != ERASED and not host_execution(run.execution)]


def _carry_over_restored(tx: Transaction, run: RunRow) -> None:
    """Any history that Temporal has is further along than the store. Without one, only a graph or a crew can go on."""
    tx.lock([run.agent])
    if tables.runs.get(tx, id=run.id).resume == "format_1":
        with suppress(Invalid):
            journal.carry_over(tx, run, None, tx.now)
        resumed.ask_for_workflow(tx, run.id, "restored")


async def _workflow_of(temporal: Client, run: RunRow) -> tuple[WorkflowHandle[object, object], bool] | None:
    """Its latest execution, and whether that is open. None if Temporal no longer has it."""
    with _unless_gone():
        found = await temporal.get_workflow_handle(run.workflow_id).describe()
        if (found.raw_info.first_run_id or found.run_id) == run.execution:
            is_open = found.status is WorkflowExecutionStatus.RUNNING
            return temporal.get_workflow_handle(run.workflow_id, run_id=found.run_id), is_open
    return None


async def _events(workflow: WorkflowHandle[object, object]) -> list[HistoryEvent]:
    return list((await workflow.fetch_history()).events)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
