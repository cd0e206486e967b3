"""One attempt at a governed activity: ask the gate, run the activity, record the outcome.

The gate never runs a finished call again, but a retry policy must get past an error. So each try that follows an
error or a refusal is a call of its own, and only a try that returned or was cut off stands for the activity.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from temporalio import activity, exceptions
from temporalio.common import RawValue

from pinfold.activities.failures import to_failure
from pinfold.adapters.temporal.guests import join_run
from pinfold.adapters.temporal.payloads import restored, written
from pinfold.adapters.temporal.stamps import Stamp
from pinfold.adapters.temporal.tools import GatedActivity
from pinfold.app.acting import ToolUse
from pinfold.app.catalog import Catalog
from pinfold.app.tools import CutOff
from pinfold.model.calls import Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.content import plain_json
from pinfold.model.documents import fresh_id
from pinfold.model.errors import ApprovalPending, Denied, PinfoldError, ToolFailed, error_text
from pinfold.model.verdict import DenyReason
from pinfold.swarm.core import Core
from pinfold.swarm.direct import Direct
from pinfold.swarm.journal import Journal

T = TypeVar("T")
_SHARE_OF_TIMEOUT_FOR_REPLIES = 0.9


@dataclass(frozen=True)
class Attempt:
    core: Core
    catalog: Catalog
    agent: str
    gated: GatedActivity
    stamp: Stamp

    async def run(self, args: Sequence[Any], body: Callable[[], Awaitable[Any]]) -> Any:
        step = self.stamp.step
        caller, first_run = await join_run(self.core, self.catalog.app, self.agent, self.stamp)
        direct, journal = Direct.of(self.core, caller, step, self.catalog), Journal(self.core, first_run)
        tool, arguments = self.gated.called_with(args, activity.payload_converter())
        spent = await journal.marked((step,))
        number = 0
        while True:
            number += 1
            if (this_try := fingerprint(step, number)) in spent:
                continue
            use = ToolUse(
                tool=tool.name,
                arguments=arguments,
                capability=tool.capability,
                automatic=True,
                caller=caller,
                step=this_try,
            )
            claim, _ = await _to_the_end(direct.claim(tool, use))
            if denial := claim.verdict.denial:
                if claim.verdict.id is None:  # It never ran, so another attempt may be judged anew.
                    await journal.mark((step,), this_try)
                raise denial.error()
            if claim.outcome is None:
                return await self._perform(direct, cast(str, claim.verdict.or_raise().id), body)
            if claim.outcome.status == "returned":
                return self._recorded(claim.outcome.value)
            await journal.mark((step,), this_try)
            if activity.is_cancelled():
                raise asyncio.CancelledError

    async def _perform(self, direct: Direct, call: str, body: Callable[[], Awaitable[Any]]) -> Any:
        async def record(outcome: Outcome) -> None:
            await _to_the_end(direct.record(call, outcome, fingerprint(call, fresh_id())))

        if activity.is_cancelled():
            await record(Outcome(status="failed", value="cancelled before it began"))
            raise asyncio.CancelledError
        try:
            with self._inside(direct).entered():
                result = await body()
                result = list(result) if isinstance(result, Iterator) else result  # It is written twice.
        except (asyncio.CancelledError, exceptions.CancelledError) as error:
            # Stopped halfway, so the outcome is unknown. That is no matter for one that can safely run again.
            why = activity.cancellation_details()
            if why and not (why.timed_out or why.not_found) and self.catalog.is_idempotent(self.gated.tool):
                await record(Outcome.of_error(error))
            raise
        except (BrokenExecutor, CutOff):
            raise
        except Exception as error:
            await record(Outcome.of_error(error))
            raise
        await record(Outcome(status="returned", value=self._to_record(result)))
        return result

    def _inside(self, direct: Direct) -> Direct:
        """What the activity sends and calls is named by its step, not its try, so that a retry repeats none of it."""
        timeout = activity.info().start_to_close_timeout
        seconds = _SHARE_OF_TIMEOUT_FOR_REPLIES * timeout.total_seconds() if timeout else math.inf
        return replace(
            direct.with_caller(idempotency_key=fingerprint("key", self.stamp.step)),
            chosen=self.gated.tool.capability,
            cannot_wait=True,
            replies_until=time.monotonic() + seconds,
        )

    def _to_record(self, result: Any) -> Any:
        try:
            payload = activity.payload_converter().to_payloads([result])[0]
            return plain_json(written(payload), "its result", self.core.settings)
        except Exception as error:  # The user's converter may raise anything.
            return error_text(error)

    def _recorded(self, value: Any) -> Any:
        """Text in place of a payload says why there is none."""
        if isinstance(value, dict):
            return RawValue(restored(value))
        if self.gated.returns_nothing:
            return None
        raise ToolFailed(f"{self.gated.name} took effect, and its result is not on record", value)


def as_failure(error: PinfoldError) -> exceptions.ApplicationError:
    """What needs a person is retried, so that the workflow waits for them and does not take it for a failure."""
    failure = to_failure(error)
    if isinstance(error, ApprovalPending):
        message = f"{error.message}: see `pinfold approvals`"
        return exceptions.ApplicationError(message, *failure.details, type=failure.type, category=failure.category)
    if isinstance(error, Denied) and error.deny_reason == DenyReason.OUTCOME_UNKNOWN:
        return exceptions.ApplicationError(failure.message, *failure.details, type="OutcomeUnknown")
    return failure


async def _to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """A request to the gate goes on in its thread whatever is cancelled, so its answer must be heard."""
    task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            continue
    return task.result()
