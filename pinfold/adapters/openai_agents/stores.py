"""The user's own session store, which `App(sessions=...)` opens by a session's name."""

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, cast

from agents import OpenAIConversationsSession, RunContextWrapper, Session
from agents.memory.session import is_openai_responses_compaction_aware_session
from agents.run_internal.session_persistence import (
    _session_get_items,
    prepare_input_with_session,
    save_result_to_session,
)
from pydantic_core import to_jsonable_python

from pinfold.adapters.openai_agents.progress import Mark, Progress
from pinfold.app.acting import Acting
from pinfold.app.resources import as_manager
from pinfold.model.canonical import fingerprint
from pinfold.model.erasure import Erased
from pinfold.model.errors import Invalid, PinfoldError, RunFailed, error_text
from pinfold.model.times import format_duration
from pinfold.store import sessions
from pinfold.swarm.direct import Direct
from pinfold.swarm.in_run import InRun, direct_of
from pinfold.swarm.journal import Journal
from pinfold.swarm.patience import patiently

T = TypeVar("T")
logger = logging.getLogger("pinfold")

PATIENCE = timedelta(seconds=30)
"""For reading or adding, with the repeats after an error."""
_PAUSES_SECONDS = (0.1, 0.5)
_MOST_ITEMS, _OPENAIS_PAGE = 1000, 100
_ADVICE = "Check what `App(sessions=...)` gives for a session's name."


def factory_of(acting: Acting) -> Callable[[str], Any] | None:
    return acting.catalog.sessions if acting.catalog else None


class _Clock:
    """Times the user's store. It stands still while Pinfold's own is waited for, which may be down for long."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._stopped: float | None = None

    def seconds(self) -> float:
        return (self._stopped or time.monotonic()) - self._began

    async def excusing(self, work: Awaitable[T]) -> T:
        self._stopped = stopped = time.monotonic()
        try:
            return await work
        finally:
            self._began, self._stopped = self._began + time.monotonic() - stopped, None


class OwnStores:
    def __init__(self) -> None:
        self._are_new: bool | None = None
        """Whether the factory makes a store each time, which is then Pinfold's to close, or keeps its own."""

    async def read(self, now: InRun, run: str) -> list[Any]:
        """As the SDK would put it before the input, with the store's own `session_settings`.

        It is read once in a run, since a replay or a retry must not meet the run's own turn, or another writer's.
        """
        direct = direct_of(now).with_caller(stream=False)

        async def history(store: Session) -> Any:
            return (await prepare_input_with_session([], store, None, wrapper=_wrapper(direct)))[0]

        if (items := await _note(direct, run, sessions.HISTORY)) is None:
            items = to_jsonable_python(await self._using(direct, history, "read the history", PATIENCE))
            if not (now.is_dropped or now.live.journal.is_dry):
                keep = partial(sessions.keep_history, run_id=run, items=items)
                items = await patiently(partial(direct.core.database.write, keep))
        return cast(list[Any], items)

    async def add(self, direct: Direct, run: str, turn: list[Any], compaction: Any) -> None:
        """Adds what earlier attempts and tries of the run have not. Raises `RunFailed` unless the store has it all."""
        wrapper, clock = _wrapper(direct), _Clock()

        async def note(progress: Progress) -> None:
            put = partial(sessions.put_note, run_id=run, name=sessions.PROGRESS, value=progress.model_dump(mode="json"))
            await clock.excusing(patiently(partial(direct.core.database.write, put)))

        async def add_what_is_missing(store: Session) -> bool:
            held = await _held(store, wrapper)
            marks = list(map(Mark.of, held))
            if (known := (await clock.excusing(_progress(direct, run, turn, held))).found_in(marks)) is None:
                raise RunFailed(
                    "adding the turn broke off, and the session store has changed in a way that does not tell how far",
                    "Look at the session's last items, and add what is missing. The run's tools have run.",
                )
            if missing := known.missing_of(turn):
                adding, before = tuple(map(Mark.of, missing)), tuple(each.words for each in marks)
                await note(attempt := Progress(added=known.added, adding=adding, before=before))
                try:
                    await save_result_to_session(store, missing, [], wrapper=wrapper)
                except Exception:
                    with suppress(Exception):  # Now, before any other writer comes. The first error says more.
                        if seen := attempt.found_in(list(map(Mark.of, await _held(store, wrapper)))):
                            await note(seen)
                    raise
                known = Progress(added=(*known.added, *adding))
            await note(Progress(added=known.added))
            return is_openai_responses_compaction_aware_session(store)

        async def compact(store: Any) -> None:
            await store.run_compaction(compaction)

        if await self._using(direct, add_what_is_missing, "add the turn", PATIENCE, clock) and compaction:
            await self._using(direct, compact, "compact the history", direct.settings.model_timeout)

    async def _using(
        self,
        direct: Direct,
        work: Callable[[Session], Awaitable[T]],
        what: str,
        limit: timedelta,
        clock: _Clock | None = None,
    ) -> T:
        clock = clock or _Clock()
        with direct.entered():
            task = asyncio.create_task(self._trying(direct, work))
        try:
            # Not `asyncio.timeout`, since the SDK's stores sit out a cancellation until their write has ended.
            while not task.done():
                if (left := limit.total_seconds() - clock.seconds()) <= 0:
                    raise RunFailed(f"the session store did not {what} within {format_duration(limit)}", _ADVICE)
                await asyncio.wait([task], timeout=left)
            return task.result()
        except PinfoldError:
            raise
        except Exception as error:
            logger.warning("The session store could not %s", what, exc_info=error)
            raise RunFailed(f"the session store could not {what}: {error_text(error)}", _ADVICE) from error
        finally:
            task.cancel()

    async def _trying(self, direct: Direct, work: Callable[[Session], Awaitable[T]]) -> T:
        async def once() -> T:
            async with self._opened(direct) as store:
                return await work(store)

        for pause in _PAUSES_SECONDS:
            try:
                return await once()
            except PinfoldError:
                raise
            except Exception:
                await asyncio.sleep(pause)
        return await once()

    @asynccontextmanager
    async def _opened(self, direct: Direct) -> AsyncIterator[Session]:
        make = partial(_called, cast(Callable[[str], Any], factory_of(direct)), direct.caller.session)
        async with AsyncExitStack() as stack:
            store = await make()
            if manager := as_manager(store):
                store = await stack.enter_async_context(manager)
            else:
                if self._are_new is None:
                    self._are_new = (second := await make()) is not store
                    if self._are_new:
                        stack.push_async_callback(_close, second)
                if self._are_new:
                    stack.push_async_callback(_close, store)
            if not all(callable(getattr(store, method, None)) for method in ("get_items", "add_items")):
                raise Invalid(f"`sessions` gave a {type(store).__name__}, which is no Session", _ADVICE)
            yield store


