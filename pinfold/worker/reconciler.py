"""Mends what has come apart between the store, which is the truth, and Temporal."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.converter import DataConverter
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.binding import confirm
from pinfold.activities.failures import STUCK, explain
from pinfold.model.errors import PinfoldError, Unavailable
from pinfold.model.guests import host_execution
from pinfold.model.runs import NO_WORKFLOW, RunStatus, run_id
from pinfold.store import cases, lines, streams, tables
from pinfold.store.records import DeliveryRow, PlaceRow, RunRow
from pinfold.swarm.core import Core
from pinfold.worker.guests import guest_ending
from pinfold.worker.wakeups import Wakeups, workflow_id

logger = logging.getLogger("pinfold")
# A busy machine can fail a workflow task once or twice. Code that blocks, or crashes the task, fails it every time.
_HOPELESS_ATTEMPT = 4
_STREAMS_AT_ONCE = 100


class Reconciler:
    def __init__(self, core: Core, temporal: Client, wakeups: Wakeups) -> None:
        self._core = core
        self._temporal = temporal
        self._wakeups = wakeups
        self._rounds_waited: dict[int | None, int] = {}

    async def run(self) -> None:
        while True:
            try:
                await self.reconcile()
            except Exception as error:
                logger.warning("Reconciling is put off: %s", error)
            await asyncio.sleep(self._core.settings.reconcile_interval.total_seconds())

    async def reconcile(self) -> None:
        """Restarts open chains and waiting mail that have no workflow, and closes runs that have none."""
        await confirm(self._core, self._temporal, recently=True)
        chains, deliveries, runs = await self._core.database.aread(
            lambda tx: (
                cases.chains_that_need_workflows(tx),
                tables.waiting_deliveries.all(tx, now=tx.now),
                tables.open_runs.all(tx),
            ),
        )
        places = await self._core.database.aread(tables.unstarted_places.all)
        waited = {each.seq: self._rounds_waited.get(each.seq, 0) + 1 for each in deliveries}
        self._rounds_waited = waited
        # In rounds 1, 2, 4, 8 and so on, since each try at mail that cannot start leaves a failed workflow.
        due = (each for each in deliveries if waited[each.seq].bit_count() == 1 or waited[each.seq] % 256 == 0)
        mends: list[Callable[[], Awaitable[None]]] = [
            *(partial(self._wakeups.start_chain, chain, wake=False) for chain in chains),
            *(partial(self._restart, delivery) for delivery in due),
            *(partial(self._close_if_ended, run) for run in runs),
            *(partial(self._free_if_abandoned, place) for place in places),
            self._forget_old_events,
        ]
        failure = None
        for mend in mends:
            try:
                await mend()
            except Exception as error:  # One that fails in every round must hold up no other.
                if isinstance(error, Unavailable) or getattr(error, "status", None) is RPCStatusCode.UNAVAILABLE:
                    raise
                failure = failure or error
        if failure:
            raise failure

    async def _close_if_ended(self, run: RunRow) -> None:
        if ending := await self._ending(run):
            await confirm(self._core, self._temporal)  # Any other Temporal has no record of the workflow either.
            await asyncio.to_thread(self._core.gate.close_orphan, run.id, *ending)

    async def _free_if_abandoned(self, place: PlaceRow) -> None:
        if await self._never_started(place):
            await confirm(self._core, self._temporal)
            await self._core.database.awrite(partial(lines.leave, place=place))

    async def _never_started(self, place: PlaceRow) -> bool:
        """Its workflow was terminated before a worker took it up, and later turns are waiting for it."""
        try:
            found = await self._temporal.get_workflow_handle(place.workflow_id).describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return True
        is_its_own = run_id(found.raw_info.first_run_id or found.run_id) == place.run
        return not (is_its_own and found.status is WorkflowExecutionStatus.RUNNING)

    async def _forget_old_events(self) -> None:
        database, retention = self._core.database, self._core.settings.event_retention
        while runs := await database.aread(lambda tx: streams.ended_before(tx, tx.now - retention, _STREAMS_AT_ONCE)):
            await database.awrite(partial(streams.forget, runs=runs))

    async def _restart(self, delivery: DeliveryRow) -> None:
        if self._wakeups.is_held(delivery.agent):
            return
        handle = self._temporal.get_workflow_handle(workflow_id(delivery))
        try:
            if (await handle.describe()).status is WorkflowExecutionStatus.FAILED:
                await handle.result()
        except WorkflowFailureError as error:
            logger.warning(
                "Mail for %s is waiting, since its run cannot start: %s", delivery.agent, explain(error.cause)
            )
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        await self._wakeups.start_run(delivery.envelope_id, delivery.agent)

    async def _ending(self, run: RunRow) -> tuple[RunStatus, str] | tuple[RunStatus, PinfoldError, str] | None:
        """How the run's workflow ended, if it has. With the execution, if it is one that a retry could reset."""
        if host_execution(run.execution):
            return await guest_ending(self._temporal, run)
        handle = self._temporal.get_workflow_handle(run.workflow_id)
        try:
            found = await handle.describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return RunStatus.LOST, NO_WORKFLOW
        if found.raw_info.first_run_id not in ("", run.execution):
            return RunStatus.LOST, "the run's workflow ended, and its id was used again"
        if found.status is WorkflowExecutionStatus.RUNNING:
            stuck = found.raw_description.pending_workflow_task.attempt >= _HOPELESS_ATTEMPT and await _fault(
                handle, self._temporal.data_converter
            )
            if not stuck:
                return None
            # A reason is no payload, so no codec would encrypt it.
            is_encrypted = self._temporal.data_converter.payload_codec is not None
            await handle.terminate(stuck, reason=STUCK if is_encrypted else stuck)
            return RunStatus.FAILED, stuck
        try:
            # Not the workflow's latest, which a retry may have started by now, and which this would wait for.
            await self._temporal.get_workflow_handle(run.workflow_id, run_id=found.run_id).result()
        except WorkflowFailureError as error:
            statuses = {
                WorkflowExecutionStatus.CANCELED: RunStatus.CANCELLED,
                WorkflowExecutionStatus.FAILED: RunStatus.FAILED,
            }
            status = statuses.get(found.status, RunStatus.LOST) if found.status else RunStatus.LOST
            return status, explain(error.cause), found.run_id
        return None


async def _fault(handle: WorkflowHandle[Any, Any], converter: DataConverter) -> str | None:
    """Why the workflow's task keeps failing, unless that is an outage, which will pass."""
    fault = None
    for event in (await handle.fetch_history()).events:
        if event.HasField("workflow_task_completed_event_attributes"):
            fault = None
        elif event.HasField("workflow_task_failed_event_attributes"):
            fault = event.workflow_task_failed_event_attributes
    if fault is None or fault.cause == WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_EXTERNAL_STORAGE_FAILURE:
        return None
    error = await converter.decode_failure(fault.failure)
    if getattr(error, "type", None) == "Unavailable":  # Such as a payload key that has not reached the worker.
        return None
    cause = getattr(error, "message", "")[:1000].rstrip(".")
    return f"{STUCK}: {cause}. Blocking work belongs in a tool"
