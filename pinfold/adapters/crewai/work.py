"""One task in progress, and the way from CrewAI's threads to the run's steps."""

from collections import defaultdict
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar, cast

from pinfold.app.acting import acting, holding
from pinfold.app.stepping import Stepping
from pinfold.app.threads import blocking
from pinfold.model.calls import Outcome
from pinfold.model.errors import RunFailed

T = TypeVar("T")


class Abandoned(BaseException):
    """Carries an error out of the crew. CrewAI would swallow an `Exception`, or begin the task again."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass(frozen=True)
class Seat:
    name: str
    passport: str | None
    """None for an agent that has none of its own."""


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
    calls: Calls = field(default_factory=Calls)

    def begin_attempt(self) -> None:
        self.calls.begin_attempt()
        if self.voice:
            self.voice.withdraw()


_WORK: ContextVar[Work] = ContextVar("pinfold_crew_work")


@contextmanager
def kicked_off(agent: Stepping, guarded: bool = False) -> Iterator[None]:
    """Around all that CrewAI does for one request. An error that it was abandoned with leaves here as itself."""
    passport = agent.caller.agent
    kickoff = Kickoff(passport, [Seat(passport, passport)], heard=_WORK.get(None) is None)
    try:
        with working(Work(kickoff, passport, Voice(guarded) if kickoff.heard else None), agent):
            yield
    except Abandoned as abandoned:
        raise abandoned.error from None
    except SystemExit as exit:  # CrewAI's answer to a full context window, which would stop the worker.
        raise RunFailed(str(exit)) from None
    finally:
        kickoff.failure = kickoff.failure or RunFailed("the crew has ended")


@contextmanager
def working(work: Work, agent: Stepping) -> Iterator[None]:
    with holding(_WORK, work), agent.entered():
        yield


def current_work() -> Work:
    return _WORK.get()


def now() -> Stepping:
    return cast(Stepping, acting())


def settle(step: Coroutine[Any, Any, T]) -> T:
    """Waits for a step. If it fails, so does the crew."""
    kickoff = current_work().kickoff
    if kickoff.failure:
        step.close()
        kickoff.abandon(kickoff.failure)
    try:
        return blocking(step)
    except Exception as error:
        kickoff.abandon(error)


async def handed(giver: Stepping, source: str, target: Seat, arguments: str) -> Stepping:
    """Raises `Denied`. An agent without a passport goes on under the giver's."""
    return await giver.hand_off(source, target.name, target.passport or giver.caller.agent, arguments, "crewai_handoff")
