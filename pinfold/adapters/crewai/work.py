"""One task in progress, and the way from CrewAI's threads to the run's steps."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeVar, cast

from crewai.tools.tool_failure import ToolExecutionFailedError, ToolFailure

from pinfold.app.acting import acting, acting_or_none, holding
from pinfold.app.stepping import Stepping
from pinfold.app.threads import blocking, invoke
from pinfold.model.calls import Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import RunFailed
from pinfold.model.raised import blame

T = TypeVar("T")
ASKING = ContextVar("pinfold_crew_asking", default=False)
"""Inside a governed call, where a model that wraps another may call that one."""


class Abandoned(BaseException):
    """Carries an error out of the crew. CrewAI would swallow an `Exception`, or begin the task again."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass(frozen=True)
class Seat:
    name: str
    passport: str | None
    """None for an agent that has none of its own."""
    first_name: str
    """By which the run first knew it. A deploy may have reworded its role since."""

    @classmethod
    def of_passport(cls, passport: str) -> "Seat":
        return cls(passport, passport, passport)


@dataclass(eq=False)
class Kickoff:
    passport: str
    """The crew's own."""
    holders: list[Seat]
    """Who had the work last, and so hands it on."""
    in_background: list[Seat] = field(default_factory=list)
    """Who has been given an async task since."""
    failure: Exception | None = None
    heard: bool = True
    """False for one that another crew's callback or guardrail has started."""
    failed_calls: list[tuple[ToolFailure, Exception]] = field(default_factory=list)
    """As CrewAI was told of each, and its own error."""
    too_long: str | None = None
    """The latest step whose model found the conversation too long."""

    def abandon(self, error: Exception) -> NoReturn:
        """Tasks on other threads stop at their next step."""
        self.failure = self.failure or error
        raise Abandoned(self.failure)


class Calls:
    """A task's calls of tools that are not idempotent. A new attempt at the task knows nothing of them."""

    def __init__(self) -> None:
        self.made: list[tuple[str, Outcome]] = []
        self._earlier: dict[str, list[Outcome]] = {}

    def begin_attempt(self) -> None:
        self._earlier = defaultdict(list)
        for call, outcome in self.made:
            self._earlier[call].append(outcome)

    def repeated(self, call: str) -> Outcome | None:
        """What the same call came to in an earlier attempt. Each answers one repeat."""
        try:
            return self._earlier[call].pop(0)
        except LookupError:
            return None


class Conversation:
    """Names an agent's turns by all that it has said and been told, but for instructions.

    CrewAI's messages would not do. It writes the role, the task's prompt and the list of tools into them, also into
    tools' results and summaries, and a deploy may change any of those.
    """

    def __init__(self, opening: str) -> None:
        self.last_turn: str | None = None
        self.is_opening = True
        """The agent's loop is about to start, or to start again."""
        self._so_far = opening
        self._told: list[str] = []

    @property
    def next_turn(self) -> str:
        """The id of that model call's step. Calls that were made at once may have ended in any order."""
        return fingerprint(self._so_far, sorted(self._told))

    def tell(self, *news: Any) -> None:
        self._told.append(fingerprint(*news))

    def reopen(self, *news: Any) -> None:
        if news:
            self.tell(*news)
        self.is_opening = True

    def answer(self, step: str, reply: Any) -> None:
        self.is_opening = False
        self.last_turn, self._so_far, self._told = step, fingerprint(self.next_turn, reply), []


@dataclass
class Voice:
    """The model calls of one task, as a client that follows the run sees them."""

    guarded: bool
    """A guardrail or a person is yet to judge what they lead to."""
    _latest: str | None = None
    _withdrawn: bool = False

    def next_call(self) -> str:
        if not (self._latest and self._withdrawn):
            self._latest = now().steps.name("answer")
        self._withdrawn = False
        return self._latest

    def withdraw(self) -> None:
        """The next call is another attempt at the latest."""
        self._withdrawn = True


