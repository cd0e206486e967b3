"""What only a workflow knows of a call goes to its activity in a header, which a replay does not compare."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeVar

from temporalio import activity, exceptions, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client

from pinfold.adapters.temporal.payloads import written
from pinfold.app.acting import Steps
from pinfold.app.tools import BadArguments, as_received
from pinfold.model.base import Frozen
from pinfold.model.canonical import fingerprint
from pinfold.model.errors import Invalid

END_USER_MEMO = "on_behalf_of"
_CALL = "pinfold-call"
_LINEAGE = "pinfold-lineage"
Input = TypeVar("Input", worker.StartActivityInput, worker.StartLocalActivityInput)


class Stamp(Frozen):
    step: str
    """The same after a retry, replay or reset, and for no other call."""
    execution: str
    """On a call, the workflow's first execution. On a workflow, the execution that started it."""
    on_behalf_of: str | bool | None
    """False for a memo that is not text."""
    follows: str | None = None
    """The step of an equal call that the workflow has just seen fail."""
    follows_cut_off: bool = False
    """That one timed out or was cancelled, so it may have gone on to take effect."""

    @classmethod
    def read(cls, headers: Mapping[str, Payload], key: str) -> Self | None:
        return cls.model_validate_json(headers[key].data) if key in headers else None

    def added_to(self, headers: Mapping[str, Payload], key: str) -> dict[str, Payload]:
        data = self.model_dump_json(exclude_defaults=True).encode()
        return {**headers, key: Payload(metadata={"encoding": b"json/plain"}, data=data)}


async def stamp_of_call(headers: Mapping[str, Payload], client: Client) -> Stamp:
    """Inside an activity. Where its workflow's worker has no plugin, the server tells what it can."""
    if stamp := Stamp.read(headers, _CALL):
        return stamp
    info = activity.info()
    if info.workflow_id is None:
        raise Invalid(f"{info.activity_type} is governed, so only a workflow can start it", "Start it from one.")
    found = await client.get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id).describe()
    return Stamp(
        # The time tells apart two calls under one activity id.
        step=fingerprint(found.run_id, info.activity_type, info.activity_id, info.scheduled_time.isoformat()),
        execution=found.raw_info.first_run_id or found.run_id,
        on_behalf_of=_end_user(await found.memo_value(END_USER_MEMO, None)),
    )


def stamping(activities: Collection[str]) -> type[worker.WorkflowInboundInterceptor]:
    class Inbound(worker.WorkflowInboundInterceptor):
        def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
            super().init(_Stamping(outbound, activities))

    return Inbound


class _Stamping(worker.WorkflowOutboundInterceptor):
    def __init__(self, next: worker.WorkflowOutboundInterceptor, activities: Collection[str]) -> None:
        super().__init__(next)
        self._activities = activities
        self._failed: defaultdict[str, list[tuple[str, bool]]] = defaultdict(list)
        """By their intent, the calls that no equal one has followed yet."""
        info = self.next.info()
        inherited = Stamp.read(info.headers, _LINEAGE)
        self._inherited_user = inherited and inherited.on_behalf_of
        # A reset starts children and continuations again under new ids, so their steps derive from their starter's.
        # A workflow's retry or cron iteration has the same header, but is meant to do its work anew.
        starter = info.continued_run_id or (info.parent and info.parent.run_id)
        if inherited and inherited.execution == starter and info.attempt == 1 and not info.cron_schedule:
            self._steps = Steps(inherited.step)
        else:
            self._steps = Steps(info.original_execution_run_id)

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        return self._start(super().start_activity, input)

    def start_local_activity(self, input: worker.StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        return self._start(super().start_local_activity, input)

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        stamp = self._stamp(self.next.info().run_id, "child", input.workflow, _meanings(input.args))
        input.headers = stamp.added_to(input.headers, _LINEAGE)
        return await super().start_child_workflow(input)

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        stamp = self._stamp(self.next.info().run_id, "continue", input.workflow, _meanings(input.args))
        input.headers = stamp.added_to(input.headers, _LINEAGE)
        super().continue_as_new(input)

    def _start(
        self, start: Callable[[Input], workflow.ActivityHandle[Any]], input: Input
    ) -> workflow.ActivityHandle[Any]:
        if input.activity not in self._activities:
            return start(input)
        meanings = _meanings(input.args)
        stamp = self._stamp(self.next.info().first_execution_run_id, "call", input.activity, meanings)
        intent = fingerprint(input.activity, meanings)
        if self._failed.get(intent):
            follows, was_cut_off = self._failed[intent].pop(0)
            stamp = stamp.model_copy(update={"follows": follows, "follows_cut_off": was_cut_off})
        input.headers = stamp.added_to(input.headers, _CALL)

        def note_failure(ended: asyncio.Future[Any]) -> None:
            error = exceptions.CancelledError() if ended.cancelled() else ended.exception()
            if error:
                cause = error.cause if isinstance(error, exceptions.ActivityError) else error
                was_cut_off = isinstance(cause, exceptions.TimeoutError | exceptions.CancelledError)
                self._failed[intent].append((stamp.step, was_cut_off))

        handle = start(input)
        handle.add_done_callback(note_failure)
        return handle

    def _stamp(self, execution: str, kind: str, name: str | None, meanings: list[Any]) -> Stamp:
        end_user = _end_user(workflow.memo_value(END_USER_MEMO, self._inherited_user))
        step = self._steps.name(kind, name, end_user, *meanings)
        return Stamp(step=step, execution=execution, on_behalf_of=end_user)


def _end_user(memo: Any) -> str | bool | None:
    return memo if memo is None or (isinstance(memo, str) and memo.isprintable()) else False


def _meanings(args: Sequence[Any]) -> list[Any]:
    return list(map(_meaning, args))


def _meaning(value: Any) -> Any:
    """As the gate reads it if possible, since a converter may write a set in another order in another process."""
    try:
        return as_received(value)
    except BadArguments:
        return None  # It holds an iterator, and reading that would leave nothing for the call.
    except Exception:
        return written(workflow.payload_converter().to_payloads([value])[0])
