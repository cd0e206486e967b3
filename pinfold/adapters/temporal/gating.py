"""One attempt at a governed activity: ask the gate, run the activity, record the outcome.

The gate never runs a finished call again, but a retry policy must get past an error. So each try that follows an
error or a refusal is a call of its own, and only a try that returned or was cut off stands for the activity.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar, cast

from temporalio import activity, exceptions
from temporalio.common import RawValue

from pinfold.activities.failures import to_failure
from pinfold.adapters.temporal.guests import join_run
from pinfold.adapters.temporal.payloads import restored, written
from pinfold.adapters.temporal.stamps import Stamp
from pinfold.adapters.temporal.tools import GatedActivity
from pinfold.app.acting import ToolUse
from pinfold.app.catalog import Catalog, safety_of
from pinfold.model.calls import Claim, Outcome
from pinfold.model.canonical import fingerprint
from pinfold.model.content import plain_json
from pinfold.model.errors import ApprovalPending, Denied, PinfoldError, ToolFailed, error_text
from pinfold.model.times import LONGEST
from pinfold.model.verdict import DenyReason
from pinfold.swarm.attempts import ToolEnd, reporting_overdue
from pinfold.swarm.core import Core
from pinfold.swarm.direct import Direct
from pinfold.swarm.journal import Journal

T = TypeVar("T")
_SHARE_OF_TIMEOUT_FOR_REPLIES = 0.9
_IN_DOUBT = "in doubt"


@dataclass(frozen=True)
class Attempt:
    core: Core
    catalog: Catalog
    agent: str
    gated: GatedActivity
    stamp: Stamp

    async def run(self, args: Sequence[Any], body: Callable[[], Awaitable[Any]]) -> Any:
        caller, first_run = await join_run(self.core, self.catalog.app, self.agent, self.stamp)
        journal = Journal(self.core, first_run)
        step = await self._step(journal)
        direct = Direct.of(self.core, caller, step, self.catalog)
        tool, arguments = self.gated.called_with(args, activity.payload_converter())
        spent = await journal.marked((step,))
        has_effects = safety_of(tool, self.catalog) != "read_only"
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
            claim, _ = await _to_the_end(direct.claim(tool, use, timeout=_time_allowed()))
            if has_effects and claim.verdict.id and claim.outcome and claim.outcome.status != "failed":
                await journal.mark((step, _IN_DOUBT), claim.verdict.id)  # An earlier attempt returned, or was cut off.
            if denial := claim.verdict.denial:
                if claim.verdict.id is None:  # It never ran, so another attempt may be judged anew.
                    await journal.mark((step,), this_try)
                raise denial.error()
            if claim.outcome is None:
                claim.verdict.or_raise()
                return await self._perform(direct, claim, step, journal, body)
            if claim.outcome.status == "returned":
                return self._recorded(claim.outcome.value)
            await journal.mark((step,), this_try)
            if activity.is_cancelled():
                raise asyncio.CancelledError

    async def _step(self, journal: Journal) -> str:
        """A workflow that makes a call again, which may have taken effect, is making another attempt at that one."""
        if (follows := self.stamp.follows) is None:
            return self.stamp.step
        earlier = entry.value if (entry := await journal.recall(follows)) else follows
        is_in_doubt = self.stamp.follows_cut_off or await journal.marked((earlier, _IN_DOUBT))
        return cast(str, await journal.remember(self.stamp.step, earlier if is_in_doubt else self.stamp.step))

    async def _perform(
        self, direct: Direct, claim: Claim, step: str, journal: Journal, body: Callable[[], Awaitable[Any]]
    ) -> Any:
        call = cast(str, claim.verdict.id)

        async def record(end: ToolEnd, is_lost: bool = False) -> None:
            if claim.on_retry != "read_only" and (end.doubt or is_lost or self.stamp.follows_cut_off):
                await _to_the_end(journal.mark((step, _IN_DOUBT), call))
            await _to_the_end(direct.record(call, end, repeatable=claim.on_retry != "refuse"))

        if activity.is_cancelled():
            await record(ToolEnd(Outcome(status="failed", value="cancelled before it began")))
            raise asyncio.CancelledError
        try:
            with self._inside(direct, step).entered(), reporting_overdue(self.core, call, _time_allowed()):
                result = await body()
                result = list(result) if isinstance(result, Iterator) else result  # It is written twice.
        except (asyncio.CancelledError, exceptions.CancelledError) as error:
            # Stopped halfway. After a timeout the next attempt may be repeating this very call, which must stay open.
            why = activity.cancellation_details()
            if claim.on_retry == "refuse" or (why and not (why.timed_out or why.not_found)):
                await record(ToolEnd(Outcome.of_error(error), "outcome_unknown"))
            raise
        except Exception as error:
            await record(ToolEnd.of_error(error))
            raise
        kept = self._to_record(result)
        await record(ToolEnd(Outcome(status="returned", value=kept)), is_lost=not isinstance(kept, dict))
        return result

    def _inside(self, direct: Direct, step: str) -> Direct:
        """What the activity sends and calls is named by its step, not its try, so that a retry repeats none of it."""
        return replace(
            direct.with_caller(idempotency_key=fingerprint("key", step)),
            chosen=self.gated.tool.capability,
            cannot_wait=True,
            setbacks=[],
            replies_until=time.monotonic() + _SHARE_OF_TIMEOUT_FOR_REPLIES * _time_allowed().total_seconds(),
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


def _time_allowed() -> timedelta:
    info = activity.info()
    return min(filter(None, (info.start_to_close_timeout, info.schedule_to_close_timeout, LONGEST)))


async def _to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """A request to the gate goes on in its thread whatever is cancelled, so its answer must be heard."""
    task = asyncio.create_task(work)
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            continue
    return task.result()
