"""Reads from a run's history how far a retry must set its workflow back, and whether that is safe."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from temporalio.api.common.v1 import Payloads
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from pinfold.activities.failures import explain
from pinfold.gate.retrying import RetryPlan
from pinfold.model.errors import Invalid
from pinfold.model.retries import quotes
from pinfold.swarm.replies import NO_REPLY_CAME

_MODEL, _LOOK = "invoke_model_activity", "read_reply"
_EFFECTS = ("call_tool", "send")


@dataclass(eq=False)
class _Step:
    """An activity. Each number is an event's."""

    name: str
    task: int
    """The workflow task that began it."""
    began: int
    ended: int = 0
    result: Payloads | None = None
    failure: Failure | None = None


async def reset_point(events: Sequence[HistoryEvent], plan: RetryPlan, converter: DataConverter) -> int:
    """The workflow task to do again. Raises `Invalid` if the run might then act twice."""
    steps = _steps(events)
    # A graph or crew has its finished steps in the journal, and any of the others may be the one that failed.
    if any(step.name == "find_steps" for step in steps):
        return steps[0].task
    reader = _Reader(converter)
    asked_again = await reader.giving(steps, plan.asked_again)
    last_effect = max((step.began for step in steps if step.name in _EFFECTS and step not in asked_again), default=0)
    errors = {step: await reader.error_of(step) for step in steps}
    quoted = sorted((step for step in steps if quotes(plan.ending, errors[step])), key=lambda step: step.ended)
    # Not just any later activity, since a session keeps its turn after whatever ended the run.
    last_work = max((step.began for step in steps if step.name in (_MODEL, "call_tool")), default=0)
    again = [
        *asked_again,
        *quoted[-1:],
        *(step for step in quoted if step.failure and step.ended > last_effect),
        *(step for step in steps if step.failure and step.ended > max(last_effect, last_work)),
    ]
    point = min((step.task for step in again), default=_last_task(events))
    for step in steps:
        is_lost = point < step.ended < last_effect and step not in again
        may_differ = step.name == _MODEL or (step.name == _LOOK and errors[step])
        if is_lost and may_differ:
            what = "a model's answer" if step.name == _MODEL else "the lack of a reply"
            raise Invalid(
                f"a retry could act twice: the run has acted on {what}, and that could now come out otherwise",
                "Start a new run for what is left to do.",
            )
    return point


class _Reader:
    """Reads what steps came to."""

    def __init__(self, converter: DataConverter) -> None:
        self._converter = converter

    async def giving(self, steps: list[_Step], receipts: list[str]) -> list[_Step]:
        """Those that got these receipts. From the end, where they mostly are."""
        found, wanted = [], set(receipts)
        for step in reversed(steps):
            if wanted and step.name != _MODEL:
                given = {each["id"] for each in (await self._answer(step)).get("receipts", ())}
                if given & wanted:
                    found.append(step)
                    wanted -= given
        return found

    async def error_of(self, step: _Step) -> str:
        """Of a step that is not the gate's to answer."""
        if step.failure:
            return explain(await self._converter.decode_failure(step.failure)).message
        if step.name == _LOOK and not (found := await self._answer(step)).get("reply"):
            return str(found.get("hopeless") or NO_REPLY_CAME)
        return ""

    async def _answer(self, step: _Step) -> dict[str, Any]:
        answers = await self._converter.decode(step.result.payloads) if step.result else []
        return answers[0] if answers and isinstance(answers[0], dict) else {}


def _last_task(events: Sequence[HistoryEvent]) -> int:
    """One that was begun and never finished comes first, since to do that again loses nothing."""
    scheduled = max(event.event_id for event in events if event.HasField("workflow_task_scheduled_event_attributes"))
    done = (
        event.event_id for event in events[scheduled:] if event.HasField("workflow_task_completed_event_attributes")
    )
    return next(done, scheduled + 1)


def _steps(events: Sequence[HistoryEvent]) -> list[_Step]:
    steps: dict[int, _Step] = {}
    for event in events:
        number, marker = event.event_id, event.marker_recorded_event_attributes
        done = event.activity_task_completed_event_attributes
        failed, timed_out = event.activity_task_failed_event_attributes, event.activity_task_timed_out_event_attributes
        if event.HasField("activity_task_scheduled_event_attributes"):
            asked = event.activity_task_scheduled_event_attributes
            steps[number] = _Step(asked.activity_type.name, asked.workflow_task_completed_event_id, number)
        elif step := steps.get(done.scheduled_event_id):
            step.ended, step.result = number, done.result
        elif step := steps.get(failed.scheduled_event_id or timed_out.scheduled_event_id):
            step.ended, step.failure = number, (failed if failed.scheduled_event_id else timed_out).failure
        elif "result" in marker.details:  # A local activity's.
            name = json.loads(marker.details["data"].payloads[0].data)["activity_type"]
            steps[number] = _Step(
                name, marker.workflow_task_completed_event_id, number, number, marker.details["result"]
            )
    return list(steps.values())
