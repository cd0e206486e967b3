"""What an agent's code takes steps with, and the one path that every framework's model calls take."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn, Self, cast

from pinfold.app.acting import Acting, Steps, acting, acting_or_none
from pinfold.app.model_attempts import Attempt, Briefing, attempting
from pinfold.app.model_retries import LONGEST_RETRY_AFTER_SECONDS, Rejection
from pinfold.app.provider_tools import Offered
from pinfold.model.errors import Denied, Invalid, PinfoldError, message_of
from pinfold.model.outcomes import note_doubt
from pinfold.model.raised import ascribe
from pinfold.model.times import format_duration

Say = Callable[[str], None]
"""Takes a model's next words. It does not block, and works from any thread."""
ModelCall = Callable[[list[str], Say | None], Awaitable[Any]]
"""Takes the advice to add to the instructions, and gives the model's answer as JSON. Given a `Say`, it streams."""
Offering = Callable[[], AbstractAsyncContextManager[Offered | None]]
"""Goes around each attempt. It has the gate judge the tools that the provider would run, and then records their use."""


class _OneName(Steps):
    def name(self, *intent: Any) -> str:
        return self._root


class Stepping(Acting):
    @property
    def is_dropped(self) -> bool:
        """The live agent is no longer wanted, and is being unwound. It must take no step, and write nothing."""
        return False

    @abstractmethod
    async def step(
        self,
        what: str,
        intent: tuple[Any, ...],
        work: Callable[[], Awaitable[Any]],
        *,
        is_model: bool = False,
        is_durable: bool = True,
    ) -> Any:
        """Does `work` once in a run, and each time gives its JSON result or raises its error.

        `what` is for people and for Temporal's history, so it holds no content. A result that `is_durable` is on disk
        before it is given. Any other, and a model's answer, goes there with the effect that follows it, or soon.
        """

    @abstractmethod
    async def remember(self, name: str, value: Any) -> Any:
        """The first value that the run gave under this name, such as the date on which it began. Durable on return."""

    def note(self, name: str, value: Any) -> Any:
        """Like `remember`, but durable only with the run's next step. A tool keeps no notes."""
        return value

    def noted(self, name: str) -> Any:
        """What `note` or `remember` holds under this name, or None."""
        return None

    def has_step(self, step: str) -> bool:
        """Whether the run's journal has a finished step or an effect with this id."""
        return False

    def named(self, step: str) -> Self:
        """For taking one step, whose id the caller has chosen."""
        return replace(self, steps=_OneName(step))

    async def keep_context(self, *intent: Any) -> None:
        """After a hook or a callback: journals what it changed in the context, or sets those values again."""
        return

    def own_code(self) -> AbstractContextManager[None]:
        """Around a body, or a callback and its `keep_context`, whose changes a parallel step may journal."""
        return nullcontext()

    def branch(self, name: str, work: Coroutine[Any, Any, Any]) -> Coroutine[Any, Any, Any]:
        """What a task that the agent's code starts is to run. It keeps the context when `work` has ended."""
        return work

    def again(self, visit: Any) -> AbstractContextManager[Self]:
        """Around each try of code that may run again from its top. It owes the effects of the visit's earlier tries."""
        return nullcontext(self)

    async def sleep(self, span: timedelta) -> None:
        raise Invalid("`sleep` works only in the body of an agent", "A tool cannot wait durably.")

    def start_over(self, input: Any) -> NoReturn:
        raise Invalid("`start_over` works only in the body of a plain Python agent")

    @abstractmethod
    async def ask_person(self, question: Any, schema: dict[str, Any] | None = None) -> Any:
        """Waits durably for a signed answer, which must fit the JSON Schema `schema`."""

    @abstractmethod
    def halt(self, error: Exception) -> NoReturn:
        """Ends the run with this error, whatever the framework catches."""

    @abstractmethod
    async def count_tokens(self, tokens: int, estimated: bool = False) -> None:
        """Charges the budgets that count tokens. An `estimated` number is marked so on its receipt."""

    @abstractmethod
    def metering(self, call: str, estimate: Callable[[], int]) -> AbstractAsyncContextManager[Briefing]:
        """Around one attempt at the model call `call`, and its charge. Raises `Denied` if the agent is stopped.

        An earlier attempt whose worker died is charged `estimate()`.
        """

    @abstractmethod
    def speaking(self, speaker: str, call: str, guarded: bool) -> AbstractAsyncContextManager[Say | None]:
        """Around one attempt at the model call `call`. It gives None unless the text is to be streamed."""

    async def ask_model(
        self,
        speaker: str,
        call: ModelCall,
        intent: tuple[Any, ...] = (),
        *,
        guarded: bool = False,
        speech: str | None = None,
        asked: Any = None,
        offering: Offering = nullcontext,
        halts: bool = True,
    ) -> Any:
        """Makes a model call as a step, and gives the JSON that `call` gave.

        Raises the last attempt's error. A `PinfoldError` from `call` is not tried again. An agent that is stopped gets
        `Denied`, which `halts` the run if its framework might swallow that.

        `intent` names the conversation, without instructions, model or tools: an answer stands for the same `speaker`
        and `intent`. An output guardrail will judge a `guarded` answer. Calls with the same `speech` are attempts at
        one answer. `asked` is all that is sent, from which tokens are estimated if need be, or None for a script.
        """
        speech = speech or self.steps.name("speech", speaker, *intent)
        question = _Question(speaker, call, guarded, speech, asked, offering, halts)
        answer = partial(_answer, question)
        return await self.step(f"{speaker} asks its model", ("model", speaker, *intent), answer, is_model=True)