@dataclass(frozen=True)
class Work:
    kickoff: Kickoff
    speaker: str
    voice: Voice | None
    """None if the text is not for the run's client."""
    conversation: Conversation
    calls: Calls = field(default_factory=Calls)

    def begin_attempt(self, *given: Any) -> None:
        self.calls.begin_attempt()
        self.conversation.reopen(*given)
        if self.voice:
            self.voice.withdraw()


_WORK: ContextVar[Work] = ContextVar("pinfold_crew_work")
_CHECKS: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("pinfold_crew_checks", default=())


@contextmanager
def kicked_off(agent: Stepping, guarded: bool = False) -> Iterator[None]:
    """Around all that CrewAI does for one request. An error that it was abandoned with leaves here as itself."""
    passport = agent.caller.agent
    kickoff = Kickoff(passport, [Seat.of_passport(passport)], heard=_WORK.get(None) is None)
    voice = Voice(guarded) if kickoff.heard else None
    try:
        with working(Work(kickoff, passport, voice, Conversation(agent.steps.name("conversation"))), agent):
            yield
    except Abandoned as abandoned:
        _raise_as_it_was(abandoned.error)
    except ToolExecutionFailedError as stop:  # By `tool_failure_policy`. The call's own error names its step.
        raise stop from next((error for told, error in kickoff.failed_calls if told is stop.record.failure), None)
    except SystemExit as exit:  # CrewAI's answer to a full context window, which would stop the worker.
        raise blame(RunFailed(str(exit)), kickoff.too_long) from exit
    finally:
        kickoff.failure = kickoff.failure or RunFailed("the crew has ended")


def _raise_as_it_was(error: Exception) -> NoReturn:
    """Its chain says which step failed, and whether a call may have taken effect."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context


@contextmanager
def working(work: Work, agent: Stepping) -> Iterator[None]:
    with holding(_WORK, work), agent.entered():
        yield


def current_work() -> Work:
    return _WORK.get()


def is_at_work() -> bool:
    return _WORK.get(None) is not None and isinstance(acting_or_none(), Stepping)


@contextmanager
def conversing(opening: str) -> Iterator[Conversation]:
    """For an agent that CrewAI makes itself, in the middle of another's work."""
    with holding(_WORK, work := replace(current_work(), conversation=Conversation(opening))):
        yield work.conversation


def now() -> Stepping:
    return cast(Stepping, acting())


def settle(step: Coroutine[Any, Any, T]) -> T:
    """Waits for a step. If it fails, so does the crew."""
    kickoff = current_work().kickoff
    try:
        if kickoff.failure:
            kickoff.abandon(kickoff.failure)
        for check in _CHECKS.get():
            check()
    except BaseException:
        step.close()
        raise
    try:
        return blocking(step)
    except Exception as error:
        kickoff.abandon(error)


def before_each_step(check: Callable[[], None]) -> AbstractContextManager[None]:
    """A thread cannot be stopped, but `check` can raise before it takes another step."""
    return holding(_CHECKS, (*_CHECKS.get(), check))


def keep_context(*point: str) -> None:
    """After one of the user's functions that runs again when the run resumes."""
    if now().caller.context is not None:
        blocking(now().keep_context(*point))


async def on_thread(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Awaits a crew, which stops at its next step if it is no longer awaited."""
    is_cancelled = False

    def check() -> None:
        if is_cancelled:
            raise asyncio.CancelledError

    try:
        with before_each_step(check):
            return await invoke(function, *args, **kwargs)
    except asyncio.CancelledError:
        is_cancelled = True
        raise


async def handed(giver: Stepping, source: str, target: Seat, arguments: str, about: str = "") -> Stepping:
    """Raises `Denied`. An agent without a passport goes on under the giver's.

    A handoff is an effect, so it keeps the words that it was first made with. `about` tells it from the giver's others.
    """
    passport = target.passport or giver.caller.agent
    point = giver.steps.name("handoff", giver.caller.agent, passport, about)
    source, name, arguments = giver.note(point, [source, target.name, arguments])
    return await giver.hand_off(source, name, passport, arguments, "crewai_handoff")
