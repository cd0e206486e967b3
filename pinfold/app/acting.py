"""The agent that the running code acts as. A run's own code has one kind, and tools and programs another."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import count
from typing import Any, Self, TypeVar

from pinfold.app.adapter import adapter_for
from pinfold.app.catalog import Catalog
from pinfold.app.contexts import Contexts
from pinfold.app.tools import Tool
from pinfold.model.base import Frozen
from pinfold.model.calls import Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.changes import Changes, as_they_stand, changes_between
from pinfold.model.envelope import Draft, Message, Purpose, Recipient
from pinfold.model.errors import Invalid
from pinfold.model.events import Streaming
from pinfold.model.settings import Settings
from pinfold.model.verdict import Verdict

T = TypeVar("T")
HANDOFF_SCHEMA = "type.yutha.dev/v1/HandoffAudit"
_PLAIN_CONTEXTS = Contexts({}, ())
_ACTING: ContextVar[Callable[[], "Acting"]] = ContextVar("pinfold_acting")


class Caller(Frozen):
    """Who is acting, and in which run."""

    agent: str
    run: str | None = None
    context: Any = None
    session: str | None = None
    on_behalf_of: str | None = None
    message: Message | None = None
    """The envelope that started the run, if one did."""
    idempotency_key: str | None = None
    """Inside a tool: the same for every attempt at this call."""
    stream: Streaming = False
    is_written: bool = False
    """Whether the run's input is in the notation of format 1."""
    is_typed: bool = False
    """Whether the run's input comes with its types, in the form that `typed_values.given` reads."""
    last: Any = None
    """What the session's previous turn left, if this one is to continue with its last agent."""
    context_class: str | None = None
    """Only in a run's opening, where the context is JSON."""


