"""Acting in a run's own code. What reaches outside is a step: answered from the journal, or taken and journalled."""

import asyncio
import concurrent.futures
import json
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, ClassVar, NoReturn, Self, cast

from pinfold.app.acting import Acting, Steps, ToolUse, holding
from pinfold.app.branches import branch_in
from pinfold.app.catalog import safety_of
from pinfold.app.model_attempts import Briefing
from pinfold.app.stepping import Say, Stepping
from pinfold.app.threads import without_exit
from pinfold.app.tools import Tool
from pinfold.model.calls import Outcome, StepOutcome
from pinfold.model.canonical import fingerprint
from pinfold.model.content import plain_json
from pinfold.model.envelope import Draft, Message, Purpose
from pinfold.model.errors import ApprovalPending, PinfoldError
from pinfold.model.events import Happening
from pinfold.model.prompting import request_content
from pinfold.model.raised import Raised, blame, place, steps_of
from pinfold.model.retries import next_name
from pinfold.model.runs import InputRequest
from pinfold.model.steps import Entry, Event, ShownAs, deadline_name, note_id
from pinfold.model.times import format_duration
from pinfold.model.verdict import Verdict
from pinfold.store import approvals, streams, tables
from pinfold.store.relay import forwards
from pinfold.store.transaction import Transaction
from pinfold.swarm.attempts import run_to_end
from pinfold.swarm.direct import Direct
from pinfold.swarm.divergence import diverged
from pinfold.swarm.journal import Cargo, Dropped
from pinfold.swarm.live import WHILE_A_PERSON_DECIDES, LiveRun, Wait
from pinfold.swarm.own_timers import WATCHING
from pinfold.swarm.patience import patiently
from pinfold.swarm.replies import look_for_reply, reply_of_run
from pinfold.swarm.resuming import Diverged, Step, Visit

logger = logging.getLogger("pinfold")

# Temporal's clock may be ahead of the gate's, which would then say to wait a moment more, again and again.
_LEAST_APPROVAL_WAIT = timedelta(seconds=1)

_Work = Callable[["InRun"], Awaitable[Any]]


class StartingOver(BaseException):
    """The outcome of an agent that drops its past."""

    def __init__(self, input: Any, context: Any) -> None:
        self.input, self.context = input, context


