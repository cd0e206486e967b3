"""Guardrails as steps. Each judges a value once, and a replay gets its verdict from the journal.

Once a run is past a place where guardrails judge, it notes which did. A replay then meets those and no others, whatever
a deploy has added or removed. Until then every guardrail of the present code judges, so that none is skipped.
"""

import asyncio
import copy
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from itertools import starmap
from typing import Any, Literal, NamedTuple, cast

from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrail,
    OutputGuardrail,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputGuardrail,
)
from pydantic_core import to_jsonable_python

from pinfold.adapters.openai_agents.edits import edited
from pinfold.adapters.openai_agents.turns import WatchedSteps
from pinfold.app.acting import Steps, acting, holding
from pinfold.app.stepping import Stepping
from pinfold.app.threads import invoke
from pinfold.model.changes import Change, changes_between, with_changes
from pinfold.model.errors import Invalid, PinfoldError
from pinfold.model.raised import ascribe, steps_of
from pinfold.model.times import format_duration
from pinfold.model.values import Codec, is_json
from pinfold.swarm.live import WHILE_A_PERSON_DECIDES
from pinfold.swarm.resuming import Visit

Stage = Literal["input", "output", "tool input", "tool output"]
logger = logging.getLogger("pinfold")
_CODEC = Codec()
_LONGEST_PAUSE_SECONDS = 30


class Label(NamedTuple):
    """What the journal knows a guardrail by."""

    name: str
    owner: str
    position: int
    namesakes: int
    """With several, as lambdas are, a verdict does not tell whose it was once their number has changed."""


@dataclass(frozen=True)
class Guard:
    label: Label
    function: Callable[..., Any] | None
    """None for one that a deploy has removed."""
    now: Stepping
    agent: Agent[Any] | None = None


def guards_of(guardrails: Sequence[Any], owner: str, now: Stepping, agent: Agent[Any] | None = None) -> list[Guard]:
    names = Counter(each.get_name() for each in guardrails)
    return [
        Guard(Label(each.get_name(), owner, index, names[each.get_name()]), each.guardrail_function, now, agent)
        for index, each in enumerate(guardrails)
    ]


@dataclass
class Checkpoint:
    """One place in a run where guardrails judge a value."""

    now: Stepping
    name: str
    stage: Stage
    guards: list[Guard]
    is_past: bool
    tripped_step: str | None = None
    has_rejected: bool = False
    on_rejection: Callable[[], None] = lambda: None
    _judged: list[Any] = field(default_factory=list)
    """The value as JSON, before any of them has changed it."""

    @classmethod
    def at(cls, now: Stepping, place: str, stage: Stage, present: list[Guard], past: Any = None) -> "Checkpoint":
        """`past` stands in for the checkpoint's own note."""
        name = f"{place} {stage}"
        if past is not None or (past := now.noted(name)) is not None:
            return cls(now, name, stage, list(_as_noted(past, present, now)), True)
        # The code may have caught a trip and gone on, so the guardrail that tripped is met again even if it is gone.
        gone = [each for each in _as_noted(now.noted(f"{name} tripped") or (), present, now) if each.function is None]
        return cls(now, name, stage, [*gone, *present], False)

    @property
    def labels(self) -> list[list[Any]]:
        return [list(each.label) for each in self.guards]

    def passed(self) -> None:
        """Call this once the step that it guards has been taken."""
        if not self.is_past:
            self.now.note(self.name, self.labels)
            self.is_past = True

    def for_agent(self) -> list[Any]:
        """As the SDK's input or output guardrails."""

        async def check(guard: Guard, context: RunContextWrapper[Any], agent: Any, value: Any) -> Any:
            verdict = await self._verdict(guard, context.context, value, context, guard.agent or agent, value)
            return GuardrailFunctionOutput(_info(verdict), verdict["tripped"])

        # Left to run in parallel, an input guardrail can trip after a tool has already run.
        kind = partial(InputGuardrail, run_in_parallel=False) if self.stage == "input" else OutputGuardrail
        return [kind(partial(check, guard), guard.label.name) for guard in self.guards]

    async def judge_call(self, guard: Guard, data: Any) -> ToolGuardrailFunctionOutput:
        verdict = await self._verdict(guard, data.context.context, getattr(data, "output", None), data)
        if verdict["tripped"]:
            return ToolGuardrailFunctionOutput.raise_exception(_info(verdict))
        if "message" in verdict or (self.stage == "tool output" and guard is self.guards[-1]):
            self.passed()
        if "message" in verdict:
            self.has_rejected = True
            self.on_rejection()
            return ToolGuardrailFunctionOutput.reject_content(verdict["message"], _info(verdict))
        return ToolGuardrailFunctionOutput.allow(_info(verdict))

    async def _verdict(self, guard: Guard, context: Any, value: Any, *args: Any) -> dict[str, Any]:
        label, now, has_run = guard.label, guard.now.with_context(context), False
        if not self._judged:
            self._judged.append(_as_json(value))
        before, is_of_agent = self._judged[0], self.stage in ("input", "output")
        place = label.position if is_of_agent else [self.name, label.name, label.namesakes > 1 and label.position]
        root = now.steps.name("guardrail", label.owner, self.stage, place, before)
        what = f"the guardrail {label.name} of {label.owner}"

        async def judge() -> dict[str, Any]:
            nonlocal has_run
            if guard.function is None:
                return {"tripped": False}
            has_run, ask = True, partial(_inside, root, guard.function, *args)
            try:
                answer = await (_with_retries(what, ask) if is_of_agent else ask())
            except Exception as error:
                if not (isinstance(error, PinfoldError) or steps_of(error)):
                    ascribe(error, what)
                raise
            changes = changes_between(_by_key(before), _by_key(_as_json(value)))
            return _written(answer) | {"edit": [each.model_dump(mode="json") for each in changes]}

        intent = ("guardrail", label.name, root, *([label.namesakes] if label.namesakes > 1 else ()))
        steps, doing = WatchedSteps(now.steps), f"The guardrail {label.name} checks the {self.stage}"
        verdict: dict[str, Any] = await replace(now, steps=steps).step(doing, intent, judge)
        if verdict.get("edit") and not has_run:
            after = with_changes(copy.deepcopy(_by_key(before)), (Change(**each) for each in verdict["edit"]))
            edited(value, _as_json(value), list(after.values()) if isinstance(before, list) else after[""])
        if verdict["tripped"] and self.tripped_step is None:
            self.tripped_step = steps.last
            self.now.note(f"{self.name} tripped", [list(label)])
        return verdict


