"""AgentRun: one run of one agent, in whatever framework.

The agent's own code runs on a worker, in the activity `take_steps`. This workflow keeps that going on one worker or
another, holds the run's waits, and enters each call, send and handoff in the history. It holds no content, and so
little state that it can continue as new between any two activities.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar, cast

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from pinfold.activities.failures import explain, to_failure
from pinfold.activities.lifecycle import Ended, LifecycleActivities, Start, Started, WorkerAddress
from pinfold.activities.runs import Progress, RunActivities, TakeSteps
from pinfold.model.errors import Invalid, PinfoldError, Unavailable
from pinfold.model.runs import RunInput, RunOutput, RunStatus, run_id
from pinfold.model.steps import Taken
from pinfold.swarm.live import Waiting
from pinfold.workflows.display import inner_steps, label, shown, summary

T = TypeVar("T")
# Without end, since only an unreachable store or a dead worker is retried: the action waits, and never runs unjudged.
UNTIL_ANSWERED = RetryPolicy(maximum_interval=timedelta(seconds=5))
_GATE_TIMEOUT = timedelta(minutes=1)
# A tool's own timeout is the gate's to apply, and heartbeats catch a dead worker.
_STEPS_TIMEOUT = timedelta(days=365)
# How long a worker that was there a moment ago gets to take the run again, if none of its steps is under way.
_PICKUP_TIMEOUT = timedelta(seconds=2)
_LINES_SHOWN = 30
# A worker that lacks the workflow in its cache replays them all, within the 10 s of one workflow task.
MOST_EVENTS = 2_000


@workflow.defn(name="AgentRun")
class AgentRun:
    def __init__(self) -> None:
        self._execution = workflow.info().first_execution_run_id
        self._run = run_id(self._execution)
        self._agent: str | None = None
        self._status = RunStatus.RUNNING
        self._doing: tuple[str, ...] = ()
        self._story: deque[str] = deque(maxlen=_LINES_SHOWN)
        self._wakes = 0
        self._cancel: str | None = None

    @workflow.run
    async def run(self, input: Any = None) -> RunOutput:
        # A task of its own, since a cancelled run is still to be ended by its agent, which may have to clean up.
        work = asyncio.create_task(self._checked(input))
        while not work.done():
            try:
                await asyncio.shield(work)
            except asyncio.CancelledError:
                if (reason := workflow.cancellation_reason()) is None or work.done():
                    raise
                self._cancel = f"the run was cancelled: {reason[:1000]}".removesuffix(": ")
        return work.result()

    @workflow.signal
    def wake(self, *_: Any) -> None:
        """Says only "look in the store again", so a forged one changes nothing."""
        self._wakes += 1

    @workflow.query
    def status(self) -> dict[str, Any]:
        return {"run": self._run, "agent": self._agent, "status": self._status.value, "doing": list(self._doing)}

    async def _checked(self, input: Any) -> RunOutput:
        # Validated here and not by the converter, so that a caller's slip gets an error that it can read.
        try:
            if not isinstance(input, dict):
                raise Invalid("the input of AgentRun is not an object", 'Give {"agent": NAME, "input": ...}.')
            if workflow.info().cron_schedule:
                # Its iterations share one first execution, so each would get the first one's answers.
                raise Invalid("AgentRun cannot be a cron workflow", "Use a Temporal Schedule.")
            return await self._see_through(RunInput.checked("the input of AgentRun", **input))
        except (PinfoldError, ActivityError, ApplicationError) as raised:
            error = explain(raised)
            self._status = self._status if self._status is not RunStatus.RUNNING else RunStatus.after(error)
            raise to_failure(error) from None

    async def _see_through(self, request: RunInput) -> RunOutput:
        self._agent, self._run = request.agent, request.resume or self._run
        start = Start(run=request, workflow_id=workflow.info().workflow_id, execution=self._execution)
        what = summary("{} goes on" if request.resume else "{} starts", request.agent)
        started: Started = await self._at_gate(LifecycleActivities.start, start, what)
        self._show()
        if not started.is_due:
            await self._wait_for_turn()
        worker = started.worker.model_copy(update={"queue": request.worker or started.worker.queue})
        ended = await self._take_steps(worker, request.shown)

        self._status, self._doing = ended.status, ()
        self._show()
        if ended.status is RunStatus.CANCELLED and self._cancel:
            raise asyncio.CancelledError
        if ended.error:
            raise ended.error.error()
        return RunOutput(run=self._run, agent=ended.agent, output=ended.output, receipts=ended.counts)

    async def _wait_for_turn(self) -> None:
        while not self._cancel:
            seen = self._wakes
            if await self._at_gate(LifecycleActivities.is_due, self._run, summary("Is it this run's turn?")):
                return
            self._doing = (summary("{} waits for an earlier turn of its session", self._agent),)
            self._show()
            await self._wait(seen, None, Waiting())

    async def _take_steps(self, worker: WorkerAddress, position: int) -> Ended:
        now: datetime | None = None
        is_under_way = False
        while True:
            seen, cancel = self._wakes, self._cancel
            take = TakeSteps(run=self._run, first_execution=self._execution, shown=position, now=now, cancel=cancel)
            if (progress := await self._on_worker(worker, take, is_under_way)) is None:
                continue
            # One at a time, since the history has local activities in the order in which they happen to end.
            for step in progress.taken:
                for each in (step, *inner_steps(step)):
                    await self._enter(each)
            if progress.ended:
                return progress.ended
            position = progress.taken[-1].position if progress.taken else position
            self._doing = tuple(summary("{}", each) for each in progress.doing)
            self._show()

            is_under_way, is_live = progress.is_live and not progress.waiting, progress.is_live
            if progress.waiting:
                began = workflow.now()
                now = progress.waiting.until if await self._wait(seen, cancel, progress.waiting) else now
                is_live = is_live and workflow.now() - began < worker.keeps_for
            if not is_live:
                worker = await self._at_gate(LifecycleActivities.find_worker, None, "Which worker is to go on?")
            info = workflow.info()
            if not self._cancel and (
                info.get_current_history_length() > MOST_EVENTS or info.is_continue_as_new_suggested()
            ):
                state = {"agent": self._agent, "resume": self._run, "worker": worker.queue, "shown": position}
                workflow.continue_as_new(state)

    async def _on_worker(self, worker: WorkerAddress, take: TakeSteps, is_under_way: bool) -> Progress | None:
        """None if the run is cancelled meanwhile. The activity that says so then takes this one's place."""
        steps = workflow.start_activity_method(
            RunActivities.take_steps,
            take,
            task_queue=worker.queue,
            summary=self._doing[0] if self._doing and is_under_way else summary("{} takes its next steps", self._agent),
            schedule_to_start_timeout=worker.heartbeat_timeout if is_under_way else _PICKUP_TIMEOUT,
            start_to_close_timeout=_STEPS_TIMEOUT,
            heartbeat_timeout=worker.heartbeat_timeout,
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        steps.add_done_callback(lambda done: done.cancelled() or done.exception())
        await workflow.wait_condition(lambda: steps.done() or self._cancel != take.cancel)
        if not steps.done():
            return None
        try:
            return cast(Progress, await steps)
        except ActivityError as failed:
            cause = failed.cause
            if (
                isinstance(cause, ApplicationError)
                and cause.non_retryable
                and not isinstance(explain(cause), Unavailable)
            ):
                raise
            return Progress(is_live=False)  # Its worker is dead or has stopped.

    async def _enter(self, step: Taken) -> None:
        what = summary("{}", step.what)
        self._story.append(f"- {what}: **{step.verdict}**")
        await workflow.execute_local_activity(
            label(step),
            {"verdict": step.verdict, "receipts": step.receipts},
            result_type=RawValue,
            summary=what,
            start_to_close_timeout=_GATE_TIMEOUT,
        )

    async def _wait(self, seen: int, cancel: str | None, waiting: Waiting) -> bool:
        """Until a wake-up or a cancellation after those that were seen. Returns whether the time ran out instead."""
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._wakes != seen or self._cancel != cancel,
                timeout=waiting.span,
                timeout_summary=self._doing[0] if self._doing else None,
            )
            return False
        return True

    async def _at_gate(self, method: Callable[[Any, Any], Awaitable[T]], input: Any, what: str) -> T:
        """A local activity: a short visit to the store, with no round trip to Temporal."""
        return await workflow.execute_local_activity_method(
            method, input, summary=what, start_to_close_timeout=_GATE_TIMEOUT, retry_policy=UNTIL_ANSWERED
        )

    def _show(self) -> None:
        heading = f"Run `{self._run}` of **{shown(self._agent)}**: {self._status}"
        workflow.set_current_details(
            "\n".join([heading, "", *self._story, *(f"- Now: {each}" for each in self._doing)])
        )