class Steps:
    """Names steps by what they do, so that a retry, replay or reset gives each step its old name.

    Only steps with the very same intent are numbered.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._taken: Counter[str] = Counter()
        """For each intent, the number up to which all are taken."""
        self._ahead: set[tuple[str, int]] = set()
        self.last_number = 0

    def name(self, *intent: Any) -> str:
        return self.number(self.key(*intent))

    def key(self, *intent: Any) -> str:
        return fingerprint(self._root, *intent)

    def number(self, key: str, wanted: int | None = None, may_take: Callable[[str], bool] = lambda _: True) -> str:
        """The name with the `wanted` number if that is free, or else with the lowest free one that it `may_take`."""

        def is_free(number: int) -> bool:
            return number > self._taken[key] and (key, number) not in self._ahead

        if not (wanted and is_free(wanted)):
            free = filter(is_free, count(self._taken[key] + 1))
            wanted = next(number for number in free if may_take(fingerprint(key, number)))
        self._ahead.add((key, wanted))
        while (following := (key, self._taken[key] + 1)) in self._ahead:
            self._ahead.remove(following)
            self._taken[key] += 1
        self.last_number = wanted
        return fingerprint(key, wanted)

    def name_task(self, parent: str, function: str) -> str:
        return self.name_aside("task of", parent, function)

    def name_aside(self, *intent: Any) -> str:
        """For what is no step."""
        self._taken[key := self.key(*intent)] += 1
        return fingerprint(key, self._taken[key])


class ToolUse(Frozen):
    """One tool call, as a step."""

    tool: str
    arguments: str
    """JSON text, as the model wrote it."""
    capability: str | None = None
    automatic: bool = False
    needs_approval: bool = False
    caller: Caller
    step: str


@dataclass(frozen=True)
class Acting(ABC):
    caller: Caller
    steps: Steps
    settings: Settings
    catalog: Catalog | None
    """The app, in a run. Outside one, a tool is known by its record in the store alone."""
    chosen: str | None
    """The capability that `capability_required` has picked."""

    @property
    def automatic(self) -> bool:
        """Outside a run, nothing is presented unless the caller has named something."""
        return self.caller.run is not None or self.chosen is not None

    def as_agent(self, name: str) -> Self:
        """The same run, under another passport. The gate accepts that only after a handoff."""
        return replace(self.with_caller(agent=name), chosen=None)

    def within(self, *intent: Any) -> Self:
        """With step names of its own, for one of several things that run at once."""
        return replace(self, steps=Steps(self.steps.name("within", *intent)))

    def name_step(self, *intent: Any) -> str:
        return self.steps.name(*intent)

    def with_caller(self, **changes: Any) -> Self:
        return replace(self, caller=self.caller.model_copy(update=changes))

    def with_context(self, context: Any) -> Self:
        """For tools and guardrails of a nested run, which may have been given a context of its own."""
        if context is self.caller.context:
            return self
        inside = self.with_caller(context=context)
        if self._contexts.name_of(context) is None and inside.snapshot() != context:
            raise Invalid("the context of a nested run must be plain JSON, or of the class of the app's context")
        return inside

    def unpacked(self) -> Self:
        """With the context as an object again."""
        context = self._contexts.read(self.caller.context_class, self.caller.context, self.resource)
        return self.with_caller(context=context, context_class=None)

    def snapshot(self) -> Any:
        """The context as JSON. Raises `Invalid`."""
        while True:
            try:
                return self._contexts.written(self.caller.context, self.settings)
            except RuntimeError as error:  # A tool on a thread is changing it.
                if "during iteration" not in str(error):
                    raise

    def check_context(self, snapshot: Any) -> None:
        """Raises `Invalid` if the context could not be read back from this."""
        self._contexts.read(self._contexts.name_of(self.caller.context), snapshot, self.resource)

    def changes_since(self, snapshot: Any) -> Changes:
        """They set each path as it now stands. Raises `Invalid` if the context could not be read back."""
        if changes := tuple(changes_between(snapshot, now := self.snapshot())):
            self.check_context(now)
        return as_they_stand(changes, now)

    def adopt(self, changes: Changes) -> None:
        if changes:
            self._contexts.change(self.caller.context, changes, self.resource, self.settings)

    def resource(self, name: str) -> Any:
        if self.catalog is None:
            raise Invalid(f"there is no resource {name!r} outside a worker", "Call the tool from an agent's run.")
        return self.catalog.resources.get(name)

    @property
    def _contexts(self) -> Contexts:
        return self.catalog.contexts if self.catalog else _PLAIN_CONTEXTS

    def entered(self) -> AbstractContextManager[None]:
        return following(lambda: self)

    def tool(self, source: object) -> Tool:
        return self.catalog.tool(source) if self.catalog else adapter_for(source).tool_of(source)

    async def send(self, draft: Draft) -> Verdict:
        """Raises `Denied`."""
        if draft.capability is None:
            draft = draft.model_copy(update={"capability": self.chosen, "automatic": self.automatic})
        step = self.name_step(self.caller.agent, "send", draft.model_dump(mode="json", exclude_defaults=True))
        return (await self._send(draft, step)).or_raise()

    async def hand_off(
        self, source: str, target: str, passport: str, arguments: str, tag: str, *, unchosen: bool = False
    ) -> Self:
        """`source` and `target` are the framework's names, and `passport` is whose the target acts under.

        Raises `Denied`, which is no offence for an `unchosen` one: that no model asked for.
        """
        await self.send(
            Draft.checked(
                "the handoff",
                recipient=Recipient.for_agent(passport),
                purpose=Purpose.HANDOFF,
                unchosen=unchosen or None,
                payload={"from": source, "to": target, "arguments": arguments},
                payload_schema_id=HANDOFF_SCHEMA,
                tags=(tag, f"handoff_from:{source}", f"handoff_to:{target}"),
            )
        )
        return self if passport == self.caller.agent else self.as_agent(passport)

    async def call(
        self,
        tool: Tool,
        arguments: str,
        body: Callable[[], Awaitable[Any]] | None = None,
        intent: Any = None,
        *,
        needs_approval: bool = False,
    ) -> Outcome:
        """With a `body`, such as a sub-agent's run, that runs here in the tool's place once the gate allows it.

        An `intent` names the call in place of its arguments, where those could differ when it is made again.
        """
        capability = tool.capability or self.chosen
        use = ToolUse(
            tool=tool.name,
            arguments=arguments.encode(errors="backslashreplace").decode(),
            capability=capability,
            automatic=self.automatic or capability is not None,
            needs_approval=needs_approval,
            caller=self.caller,
            step=self.name_step(self.caller.agent, "call", tool.name, meaning(arguments) if intent is None else intent),
        )
        return await self._call(tool, use, body)

    async def attest(self, payload: Any, tag: str) -> Verdict:
        """Takes plain JSON. Raises `Denied`."""
        step = self.steps.name(self.caller.agent, "attest", tag, json.dumps(payload))
        return (await self._attest(payload, tag, step)).or_raise()

    async def trip(self, guardrail: str, stage: str) -> None:
        await self._trip(guardrail, stage, self.steps.name(self.caller.agent, "trip", guardrail, stage))

    @abstractmethod
    async def reply_to(self, question: str, timeout: timedelta) -> Message:
        """Raises `NoReply`."""

    @abstractmethod
    async def _send(self, draft: Draft, step: str) -> Verdict: ...

    @abstractmethod
    async def _call(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]] | None) -> Outcome: ...

    @abstractmethod
    async def _attest(self, payload: Any, tag: str, step: str) -> Verdict: ...

    @abstractmethod
    async def _trip(self, guardrail: str, stage: str, step: str) -> None: ...


def following(whose_turn: Callable[[], Acting]) -> AbstractContextManager[None]:
    """Asks anew each time, since a framework runs callbacks in tasks that a handoff cannot reach."""
    return holding(_ACTING, whose_turn)


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        with suppress(ValueError):  # The garbage collector closes a dropped coroutine from another context.
            variable.reset(token)


def acting_or_none() -> Acting | None:
    whose_turn = _ACTING.get(None)
    return whose_turn() if whose_turn else None


def acting() -> Acting:
    if found := acting_or_none():
        return found
    raise Invalid(
        "no agent is acting here",
        "Call this from an agent or its tool. Outside a run, use `swarm.agent(NAME).send(...)` or `.call(...)`.",
    )


def meaning(arguments: str) -> Any:
    """Arguments without their spacing and key order, which a model may change from one try to the next."""
    try:
        return fingerprint(json.loads(arguments))
    except (ValueError, RecursionError):
        return arguments