class CallChecks:
    """The checkpoints before and after one tool call."""

    def __init__(self, now: Stepping, place: str, inputs: list[Guard], outputs: list[Guard]) -> None:
        self.place = place
        # Most calls have no guardrails, and then one note says so for both.
        noted = now.noted(place) or {}
        self.before = Checkpoint.at(now, place, "tool input", inputs, noted.get("before"))
        self.after = Checkpoint.at(now, place, "tool output", outputs, noted.get("after"))
        self.has_set_off = asyncio.Event()
        """The call has been made, or never will be."""
        self.before.on_rejection = self.has_set_off.set
        self.twin: CallChecks | None = None
        """The call before it in the same answer, of the same tool with the same arguments."""

    def answered(self) -> None:
        after: dict[str, Any] = {} if self.after.guards else {"after": []}
        self.before.now.note(self.place, {"before": self.before.labels, **after})


def for_tool(stage: Stage, by_call: dict[str, Checkpoint]) -> list[Any]:
    """As the SDK's guardrails of a tool, for the calls of it in one answer. Each call meets only its own."""

    async def check(label: Label, data: Any) -> ToolGuardrailFunctionOutput:
        checkpoint = by_call[data.context.tool_call_id]
        guard = next((each for each in checkpoint.guards if each.label == label), None)
        return await checkpoint.judge_call(guard, data) if guard else ToolGuardrailFunctionOutput.allow()

    labels = sorted({guard.label for each in by_call.values() for guard in each.guards}, key=lambda each: each.position)
    kind = ToolInputGuardrail if stage == "tool input" else ToolOutputGuardrail
    return [kind(partial(check, label), label.name) for label in labels]


def _as_noted(labels: Iterable[Any], present: list[Guard], now: Stepping) -> Iterable[Guard]:
    for label in starmap(Label, labels):
        same = (
            each for each in present if each.label == label or (label.namesakes == 1 and each.label[:2] == label[:2])
        )
        yield replace(next(same, Guard(label, None, now)), label=label)


async def _inside(root: str, function: Callable[..., Any], *args: Any) -> Any:
    with replace(acting().with_caller(stream=False, idempotency_key=root), steps=Steps(root)).entered():
        return await invoke(function, *args)


async def _with_retries(what: str, ask: Callable[[], Awaitable[Any]]) -> Any:
    """A guardrail often calls a service, whose faults may pass. The steps that it takes have had their own tries."""
    now, visit, attempts = cast(Stepping, acting()), Visit(), 0
    while True:
        attempts += 1
        try:
            with now.again(visit) as scope, scope.entered():
                return await _in_time(ask, now.settings.model_timeout)
        except Exception as error:
            if isinstance(error, PinfoldError) or steps_of(error) or attempts >= now.settings.model_attempts:
                raise
            if attempts == 1:
                logger.warning("An error in %s", what, exc_info=error)
        await asyncio.sleep(min(2 ** (attempts - 1), _LONGEST_PAUSE_SECONDS))


async def _in_time(ask: Callable[[], Awaitable[Any]], span: timedelta) -> Any:
    """The time for which a person decides is left out."""
    limit, loop, people = asyncio.timeout(span.total_seconds()), asyncio.get_running_loop(), 0

    @contextmanager
    def paused() -> Iterator[None]:
        nonlocal people
        people += 1
        with suppress(RuntimeError):  # It has just expired.
            limit.reschedule(None)
        try:
            yield
        finally:
            people -= 1
            with suppress(RuntimeError):
                limit.reschedule(None if people else loop.time() + span.total_seconds())

    try:
        with holding(WHILE_A_PERSON_DECIDES, paused):
            async with limit:
                return await ask()
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"no verdict came within {format_duration(span)}") from None
        raise


def _written(answer: Any) -> dict[str, Any]:
    verdict = {"info": _as_json(answer.output_info)}
    if not is_json(answer.output_info):
        with suppress(Invalid):
            verdict["typed_info"] = _CODEC.written(answer.output_info, "the guardrail's info")
    if not isinstance(answer, ToolGuardrailFunctionOutput):
        return verdict | {"tripped": bool(answer.tripwire_triggered)}
    if answer.behavior["type"] == "reject_content":
        verdict["message"] = _as_json(answer.behavior["message"])
    return verdict | {"tripped": answer.behavior["type"] == "raise_exception"}


def _info(verdict: dict[str, Any]) -> Any:
    """With its types, where those can be kept and this worker's code still has them."""
    if "typed_info" in verdict:
        with suppress(Invalid):
            return _CODEC.read(verdict["typed_info"])
    return verdict.get("info")


def _as_json(value: Any) -> Any:
    return to_jsonable_python(value, by_alias=True, fallback=str)


def _by_key(value: Any) -> dict[str, Any]:
    """So that an edit to one message does not put the whole conversation in the journal."""
    return {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else {"": value}
