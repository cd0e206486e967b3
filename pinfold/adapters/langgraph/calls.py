"""One gated call of a tool or an action, which ends as it would have without the gate."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph._internal._constants import CONF, CONFIG_KEY_CHECKPOINT_NS
from langgraph.errors import ParentCommand

from pinfold.adapters.langgraph.context import with_present_fields
from pinfold.adapters.langgraph.endings import (
    BAD_ANSWER,
    COMMAND,
    INTERRUPT,
    answered,
    ending_of,
    kind_of,
    with_answers,
)
from pinfold.adapters.langgraph.pauses import raise_if_asking
from pinfold.adapters.langgraph.places import PLACE, Place, named, renewals
from pinfold.adapters.langgraph.steps import ABOUT
from pinfold.adapters.langgraph.tool_nodes import call_ids, calls_at, tool_node_at, twin_among_tasks
from pinfold.adapters.langgraph.tries import TOOL_TRY, ToolTry
from pinfold.adapters.langgraph.values import digest, read
from pinfold.app.acting import Steps, acting, holding
from pinfold.app.stepping import Stepping
from pinfold.app.tools import BadArguments, BoundCall, Tool, as_received
from pinfold.model.calls import Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import ToolFailed
from pinfold.model.raised import Raised
from pinfold.swarm.direct import Direct


@dataclass(frozen=True)
class Prepared:
    arguments: dict[str, Any]
    """The very objects that `run` passes on."""
    run: Callable[[RunnableConfig], Awaitable[Any]]
    """Gives the result as JSON."""

    def bound(self, invoke: Callable[[], Awaitable[Any]]) -> BoundCall:
        judged = as_received(self.arguments)
        try:
            json.dumps(judged, allow_nan=False, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise BadArguments("a text in the arguments is not valid Unicode") from None
        except ValueError:  # Validation reads the text "inf" as a number.
            raise BadArguments("a number in the arguments is not finite") from None
        return BoundCall(judged, invoke)


class NoResult(ToolFailed):
    """The tool did not raise, or what it raised is lost. The text is all that there is to tell."""


class Call:
    def __init__(self, tool: Tool, prepare: Callable[[dict[str, Any]], Prepared], config: RunnableConfig) -> None:
        """`prepare` takes the arguments that an approver was shown, if the call is to have their defaults."""
        self._tool = tool
        self._prepare = prepare
        self._config = config
        self._place = PLACE.get()
        self._error: Exception | None = None
        self._first_step: str | None = None
        """A tool that asked is called anew, and its own calls and sends then keep the names that they had."""
        self._own_steps: dict[str, str | None] = {}

    async def make(
        self,
        now: Stepping,
        given: Any,
        position: str | None = None,
        call_id: str | None = None,
        is_flagged: bool = False,
    ) -> Any:
        """Raises `Denied`, or what the tool raised. The call is named by its `position`, or else by `given`."""
        intent = digest(given) if position is None else position
        name = now.steps.name(now.caller.agent, "tool", self._tool.name, intent)
        scope = named(now, name, renewals(name))
        # The tool validates the live arguments, which may hold objects. This text only tells which call it is.
        kind = "tool" if isinstance(self._tool.source, BaseTool) else "action"
        about: dict[str, Any] = {"id": call_id, "kind": kind, "intent": intent}
        asker = fingerprint(self._tool.name, intent)
        if (place := self._place) and place.pauses:
            earlier = place.calls_met[asker]
            place.calls_met[asker] += 1
            asker = fingerprint(asker, earlier) if earlier else asker  # An answer is for one call.
            about |= _among_twins(place, self._tool.name, call_id, given, earlier)
        text = json.dumps({ABOUT: about})
        if place and position is not None:
            place.given[text] = digest(given)

        async def attempt(config: RunnableConfig) -> Any:
            tool = replace(self._tool, validate=partial(self._bind, config))
            outcome = await scope.call(tool, text, intent=name, needs_approval=is_flagged)
            self._first_step = self._first_step or getattr(outcome, "step", None)
            if outcome.status == "failed":
                raise outcome.raised_as(await self._failure(scope, name, call_id, fingerprint(text), outcome))
            if kind_of(ending := outcome.result()) in (INTERRUPT, BAD_ANSWER):
                self._own_steps = ending.get("steps", {})
            return ending

        if place and place.pauses:
            place.calls_under_way.append(name)
            try:
                ending = await attempt(place.pauses.for_call(self._config, asker, _number(place, position, asker)))
            finally:
                place.calls_under_way.remove(name)
            raise_if_asking(ending, asker)
        else:
            ending = await answered(scope, lambda answers: attempt(with_answers(self._config, answers)))
        if kind_of(ending) == COMMAND:
            raise ParentCommand(replace(read(ending["value"]), graph=self._config[CONF][CONFIG_KEY_CHECKPOINT_NS]))
        return read(ending)

    def _bind(self, config: RunnableConfig, text: str) -> BoundCall:
        prepared = self._prepare({name: value for name, value in json.loads(text).items() if name != ABOUT})
        return prepared.bound(partial(self._run, prepared, config, self._place))

    async def _run(self, prepared: Prepared, config: RunnableConfig, place: Place | None) -> Any:
        config = with_present_fields(config)
        now = replace(acting(), steps=Steps(self._first_step)) if self._first_step else acting()
        in_thread = bool(place and place.pauses)
        # A thread has its own records. A tool that has a journal may be repeated, and skips its finished steps.
        tool_try = None if in_thread or cast(Direct, now).journal else ToolTry(self._own_steps)
        with (
            now.entered(),
            holding(PLACE, place),
            holding(TOOL_TRY, tool_try),
            holding(var_child_runnable_config, config),
        ):
            try:
                ending = await ending_of(prepared.run(config), in_thread)
            except Exception as error:
                self._error = error
                raise
        has_asked = kind_of(ending) in (INTERRUPT, BAD_ANSWER)
        return ending | {"steps": tool_try.steps} if has_asked and tool_try and tool_try.steps else ending

    async def _failure(self, scope: Stepping, name: str, call_id: str | None, key: str, outcome: Outcome) -> Exception:
        """The gate keeps only an error's text, and handlers go by its class."""
        seen = self._error and Raised.of(self._error).model_dump(mode="json")
        if deeds := self._place and self._place.deeds:
            if seen:
                await deeds.keep_error(self._tool.name, key, seen)
            seen = seen or deeds.error_of(self._tool.name, key)
        if not (first := await scope.remember(scope.steps.name("error", outcome.value), seen)):
            return NoResult(outcome.value)
        if place := self._place:
            place.tries.fail(name, call_id if tool_node_at(place) else None)
        return self._error or Raised(**first).error()


def _among_twins(place: Place, tool: str, call_id: str | None, given: Any, earlier: int) -> dict[str, Any]:
    """What tells a tool node's call from others with the same id. `earlier` counts those just like it."""
    twins = [call for call in calls_at(place) if call["id"] == call_id]
    if len(twins) == 1 and (twin := twin_among_tasks(place)) is not None:
        return {"twin": twin}
    if len(twins) > 1:
        alike = [at for at, call in enumerate(twins) if (call["name"], call["args"]) == (tool, given)]
        # Middleware may have changed the arguments, or be trying the call again.
        return {"twin": alike[earlier] if earlier < len(alike) else f"unknown {earlier}"}
    return {}


def _number(place: Place, position: str | None, asker: str) -> int:
    """The same in every turn. It is 0 for an action and a tool node's first call, as it is to LangGraph itself."""
    if position is None:
        return int(asker[:8], 16)
    return ids.index(position) if position in (ids := call_ids(place)) else 0
