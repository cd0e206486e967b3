"""The turns of one `Runner.run`: what each offered the model, and what the user's callbacks decided in it.

A callback such as `is_enabled` may answer differently on a replay. Its first answer is noted wherever the run has acted
on it.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

from agents import ModelResponse, RunContextWrapper
from openai.types.responses import ResponseFunctionToolCall

from pinfold.adapters.openai_agents.callbacks import OwnContext
from pinfold.app.acting import Steps
from pinfold.app.stepping import Stepping
from pinfold.app.threads import invoke

Offerable = tuple[str, int]
"""The name of a tool or a handoff, and how many of the agent's have that name before it."""


def offerables(names: Iterable[str]) -> list[Offerable]:
    seen: Counter[str] = Counter()
    found = []
    for name in names:
        found.append((name, seen[name]))
        seen[name] += 1
    return found


class WatchedSteps(Steps):
    """Tells the id of the step that was named last, which the engine gives only with an error."""

    def __init__(self, steps: Steps) -> None:
        self.last = ""
        self._steps = steps

    def name(self, *intent: Any) -> str:
        self.last = self._steps.name(*intent)
        return self.last


class Turns:
    def __init__(self, start: Stepping, conversation: str, context: Any) -> None:
        """`conversation` is the digest of the first agent and its input."""
        self.acting = start
        """Whose turn it is."""
        self.name = start.name_step("agent run", conversation)
        """Unique in the run, and the same on a replay: of the model's latest answer, or else of the start."""
        self.number = start.steps.last_number
        """Among the runs that begin alike, as in a best of three."""
        self.answer_step: str | None = None
        self.call_ids: set[str] = set()
        """Also of the calls that a handoff's filter has hidden."""
        self._own_context = OwnContext.of(start, context)
        self._offered: dict[Offerable, bool] = {}
        self._only_on_record: set[str] = set()
        self._first_offers: dict[Offerable, bool] = {}

    async def call(self, what: str, callback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a user's function, and journals what it changed in the context."""
        # The callbacks of parallel tool calls can overtake each other.
        call_id = getattr(args[0], "tool_call_id", None) if args else None
        now, turn = self.acting, self.name
        with now.own_code():
            with self._own_context.kept(turn, what, call_id) if self._own_context else nullcontext():
                result = await invoke(callback, *args, **kwargs)
            await now.keep_context(turn, what, call_id)
        return result

    async def offers(self, what: Offerable, is_enabled: Any, context: RunContextWrapper[Any], agent: Any) -> bool:
        """Whether the SDK is to know a tool or a handoff in this turn.

        One that a recorded answer calls is known, or unknown, as it was then.
        """
        first = self._first_offers.get(what)
        try:
            is_on = is_enabled and (is_enabled is True or await self.call(f"offer {what}", is_enabled, context, agent))
        except Exception:
            if first is None:
                raise
            is_on = False
        if first and not is_on:
            self._only_on_record.add(what[0])
        self._offered[what] = bool(is_on) if first is None else first
        return self._offered[what]

    def is_enabled_now(self, name: str) -> bool:
        """For a new model call, which may come where a recorded one did."""
        return name not in self._only_on_record

    def begin(self) -> None:
        """Before a turn's tools and handoffs are offered."""
        if self._own_context:
            self._own_context.begin_turn(self.name)
        self._offered, self._only_on_record = {}, set()
        self._first_offers = {(name, n): was for name, n, was in self.acting.noted(f"{self.name} offered") or ()}

    def answered(self, step: str, response: ModelResponse) -> list[ResponseFunctionToolCall]:
        """Returns the calls that the answer makes."""
        calls = [item for item in response.output if isinstance(item, ResponseFunctionToolCall)]
        if called := {call.name for call in calls}:
            offered = {(name, 0): False for name in called} | self._offered
            self.acting.note(
                f"{self.name} offered", [[*what, was] for what, was in offered.items() if what[0] in called]
            )
        self.call_ids.update(call.call_id for call in calls)
        self.name = self.answer_step = step
        return calls

    async def says_yes(self, question: str, callback: Callable[..., Any], *args: Any) -> bool:
        """Asks a callback about one tool call. A yes stands, since the call has then been made or put to a person."""
        try:
            if await self.call(question, callback, *args):
                self.acting.note(question, True)
                return True
        except Exception:
            if self.acting.noted(question) is None:
                raise
        return self.acting.noted(question) is not None
