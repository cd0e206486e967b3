"""Acting in a run whose framework is paced: each step at the top is an activity, and all that it does is journalled."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from pinfold.app.acting import Steps, ToolUse, Waiting
from pinfold.app.stepping import Say, Stepping
from pinfold.app.threads import without_exit
from pinfold.app.tools import Tool
from pinfold.model.calls import Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.content import plain_json
from pinfold.model.envelope import Draft, Message
from pinfold.model.errors import ApprovalPending, Invalid, PinfoldError
from pinfold.model.raised import Raised, place
from pinfold.model.receipt import Stub
from pinfold.model.steps import Entry, Parked, Wait
from pinfold.model.verdict import Verdict
from pinfold.swarm.direct import Direct
from pinfold.swarm.pacing import Dropped, Pacer

logger = logging.getLogger("pinfold")
_Work = Callable[["Paced"], Awaitable[Any]]
_Setback = Callable[[Any], str | None]
"""Finds a refusal or an error in a step's value."""


class _Suspended(BaseException):
    """Unwinds a step that has met a wait."""


@dataclass
class _Attempt:
    """One go at a step at the top. What runs inside it may be on any thread."""

    step: str
    receipts: dict[str, Stub]
    wait: Parked | None = None
    under_way: set[str] = field(default_factory=set)
    made: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The steps with an effect that it has come to, by what they do."""
    awaited: dict[str, set[str]] = field(default_factory=dict)
    """Those that earlier attempts made, and this one has not come to yet."""


@dataclass(frozen=True)
class Paced(Stepping, Waiting):
    direct: Direct
    pacer: Pacer
    receipts: dict[str, dict[str, Stub]]
    """Of each step at the top, until its activity collects them."""
    attempt: _Attempt | None = None
    tallies: tuple[set[tuple[str, str]], ...] = ()
    """For each inner step around this code, the deeds done in it, as in `_Attempt.made`."""

    @classmethod
    def of(cls, direct: Direct, pacer: Pacer, receipts: dict[str, dict[str, Stub]]) -> "Paced":
        waits_for_store = replace(direct, patience=float("inf"))
        return cls(direct.caller, direct.steps, direct.settings, direct.catalog, None, waits_for_store, pacer, receipts)

    async def step(self, what: str, intent: tuple[Any, ...], work: Callable[[], Awaitable[Any]]) -> Any:
        step = self.steps.name(self.caller.agent, "step", *intent)

        async def entered(inside: Paced) -> Any:
            with inside.entered(), without_exit():
                return await work()

        if self._at_top:
            return await self._take(step, what, entered)

        async def tallied(own: Paced) -> Any:
            made: set[tuple[str, str]] = set()
            return [await entered(replace(own, steps=Steps(step), tallies=(*self.tallies, made))), sorted(made)]

        async with self._inline(step):
            value, made = await self.pacer.journal.once(step, self, tallied)
        for deed, done in made:  # An attempt that skips this step has come to them too.
            self._tally(deed, done)
        return value

    async def remember(self, name: str, value: Any) -> Any:
        return await self.pacer.journal.remember(name, value)

    async def ask_person(self, question: Any, schema: dict[str, Any] | None = None) -> Any:
        wait = Wait(
            kind="person",
            agent=self.caller.agent,
            question=plain_json(question, "the question", self.settings),
            answer_schema=plain_json(schema, "the schema of the answer", self.settings),
        )
        return await self._wait("waits for a person", wait, "person")

    async def sleep(self, span: timedelta) -> None:
        await self._wait("sleeps", Wait(kind="sleep", agent=self.caller.agent, span=span), "sleep")

    async def reply_to(self, question: str, timeout: timedelta) -> Message:
        wait = Wait(kind="reply", agent=self.caller.agent, span=timeout, question=question)
        return Message(**await self._wait("waits for a reply", wait, "reply", question))

    def halt(self, error: Exception) -> NoReturn:
        self.pacer.end(error)
        raise Dropped

    async def advice(self) -> list[str]:
        return await self._direct.advice()

    async def count_tokens(self, tokens: int, estimated: bool = False) -> None:
        await self._direct.count_tokens(tokens, estimated)

    def metering(self, call: str, estimate: Callable[[], int]) -> AbstractAsyncContextManager[bool]:
        return self._direct.metering(call, estimate)

    def speaking(self, speaker: str, call: str, guarded: bool) -> AbstractAsyncContextManager[Say | None]:
        return self._direct.speaking(speaker, call, guarded)

    async def _send(self, draft: Draft, step: str) -> Verdict:
        async def send(inside: Paced) -> Any:
            verdict = await inside._direct._send(draft, step)
            return (verdict if verdict.denial else verdict.or_raise()).model_dump(mode="json")

        deed = f"{draft.purpose.verb} {draft.recipient}"
        return Verdict(**await self._act(step, deed, send, _refusal_in, repeatable=False))

    async def _call(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]] | None) -> Outcome:
        async def call(inside: Paced) -> Any:
            return dict(await inside._direct.run_tool(tool, use, body))

        repeatable = self.catalog is not None and self.catalog.is_idempotent(tool)
        return Outcome(**await self._act(use.step, f"calls {tool.name}", call, _setback_in, repeatable))

    async def _attest(self, payload: Any, tag: str, step: str) -> Verdict:
        async def attest(inside: Paced) -> Any:
            return (await inside._direct._attest(payload, tag, step)).model_dump(mode="json")

        return Verdict(**await self._act(step, f"attests {tag}", attest, _refusal_in, repeatable=True))

    async def _trip(self, guardrail: str, stage: str, step: str) -> None:
        await self._direct._trip(guardrail, stage, step)

    @property
    def _direct(self) -> Direct:
        return replace(self.direct, caller=self.caller, receipts=self.attempt.receipts if self.attempt else {})

    @property
    def _at_top(self) -> bool:
        """On another loop, the pacer's own may be blocked by the very code that is acting, so nothing can park."""
        return self.attempt is None and asyncio.get_running_loop() is self.pacer.loop

    async def _act(self, step: str, deed: str, work: _Work, setback: _Setback, repeatable: bool) -> Any:
        """Inside a step this needs no entry, since the gate gives a repeated request its first answer."""
        if self._at_top:
            approved = partial(Paced._once_approved, work=work)
            return await self._take(step, f"{self.caller.agent} {deed}", approved, setback)
        self._tally(deed, step)

        async def checked_if_it_waits(inside: Paced) -> Any:
            try:
                return await work(inside)
            except ApprovalPending:
                if self.attempt and repeatable:
                    await self._check_not_second(self.attempt, deed, step, "since an approval covers only those")
                raise

        async with self._inline(step):
            if self.attempt and not repeatable:
                await self._check_not_second(self.attempt, deed, step, "or declare the tool idempotent")
            return await self._once_approved(checked_if_it_waits)

    async def _once_approved(self, work: _Work) -> Any:
        while True:
            try:
                return await work(self)
            except ApprovalPending as pending:
                wait = Wait(
                    kind="approval", agent=self.caller.agent, span=pending.expires_in, question=pending.approval
                )
            await self._wait("waits for an approval", wait, "approval", wait.question)

    def _tally(self, deed: str, step: str) -> None:
        if self.attempt:
            self.attempt.made[deed].add(step)
        for tally in self.tallies:
            tally.add((deed, step))

    async def _check_not_second(self, attempt: _Attempt, deed: str, step: str, more_advice: str) -> None:
        """With other arguments, a step that runs again would pay again, or ask for approvals without end."""
        journal, group = self.pacer.journal, (attempt.step, deed)
        if deed not in attempt.awaited:
            attempt.awaited.setdefault(deed, await journal.marked(group))
        if attempt.awaited[deed] - attempt.made[deed] and step not in attempt.awaited[deed]:
            raise Invalid(
                f"{self.caller.agent} {deed} in a step that is running again, and not with what it gave before",
                f"Make such values (an id, the time) in an earlier step, {more_advice}.",
            )
        await journal.mark(group, step)

    @asynccontextmanager
    async def _inline(self, step: str) -> AsyncIterator[None]:
        """Nothing new starts in a step that has been let go, or that is being unwound."""
        if cancellation := await self.pacer.journal.cancellation():
            self.halt(cancellation)
        self.pacer.check()
        attempt = self.attempt or _Attempt(step, {})
        if attempt.wait:
            raise _Suspended
        attempt.under_way.add(step)
        try:
            yield
        finally:
            attempt.under_way.remove(step)

    async def _take(self, step: str, what: str, work: _Work, setback: _Setback = lambda _: None) -> Any:
        waits = 0
        while True:
            turn = fingerprint(step, waits)
            attempt = partial(self._attempt, step, turn, what, work, setback)
            entry = await self.pacer.take(Parked(id=turn, what=what), attempt)
            if entry.interrupted_by is None:
                self.adopt(entry.changes or ())
                return entry.result()
            await self.pacer.take(entry.interrupted_by)
            waits += 1

    async def _attempt(self, step: str, turn: str, what: str, work: _Work, setback: _Setback) -> Entry:
        attempt = _Attempt(step, self.receipts.setdefault(turn, {}))
        before = (inside := replace(self.with_own_context(), steps=Steps(step), attempt=attempt)).snapshot()
        try:
            value = await work(inside)
            self.pacer.check()
            if attempt.wait is None:
                changes = inside.changes_since(before) or None
                return await self.pacer.journal.keep(turn, Entry(value=value, changes=changes, setback=setback(value)))
        except BaseException as error:
            self.pacer.check()
            if attempt.wait is None:
                if not isinstance(error, Exception):
                    raise
                if place(error) and not isinstance(error, PinfoldError):
                    logger.warning("The step %r raised an error", what, exc_info=error)
                changes = None
                with suppress(Invalid):  # The step's own error says more.
                    changes = inside.changes_since(before) or None
                return await self.pacer.journal.keep(turn, Entry(raised=Raised.of(error), changes=changes))
        # A call that was made beside the wait must have ended before the next attempt comes to it.
        while attempt.under_way:
            await asyncio.sleep(0.01)
        return await self.pacer.journal.keep(turn, Entry(interrupted_by=attempt.wait))

    async def _wait(self, what: str, wait: Wait, *intent: Any) -> Any:
        # Named by its place, so that a question which holds the time is not asked anew whenever it is answered.
        step = self.steps.name(self.caller.agent, *intent)
        parked = Parked(id=step, what=f"{self.caller.agent} {what}", wait=wait)
        if self._at_top:
            return (await self.pacer.take(parked)).result()
        if entry := await self.pacer.journal.find(step):
            return entry.result()
        if self.attempt is None:
            raise Invalid(f"{parked.what} in code that blocks the worker", "Wait in a node, or await it.")
        self.attempt.wait = self.attempt.wait or parked
        raise _Suspended


def _refusal_in(verdict: dict[str, Any]) -> str | None:
    return verdict["denial"]["message"] if verdict.get("denial") else None


def _setback_in(outcome: dict[str, Any]) -> str | None:
    return Outcome(**outcome).setback
