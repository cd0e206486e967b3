"""The tries of one task: after each answer to `interrupt()`, and under a `RetryPolicy`.

Every try names its steps alike, so the journal answers those that have ended, also with their errors. A `RetryPolicy`
must take a failed step anew, which so gets another name. The exception is a failure from which the task went on to an
effect: with its first choice working again, it would pay by that as well as by its fallback.

Outside a thread a tool that asks has tries too: it is called anew with the answer.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import product

from pinfold.app.stepping import Stepping
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import Invalid
from pinfold.swarm.in_run import InRun
from pinfold.swarm.resuming import Visit


class Tries:
    def __init__(self, outer: "Tries | None") -> None:
        """`outer` are those of the task in which this one's graph or `@task` runs."""
        self.visit = Visit()
        self.renewals: Counter[str] = outer.renewals if outer else Counter()
        """How often each name has been given up. A task shares this with all that runs inside it."""
        self._chain: list[Tries] = [self, *(outer._chain if outer else ())]
        self._failed: dict[str, str | None] = {}
        """The names that the next retry is to give up, each with its tool call's id if this is a tool node."""
        self._renewed: set[str] = set()
        self._on_effect: Callable[[], None] = outer.before_effect() if outer else lambda: None

    def name(self, step: str) -> str:
        """What the step is called in this try."""
        return fingerprint(step, "anew", count) if (count := self.renewals[step]) else step

    def fail(self, name: str, call_id: str | None = None) -> None:
        for tries in self._chain:
            tries._failed[name] = call_id if tries is self else None

    def before_effect(self, call_id: str | None = None) -> Callable[[], None]:
        """Returns what to call if it takes effect. A tool node's calls run at once, and so do not follow each other."""
        gone_on_from = [name for name, each in list(self._failed.items()) if each == call_id]

        def on_effect() -> None:
            self._forget(gone_on_from)
            self._on_effect()

        return on_effect

    def begin(self) -> None:
        """After an answer, each step ends as it did before."""
        self._failed.clear()

    def retry(self, now: Stepping, name: str) -> None:
        """The new names are noted under `name`, since a replay does not look inside the steps that have ended."""
        failed = list(self._failed)
        self._forget(failed)
        counts = {each: self.renewals[each] + (each in failed) for each in {*self._renewed, *failed}}
        for each, count in now.note(name, counts).items():
            self.renewals[each] = count
            for tries in self._chain:
                tries._renewed.add(each)

    @contextmanager
    def taking_over(self, now: Stepping, failed: list[str]) -> Iterator[None]:
        """Around the task's step. It owes the effects of its steps that `failed` in earlier tries of an outer task."""
        if not isinstance(now, InRun):
            yield
            return
        self.visit.made.update((each.step, each) for step in failed for each in now.effects_to_keep(step))
        try:
            yield
        finally:
            for visit, step in product(now.visits, failed):
                visit.debt.reach(step, is_finished=True)

    def _forget(self, names: list[str]) -> None:
        for tries in self._chain:
            for name in names:
                tries._failed.pop(name, None)


class ToolTry:
    """The calls and sends of a tool that may ask. The run cannot hold those, so one that comes too soon is refused."""

    def __init__(self, earlier: dict[str, str | None]) -> None:
        self.steps = dict(earlier)
        """Those of all its tries, each with its tool or recipient if it took effect."""
        self._owed = {step: what for step, what in earlier.items() if what}

    def come_to(self, step: str, verb: str, what: str) -> None:
        """Raises `Invalid` for a new effect while an earlier one is still to come."""
        self._owed.pop(step, None)
        if step not in self.steps and self._owed:
            raise too_soon(verb, what, next(iter(self._owed.values())))
        self.steps.setdefault(step, None)


TOOL_TRY: ContextVar[ToolTry | None] = ContextVar("pinfold_tool_try", default=None)


def too_soon(verb: str, what: str, skipped: str) -> Invalid:
    return Invalid(
        f"code that runs again {verb} {what}, before it has come again to what it gave {skipped} the first time",
        "Ask before you act, or choose between effects in an earlier node.",
    )