@dataclass(frozen=True)
class _Question:
    speaker: str
    call: ModelCall
    guarded: bool
    speech: str
    asked: Any
    offering: Offering
    halts: bool


async def _answer(question: _Question) -> Any:
    now = cast(Stepping, acting())  # As the step itself, which then has the charge's receipt.
    attempts = 0
    while True:
        attempts, attempt = attempts + 1, None
        try:
            async with attempting(now, question.speaker, question.asked, question.speech) as attempt:
                return await _try(now, question, attempt)
        except Exception as error:
            if attempt is None and isinstance(error, Denied) and question.halts:
                now.halt(error)
            rejection = Rejection.behind(error, attempt.rejection() if attempt else None)
            pause = rejection.pause(error, attempts) if attempts < now.settings.model_attempts else None
            if pause is None:
                _describe(error, question.speaker, rejection)
                raise
        await asyncio.sleep(pause)


async def _try(now: Stepping, question: _Question, attempt: Attempt) -> Any:
    """Only the model's own time counts against the timeout, and none that is spent waiting for the store."""
    timeout = now.settings.model_timeout
    async with (
        question.offering() as attempt.offered,
        now.speaking(question.speaker, question.speech, question.guarded) as say,
    ):
        limit = asyncio.timeout(timeout.total_seconds())
        try:
            async with limit:
                return await question.call(attempt.advice, say)
        except Exception:
            if limit.expired():
                raise TimeoutError(f"no answer came within {format_duration(timeout)}") from None
            raise


def _describe(error: Exception, speaker: str, rejection: Rejection) -> None:
    """Adds what the error does not say itself. It stays the error that the user's code expects to catch."""
    if isinstance(error, PinfoldError):
        return
    facts = []
    if rejection.status and str(rejection.status) not in message_of(error):
        facts.append(f"status {rejection.status}")
    if rejection.asks_too_long_a_wait:
        facts.append(f"asked to wait {rejection.retry_after:,.0f} s, and {LONGEST_RETRY_AFTER_SECONDS} s is the most")
    ascribe(error, f"the model of {speaker}" + (f" ({'; '.join(facts)})" if facts else ""))
    note_doubt(error)  # A tool or a sub-agent whose model timed out may have acted by then.


def stepping() -> Stepping | None:
    """None if no agent is acting."""
    now = acting_or_none()
    if now is None or isinstance(now, Stepping):
        return now
    raise Invalid("a fact's provider cannot take steps, or call tools or models", "Let it only look things up.")
