"""Threads that an agent's code starts. Python gives them no context, and so no acting agent for the gate to judge.

A pool's work is one agent's, and takes the context along. A bare thread may outlive the run and serve others, so it
gets only a mark, under which tools and models are refused.
"""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import Context, ContextVar, copy_context
from functools import cache, partialmethod
from threading import Lock, Thread
from typing import Any

from pinfold.app.acting import acting_or_none
from pinfold.app.stepping import Stepping, stepping
from pinfold.model.errors import Invalid

_STRAY = ContextVar("pinfold_stray", default=False)
_PATCHING = Lock()
_conditions: set[str] = set()


def follow_threads() -> None:
    """Says that a framework's tools or models must know the acting agent on any thread."""
    _patch_after("a framework needs it")


def patch_threads_if_needed() -> None:
    """Called before an agent's code runs, so a process that only loads an app is never patched.

    Any tool can start a crew or call a chat model, so an app needs this once its process has imported such a
    framework. Where no agent is acting, threads start as before.
    """
    _patch_after("an agent acts")


@cache
def _patch_after(condition: str) -> None:
    """Patches when both hold. Either may come first, since a call outside a run loads its tool's adapter late."""
    with _PATCHING:
        _conditions.add(condition)
        if len(_conditions) == 2:
            _patch()


@cache
def _patch() -> None:
    ThreadPoolExecutor.submit = partialmethod(_submit, ThreadPoolExecutor.submit)  # type: ignore[method-assign,assignment]
    Thread.start = partialmethod(_start, Thread.start)  # type: ignore[method-assign,assignment]


def _submit(pool: Executor, native: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not _is_an_agents():
        return native(pool, *args, **kwargs)
    # From an empty context, since the pool's own threads are nobody's.
    return Context().run(native, pool, copy_context().run, *args, **kwargs)


def _start(thread: Thread, native: Callable[[Thread], None]) -> None:
    if _is_an_agents():
        run = thread.run

        def marked() -> None:
            _STRAY.set(True)
            run()

        thread.run = marked  # type: ignore[method-assign]
    native(thread)


def stepping_for(callee: str) -> Stepping | None:
    """None only where the call has nothing to do with an agent."""
    if (now := stepping()) is None and _STRAY.get():
        raise Invalid(
            f"{callee} was called on a thread that has lost the acting agent, so it cannot be governed",
            "Use a `ThreadPoolExecutor` or `asyncio.to_thread` in place of a bare thread.",
        )
    return now


def _is_an_agents() -> bool:
    return _STRAY.get() or isinstance(acting_or_none(), Stepping)
