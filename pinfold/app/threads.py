"""Between async and blocking code, in both directions. The acting agent goes along."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

from pinfold.model.errors import RunFailed

T = TypeVar("T")

# A crew or a node holds a thread while it waits for steps that need another, so a limit that is reached is a deadlock.
_MOST_THREADS = 32_768
# Not the loop's own pool, which slow tools would fill, leaving no thread for the gate.
_THREADS = concurrent.futures.ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="pinfold-tool")
_HOME: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar("pinfold_loop", default=None)
"""The loop that awaits this code. Never set on a loop, which may start a thread and then block until that ends."""
_this_thread = threading.local()
_adopted: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


class _LoopsThreads(concurrent.futures.ThreadPoolExecutor):
    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> "concurrent.futures.Future[T]":
        return super().submit(without_exit()(partial(function, *args, **kwargs)))


def adopt_default_threads() -> None:
    """For a framework that runs blocking code on the loop's own few threads, which then count as those of `invoke`."""
    if (loop := asyncio.get_running_loop()) not in _adopted:
        _adopted.add(loop)
        loop.set_default_executor(_LoopsThreads(_MOST_THREADS, "pinfold-node", setattr, (_this_thread, "home", loop)))


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function, on a thread of its own unless it is async."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    loop = asyncio.get_running_loop()
    in_context = partial(contextvars.copy_context().run, _in_thread, loop, partial(function, *args, **kwargs))
    result = await loop.run_in_executor(_THREADS, in_context)
    return await result if inspect.isawaitable(result) else result


def awaiting_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that awaits this thread, and so is not blocked by it."""
    return _HOME.get() or getattr(_this_thread, "home", None)


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` on the loop that awaits this thread. Where none does, that loop may be blocked, so on a spare one."""
    home = awaiting_loop()
    (context := contextvars.copy_context()).run(_HOME.set, None)
    if home is None:
        result: concurrent.futures.Future[T] = concurrent.futures.Future()
        run = partial(context.run, asyncio.run, _on_spare_loop(work, result))
        threading.Thread(target=run, name="pinfold-loop", daemon=True).start()
    elif home.is_closed():
        work.close()
        raise asyncio.CancelledError
    else:
        result = context.run(asyncio.run_coroutine_threadsafe, work, home)
    try:
        return result.result()
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None  # Which a framework's `except Exception` lets pass.


@contextmanager
def without_exit() -> Iterator[None]:
    """In a task, `SystemExit` would stop the loop, and with it every run of the worker."""
    try:
        yield
    except SystemExit as error:
        raise RunFailed(f"SystemExit: {error}", "Return, or raise an ordinary error.") from error


async def _on_spare_loop(work: Coroutine[Any, Any, T], result: "concurrent.futures.Future[T]") -> None:
    try:
        result.set_result(await work)
    except BaseException as error:
        result.set_exception(error)
    # A tool that timed out is still running, and its outcome is still wanted.
    if left := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(left)


def _in_thread(loop: asyncio.AbstractEventLoop, function: Callable[[], Any]) -> Any:
    _HOME.set(loop)
    try:
        with without_exit():
            return function()
    except StopIteration as error:  # A future cannot hold it, and its caller would wait for ever.
        raise RuntimeError("the function raised StopIteration") from error
