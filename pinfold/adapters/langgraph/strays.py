"""Threads that a node starts. Python gives them no context, and so no acting agent for the gate to judge.

A pool's work is one agent's, and takes the context along. A bare thread may outlive the run and serve others, so it
gets only a mark, under which tools and models are refused.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import Context, ContextVar, copy_context
from threading import Thread
from typing import Any

from pinfold.app.acting import acting_or_none
from pinfold.app.stepping import Stepping, stepping
from pinfold.model.errors import Invalid

_STRAY = ContextVar("pinfold_stray", default=False)


def submit(native: Callable[..., Any], pool: Executor, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_an_agents():
        return native(pool, *args, **kwargs)
    # From an empty context, since the pool's own threads are nobody's.
    return Context().run(native, pool, copy_context().run, *args, **kwargs)


def start(native: Callable[[Thread], None], thread: Thread) -> None:
    if _is_an_agents():
        run = thread.run

        def marked() -> None:
            del thread.run
            _STRAY.set(True)
            run()

        thread.run = marked  # type: ignore[method-assign]
    native(thread)


def stepping_for(callee: str) -> Stepping | None:
    """None only where the call has nothing to do with an agent."""
    if (now := stepping()) is None and _STRAY.get():
        raise Invalid(
            f"{callee} was called on a thread that has lost the acting agent, so it cannot be governed",
            "Use a `ThreadPoolExecutor`, `asyncio.to_thread` or `batch` in place of a bare thread.",
        )
    return now


def _is_an_agents() -> bool:
    return _STRAY.get() or isinstance(acting_or_none(), Stepping)
