"""Between async and blocking code, in both directions. The acting agent goes along."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

# Not the loop's own pool, which slow tools would fill, leaving no thread for the gate. A crew holds one while it
# waits for steps that need another, so any limit that is really reached would be a deadlock.
_THREADS = concurrent.futures.ThreadPoolExecutor(max_workers=32_768, thread_name_prefix="pinfold-tool")
HOME_LOOP: contextvars.ContextVar[asyncio.AbstractEventLoop | None] = contextvars.ContextVar(
    "pinfold_loop", default=None
)


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's function, on a thread of its own unless it is async."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    loop = asyncio.get_running_loop()
    in_context = partial(contextvars.copy_context().run, _in_thread, loop, partial(function, *args, **kwargs))
    result = await loop.run_in_executor(_THREADS, in_context)
    return await result if inspect.isawaitable(result) else result


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` on the loop that this thread serves. Called on that very loop, it has to use another."""
    home = HOME_LOOP.get()
    if home is None or home is asyncio._get_running_loop():
        result: concurrent.futures.Future[T] = concurrent.futures.Future()
        run = partial(contextvars.copy_context().run, asyncio.run, _on_spare_loop(work, result))
        threading.Thread(target=run, name="pinfold-loop", daemon=True).start()
    elif home.is_closed():
        work.close()
        raise asyncio.CancelledError
    else:
        result = asyncio.run_coroutine_threadsafe(work, home)
    try:
        return result.result()
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None  # Which a framework's `except Exception` lets pass.


async def _on_spare_loop(work: Coroutine[Any, Any, T], result: "concurrent.futures.Future[T]") -> None:
    HOME_LOOP.set(asyncio.get_running_loop())
    try:
        result.set_result(await work)
    except BaseException as error:
        result.set_exception(error)
    # A tool that timed out is still running, and its outcome is still wanted.
    if left := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(left)


def _in_thread(loop: asyncio.AbstractEventLoop, function: Callable[[], Any]) -> Any:
    HOME_LOOP.set(loop)
    try:
        return function()
    except StopIteration as error:  # A future cannot hold it, and its caller would wait for ever.
        raise RuntimeError("the function raised StopIteration") from error
