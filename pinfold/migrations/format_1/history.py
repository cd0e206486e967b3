"""Reads what a run did from its Temporal history."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import EventType
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.converter import DataConverter

from pinfold.activities.failures import explain
from pinfold.model.conversations import conversation_digest
from pinfold.model.errors import RunCancelled
from pinfold.model.raised import Raised
from pinfold.model.steps import Entry

CANCELLATION = "cancellation"
OWN_TIMER = "own timer"
"""Of `asyncio.sleep` or `wait_for` in a plain agent's code. Its value is its length in seconds."""
_VERDICTS = ("send", "hand_off", "attest")
_SLEEPS = " sleeps for "


def activity_key(step: str) -> str:
    """The id of a step's activity was the start of the step's own."""
    return f"activity {step[:16]}"


def model_key(speaker: str, conversation: str) -> str:
    return f"model {speaker} {conversation}"


def guardrail_key(step: str) -> str:
    return f"guardrail {step}"


def sleep_key(how_long: str) -> str:
    return f"sleep {how_long}"


@dataclass(eq=False)
class Activity:
    """An activity or a timer that was a step of a plain or OpenAI agent. Its times are Temporal's."""

    key: str
    began: datetime
    ended: datetime | None = None
    entry: Entry | None = None
    """How it ended, as today's step would have it."""
    receipts: list[str] = field(default_factory=list)
    is_abandoned: bool = False


@dataclass
class Turn:
    """One try at an outermost step of a graph or a crew."""

    receipts: list[str] = field(default_factory=list)
    has_all_receipts: bool = False
    """A worker that died took them with it."""


@dataclass
class History:
    request: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, Any] | None = None
    """Of the context's fields that were not given."""
    session: list[Any] | None = None
    """The earlier turns, as an OpenAI agent read them."""
    activities: list[Activity] = field(default_factory=list)
    """Those that ended, in that order, and then the others."""
    turns: dict[str, Turn] = field(default_factory=dict)
    waits: dict[str, tuple[datetime, str]] = field(default_factory=dict)
    """The sleeps and waits for replies of a graph or a crew, by step: when each began, and its span in ISO 8601."""

    @property
    def cancellation(self) -> Activity | None:
        return next((each for each in self.activities if each.key == CANCELLATION), None)


def cancelled(text: str, time: datetime) -> Activity:
    return Activity(CANCELLATION, time, time, Entry(value=f"the run was cancelled: {text[:1000]}".removesuffix(": ")))


async def request_of(first: HistoryEvent, converter: DataConverter) -> Any:
    """The workflow's input, from its first event."""
    return await _value(first.workflow_execution_started_event_attributes.input.payloads, converter)


async def read(events: Sequence[HistoryEvent], converter: DataConverter) -> History:
    """Raises a `PinfoldError` for a payload that cannot be decrypted, or that the store no longer has."""
    return await _Reader(converter).read(events)