@dataclass(frozen=True)
class InRun(Stepping):
    direct: Direct
    live: LiveRun
    inside: Step | None = None
    """The step whose work this code is."""
    visits: tuple[Visit, ...] = ()
    repeats: bool = False
    """In an idempotent sub-agent that is called again after a timeout, and whose steps have their earlier names."""

    is_carried_over: ClassVar[bool] = False
    """The run was open under format 1."""

    @classmethod
    def of(cls, direct: Direct, live: LiveRun) -> "InRun":
        waits_for_store = replace(direct, patience=float("inf"))
        return cls(direct.caller, direct.steps, direct.settings, direct.catalog, None, waits_for_store, live)

    @property
    def is_dropped(self) -> bool:
        return self.live.outcome is not None

    def name_step(self, *intent: Any, about: str | None = None) -> str:
        """Parallel tasks may come to steps with one intent in another order after a restart. Each gets its own again.

        One that has none on record takes the next, since tasks that share a queue may swap their work. `about` is what
        the intent leaves out, such as how long a sleep is: another task's step is not taken if that differs.
        """
        steps, branch = self.steps, branch_in(self.steps)
        if not (branch or about):
            return steps.name(*intent)

        def may_take(step: str) -> bool:
            return self.noted(f"about {step}") in (None, about)

        # By `about` first, so that a deploy can remove a sleep. By place otherwise, as for one that a clock works out.
        key = steps.key(*intent)
        turns = [f"number of {steps.name_aside('turn', branch, key, each)}" for each in dict.fromkeys([about, None])]
        step = steps.number(key, next(filter(None, map(self.noted, turns)), None), may_take)
        for turn in turns:
            self.note(turn, steps.last_number)
        if about:
            self.note(f"about {step}", about)
        return step

    async def step(
        self,
        what: str,
        intent: tuple[Any, ...],
        work: Callable[[], Awaitable[Any]],
        *,
        is_model: bool = False,
        is_durable: bool = True,
    ) -> Any:
        async def entered(inside: InRun) -> Any:
            with inside.entered(), without_exit():
                return await work()

        step = self._step(self.name_step(self.caller.agent, "step", *intent), what, encloses=not is_model)
        while self.repeats and self.noted(f"ended {step.id}") not in (None, *step.parents):
            step.id = next_name(step.id)  # Its error ended an earlier call, and would end this one too.
        return await self._take(step, entered, is_durable and not is_model)

    async def remember(self, name: str, value: Any) -> Any:
        with self.live.in_step(), self.live.running(self._step("", "")):
            entry = await self.live.journal.find(note_id(name))
            value = entry.value if entry else self.note(name, value)
            await self.live.flush()
            return value

    def note(self, name: str, value: Any) -> Any:
        self.live.check()
        journal, step = self.live.journal, note_id(name)
        return (journal.peek(step) or journal.put(step, Entry(value=value))).value

    def noted(self, name: str) -> Any:
        return entry.value if (entry := self.live.journal.peek(note_id(name))) else None

    def has_step(self, step: str) -> bool:
        return self.live.journal.has(step) or step in self.live.replay.effects

    async def keep_context(self, *intent: Any) -> None:
        if self.caller.context is not None:
            with self.live.in_step():
                await self.live.replay.mark(self._step(self.steps.name("context", *intent), ""))

    def own_code(self) -> AbstractContextManager[None]:
        return self.live.replay.following()

    def branch(self, name: str, work: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        async def keep_context() -> None:
            if not self.is_dropped:  # A library's task may outlive the run that started it.
                await self.live.replay.mark(self._step(name, ""))

        async def run() -> Any:
            with self.own_code():
                try:
                    result = await work
                except Exception:
                    await keep_context()
                    raise
                await keep_context()
                return result

        is_replayed = self.inside is None or self.inside.encloses
        return run() if is_replayed and self.caller.context is not None else work

    @contextmanager
    def again(self, visit: Visit) -> Iterator[Self]:
        visit.begin_try(self.live.replay.effects)
        yield replace(self, visits=(*self.visits, visit))
        if recorded := visit.debt.first():
            self.halt(diverged(self.live.core, recorded, len(visit.debt.owed)))

    def effects_to_keep(self, step: str) -> list[Event]:
        """Those of a failed step that its next try owes. A call that plainly failed may be made anew."""
        effects = self.live.replay.effects_of(step)
        return [each for each in effects if not _has_failed(self.live.journal.peek(each.step))]

    def halt(self, error: Exception) -> NoReturn:
        self.live.end(error)
        raise Dropped

    def start_over(self, input: Any) -> NoReturn:
        is_plain = self.catalog and self.catalog.adapter(self.live.journal.run.agent).framework == "python"
        if self.inside or not is_plain:
            super().start_over(input)
        raise StartingOver(plain_json(input, "the input", self.settings), self.direct.snapshot())

    async def sleep(self, span: timedelta) -> None:
        name, how_long = self.caller.agent, format_duration(span)

        async def sleep(inside: InRun) -> None:
            deadline, is_new = inside._deadline(span)
            if is_new and self.caller.stream:
                told = streams.Told(Happening(kind="wait", agent=name, data={"for": "time", "span": how_long}))
                append = partial(streams.append, run=cast(str, self.caller.run), news=[told])
                await patiently(partial(self.live.core.database.write, append))
            await inside._wait(Wait(step.what, lambda _, is_late: Entry() if is_late else None, deadline))

        step = self._step(self.name_step(name, "sleep", about=how_long), f"{name} sleeps for {how_long}")
        await self._take(step, sleep)

    async def reply_to(self, question: str, timeout: timedelta) -> Message:
        name = self.caller.agent

        def look(tx: Transaction, is_late: bool) -> Entry | None:
            try:
                reply = look_for_reply(tx, name, question).settled(timeout if is_late else None)
            except PinfoldError as error:
                return Entry(raised=Raised.of(error))
            return Entry(value=reply.model_dump(mode="json")) if reply else None

        step = self._step(self.steps.name(name, "reply", question), f"{name} waits for a reply")
        return Message(**await self._take(step, lambda it: it._wait(Wait(step.what, look, it._deadline(timeout)[0]))))

    async def ask_person(self, question: Any, schema: dict[str, Any] | None = None) -> Any:
        name = self.caller.agent
        asked = plain_json(question, "the question", self.settings)
        content, fields = request_content(asked, plain_json(schema, "the schema of the answer", self.settings))

        async def ask(inside: InRun) -> Any:
            prompt = (await inside._direct.submit(InputRequest, content, step=step.id, **fields)).or_raise().id

            def look(tx: Transaction, _: bool) -> Entry | None:
                digest = tables.prompts.get(tx, id=prompt).answer_digest
                return Entry(value=tables.get_content(tx, digest).value) if digest else None

            return await inside._wait(Wait(f"{name} waits for pinfold answer {prompt!s:.12}", look), for_person=True)

        # Named by its place, so that a question which holds the time is not asked anew whenever it is answered.
        about = fingerprint(json.dumps(asked))
        step = self._step(self.name_step(name, "person", about=about), f"{name} asks a person", "ask_person")
        return await self._take(step, ask)

    async def count_tokens(self, tokens: int, estimated: bool = False) -> None:
        await self._direct.count_tokens(tokens, estimated)

    def metering(self, call: str, estimate: Callable[[], int]) -> AbstractAsyncContextManager[Briefing]:
        return self._direct.metering(call, estimate)

    def speaking(self, speaker: str, call: str, guarded: bool) -> AbstractAsyncContextManager[Say | None]:
        return self._direct.speaking(speaker, call, guarded)

    async def _send(self, draft: Draft, step: str) -> Verdict:
        async def send(inside: InRun) -> Any:
            if draft.purpose is Purpose.ANSWER:  # The agent may have replied itself, from its body or from a tool.
                replied = partial(reply_of_run, question=draft.in_reply_to, run=self.caller.run)
                if reply := await patiently(partial(self.live.core.database.read, replied)):
                    return {"outcome": "allow", "id": reply}
            return await inside._at_gate(lambda direct: _settled(direct._send(draft, taken.id)))

        what = f"{self.caller.agent} {draft.purpose.verb} {draft.recipient}"
        shown_as: ShownAs = "hand_off" if draft.purpose is Purpose.HANDOFF else "send"
        taken = self._step(step, what, shown_as, is_effect=True, given=lambda: draft.payload)
        return _verdict(await self._take(taken, send), taken)

    async def _call(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]] | None) -> Outcome:
        async def call(inside: InRun) -> Any:
            named = use if use.step == step.id else use.model_copy(update={"step": step.id})
            if body:
                return await inside._call_in_place(tool, named, body)
            return dict(await inside._at_gate(lambda direct: direct.run_tool(tool, named)))

        def given() -> Any:
            return tool.bind(use.arguments, self.settings).arguments

        is_effect, what = safety_of(tool, self.catalog) != "read_only", f"{self.caller.agent} calls {tool.name}"
        step = self._step(use.step, what, "call_tool", is_effect=is_effect, encloses=body is not None, given=given)
        with self._direct.noting_abandonment(use):
            return StepOutcome(**await self._take(step, call), step=step.id)

    async def _call_in_place(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]]) -> Any:
        """For a sub-agent, whose own steps are the run's. So they can wait, and a second claim continues the first.

        Gives the fields of a `StepOutcome`.
        """

        async def claim(direct: Direct) -> Any:
            claimed, _ = await direct.claim(tool, use, resumable=True)
            return claimed if claimed.outcome or claimed.verdict.or_raise() else None

        if (claimed := await self._at_gate(claim)).outcome:
            return dict(claimed.outcome)
        scope = replace(self.with_caller(stream=False), steps=Steps(claimed.step or use.step), chosen=use.capability)
        with replace(scope, repeats=self.repeats or claimed.step not in (None, use.step)).entered():
            end = await run_to_end(tool.name, body, self.settings)
        self.live.check()
        for failed in steps_of(end.error) if end.error and claimed.step else ():
            self.note(f"ended {failed}", use.step)
        await self.live.flush()
        direct = replace(self._direct, cargo=await self._keep_context_now())
        inner = {"inner": steps} if end.error and (steps := steps_of(end.error)) else {}
        repeatable = self.catalog is not None and self.catalog.is_idempotent(tool)
        if await direct.record(claimed.verdict.id, end, repeatable=repeatable):
            return dict((await self._at_gate(claim)).outcome) | inner
        return dict(end.outcome) | inner

    async def _attest(self, payload: Any, tag: str, step: str) -> Verdict:
        taken = self._step(step, f"{self.caller.agent} attests {tag}", "attest")

        async def attest(inside: InRun) -> Any:
            return await inside._at_gate(lambda direct: _settled(direct._attest(payload, tag, step)))

        return _verdict(await self._take(taken, attest), taken)

    async def _trip(self, guardrail: str, stage: str, step: str) -> None:
        taken = self._step(step, f"The guardrail {guardrail} trips", "trip_guardrail")
        await self._take(taken, lambda inside: inside._direct._trip(guardrail, stage, step))

    @property
    def _direct(self) -> Direct:
        return replace(self.direct, caller=self.caller, receipts=self.inside.receipts if self.inside else {})

    def _step(self, id: str, what: str, shown_as: ShownAs | None = None, **more: Any) -> Step:
        parents = (*self.inside.parents, self.inside.id) if self.inside else ()
        return Step(id, what, parents, self.visits, shown_as, **more)

    async def _take(self, step: Step, work: _Work, is_durable: bool = False) -> Any:
        """Gives the step's value, or raises its error. One that `is_durable` is on disk before the code hears of it."""
        live, replay = self.live, self.live.replay
        entry: Entry | None = None
        error: Exception | None = None

        def record(kind: str) -> None:
            if step.shown_as or step.receipts:
                verdict = "abandoned" if entry is None or kind == "abandoned" else _in_a_word(step, entry)
                shown: dict[str, Any] = {"what": step.what, "shown_as": step.shown_as, "verdict": verdict}
                live.show(replay.record(step, kind, receipts=tuple(step.receipts), **shown), step)
            else:
                replay.record(step, kind)

        with live.in_step(), holding(WATCHING, None):
            await replay.let_branches_arrive()
            try:
                replay.arrive(step)
                if self.visits:
                    await self._join_visits(step)
                await replay.until_cancelled(step)
                if entry := await live.journal.find(step.id):
                    self.adopt(entry.changes or ())
                    await asyncio.sleep(0)  # Or a long replay would keep the worker's loop from all other runs.
                else:
                    entry, error = await self._run(step, work, is_durable)
                await replay.end(step, partial(record, "end"))
            except asyncio.CancelledError:
                if live.outcome is None and replay.abandon(step):
                    record("abandoned")
                raise
            except Dropped as dropped:
                live.end(dropped)
                raise
            finally:
                self._tell_visits(step, entry)
                replay.leave_step()
            live.check()
        if entry.raised:
            raise blame(error or entry.raised.error(), step.id)
        return entry.value

    async def _run(self, step: Step, work: _Work, is_durable: bool) -> tuple[Entry, Exception | None]:
        live, journal = self.live, self.live.journal
        try:
            with live.stalling(step.parents):
                await live.replay.start(step)
        except Diverged as held:
            owed = len(live.replay.debt.owed)
            self.halt(await patiently(partial(diverged, live.core, held.recorded, owed, step)))
        if not (journal.is_dry and step.encloses and not step.shown_as and live.replay.effects_of(step.id)):
            await live.until_attended(step)
        # The run's events follow only its own context, and a nested run may have another.
        before = self.snapshot() if self.caller.context is not self.direct.caller.context else None
        error = None
        with live.running(step):
            try:
                value = await work(replace(self, steps=Steps(step.id), inside=step))
                live.check()
                if step.encloses and not step.shown_as:
                    await live.replay.keep_context(step)
                changes = None if before is None else self.changes_since(before) or None
                entry = journal.put(step.id, Entry(value=value, changes=changes))
            except Exception as raised:
                live.check()
                if place(error := raised) and not isinstance(error, PinfoldError):
                    logger.warning("The step %r raised an error", step.what, exc_info=error)
                await live.replay.keep_context(step)
                entry = journal.put(
                    step.id, Entry(raised=Raised.of(blame(error, step.id, live.replay.led_to_no_effect)))
                )
            if is_durable or not live.is_at_home():
                await live.flush()
            elif not step.shown_as:  # Otherwise the gate has its outcome.
                live.flush_soon()
        return entry, error

    async def _join_visits(self, step: Step) -> None:
        """Waits while an earlier try is still taking this step, whose outcome the journal then gives."""
        while earlier := self.visits[0].under_way.get(step.id):
            with self.live.stalling(step.parents):
                await asyncio.shield(asyncio.wrap_future(earlier[1]))
        taking = step, concurrent.futures.Future[None]()
        for visit in self.visits:
            visit.under_way[step.id] = taking

    def _tell_visits(self, step: Step, entry: Entry | None) -> None:
        if not self.visits or (taking := self.visits[0].under_way.get(step.id)) is None or taking[0] is not step:
            return
        effects = []
        if (step.is_effect or entry) and not (step.is_effect and _has_failed(entry)):
            effects = self.effects_to_keep(step.id) if entry and entry.raised else self.live.replay.effects_of(step.id)
        for visit in self.visits:
            visit.made.update((effect.step, effect) for effect in effects)
            visit.under_way.pop(step.id, None)
            if not effects:
                visit.reach(step.id)
        taking[1].set_result(None)

    async def _at_gate(self, request: Callable[[Direct], Awaitable[Any]]) -> Any:
        """Makes the step's request, again after each approval. An effect goes on record with the gate's verdict."""
        step, replay = cast(Step, self.inside), self.live.replay
        while True:
            effect = None
            if step.is_effect and step.id not in replay.effects:
                effect = replay.event(step, "effect", what=step.what, shown_as=step.shown_as)
            cargo = await self.live.journal.cargo(effect, replay.note_effect)
            is_own = self.caller.context is self.direct.caller.context
            try:
                return await request(
                    replace(self._direct, cargo=cargo, keep=self._keep_context_now if is_own else None)
                )
            except ApprovalPending as pending:
                approval, span = pending.approval, pending.expires_in
            deadline = None if span is None else self.live.now() + max(span, _LEAST_APPROVAL_WAIT)
            what = f"{self.caller.agent} waits for pinfold approve {approval[:12]}"
            await self._wait(Wait(what, partial(_look_at_approval, approval), deadline), for_person=True)

    async def _keep_context_now(self) -> Cargo | None:
        """For the commit of a tool's outcome, so that whoever is given that finds its changes too, and nobody else."""
        step = cast(Step, self.inside)
        if self.is_dropped:  # The tool has outlasted its worker's activity, and no other step will be handed back.
            self.live.replay.record(step, "context", always=False)
        else:
            await self.live.replay.keep_context(step)
        # They may be in the event of a step beside this one.
        return await self.live.journal.cargo() if self.live.journal.has_unwritten_changes else None

    async def _wait(self, wait: Wait, for_person: bool = False) -> Any:
        step = cast(Step, self.inside)
        with WHILE_A_PERSON_DECIDES.get()() if for_person else nullcontext():
            return await self.live.wait(wait, (*step.parents, step.id))

    def _deadline(self, span: timedelta) -> tuple[datetime, bool]:
        """Of the wait that this code is in, and whether it was set just now."""
        own = (self.live.now() + span).isoformat()
        first = self.note(deadline_name(cast(Step, self.inside).id), own)
        return datetime.fromisoformat(first), first == own


