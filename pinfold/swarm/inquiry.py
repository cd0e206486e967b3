"""Asks the app's providers for the facts that the gate says it needs. No transaction is open meanwhile."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

from pinfold.app.acting import Acting, Caller, Steps
from pinfold.app.catalog import Catalog
from pinfold.app.facts import Provider
from pinfold.model.content import Content, check_depth
from pinfold.model.deferring import Deferred, Results, finish_on_threads
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.facts import Answer, FactRecord, FactsNeeded, Failure
from pinfold.model.settings import Settings
from pinfold.model.times import format_duration
from pinfold.rules.constitution import can_hold
from pinfold.swarm.patience import Runner, patiently

T = TypeVar("T")
logger = logging.getLogger("pinfold")
# The loop alone would not keep a provider that is slow to stop.
_running: set[asyncio.Task[Answer]] = set()


async def with_facts(
    submit: Callable[[Content | None], T], catalog: Catalog | None, settings: Settings, run: Runner, patience: float = 0
) -> T:
    """`submit` blocks, and is first called with no facts. So a repeat, or a stopped agent, needs no provider."""
    deadline = time.monotonic() + patience
    fresh: list[Content] = []
    matched: Results = {}  # Kept while facts are asked for, or their answers would age during a second match.

    def attempt() -> T:
        # Answers are used once. After a wait for the store they may be out of date, and are asked for again.
        facts = fresh.pop() if fresh else None
        try:
            return submit(facts)
        except Deferred:
            fresh.extend([facts] if facts else [])  # The slow work may be on these very answers.
            raise

    while True:
        try:
            return await finish_on_threads(lambda: patiently(attempt, deadline - time.monotonic(), run), matched)
        except FactsNeeded as error:
            needed = error
        answers = await asyncio.gather(*(_Inquiry(fact, needed, catalog, settings).answer() for fact in needed.facts))
        fresh.append(_content({fact.name: answer for fact, answer in zip(needed.facts, answers, strict=True)}))


class _OnlyLooking(Acting):
    """A provider has the resources, and cannot act: the request that it made might need the same fact."""

    async def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Invalid("a fact's provider cannot send or call tools", "Let it only look things up.")

    reply_to = _send = _call = _attest = _trip = _refuse


class _Inquiry:
    def __init__(self, fact: FactRecord, needed: FactsNeeded, catalog: Catalog | None, settings: Settings) -> None:
        self._fact, self._needed, self._catalog, self._settings = fact, needed, catalog, settings

    async def answer(self) -> Answer:
        """Whatever the provider does, and in time."""
        if self._catalog is None:
            return self._failed("absent", "providers run only on a worker of their app")
        provider = self._catalog.facts.get(self._fact.name)
        if provider is None or provider.record != self._fact:
            return self._failed("absent", "this worker has no provider like the one that was applied")
        timeout = provider.timeout or self._settings.fact_timeout
        asking = asyncio.create_task(self._ask(provider, self._catalog, timeout))
        _running.add(asking)
        asking.add_done_callback(_running.remove)
        try:
            # Not `asyncio.timeout`, which would wait for a provider that ignores its cancellation.
            await asyncio.wait([asking], timeout=timeout.total_seconds())
        finally:
            late = asking.cancel()
        if late:
            return self._late(timeout)
        return self._failed("raised", "its provider was cancelled") if asking.cancelled() else asking.result()

    async def _ask(self, provider: Provider, catalog: Catalog, timeout: timedelta) -> Answer:
        deadline = time.monotonic() + timeout.total_seconds()
        try:
            arguments = provider.arguments(self._needed)
        except Exception as error:  # A validator of the user's may raise anything.
            return self._failed("invalid", str(error))
        try:
            caller = Caller(agent=self._needed.agent, on_behalf_of=self._needed.on_behalf_of)
            with _OnlyLooking(caller, Steps(""), self._settings, catalog, None).entered():
                resources = {name: catalog.resources.get(name) for name in provider.resources}
                value = await provider.ask(**arguments, **resources)
        except (asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # In a task, `SystemExit` would stop the worker's loop.
            return self._failed("raised", "its provider raised an error", error)
        if time.monotonic() > deadline:  # An async provider that blocks keeps the timer from firing too.
            return self._late(timeout)
        try:
            return self._checked(provider.checked(value))
        except Exception as error:
            return self._failed("invalid", str(error))

    def _checked(self, value: Any) -> Answer:
        answer = Answer(declaration=self._fact.digest, value=value)
        check_depth({"": {"": value}}, "its answer", self._settings)  # As it will lie among the others.
        size, sharing = len(_content({self._fact.name: answer}).body), len(self._needed.facts)
        if size * sharing > (limit := self._settings.max_content_bytes):
            raise LimitExceeded.of(
                f"its answer, one of {sharing}, has {size:,} bytes", "max_content_bytes", limit // sharing
            )
        if not can_hold(self._fact, value):
            raise Invalid("Cedar cannot hold its answer", "Numbers have at most 14 digits and 4 decimal places.")
        return answer

    def _late(self, timeout: timedelta) -> Answer:
        return self._failed("timed_out", f"no answer came within {format_duration(timeout)}")

    def _failed(self, failure: Failure, why: str, error: BaseException | None = None) -> Answer:
        """The cause is for the operator alone. It may quote a query or a customer's data."""
        logger.warning("The fact %s is unavailable to %s: %s", self._fact.name, self._needed.agent, why, exc_info=error)
        return Answer(declaration=self._fact.digest, failure=failure)


def _content(answers: dict[str, Answer]) -> Content:
    plain = {name: {key: part for key, part in answer if part is not None} for name, answer in answers.items()}
    return Content.of(plain, "the facts")
