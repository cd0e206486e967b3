"""Running a tool's own code to an outcome. An attempt outlives its caller, so that a late outcome is still recorded."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from pinfold.model.calls import SILENCE, Doubt, Outcome
from pinfold.model.content import plain_json
from pinfold.model.errors import Denied, ToolFailed, Unavailable, error_text, message_of
from pinfold.model.outcomes import ResultLost, keeping_result, may_have_taken_effect
from pinfold.model.settings import Settings
from pinfold.store import tables
from pinfold.swarm.core import Core

logger = logging.getLogger("pinfold")
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class _Running:
    core: Core
    run: str | None
    deadline: float


@dataclass(frozen=True)
class ToolEnd:
    """How a tool's code ended."""

    outcome: Outcome
    doubt: Doubt | None = None
    error: BaseException | None = None

    @classmethod
    def of_error(cls, error: BaseException) -> "ToolEnd":
        if isinstance(error, ResultLost):
            return cls(Outcome.of_error(error), "result_lost", error)
        return cls(Outcome.of_error(error), "outcome_unknown" if may_have_taken_effect(error) else None, error)

    def for_operator(self) -> str:
        """The error without the "try again" that a framework words it with, unless that wording hides something."""
        cause, words = self.error and self.error.__cause__, str(self.outcome.setback)
        is_reworded = isinstance(self.error, ToolFailed) and cause is not None and message_of(cause) in words
        return error_text(cause) if cause and is_reworded else words


# The loop alone would not keep them.
_attempts: dict[asyncio.Task[ToolEnd | None], _Running] = {}


async def attempted(
    core: Core, run: str | None, tool: str, work: Coroutine[Any, Any, ToolEnd | None], timeout: timedelta
) -> ToolEnd | None:
    """None if `work` gives that, or is not done in time."""
    attempt = asyncio.create_task(work)
    _attempts[attempt] = _Running(core, run, time.monotonic() + timeout.total_seconds())
    attempt.add_done_callback(_attempts.pop)
    # Never cancelled: a tool stopped halfway has an outcome that nobody knows.
    try:
        await asyncio.wait([attempt], timeout=timeout.total_seconds())
    finally:
        if not attempt.done():
            attempt.add_done_callback(partial(_ended_late, tool))
    return attempt.result() if attempt.done() else None


def _ended_late(tool: str, attempt: asyncio.Task[ToolEnd | None]) -> None:
    if not attempt.cancelled() and (error := attempt.exception()):
        logger.warning("The late outcome of the tool %s was not recorded", tool, exc_info=error)


@contextmanager
def reporting_overdue(core: Core, call: str, timeout: timedelta) -> Iterator[None]:
    """Once a tool is past its timeout, tells the store that it still runs, so that nobody says it had no effect."""

    async def report() -> None:
        while True:
            with suppress(Unavailable):
                await core.database.awrite(lambda tx: tables.calls.update(tx, {"id": call}, seen_at=tx.now))
            await asyncio.sleep(SILENCE.total_seconds() / 5)

    loop = asyncio.get_running_loop()
    pending: list[asyncio.TimerHandle | asyncio.Task[None]] = []
    pending.append(loop.call_later(timeout.total_seconds(), lambda: pending.append(loop.create_task(report()))))
    try:
        yield
    finally:
        for each in pending:
            each.cancel()


def tell_of_running_tools(core: Core, notify: Callable[[str], None]) -> None:
    if running := _running(core):
        notify(f"Waiting for {len(running)} running tool call(s), so that their outcomes are recorded")


async def let_tools_finish(core: Core, notify: Callable[[str], None]) -> None:
    """Before a worker leaves, so that the tools it has started get their outcomes on record."""
    tell_of_running_tools(core, notify)
    soonest = time.monotonic() + core.settings.tool_timeout.total_seconds()
    await _until_done({attempt: max(its.deadline, soonest) for attempt, its in _running(core).items()})


async def tools_of_run_done(core: Core, run: str | None) -> None:
    """Returns once each tool that this process has started for the run has ended or timed out."""
    await _until_done({attempt: its.deadline for attempt, its in _running(core).items() if its.run == run})


def _running(core: Core) -> dict[asyncio.Task[ToolEnd | None], _Running]:
    return {attempt: its for attempt, its in _attempts.copy().items() if its.core is core}


async def _until_done(deadlines: dict[asyncio.Task[ToolEnd | None], float]) -> None:
    # Not `asyncio.wait`, since blocking code makes its calls on loops of its own.
    while any(not attempt.done() and time.monotonic() < deadline for attempt, deadline in deadlines.items()):
        await asyncio.sleep(_POLL_SECONDS)


async def run_to_end(name: str, invoke: Callable[[], Awaitable[Any]], settings: Settings) -> ToolEnd:
    """Runs a user's code to its end, whatever it raises or returns."""
    try:
        result = await invoke()
        with keeping_result(name):
            return ToolEnd(Outcome(status="returned", value=plain_json(result, "its result", settings)))
    except GeneratorExit:
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        if not isinstance(error, Denied | ResultLost):
            logger.warning("The tool %s raised an error", name, exc_info=error.__cause__ or error)
        return ToolEnd.of_error(error)
