"""Names the asyncio tasks that an agent's code starts, in the same way each time that it runs.

Parallel branches may come to `once(uuid.uuid4)` in another order after a restart. Each must get its own value again.
"""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

from pinfold.app.acting import Steps, acting_or_none
from pinfold.app.stepping import Stepping

# How many tasks these start depends on their version, and on which steps the journal answers.
_NOT_THE_AGENTS = {"asyncio", "anyio", "pinfold", "agents", "crewai", "langchain", "langchain_core", "langgraph"}

_BRANCH: ContextVar[tuple[Steps | None, str]] = ContextVar("pinfold_branch", default=(None, ""))


def branch_in(steps: Steps) -> str:
    """The name of the running task among those that share these steps. It is empty for the first."""
    scope, name = _BRANCH.get()
    return name if scope is steps else ""


def follow_tasks(loop: asyncio.AbstractEventLoop) -> None:
    if getattr(loop.create_task, "func", None) is not _create_task:
        vars(loop)["create_task"] = partial(_create_task, loop.create_task)


def _create_task(native: Callable[..., Any], work: Any, *, context: Context | None = None, **options: Any) -> Any:
    module, function = _origin(work)
    if module.partition(".")[0] not in _NOT_THE_AGENTS and context is None and (now := acting_or_none()):
        name = now.steps.name_task(branch_in(now.steps), function)
        (context := copy_context()).run(_BRANCH.set, (now.steps, name))
        if isinstance(now, Stepping) and (branch := now.branch(name, work)) is not work:
            task = native(branch, context=context, **options)
            task.add_done_callback(lambda _: work.close())  # A task that is cancelled at once never starts it.
            return task
    return native(work, context=context, **options)


def _origin(work: Any) -> tuple[str, str]:
    """The module and the name of the function that a task runs."""
    if not (frame := getattr(work, "cr_frame", None)):
        return "asyncio", ""
    if frame.f_code is asyncio.to_thread.__code__ and inspect.isfunction(function := frame.f_locals.get("func")):
        return function.__module__ or "", function.__name__
    return frame.f_globals.get("__name__", ""), work.__name__
