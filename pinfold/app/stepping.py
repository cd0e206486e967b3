"""Acting for a framework whose loop cannot run inside a workflow, and which so marks its own steps."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, NoReturn, cast

from pinfold.app.acting import Acting, acting, acting_or_none
from pinfold.app.model_attempts import attempting
from pinfold.model.errors import Denied, Invalid, PinfoldError
from pinfold.model.raised import ascribe
from pinfold.model.times import format_duration

Say = Callable[[str], None]
"""Takes a model's next words. It does not block, and works from any thread."""
ModelCall = Callable[[list[str], Say | None], Awaitable[Any]]
"""Takes the advice to add to the instructions, and gives the model's answer as JSON. Given a `Say`, it streams."""

_PASSING_CLIENT_ERRORS = (408, 409, 429)
_LONGEST_PAUSE_SECONDS = 30


class Stepping(Acting):
    @abstractmethod
    async def step(self, what: str, intent: tuple[Any, ...], work: Callable[[], Awaitable[Any]]) -> Any:
        """Does `work` once in a run, and each time gives its JSON result or raises its error. `what` is for people."""

    @abstractmethod
    async def remember(self, name: str, value: Any) -> Any:
        """The first value that the run gave under this name, such as the date on which it began."""

    @abstractmethod
    async def ask_person(self, question: Any, schema: dict[str, Any] | None = None) -> Any:
        """Waits durably for a signed answer, which must fit the JSON Schema `schema`.

        A step that asks is unwound, and runs again once the answer is there.
        """

    @abstractmethod
    def halt(self, error: Exception) -> NoReturn:
        """Ends the run with this error, whatever the framework catches."""

    @abstractmethod
    async def advice(self) -> list[str]:
        """What to tell the agent's model. Raises `Denied` if the agent is stopped."""

    @abstractmethod
    async def count_tokens(self, tokens: int, estimated: bool = False) -> None:
        """Charges the budgets that count tokens. An `estimated` number is marked so on its receipt."""

    @abstractmethod
    def metering(self, call: str, estimate: Callable[[], int]) -> AbstractAsyncContextManager[bool]:
        """Around one attempt at the model call `call`, and its charge. It gives whether a budget counts tokens.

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
    ) -> Any:
        """A step named by its place among the speaker's. Calls that can overtake each other need an `intent`.

        An output guardrail will judge a `guarded` answer. Calls with the same `speech` are attempts at one answer.
        `asked` is the conversation, from which tokens are estimated if need be, or None for a scripted model.
        """
        speech = speech or self.steps.name("speech", speaker, *intent)
        ask = partial(self._ask_model, partial(self._ask_model_once, speaker, call, speech, guarded, asked))
        return await self.step(f"{speaker} asks its model", ("model", speaker, *intent), ask)

    async def _ask_model(self, once: Callable[[], Awaitable[Any]]) -> Any:
        for retries in range(self.settings.model_attempts - 1):
            try:
                return await once()
            except Exception as error:
                if not _may_pass(error):
                    raise
            await asyncio.sleep(min(2**retries, _LONGEST_PAUSE_SECONDS))
        return await once()

    async def _ask_model_once(self, speaker: str, call: ModelCall, speech: str, guarded: bool, asked: Any) -> Any:
        try:
            advice = await self.advice()
        except Denied as stopped:
            self.halt(stopped)
        # As the step itself, whose activity then returns the charge's receipt.
        async with attempting(cast(Stepping, acting()), speaker, asked, speech):
            limit = asyncio.timeout(self.settings.model_timeout.total_seconds())
            try:
                async with self.speaking(speaker, speech, guarded) as say, limit:
                    return await call(advice, say)
            except Exception as error:
                failure = error
                if limit.expired():
                    failure = TimeoutError(f"no answer came within {format_duration(self.settings.model_timeout)}")
                ascribe(failure, f"the model of {speaker}")
                raise failure from failure.__cause__


def stepping() -> Stepping | None:
    """None if no agent is acting."""
    now = acting_or_none()
    if now is None or isinstance(now, Stepping):
        return now
    raise Invalid(
        "a graph, a crew, or a model or tool of theirs cannot run in workflow code, such as a plain agent's body",
        "Make it an agent of the app and `pinfold.ask` it, or run it inside a tool.",
    )


def _may_pass(error: Exception) -> bool:
    status = getattr(error, "status_code", None)
    refused = isinstance(status, int) and 400 <= status < 500 and status not in _PASSING_CLIENT_ERRORS
    return not (refused or isinstance(error, PinfoldError))