def _has_failed(effect: Entry | None) -> bool:
    return bool(effect and effect.value and effect.value.get("status") == "failed")


async def _settled(request: Awaitable[Verdict]) -> Any:
    """Raises `ApprovalPending`. The receipts are left out, since the gate has them."""
    verdict = await request
    return (verdict if verdict.denial else verdict.or_raise()).model_dump(mode="json", exclude={"receipts"})


def direct_of(now: Acting) -> Direct:
    """For requests that are part of the step under way, and no steps of their own."""
    return replace(now._direct, chosen=now.chosen) if isinstance(now, InRun) else cast(Direct, now)


def _verdict(value: Any, step: Step) -> Verdict:
    if denial := (verdict := Verdict(**value)).denial:
        raise blame(denial.error(), step.id)
    return verdict


def _look_at_approval(approval: str, tx: Transaction, is_late: bool) -> Entry | None:
    """What came of it is for the gate to say, when the request is made again."""
    is_awaited = approvals.is_awaited(tx, approval) or bool(forwards.find(tx, approval=approval))
    return None if is_awaited and not is_late else Entry()


def _in_a_word(step: Step, entry: Entry) -> str:
    if entry.raised:
        return "failed"
    if step.shown_as == "call_tool":
        return str(entry.value["value"]["deny_reason"] if entry.value["status"] == "denied" else entry.value["status"])
    if step.shown_as in ("send", "hand_off", "attest"):
        return str(entry.value["denial"]["deny_reason"]) if entry.value.get("denial") else "allowed"
    return "done"