class _Reader:
    def __init__(self, converter: DataConverter) -> None:
        self._converter = converter
        self._history = History()
        self._open: dict[int, Activity] = {}
        """By the event that began each."""
        self._names: dict[int, str] = {}
        self._turns: dict[int, Turn] = {}
        self._own_timers: dict[int, float] = {}
        self._repeated: set[int] = set()
        self._now = datetime.min
        """As the workflow's code saw it: the start of its latest task."""

    async def read(self, events: Sequence[HistoryEvent]) -> History:
        history = self._history
        history.request = await request_of(events[0], self._converter)
        tasks = (each.event_id for each in events if each.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
        heard_until = max(tasks, default=0)
        for event in events:
            await self._read(event, was_heard=event.event_id < heard_until)
        history.activities += self._open.values()
        return history

    async def _read(self, event: HistoryEvent, was_heard: bool) -> None:
        time = event.event_time.ToDatetime(UTC)
        about: Any = getattr(event, event.WhichOneof("attributes") or "", None)
        match event.event_type:
            case EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED:
                self._now = time
            case EventType.EVENT_TYPE_MARKER_RECORDED:
                await self._local_activity(event.marker_recorded_event_attributes.details)
            case EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
                await self._begin(event)
            case EventType.EVENT_TYPE_ACTIVITY_TASK_STARTED if about.attempt > 1:
                self._repeated.add(about.scheduled_event_id)
            case EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
                await self._complete(about.scheduled_event_id, about.result.payloads, time)
            # One that the workflow has not heard of may have failed only because its worker stopped for the upgrade.
            case EventType.EVENT_TYPE_ACTIVITY_TASK_FAILED | EventType.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT if was_heard:
                self._end(about.scheduled_event_id, await self._error(about.failure), time)
            case EventType.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED:
                self._end(about.scheduled_event_id, None, time)
            case EventType.EVENT_TYPE_TIMER_STARTED if event.user_metadata.HasField("summary"):
                _, sleeps, how_long = (await self._value([event.user_metadata.summary])).rpartition(_SLEEPS)
                if sleeps:
                    self._open[event.event_id] = Activity(sleep_key(how_long), time)
            case EventType.EVENT_TYPE_TIMER_STARTED:
                self._own_timers[event.event_id] = round(about.start_to_fire_timeout.ToTimedelta().total_seconds(), 2)
            case EventType.EVENT_TYPE_TIMER_FIRED if about.started_event_id in self._own_timers:
                seconds = self._own_timers[about.started_event_id]
                self._history.activities.append(Activity(OWN_TIMER, time, time, Entry(value=seconds)))
            case EventType.EVENT_TYPE_TIMER_FIRED:
                self._end(about.started_event_id, Entry(), time)
            case EventType.EVENT_TYPE_TIMER_CANCELED:
                self._end(about.started_event_id, None, time)
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
                self._history.activities.append(cancelled(about.cause, time))

    async def _begin(self, event: HistoryEvent) -> None:
        number, asked = event.event_id, event.activity_task_scheduled_event_attributes
        name = self._names[number] = asked.activity_type.name
        if name == "call_tool":
            self._open[number] = Activity(activity_key(asked.activity_id), self._now)
        elif name == "check_guardrail":
            self._open[number] = Activity(guardrail_key((await self._value(asked.input.payloads))["step"]), self._now)
        elif name == "invoke_model_activity":
            given = await self._value(asked.input.payloads)
            speaker = json.loads(given["model_name"])["agent"]
            self._open[number] = Activity(model_key(speaker, conversation_digest(speaker, given["input"])), self._now)
        elif name == "take_step":
            step = (await self._value(asked.input.payloads))["step"]
            self._turns[number] = self._history.turns.setdefault(step, Turn())

    async def _complete(self, number: int, payloads: Sequence[Payload], time: datetime) -> None:
        name, result = self._names[number], await self._value(payloads)
        if name in ("find_steps", "take_step"):
            for step in result["next"]:
                if (wait := step["wait"]) and wait["kind"] in ("sleep", "reply"):
                    self._history.waits.setdefault(step["id"], (time, wait["span"]))
            if turn := self._turns.get(number):
                turn.receipts += _receipts(result)
                turn.has_all_receipts = number not in self._repeated
        elif name == "call_tool" and result.get("pending"):  # It was made again after the approval, or is yet to be.
            self._open.pop(number, None)
        elif name == "call_tool":
            self._end(number, Entry(value=result["outcome"], changes=result.get("changes") or None), time, result)
        elif name == "check_guardrail":
            verdict = {"tripped": result["tripped"], "info": result.get("info"), "edit": None}
            self._end(number, Entry(value=verdict, changes=result.get("changes") or None), time)
        else:
            self._end(number, Entry(value=result), time)

    def _end(self, number: int, entry: Entry | None, time: datetime, result: Any = None) -> None:
        """Without an `entry`, its caller stopped waiting."""
        if activity := self._open.pop(number, None):
            activity.ended, activity.entry, activity.is_abandoned = time, entry, entry is None
            activity.receipts = _receipts(result) if result else []
            self._history.activities.append(activity)

    async def _local_activity(self, details: Any) -> None:
        """Those that failed are left out. Each read the store or asked the gate, which would say the same again."""
        if "result" not in details or "data" not in details:
            return
        marker = json.loads(details["data"].payloads[0].data)
        name, history = marker["activity_type"], self._history
        if name not in ("start_run", "read_session", "read_reply", *_VERDICTS):
            return
        result = await self._value(details["result"].payloads)
        if name == "start_run":
            history.defaults = result.get("defaults")
        elif name == "read_session":
            history.session = result
        elif result.get("outcome") != "pending":
            ended = marker["complete_time"]
            time = datetime.fromtimestamp(ended["seconds"] + ended["nanos"] / 1e9, UTC)
            entry = Entry(value={key: value for key, value in result.items() if key != "receipts"})
            key = activity_key(marker["activity_id"])
            history.activities.append(Activity(key, self._now, time, entry, _receipts(result)))

    async def _error(self, failure: Failure) -> Entry | None:
        error = explain(await self._converter.decode_failure(failure))
        return None if isinstance(error, RunCancelled) else Entry(raised=Raised.of(error))

    async def _value(self, payloads: Sequence[Payload]) -> Any:
        return await _value(payloads, self._converter)


async def _value(payloads: Sequence[Payload], converter: DataConverter) -> Any:
    return (await converter.decode(payloads))[0] if payloads else None


def _receipts(result: dict[str, Any]) -> list[str]:
    return [each["id"] for each in result.get("receipts", ())]
