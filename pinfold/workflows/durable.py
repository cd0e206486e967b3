"""Acting from inside a workflow, where every step is an activity or a timer."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, cast

from temporalio import workflow

from pinfold.activities import runs
from pinfold.activities.runs import RunActivities
from pinfold.app.acting import Caller, Steps, ToolUse, Waiting
from pinfold.app.resources import OutOfReach
from pinfold.app.tools import Tool
from pinfold.model.calls import Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.envelope import Draft, Message, Purpose
from pinfold.model.errors import RunFailed
from pinfold.model.events import Happening
from pinfold.model.times import format_duration
from pinfold.model.verdict import Verdict
from pinfold.swarm.attempts import run_to_end
from pinfold.workflows.display import summary
from pinfold.workflows.progress import UNTIL_ANSWERED, Progress, activity_id

T = TypeVar("T")

# A tool's own timeout is the gate's to apply, and heartbeats catch a dead worker.
_LONG_ACTIVITY_TIMEOUT = timedelta(days=365)
# Temporal's clock may be ahead of the gate's, which would then say to wait a moment more, again and again.
_LEAST_WAIT = timedelta(seconds=1)
# Just short of where Temporal would terminate the run, which would then end without saying why.
MOST_EVENTS = 50_000
_MOST_BYTES = 48 * 1024 * 1024


@dataclass(frozen=True)
class Durable(Waiting):
    progress: Progress

    def resource(self, name: str) -> OutOfReach:
        return OutOfReach(name)

    async def sleep(self, span: timedelta) -> None:
        name, how_long = self.caller.agent, format_duration(span)
        what = summary("{} sleeps for {}", name, how_long)
        if self.caller.stream:
            waits = Happening(kind="wait", agent=name, data={"for": "time", "span": how_long})
            tell = runs.Tell(caller=self._passport, step=self.steps.name("tell", name), happening=waits)
            await self.progress.at_gate(RunActivities.tell, tell, what)
        with self.progress.busy(what):
            await workflow.sleep(span, summary=what)

    async def reply_to(self, question: str, timeout: timedelta) -> Message:
        name, progress, deadline = self.caller.agent, self.progress, workflow.now() + timeout
        while True:
            seen = progress.wakes
            asked = runs.Question(agent=name, envelope=question, step=self.steps.name("look", question))
            found = await progress.at_gate(RunActivities.read_reply, asked, summary("{} looks for a reply", name))
            if reply := found.settled(timeout if workflow.now() >= deadline else None):
                return reply
            await progress.until_woken(seen, summary("{} waits for a reply", name), deadline - workflow.now())

    async def answer_to(self, question: Any, schema: dict[str, Any] | None, step: str) -> Any:
        """Puts a question to a person, and waits for as long as it takes. Raises `Denied`."""
        name, progress = self.caller.agent, self.progress
        ask = runs.AskPerson(caller=self._passport, step=step, question=question, answer_schema=schema)
        asked = await progress.at_gate(RunActivities.ask_person, ask, summary("{} asks a person", name))
        prompt = cast(str, asked.or_raise().id)
        while True:
            seen, look = progress.wakes, runs.Prompt(id=prompt, step=self.steps.name("look", prompt))
            if answered := await progress.at_gate(RunActivities.read_answer, look, summary("{} looks for it", name)):
                return answered.answer
            await progress.until_woken(seen, summary("{} waits for pinfold answer {}", name, prompt[:12]))

    async def until_answered(self, approval: str, expires_in: timedelta | None) -> None:
        """Or until it expires. What came of it is for the gate to say, when the request is made again."""
        name, progress = self.caller.agent, self.progress
        deadline = None if expires_in is None else workflow.now() + max(expires_in, _LEAST_WAIT)
        while True:
            seen, look = progress.wakes, runs.Prompt(id=approval, step=self.steps.name("look", approval))
            is_awaited = await progress.at_gate(RunActivities.is_awaited, look, summary("{} looks for an answer", name))
            if not is_awaited or (deadline and workflow.now() >= deadline):
                return
            what = summary("{} waits for pinfold approve {}", name, approval[:12])
            await progress.until_woken(seen, what, deadline - workflow.now() if deadline else None)

    async def _once_approved(self, attempt: Callable[[], Awaitable[runs.Called]]) -> runs.Called:
        while pending := (called := await attempt()).pending:
            await self.until_answered(cast(str, pending.id), pending.expires_in)
        return called

    async def at_length(self, method: Callable[[Any, Any], Awaitable[T]], input: Any, step: str, what: str) -> T:
        """An activity that runs a user's code."""
        info = workflow.info()
        if info.get_current_history_length() > MOST_EVENTS or info.get_current_history_size() > _MOST_BYTES:
            raise RunFailed("the run is as long as a Temporal history can be", "Look for an endless loop, or split it.")
        with self.progress.busy(what):
            return await workflow.execute_activity_method(
                method,
                input,
                activity_id=activity_id(step),
                summary=what,
                start_to_close_timeout=_LONG_ACTIVITY_TIMEOUT,
                heartbeat_timeout=self.settings.heartbeat_timeout,
                retry_policy=UNTIL_ANSWERED,
            )

    @property
    def _passport(self) -> Caller:
        """All that the gate needs. The context and the message may be large, and are for tools."""
        return Caller(agent=self.caller.agent, run=self.caller.run)

    async def _send(self, draft: Draft, step: str) -> Verdict:
        what = summary("{} {} {}", self.caller.agent, draft.purpose.verb, draft.recipient)
        method = RunActivities.hand_off if draft.purpose is Purpose.HANDOFF else RunActivities.send
        send = runs.Send(caller=self._passport, step=step, draft=draft)
        while (verdict := await self.progress.at_gate(method, send, what)).outcome == "pending":
            await self.until_answered(cast(str, verdict.id), verdict.expires_in)
        self.progress.tell(what, verdict.denial.deny_reason if verdict.denial else "allowed")
        return verdict

    async def _call(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]] | None) -> Outcome:
        what = summary("{} calls {}", self.caller.agent, tool.name)
        outcome = await (self._call_here(use, body, what) if body else self._call_as_activity(use, what))
        self.progress.tell(what, outcome.value["deny_reason"] if outcome.status == "denied" else outcome.status)
        return outcome

    async def _call_as_activity(self, use: ToolUse, what: str) -> Outcome:
        use = use.model_copy(update={"caller": self.packed()})
        called = await self._once_approved(partial(self.at_length, RunActivities.call, use, use.step, what))
        self.adopt(called.changes)
        return cast(Outcome, called.outcome)

    async def _call_here(self, use: ToolUse, body: Callable[[], Awaitable[Any]], what: str) -> Outcome:
        brief = use.model_copy(update={"caller": self._passport})
        opened = await self._once_approved(partial(self.progress.at_gate, RunActivities.open_call, brief, what))
        if opened.outcome:
            return opened.outcome
        steps = Steps(opened.step or use.step)
        with replace(self.with_caller(stream=False), steps=steps, chosen=use.capability).entered():
            end = await run_to_end(use.tool, body, self.settings)
        close = runs.CloseCall(
            caller=self._passport,
            step=fingerprint(use.step, "result"),
            call=opened.call,
            outcome=end.outcome,
            doubt=end.doubt,
            use=brief if end.doubt else None,
        )
        closed = await self.progress.at_gate(RunActivities.close_call, close, summary("{} returns", use.tool))
        return closed.outcome or end.outcome

    async def _attest(self, payload: Any, tag: str, step: str) -> Verdict:
        attest = runs.Attest(caller=self._passport, step=step, payload=payload, tag=tag)
        return await self.progress.at_gate(
            RunActivities.attest, attest, summary("{} attests {}", self.caller.agent, tag)
        )

    async def _trip(self, guardrail: str, stage: str, step: str) -> None:
        trip = runs.Trip(caller=self._passport, step=step, guardrail=guardrail, stage=stage)
        await self.progress.at_gate(RunActivities.trip, trip, summary("The guardrail {} trips", guardrail))


async def to_the_end(work: Coroutine[Any, Any, T]) -> tuple[T, bool]:
    """Finishes `work` even if the run is cancelled meanwhile, and says whether it was."""
    try:
        task, cancelled = asyncio.create_task(work), False
    except BaseException:
        work.close()  # The worker is dropping the workflow from its cache, which also looks like a cancellation.
        raise
    while not task.done():
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            cancelled = True
    return task.result(), cancelled
