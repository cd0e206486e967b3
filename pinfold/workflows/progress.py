"""What a run is doing and has done, for its `status` query and the Temporal UI."""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import islice
from typing import Any, Protocol, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import FailureError

from pinfold.activities.failures import in_workflow_terms

T = TypeVar("T")

# Without end, since only an unreachable store or a dead worker is retried: the action waits, and never runs unjudged.
UNTIL_ANSWERED = RetryPolicy(maximum_interval=timedelta(seconds=5))
_GATE_TIMEOUT = timedelta(minutes=1)
_LINES_SHOWN = 30


class HasStep(Protocol):
    @property
    def step(self) -> str: ...


def activity_id(step: str) -> str:
    """Temporal checks ids on a replay. Without this, an agent on another path would get another step's result."""
    return step[:16]


class Progress:
    def __init__(self) -> None:
        self.doing: Counter[str] = Counter()
        self.wakes = 0
        self._execution = workflow.info()
        self._heading = "Starting"
        self._story: deque[str] = deque(maxlen=_LINES_SHOWN)

    def is_current(self) -> bool:
        """False while the garbage collector unwinds a dropped run, which it may do inside another run's task."""
        return workflow.in_workflow() and workflow.info() is self._execution

    def announce(self, heading: str) -> None:
        self._heading = heading
        self._show()

    def tell(self, what: str, verdict: str) -> None:
        self._story.append(f"- {what}: **{verdict}**")
        self._show()

    @contextmanager
    def busy(self, what: str) -> Iterator[None]:
        """Marks a step as under way, and turns its failure into the error that the agent's code should see."""
        if not self.is_current():
            raise GeneratorExit
        self.doing[what] += 1
        self._show()
        try:
            yield
        except FailureError as error:
            raise in_workflow_terms(error) from error
        finally:
            self.doing[what] -= 1
            if not self.doing[what]:
                del self.doing[what]
            self._show()

    async def at_gate(self, method: Callable[[Any, Any], Awaitable[T]], input: HasStep, what: str) -> T:
        """A local activity: a short visit to the store, with no round trip to Temporal."""
        with self.busy(what):
            return await workflow.execute_local_activity_method(
                method,
                input,
                activity_id=activity_id(input.step),
                summary=what,
                start_to_close_timeout=_GATE_TIMEOUT,
                retry_policy=UNTIL_ANSWERED,
            )

    async def until_woken(self, seen: int, what: str, timeout: timedelta | None = None) -> None:
        """`seen` is `wakes` as it was before the last look in the store."""
        with self.busy(what), suppress(TimeoutError):
            await workflow.wait_condition(lambda: self.wakes != seen, timeout=timeout, timeout_summary=what)

    def _show(self) -> None:
        now = (f"- Now: {what}" for what in islice(self.doing, _LINES_SHOWN))
        if self.is_current():
            workflow.set_current_details("\n".join([self._heading, "", *self._story, *now]))
