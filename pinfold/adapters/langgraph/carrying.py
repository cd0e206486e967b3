"""The way to the gate in a turn of a thread. It records each call and send, and repeats none of an earlier turn.

One that waits for an approval has no record yet: a run's first record stands, and would hide that it went through.
For the same reason, one that a retry of the run makes anew is recorded under a name of its own.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from pinfold.adapters.langgraph.deeds import Record, TaskDeeds
from pinfold.adapters.langgraph.places import PLACE
from pinfold.adapters.langgraph.tool_nodes import sight_of
from pinfold.app.acting import ToolUse, holding
from pinfold.app.tools import BoundCall, Tool
from pinfold.model.calls import Claim, Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.deferring import without_stalling
from pinfold.model.envelope import Draft, Purpose
from pinfold.model.verdict import Verdict
from pinfold.swarm.direct import Direct
from pinfold.swarm.in_run import InRun

ABOUT = "$langgraph"
"""The only key of a LangChain tool's or an action's arguments, which are live objects and have no text."""
_MAKING: ContextVar[tuple[TaskDeeds, Record] | None] = ContextVar("pinfold_making", default=None)


def carrying(now: InRun) -> InRun:
    return replace(now, direct=_Carrying(**vars(now.direct)))


class _Carrying(Direct):
    async def run_tool(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]] | None = None) -> Outcome:
        making = None
        if (place := PLACE.get()) and place.deeds:
            repeatable = self.catalog is not None and self.catalog.is_idempotent(tool)
            record = place.deeds.meet("call", tool.name, fingerprint(use.arguments), use.step, repeatable)
            if record.outcome:
                return record.outcome
            details = {"repeatable": repeatable, **_about(use.arguments), "is_nested": place.visit.outer is not None}
            if not self.cannot_wait:  # Otherwise it is inside a tool, and its answer is for that tool.
                details["sight"] = sight_of(place, tool.name)
            making = place.deeds, record.model_copy(update={"details": details})
            if place.deeds.has_untold(tool.name):
                arguments = await self._arguments(tool, use)
                if outcome := await place.deeds.meet_untold(making[1], use.step, arguments):
                    return outcome
        with holding(_MAKING, making):
            return await super().run_tool(tool, use, body)

    async def _arguments(self, tool: Tool, use: ToolUse) -> Any:
        """As the gate would record them. None if they do not fit, which the gate is left to say."""
        with suppress(Exception):  # A validator of the user's may raise anything.
            bound = await without_stalling(partial(tool.bind, use.arguments, self.settings), self.caller.agent)
            return Content.of(bound.arguments, "the arguments").value
        return None

    async def _claim(self, tool: Tool, use: ToolUse, **options: Any) -> tuple[Claim, BoundCall | None]:
        """The record is there before the tool starts, so no ending of the run can lose it."""
        claim, bound = await super()._claim(tool, use, **options)
        if (making := _MAKING.get()) and claim.verdict.outcome != "pending":
            deeds, record = making
            call = claim.verdict.id if claim.verdict.allowed else None
            await deeds.keep(record, use.step, call=call, outcome=claim.outcome)
        return claim, bound

    async def _send(self, draft: Draft, step: str) -> Verdict:
        # A handoff has no effect but to let an agent act in this run.
        if draft.purpose is Purpose.HANDOFF or not ((place := PLACE.get()) and place.deeds):
            return await super()._send(draft, step)
        key = fingerprint(draft.model_dump(mode="json", exclude_defaults=True))
        record = place.deeds.meet("send", str(draft.recipient), key, step, repeatable=False)
        if earlier := record.outcome or await place.deeds.meet_untold(record, step):
            return Verdict(**earlier.value)
        verdict = await super()._send(draft, step)
        if verdict.outcome != "pending":
            outcome = Outcome(status="returned" if verdict.allowed else "denied", value=verdict.model_dump(mode="json"))
            await place.deeds.keep(record, verdict.id if verdict.allowed else step, outcome=outcome)
        return verdict


def _about(arguments: str) -> dict[str, Any]:
    if not arguments.startswith(f'{{"{ABOUT}"'):
        return {"id": None, "kind": "plain"}
    about = json.loads(arguments)[ABOUT]
    return {"id": about["id"], "kind": about["kind"], "twin": about.get("twin")}
