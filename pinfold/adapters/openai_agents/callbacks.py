"""The user's hooks and callbacks. They run again on a replay, so what they change in the context is journalled."""

import copy
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any, TypeVar

from agents import handoff
from agents.lifecycle import AgentHooksBase, RunHooksBase

from pinfold.app.stepping import Stepping
from pinfold.app.threads import invoke
from pinfold.model.changes import Change
from pinfold.model.errors import Invalid
from pinfold.swarm.in_run import InRun

H = TypeVar("H")
Calling = Callable[..., Awaitable[Any]]
"""Takes a name for a callback, the callback and its arguments, and calls it."""


class OwnContext:
    """A context that a body gives to `Runner.run`. The engine follows only the run's, and what steps do to this one."""

    def __init__(self, now: Stepping) -> None:
        """`now` has that context."""
        self._now = now
        self._at_turn = now.snapshot()

    @classmethod
    def of(cls, now: Stepping, context: Any) -> "OwnContext | None":
        if isinstance(now, InRun) and context is not None and context is not now.direct.caller.context:
            with suppress(Invalid):  # Then no tool or guardrail can be given it.
                return cls(now.with_context(context))
        return None

    @contextmanager
    def kept(self, *intent: Any) -> Iterator[None]:
        """Around a callback."""
        name, before = self._now.steps.name("own context", *intent), self._now.snapshot()
        yield
        self._keep(name, before)

    def begin_turn(self, turn: str) -> None:
        """The callbacks of parallel calls may have come in another order. Between turns nothing else runs."""
        self._keep(f"{turn} own context", self._at_turn)
        self._at_turn = self._now.snapshot()

    def _keep(self, name: str, before: Any) -> None:
        if (first := self._now.noted(name)) is not None:
            self._now.adopt(tuple(Change(**each) for each in first))
        elif changes := self._now.changes_since(before):
            self._now.note(name, [each.model_dump(mode="json") for each in changes])


def journalled_hooks(hooks: H, call: Calling, owner: str) -> H:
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
