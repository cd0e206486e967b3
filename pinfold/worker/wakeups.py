"""Turns the wake-ups that the gate wrote into workflow starts and signals.

Each has a stable id or says only "look again", so telling Temporal twice, or from two workers, does no harm.
"""

import asyncio
import logging
import time
from contextlib import suppress
from functools import partial

from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from pinfold.activities.binding import confirm
from pinfold.activities.chains import ChainInput
from pinfold.model.chain import Chain
from pinfold.model.end_users import in_words
from pinfold.model.guests import host_execution
from pinfold.model.identity import Standing
from pinfold.model.runs import RunStatus
from pinfold.store import cases, resumed, tables
from pinfold.store.records import DeliveryRow, RunRow, WakeupRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.worker.backpressure import LOOK_AGAIN_SECONDS, Backpressure
from pinfold.workflows.display import summary

logger = logging.getLogger("pinfold")
# Commits in this process are heard at once. This is how soon those of other processes are.
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 1.0
_BATCH = 50
_UNLESS_COMPLETED = WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY
_UNLESS_OPEN = WorkflowIDReusePolicy.ALLOW_DUPLICATE


def enforcement_queue(swarm_id: str) -> str:
    return f"pinfold-enforcement-{swarm_id[:8]}"


def workflow_id(delivery: DeliveryRow) -> str:
    return f"{delivery.agent}-from-{delivery.heading.sender}-{delivery.envelope_id[:16]}"