async def _held(store: Session, wrapper: RunContextWrapper[Any]) -> list[Any]:
    """With more than the store's own `limit` would give, or a whole turn could push all that it had out of sight."""
    limit = getattr(getattr(store, "session_settings", None), "limit", None)
    # OpenAI's takes the limit for the size of a page, and refuses a larger one.
    most = _OPENAIS_PAGE if isinstance(store, OpenAIConversationsSession) else _MOST_ITEMS
    items = (
        _session_get_items(store, wrapper=wrapper)
        if limit is None
        else _session_get_items(store, most, wrapper=wrapper)
    )
    return cast(list[Any], to_jsonable_python(await items))


async def _progress(direct: Direct, run: str, turn: list[Any], held: list[Any]) -> Progress:
    noted = await _note(direct, run, sessions.PROGRESS)
    if not isinstance(noted, str):
        return Progress(**noted or {})
    # Format 1 noted only a fingerprint of all that the store held.
    before = held if noted == fingerprint(held) else held[: -len(turn)]
    return Progress(adding=tuple(map(Mark.of, turn)), before=tuple(Mark.of(item).words for item in before))


async def _note(direct: Direct, run: str, name: str) -> Any:
    """None if there is none. Raises `Erased`."""
    entry = await Journal(direct.core, run).recall(name)
    if entry and entry.value is None:
        raise Erased("an earlier turn of the session has been erased, so this one cannot go on", "Start a new turn.")
    return entry and entry.value


def _wrapper(direct: Direct) -> RunContextWrapper[Any]:
    return RunContextWrapper(direct.caller.context)


async def _called(function: Callable[..., Any], *args: Any) -> Any:
    """On the loop, as in a native run, since a store may hold a connection that only its own thread can use."""
    result = function(*args)
    return await result if inspect.isawaitable(result) else result


async def _close(store: Any) -> None:
    try:
        if close := getattr(store, "aclose", None) or getattr(store, "close", None):
            await _called(close)
    except Exception as error:  # Its work is done, so this is no reason to fail the run.
        logger.warning("A session store could not be closed", exc_info=error)
