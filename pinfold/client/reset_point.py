"""Reads from a run's history how far a retry must set its workflow back, and whether that is safe."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from pinfold.gate.retrying import RetryPlan
from pinfold.model.errors import Invalid
from pinfold.swarm.replies import NO_REPLY_CAME

_MODEL = "invoke_model_activity"
_EFFECTS = ("call_tool", "send")


@dataclass
class _Step:
    """An activity. Each number is an event's."""

    name: str
    task: int
    """The workflow task that began it."""
    began: int
    is_local: bool = False
    ended: int = 0
    result: Payloads | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.ended) and self.result is None


async def reset_point(events: Sequence[HistoryEvent], plan: RetryPlan, converter: DataConverter) -> int:
    """The workflow task to do again. Raises `Invalid` if the run might then repeat an effect."""
    tasks = [event.event_id for event in events if event.HasField("workflow_task_completed_event_attributes")]
    if not tasks:  # Its worker died, or was ended, inside the first.
        return max(event.event_id for event in events if event.HasField("workflow_task_scheduled_event_attributes")) + 1
    # A session keeps its turn after whatever ended the run.
    steps = [step for step in _steps(events) if step.name != "keep_turn" or step.has_failed]
    # A graph or crew has its finished steps in the journal, and any of the others may be the one that failed.
    if any(step.name == "find_steps" for step in steps):
        return tasks[0]
    activities = [step for step in steps if not step.is_local]
    failed = (step for step in activities if step.has_failed and step.ended > activities[-1].began)
    ending_it = [*failed, *await _quoted(steps, plan, converter)]
    point = min((step.task for step in ending_it), default=tasks[-1])
    lost = [step.ended for step in steps if step.name == _MODEL and step.result and step.ended > point]
    if lost and any(step.name in _EFFECTS and step.began > min(lost) for step in steps):
        raise Invalid(
            "a retry could act twice, since it would lose a model's answer that a parallel branch has acted on",
            "Start a new run for what is left to do.",
        )
    return point


def _steps(events: Sequence[HistoryEvent]) -> list[_Step]:
    steps: dict[int, _Step] = {}
    for event in events:
        number, marker = event.event_id, event.marker_recorded_event_attributes
        if event.HasField("activity_task_scheduled_event_attributes"):
            asked = event.activity_task_scheduled_event_attributes
            steps[number] = _Step(asked.activity_type.name, asked.workflow_task_completed_event_id, number)
        elif event.HasField("activity_task_completed_event_attributes"):
            done = event.activity_task_completed_event_attributes
            steps[done.scheduled_event_id].ended, steps[done.scheduled_event_id].result = number, done.result
        elif failed := (
            event.activity_task_failed_event_attributes.scheduled_event_id
            or event.activity_task_timed_out_event_attributes.scheduled_event_id
        ):
            steps[failed].ended = number
        elif "result" in marker.details:
            name = json.loads(marker.details["data"].payloads[0].data)["activity_type"]
            task, result = marker.workflow_task_completed_event_id, marker.details["result"]
            steps[number] = _Step(name, task, number, is_local=True, ended=number, result=result)
    return list(steps.values())


async def _quoted(steps: list[_Step], plan: RetryPlan, converter: DataConverter) -> list[_Step]:
    """Those whose answer ended the run. None from before a model's answer, which could come out otherwise."""
    latest = sorted((step for step in steps if step.result), key=lambda step: step.ended, reverse=True)
    latest = list(takewhile(lambda step: step.is_local or step.name == "call_tool", latest))
    last_look = next((step for step in latest if step.name == "read_reply"), None)

    async def is_quoted(step: _Step) -> bool:
        if not (step.result and (plan.asked_again or step is last_look)):
            return False
        answer = next(iter(await converter.decode(step.result.payloads)), None)
        if not isinstance(answer, dict):
            return False
        if step is last_look:
            return not answer.get("reply") and (answer.get("hopeless") or NO_REPLY_CAME) in plan.ending
        return any(each["id"] in plan.asked_again for each in answer.get("receipts", ()))

    return [step for step in latest if await is_quoted(step)]
