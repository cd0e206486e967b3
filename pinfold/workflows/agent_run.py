"""AgentRun: one run of one agent, in whatever framework."""

import asyncio
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from temporalio import workflow
from temporalio.worker import (
    ExecuteWorkflowInput,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
)

from pinfold.activities import lifecycle
from pinfold.activities.failures import explain, is_cancellation, to_failure
from pinfold.activities.lifecycle import LifecycleActivities
from pinfold.activities.runs import Step
from pinfold.app.acting import Caller, Steps
from pinfold.app.adapter import Finished
from pinfold.app.catalog import Catalog
from pinfold.model.content import plain_json
from pinfold.model.envelope import Draft, Purpose, Recipient
from pinfold.model.errors import Invalid, PinfoldError, RunCancelled, error_text
from pinfold.model.kept_errors import KeptError
from pinfold.model.runs import RunInput, RunOutput, RunStatus, run_id
from pinfold.model.settings import Settings
from pinfold.swarm.typed_values import is_typed
from pinfold.workflows.display import shown, summary
from pinfold.workflows.durable import Durable, to_the_end
from pinfold.workflows.progress import Progress

_HOSTED: ContextVar[tuple[Catalog, Settings]] = ContextVar("pinfold_hosted")


class Hosting(Interceptor):
    """Hands a worker's app to its runs."""

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        class Inbound(WorkflowInboundInterceptor):
            async def execute_workflow(self, input: ExecuteWorkflowInput) -> Any:
                _HOSTED.set((catalog, settings))
                return await super().execute_workflow(input)

        self._inbound = Inbound

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        return self._inbound


@workflow.defn(name="AgentRun")
class AgentRun:
    def __init__(self) -> None:
        self._execution = workflow.info().first_execution_run_id
        self._steps = Steps(self._execution)
        self._progress = Progress()
        self._agent: str | None = None
        self._status = RunStatus.RUNNING

    @workflow.run
    async def run(self, input: Any = None) -> RunOutput:
        # Validated here and not by the converter, so that a caller's slip gets an error that it can read.
        try:
            if not isinstance(input, dict):
                raise Invalid("the input of AgentRun is not an object", 'Give {"agent": NAME, "input": ...}.')
            if workflow.info().cron_schedule:
                # Its iterations share one first execution, so each would get the first one's answers.
                raise Invalid("AgentRun cannot be a cron workflow", "Use a Temporal Schedule.")
            return await self._run(RunInput.checked("the input of AgentRun", **input))
        except PinfoldError as error:
            self._status = self._status if self._status is not RunStatus.RUNNING else RunStatus.after(error)
            raise to_failure(error) from None

    @workflow.signal
    def wake(self, *_: Any) -> None:
        """Says only "look in the store again", so a forged one changes nothing."""
        self._progress.wakes += 1

    @workflow.query
    def status(self) -> dict[str, Any]:
        doing = list(self._progress.doing)
        return {"run": run_id(self._execution), "agent": self._agent, "status": self._status.value, "doing": doing}

    async def _run(self, request: RunInput) -> RunOutput:
        (catalog, settings), run = _HOSTED.get(), run_id(self._execution)
        self._agent = request.agent
        start = lifecycle.Start(
            run=request,
            workflow_id=workflow.info().workflow_id,
            execution=self._execution,
            step=self._steps.name("start"),
        )
        started, cancelled = await to_the_end(
            self._progress.at_gate(LifecycleActivities.start, start, summary("{} starts", request.agent))
        )
        started.verdict.or_raise()
        self._show()
        caller = Caller(
            agent=request.agent,
            run=run,
            context=request.context | started.defaults if started.defaults else request.context,
            context_class=request.agent,
            session=request.session,
            on_behalf_of=started.on_behalf_of,
            message=started.message,
            stream=request.stream,
            is_written=request.is_written and not started.message,
            is_typed=is_typed(request, catalog.adapter(request.agent)),
        )
        acting = Durable(caller, self._steps, settings, catalog, None, self._progress)
        try:
            if cancelled:
                raise asyncio.CancelledError
            turn = started.turn if started.turn.due else await self._wait_for_turn(caller)
            acting = acting.unpacked().with_caller(last=turn.last if request.continue_with_last_agent else None)
            with acting.entered():
                input = started.message.payload if started.message else request.input
                input = [input, request.typed] if caller.is_typed else input
                finished = await catalog.adapter(request.agent).run(request.agent, input)
            output = plain_json(finished.output, "the output", settings)
            finished = replace(finished, output=output, context=acting.snapshot())
            await self._answer(acting, output)
        except BaseException as error:
            if not self._progress.is_current():
                raise
            if is_cancellation(error) and (reason := workflow.cancellation_reason()) is not None:
                why = f"the run was cancelled: {reason[:1000]}".removesuffix(": ")
                await to_the_end(self._fail(acting, request.agent, RunCancelled(why)))
                raise asyncio.CancelledError from None
            failure = explain(error)
            if isinstance(error, NotImplementedError) and not error.args:
                # This is how the workflow's event loop refuses sockets and threads.
                failure.advice = "Network calls, files and threads belong in a tool, not in an agent's own body."
            await to_the_end(self._fail(acting, request.agent, failure))
            raise failure from None
        done, _ = await to_the_end(self._finish(acting, RunStatus.COMPLETED, finished))
        return RunOutput(run=run, agent=finished.agent, output=output, receipts=done.counts, details=done.details)

    async def _wait_for_turn(self, caller: Caller) -> lifecycle.Turn:
        passport, progress = Caller(agent=caller.agent, run=caller.run), self._progress
        while True:
            seen, look = progress.wakes, Step(caller=passport, step=self._steps.name("look for turn"))
            turn = await progress.at_gate(LifecycleActivities.look_for_turn, look, summary("Is it this run's turn?"))
            if turn.due:
                return turn
            await progress.until_woken(seen, summary("{} waits for an earlier turn of its session", caller.agent))

    async def _fail(self, acting: Durable, agent: str, error: PinfoldError) -> None:
        # As any reader of the workflow's failure gets it, which is RunFailed for a class that is not Pinfold's own.
        kept = KeptError.of(explain(to_failure(error)))
        await self._finish(acting, RunStatus.after(error), Finished(agent, error_text(error)), kept)

    async def _finish(
        self, acting: Durable, status: RunStatus, finished: Finished, error: KeptError | None = None
    ) -> lifecycle.Finished:
        finish = lifecycle.Finish(
            caller=Caller(agent=acting.caller.agent, run=acting.caller.run),
            step=self._steps.name("finish", status, finished.output),
            status=status,
            result=finished.output,
            details=finished.details,
            context=finished.context,
            last=finished.last,
            agent=finished.agent,
            error=error,
        )
        done = await self._progress.at_gate(LifecycleActivities.finish, finish, summary("The run ends as {}", status))
        self._status = status
        self._show()
        return done

    async def _answer(self, acting: Durable, output: Any) -> None:
        """A run that a question started answers it, unless the agent already has."""
        asked = acting.caller.message
        if asked and asked.sender and asked.purpose is Purpose.QUESTION:
            to = Recipient.for_agent(asked.sender)
            await acting.send(Draft(recipient=to, payload=output, in_reply_to=asked.id, purpose=Purpose.ANSWER))

    def _show(self) -> None:
        self._progress.announce(f"Run `{run_id(self._execution)}` of **{shown(self._agent)}**: {self._status}")
