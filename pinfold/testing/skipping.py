"""Temporal's time-skipping server, and a clock for the gate that follows it."""

import os
import shutil
import sysconfig
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowHistory
from temporalio.converter import DataConverter
from temporalio.testing import WorkflowEnvironment

from pinfold.model.errors import Unavailable

_BEGINS_WORK = {EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED, EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED}
_ENDS_WORK = {
    EventType.EVENT_TYPE_ACTIVITY_TASK_CANCELED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_FAILED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT,
    EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED,
    EventType.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT,
}
_ENDS_WORKFLOW = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT,
}


class SkippingClock:
    """Real time, plus all that has been skipped."""

    def __init__(self) -> None:
        self._skipped = timedelta(0)

    def __call__(self) -> datetime:
        return datetime.now(UTC) + self._skipped

    async def skip_to(self, time: datetime, server: WorkflowEnvironment) -> None:
        # The gate goes first, so that it is already there when the server's timers fire.
        self._skipped += max(time - self(), timedelta(0))
        await server.sleep(max(time - await server.get_current_time(), timedelta(milliseconds=1)))


async def start_server(converter: DataConverter) -> WorkflowEnvironment:
    """Runs a `temporal-test-server` from this environment or PATH, or else the one that the SDK downloads."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    try:
        return await WorkflowEnvironment.start_time_skipping(
            data_converter=converter, test_server_existing_path=shutil.which("temporal-test-server", path=path)
        )
    except RuntimeError as error:
        raise Unavailable(
            f"Temporal's time-skipping server did not start: {error}",
            "Where it cannot be downloaded, put a `temporal-test-server` on PATH.",
        ) from None


def timers_if_idle(history: WorkflowHistory) -> list[datetime] | None:
    """When a workflow's timers will fire. None while it has work under way."""
    under_way, timers = 0, {}
    for event in history.events:
        if event.event_type in _ENDS_WORKFLOW:
            return []
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW:
            return None  # Just now, and the next execution is starting.
        under_way += (event.event_type in _BEGINS_WORK) - (event.event_type in _ENDS_WORK)
        if event.event_type == EventType.EVENT_TYPE_TIMER_STARTED:
            timer = event.timer_started_event_attributes
            timers[timer.timer_id] = event.event_time.ToDatetime(UTC) + timer.start_to_fire_timeout.ToTimedelta()
        elif event.event_type == EventType.EVENT_TYPE_TIMER_FIRED:
            del timers[event.timer_fired_event_attributes.timer_id]
        elif event.event_type == EventType.EVENT_TYPE_TIMER_CANCELED:
            del timers[event.timer_canceled_event_attributes.timer_id]
    return None if under_way else list(timers.values())
