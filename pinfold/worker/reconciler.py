"""Mends what has come apart between the store, which is the truth, and Temporal."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.binding import confirm
from pinfold.activities.failures import explain
from pinfold.model.chain import Chain
from pinfold.model.errors import PinfoldError, Unavailable
from pinfold.model.guests import host_execution
from pinfold.model.runs import NO_WORKFLOW, RunStatus, run_id
from pinfold.store import cases, lines, streams, tables
from pinfold.store.records import DeliveryRow, PlaceRow, RunRow
from pinfold.swarm.core import Core
from pinfold.worker.guests import guest_ending
from pinfold.worker.wakeups import Wakeups, workflow_id

logger = logging.getLogger("pinfold")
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
        """Starts the workflows that chains, mail and resumed runs wait for, and closes runs that have lost theirs."""
        await confirm(self._core, self._temporal, recently=True)
        chains, deliveries, runs = await self._core.database.aread(
            lambda tx: (
                cases.chains_that_need_workflows(tx),
                tables.waiting_deliveries.all(tx, now=tx.now),
                tables.open_runs.all(tx),
            ),
        )
        places = await self._core.database.aread(tables.unstarted_places.all)
        waited = {each.seq: self._rounds_waited.get(each.seq, 0) + 1 for each in deliveries if not each.held}
        self._rounds_waited = waited
        # In rounds 1, 2, 4, 8 and so on, since each try at mail that cannot start leaves a failed workflow.
        due = {seq for seq, rounds in waited.items() if rounds.bit_count() == 1 or rounds % 256 == 0}
        mends: list[Callable[[], Awaitable[object]]] = [
            *(partial(self._restart_chain, chain) for chain in chains),
            *(partial(self._restart, delivery) for delivery in deliveries if delivery.seq in due),
            *(partial(self._wakeups.resume, run.id) for run in runs if run.is_due_a_workflow),
            *(partial(self._close_if_ended, run) for run in runs if not run.resume),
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
            await asyncio.to_thread(self._core.gate.close_orphan, run.id, *ending, run.first_execution)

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

    async def _restart_chain(self, chain: Chain) -> None:
        # In a restored store a chain can be open whose workflow has completed.
        if not (await self._core.database.aread(partial(tables.chains.get, id=chain.id))).closed_at:
            await self._wakeups.start_chain(chain, wake=False, even_if_completed=True)

    async def _restart(self, delivery: DeliveryRow) -> None:
        if self._wakeups.is_held(delivery.agent):
            return
        handle, status = self._temporal.get_workflow_handle(workflow_id(delivery)), None
        try:
            if (status := (await handle.describe()).status) is WorkflowExecutionStatus.FAILED:
                await handle.result()
        except WorkflowFailureError as error:
            logger.warning(
                "Mail for %s is waiting, since its run cannot start: %s", delivery.agent, explain(error.cause)
            )
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        # If the mail still waits after that, its workflow completed for the store that this one is a backup of.
        has_completed = status is WorkflowExecutionStatus.COMPLETED
        await self._wakeups.start_run(delivery.envelope_id, delivery.agent, even_if_completed=has_completed)

    async def _ending(self, run: RunRow) -> tuple[RunStatus, str | PinfoldError] | None:
        """How the run's workflow ended, if it has."""
        if host_execution(run.execution):
            return await guest_ending(self._temporal, run)
        handle = self._temporal.get_workflow_handle(run.workflow_id)
        try:
            found = await handle.describe()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            return RunStatus.LOST, NO_WORKFLOW
        # The first workflow counts too, since a reset can bring it back.
        if found.raw_info.first_run_id not in ("", run.first_execution, run.execution):
            return RunStatus.LOST, "the run's workflow ended, and its id was used again"
        if found.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW):
            return None
        try:
            # Not the workflow's latest, which may be a new one by now, and which this would wait for.
            await self._temporal.get_workflow_handle(run.workflow_id, run_id=found.run_id).result(follow_runs=False)
        except WorkflowFailureError as error:
            statuses = {
                WorkflowExecutionStatus.CANCELED: RunStatus.CANCELLED,
                WorkflowExecutionStatus.FAILED: RunStatus.FAILED,
            }
            status = statuses.get(found.status, RunStatus.LOST) if found.status else RunStatus.LOST
            return status, explain(error.cause)
        return None