class Wakeups:
    def __init__(self, core: Core, temporal: Client) -> None:
        self._core = core
        self._temporal = temporal
        self._draining = asyncio.Lock()
        self._backpressure = Backpressure(core.database, temporal, core.settings.max_backlog)
        self._passed_over, self._look_back_at = 0, 0.0

    async def run(self) -> None:
        loop, written = asyncio.get_running_loop(), asyncio.Event()

        def notify() -> None:
            loop.call_soon_threadsafe(written.set)

        self._core.gate.on_wakeup.append(notify)
        try:
            while True:
                written.clear()
                try:
                    await self.drain()
                except Exception as error:
                    logger.warning("Wake-ups are waiting: %s", error)
                    await asyncio.sleep(_RETRY_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await written.wait()
        finally:
            self._core.gate.on_wakeup.remove(notify)

    async def drain(self) -> None:
        """Hands over every waiting wake-up. One that fails or is held back stays, and holds up no other."""
        database, failure = self._core.database, None
        async with self._draining:
            # What is held back may be much, and so is not read again for each new wake-up.
            after = self._passed_over = self._passed_over if time.monotonic() < self._look_back_at else 0
            while batch := await database.aread(partial(tables.next_wakeups.all, after=after, limit=_BATCH)):
                await confirm(self._core, self._temporal, recently=True)
                due = [each for each in batch if not (each.kind == "delivery" and self.is_held(each.agent))]
                results = await asyncio.gather(*map(self._hand_over, due), return_exceptions=True)
                if heard := [wakeup for wakeup, result in zip(due, results, strict=True) if result is True]:
                    await database.awrite(partial(_forget, heard))
                after = batch[-1].seq or 0
                failure = failure or next((each for each in results if isinstance(each, BaseException)), None)
                if len(due) < len(batch) or False in results:
                    if not self._passed_over:
                        self._look_back_at = time.monotonic() + LOOK_AGAIN_SECONDS
                    self._passed_over = after
        if failure:
            raise failure

    async def start_chain(self, chain: Chain, wake: bool, *, even_if_completed: bool = False) -> None:
        with suppress(WorkflowAlreadyStartedError):
            await self._temporal.start_workflow(
                "EnforcementChain",
                ChainInput(chain=chain.id),
                id=chain.workflow_id,
                task_queue=enforcement_queue(self._core.id),
                id_reuse_policy=_UNLESS_OPEN if even_if_completed else _UNLESS_COMPLETED,
                start_signal="wake" if wake else None,
                static_summary=summary(
                    "Enforcing {} against {}", chain.rule_name, in_words(chain.agent, chain.acting_for)
                ),
            )

    async def start_run(self, envelope_id: str, agent: str | None, *, even_if_completed: bool = False) -> bool:
        """Starts the run that reads an envelope, if that still waits. False if it is held back."""

        def if_due(tx: Transaction) -> DeliveryRow | None:
            delivery = tables.deliveries.get(tx, envelope_id=envelope_id, agent=agent)
            return delivery if cases.may_start_run(tx, delivery) else None

        delivery = await self._core.database.aread(if_due)
        if delivery and delivery.waiting_for_app:
            if not await self._backpressure.admits(delivery.waiting_for_app, delivery.agent):
                return False
            with suppress(WorkflowAlreadyStartedError):
                await self._temporal.start_workflow(
                    "AgentRun",
                    {"agent": delivery.agent, "envelope": delivery.envelope_id},
                    id=workflow_id(delivery),
                    task_queue=delivery.waiting_for_app,
                    id_reuse_policy=_UNLESS_OPEN if even_if_completed else _UNLESS_COMPLETED,
                    static_summary=summary("{} reads an envelope from {}", delivery.agent, delivery.heading.sender),
                )
        return True

    async def resume(self, run_id: str) -> bool:
        """Starts the new workflow that a run waits for, if it is due one. False while its workflow id is taken."""
        run = await self._core.database.aread(partial(tables.runs.get, id=run_id))
        if not run.is_due_a_workflow:
            return True
        try:
            started = await self._temporal.start_workflow(
                "AgentRun",
                {"agent": run.agent, "resume": run.id},
                id=run.workflow_id,
                task_queue=run.app,
                id_reuse_policy=_UNLESS_OPEN,
                static_summary=summary("A run of {} goes on: {}", run.agent, str(run.resume).replace("_", " ")),
            )
        except WorkflowAlreadyStartedError:  # The old one is about to end, or another worker was first.
            return False
        # The workflow does this too, but it may fail or be terminated first, and the run must then be closed.
        first = started.first_execution_run_id or ""
        await self._core.database.awrite(partial(resumed.note_started, seen=run, first_execution=first))
        return True

    def is_held(self, agent: str | None) -> bool:
        """Whether mail for this agent is known to be held back just now."""
        return self._backpressure.is_full(agent or "")

    async def _hand_over(self, wakeup: WakeupRow) -> bool:
        read = self._core.database.aread
        try:
            if wakeup.kind == "delivery":
                return await self.start_run(wakeup.target, wakeup.agent)
            if wakeup.kind == "turn":
                await self._temporal.get_workflow_handle(wakeup.target).signal("wake")
            elif wakeup.kind == "chain":
                chain = await read(partial(tables.chains.get, id=wakeup.target))
                if chain.closed_at:
                    await self._temporal.get_workflow_handle(chain.workflow_id).signal("wake")
                else:
                    # A new chain's workflow reads the store first in any case. A signal would only clutter its story.
                    await self.start_chain(chain, wake=chain.countersigned_at is not None)
            elif wakeup.kind == "resume":
                return await self.resume(wakeup.target)
            else:
                run = await read(partial(tables.runs.get, id=wakeup.target))
                if host_execution(run.execution):
                    return True  # The workflow is the user's own, and not ours to signal.
                if wakeup.kind == "cancel":
                    return await self._cancel(run, wakeup.agent)
                await self._temporal.get_workflow_handle(run.workflow_id).signal("wake")
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:  # The workflow has ended, so there is nobody to tell.
                raise
            await confirm(self._core, self._temporal)
        return True

    async def _cancel(self, run: RunRow, evicted: str | None) -> bool:
        """False while the run has yet to get the workflow that would hear of it."""
        why = await self._core.database.aread(partial(_why_cancelled, evicted, run.end_user)) if evicted else ""
        if run.held:
            text = f"the run was cancelled: {why}".removesuffix(": ")
            await asyncio.to_thread(self._core.gate.close_orphan, run.id, RunStatus.CANCELLED, text)
        elif run.resume:
            return False
        elif run.status is RunStatus.RUNNING:
            handle = self._temporal.get_workflow_handle(run.workflow_id, first_execution_run_id=run.first_execution)
            await handle.cancel(reason=why)
        return True


def _why_cancelled(name: str, end_user: str | None, tx: Transaction) -> str:
    agent = tables.agents.get(tx, name=name)
    if agent.status is Standing.ACTIVE and cases.standing(tx, agent, end_user) is Standing.EVICTED:
        return f"{name} was evicted for {'this end user' if end_user else 'work without an end user'}"
    return f"the passport of {name} has ended"


def _forget(wakeups: list[WakeupRow], tx: Transaction) -> None:
    for wakeup in wakeups:
        tables.wakeups.delete(tx, seq=wakeup.seq)
