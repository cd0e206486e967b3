"""Running a tool's own code to an outcome. An attempt outlives its caller, so that a late outcome is still recorded."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from functools import partial
from typing import Any

from pinfold.app.tools import CutOff
from pinfold.model.calls import Outcome
from pinfold.model.content import plain_json
from pinfold.model.errors import Denied, Invalid
from pinfold.model.settings import Settings
from pinfold.swarm.core import Core

logger = logging.getLogger("pinfold")
_POLL_SECONDS = 0.1
# The loop alone would not keep them.
_attempts: dict[asyncio.Task[Outcome], Core] = {}


async def attempted(core: Core, tool: str, work: Coroutine[Any, Any, Outcome], timeout: timedelta) -> Outcome | None:
    """None if it was cut off, or is not done in time."""
    attempt = asyncio.create_task(work)
    _attempts[attempt] = core
    attempt.add_done_callback(_attempts.pop)
    # Never cancelled: a tool stopped halfway has an outcome that nobody knows.
    try:
        await asyncio.wait([attempt], timeout=timeout.total_seconds())
    finally:
        if not attempt.done():
            attempt.add_done_callback(partial(_ended_late, tool))
    return attempt.result() if attempt.done() and not isinstance(attempt.exception(), CutOff) else None


def _ended_late(tool: str, attempt: asyncio.Task[Outcome]) -> None:
    """Nobody waits for it any more. One that was cut off stays unknown, as the gate already has it."""
    if not attempt.cancelled() and (error := attempt.exception()) and not isinstance(error, CutOff):
        logger.warning("The late outcome of the tool %s was not recorded", tool, exc_info=error)


async def let_tools_finish(core: Core, notify: Callable[[str], None]) -> None:
    """Before a worker leaves, so that the tools it has started get their outcomes on record."""
    if running := [attempt for attempt, its in _attempts.copy().items() if its is core]:
        notify(f"Waiting for {len(running)} running tool call(s), so that their outcomes are recorded")
        deadline = time.monotonic() + core.settings.tool_timeout.total_seconds()
        # Not `asyncio.wait`, since blocking code makes its calls on loops of its own.
        while not all(attempt.done() for attempt in running) and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)


async def outcome_of(name: str, invoke: Callable[[], Awaitable[Any]], settings: Settings) -> Outcome:
    """Runs a user's code to an outcome, whatever it raises or returns."""
    try:
        result = await invoke()
    except (GeneratorExit, CutOff):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        if not isinstance(error, Denied):
            logger.warning("The tool %s raised an error", name, exc_info=error.__cause__ or error)
        return Outcome.of_error(error)
    try:
        return Outcome(status="returned", value=plain_json(result, "its result", settings))
    except Invalid as error:
        return ran_but(name, error)


def ran_but(name: str, error: Invalid) -> Outcome:
    return Outcome(status="failed", value=f"{name} ran, so do not call it again, but {error}")
