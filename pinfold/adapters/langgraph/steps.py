"""How the code in a graph takes its steps: as any agent's does, but with its task's earlier tries and turns in mind.

In a turn of a thread each call and send is recorded, and none of an earlier turn is repeated. One that waits for an
approval has no record yet: a run's first record stands, and would hide that it went through. For the same reason, one
that a retry of the run makes anew is recorded under a name of its own.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

from pinfold.adapters.langgraph.deeds import EarlierTurns, Record, TaskDeeds
from pinfold.adapters.langgraph.deploys import Series
from pinfold.adapters.langgraph.places import PLACE, Place
from pinfold.adapters.langgraph.tool_nodes import sight_of, tool_node_at
from pinfold.adapters.langgraph.tries import TOOL_TRY
from pinfold.app.acting import ToolUse, holding
from pinfold.app.catalog import safety_of
from pinfold.app.stepping import Stepping
from pinfold.app.tools import BoundCall, Tool
from pinfold.model.calls import Claim, Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.deferring import without_stalling
from pinfold.model.envelope import Draft, Purpose
from pinfold.model.errors import Denied
from pinfold.model.verdict import Denial, Verdict
from pinfold.swarm.direct import Direct
from pinfold.swarm.in_run import InRun
from pinfold.swarm.live import Wait

ABOUT = "$langgraph"
"""The only key of a LangChain tool's or an action's arguments, which are live objects and have no text."""
_MAKING: ContextVar[tuple[TaskDeeds, Record] | None] = ContextVar("pinfold_making", default=None)
_Work = Callable[[], Awaitable[Any]]


def for_graph(now: Stepping) -> Stepping:
    if isinstance(now, _InTask):
        return now
    if isinstance(now, InRun):
        return replace(_in_run(type(now))(**vars(now)), direct=_InTool(**vars(now.direct)))
    return _InTool(**vars(now))


@cache
def _in_run(kind: type[InRun]) -> type[InRun]:
    """A run that was carried over from format 1 has a kind of its own."""
    return _InRun if kind is InRun else type(kind.__name__, (_InRun, kind), {})


class _InTask(Stepping):
    async def step(self, what: str, intent: tuple[Any, ...], work: _Work, **options: Any) -> Any:
        if (place := PLACE.get()) is None:
            return await super().step(what, intent, work, **options)  # type: ignore[safe-super]
        name = self.steps.name(self.caller.agent, "step", *intent)
        renamed = cast(Stepping, super(_InTask, self.named(place.tries.name(name))))
        take = partial(renamed.step, what, intent, work, **options)
        try:
            if place.deeds and intent[:1] == ("once",):
                return await place.deeds.once(fingerprint(*intent), take)
            return await take()
        except Exception:
            place.tries.fail(name)
            raise

    async def _call(self, tool: Tool, use: ToolUse, body: _Work | None) -> Outcome:
        if (place := PLACE.get()) is None:
            return await super()._call(tool, use, body)  # type: ignore[safe-super]
        about, is_effect = _about(use.arguments), safety_of(tool, self.catalog) != "read_only"
        call_id = about["id"] if tool_node_at(place) else None
        given = place.given.get(use.arguments)
        name, on_effect = self._name_for(use.step, given), place.tries.before_effect(call_id)
        use = use.model_copy(update={"step": place.tries.name(name)})
        make = partial(super()._call, tool, use, body)  # type: ignore[safe-super]
        if tool_try := TOOL_TRY.get() if is_effect else None:
            tool_try.come_to(use.step, "calls", tool.name)
        if place.deeds:
            about |= {"is_effect": is_effect, "given": given}
            outcome = await self._call_in_thread(place, place.deeds, tool, use, about, make)
        else:
            with holding(TOOL_TRY, None):
                outcome = await make()
        if outcome.status == "failed":
            place.tries.fail(name, call_id)
        elif outcome.status == "returned" and is_effect:
            on_effect()
            if tool_try:
                tool_try.steps[use.step] = tool.name
        return outcome

    async def _send(self, draft: Draft, step: str) -> Verdict:
        if (place := PLACE.get()) is None:
            return await super()._send(draft, step)  # type: ignore[safe-super]
        on_effect, send = place.tries.before_effect(), partial(super()._send, draft, step)  # type: ignore[safe-super]
        if tool_try := TOOL_TRY.get():
            tool_try.come_to(step, draft.purpose.verb, str(draft.recipient))
        # A handoff has no effect but to let an agent act in this run.
        if place.deeds and draft.purpose is not Purpose.HANDOFF:
            verdict = await self._send_in_thread(place.deeds, draft, step, send)
        else:
            with holding(_MAKING, None):
                verdict = await send()
        if verdict.allowed:
            on_effect()
            if tool_try:
                tool_try.steps[step] = str(draft.recipient)
        return verdict

    def _name_for(self, step: str, given: str | None) -> str:
        """A call that is named by its place gets another name once it has been made with other arguments."""
        if given is None:
            return step
        tried = Series(self, f"arguments {step}")
        if tried.values[-1:] != [given]:
            if tried.values and self.has_step(step):
                return fingerprint(step, given)
            tried.add(self, given)
        return step

    async def _call_in_thread(
        self, place: Place, deeds: TaskDeeds, tool: Tool, use: ToolUse, about: dict[str, Any], make: _Work
    ) -> Outcome:
        repeatable = self.catalog is not None and self.catalog.is_idempotent(tool)
        details = {**about, "repeatable": repeatable, "is_nested": place.invocation.outer is not None}
        if not (within := self._within()):  # Otherwise its answer is for the tool around it.
            details["sight"] = sight_of(place, tool.name)
        record, outcome = deeds.meet("call", tool.name, fingerprint(use.arguments), within, details)
        if outcome is None and deeds.has_untold(tool.name):
            outcome = await deeds.meet_untold(record, use.step, await self._arguments(tool, use))
        if outcome is None:
            with holding(_MAKING, (deeds, record)):
                outcome = await make()
        deeds.end(record, outcome.status == "returned")
        return outcome

    async def _send_in_thread(self, deeds: TaskDeeds, draft: Draft, step: str, send: _Work) -> Verdict:
        key = fingerprint(draft.model_dump(mode="json", exclude_defaults=True))
        record, earlier = deeds.meet("send", str(draft.recipient), key, self._within(), {"verb": draft.purpose.verb})
        try:
            if earlier := earlier or await deeds.meet_untold(record, step):
                verdict = Verdict(**earlier.value)
            else:
                with holding(_MAKING, (deeds, record)):
                    verdict = cast(Verdict, await send())
        except Denied:
            deeds.end(record, False)
            raise
        deeds.end(record, verdict.allowed)
        return verdict

    def _within(self) -> str:
        """The call in whose tool this code is, if any."""
        return making[1].id if isinstance(self, Direct) and (making := _MAKING.get()) else ""

    async def _arguments(self, tool: Tool, use: ToolUse) -> Any:
        """As the gate would record them. None if they do not fit, which the gate is left to say."""
        with suppress(Exception):  # A validator of the user's may raise anything.
            bound = await without_stalling(partial(tool.bind, use.arguments, self.settings), self.caller.agent)
            return Content.of(bound.arguments, "the arguments").value
        return None


class _InRun(_InTask, InRun):
    async def _send(self, draft: Draft, step: str) -> Verdict:
        now = self
        if draft.purpose is Purpose.HANDOFF:  # Each turn makes its own, on its way to what the earlier turns did.
            now = replace(self, visits=tuple(each for each in self.visits if not isinstance(each, EarlierTurns)))
        return await super(_InRun, now)._send(draft, step)

    async def _wait(self, wait: Wait, for_person: bool = False) -> Any:
        """A node's `timeout` leaves out a sleep and a wait for a reply too. They outlast the worker that keeps time."""
        return await super()._wait(wait, for_person=True)


