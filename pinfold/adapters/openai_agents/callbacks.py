"""The user's hooks and callbacks. They run again on a replay, so what they change in the context is journalled."""

import copy
from collections.abc import Awaitable, Callable
from functools import partial
from types import CellType, FunctionType
from typing import Any, TypeVar

from agents import handoff
from agents.lifecycle import AgentHooksBase, RunHooksBase

from pinfold.app.threads import invoke

H = TypeVar("H")
Caller = Callable[..., Awaitable[Any]]
"""Takes a name for a callback, the callback and its arguments, and calls it."""


def journalled_hooks(hooks: H, call: Caller, owner: str) -> H:
    """A copy whose methods are the original's, called through `call`. The SDK refuses what is no hooks object."""
    base = next((kind for kind in (RunHooksBase, AgentHooksBase) if isinstance(hooks, kind)), None)
    if base is None:
        return hooks
    wrapped = copy.copy(hooks)
    for name, default in vars(base).items():
        if name.startswith("on_") and getattr(method := getattr(hooks, name), "__func__", None) is not default:
            vars(wrapped)[name] = partial(call, f"{name} of {owner}", method)
    return wrapped


def off_the_loop(function: Any, callback: str) -> Any:
    """For a function that `handoff()` has made: a copy that gives the user's `callback` a thread unless it is async.

    The SDK keeps such a callback only in a closure, and would let it block every run of the worker.
    """
    if isinstance(function, partial):
        return partial(function.func, *(off_the_loop(each, callback) for each in function.args), **function.keywords)
    if not (isinstance(function, FunctionType) and function.__module__ == handoff.__module__):
        return function
    cells = [
        CellType(partial(invoke, cell.cell_contents)) if name == callback and cell.cell_contents else cell
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    ]
    return FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(cells))