class _Recording(Direct):
    """Writes the record that `_InTask` has prepared, once the gate has given its verdict."""

    async def _claim(self, tool: Tool, use: ToolUse, **options: Any) -> tuple[Claim, BoundCall | None]:
        """The record is there before the tool starts, so no ending of the run can lose it."""
        claim, bound = await super()._claim(tool, use, **options)
        if (making := _MAKING.get()) and claim.verdict.outcome != "pending":
            deeds, record = making
            call = claim.verdict.id if claim.verdict.allowed else None
            await deeds.keep(record, use.step, call=call, outcome=claim.outcome)
        return claim, bound

    async def _send(self, draft: Draft, step: str) -> Verdict:
        try:
            verdict = await super()._send(draft, step)
        except Denied as error:
            await self._record_send(Verdict(outcome="deny", denial=Denial.of(error)), step)
            raise
        await self._record_send(verdict, step)
        return verdict

    async def _record_send(self, verdict: Verdict, step: str) -> None:
        if (making := _MAKING.get()) and verdict.outcome != "pending":
            deeds, record = making
            outcome = Outcome(status="returned" if verdict.allowed else "denied", value=verdict.model_dump(mode="json"))
            await deeds.keep(record, verdict.id if verdict.allowed else step, outcome=outcome)


class _InTool(_InTask, _Recording):
    async def _send(self, draft: Draft, step: str) -> Verdict:
        """A run's own send comes through here too, and has met the records already."""
        return await (super()._send(draft, step) if self.cannot_wait else _Recording._send(self, draft, step))


def _about(arguments: str) -> dict[str, Any]:
    if not arguments.startswith(f'{{"{ABOUT}"'):
        return {"id": None, "kind": "plain"}
    about = json.loads(arguments)[ABOUT]
    return {"id": about["id"], "kind": about["kind"], "twin": about.get("twin")}
