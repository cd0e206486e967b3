"""EnforcementChain: supplies the time for one chain. The store decides whether a stage is due."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow

from pinfold.activities.chains import ChainActivities, ChainInput
from pinfold.model.chain import ChainProgress
from pinfold.model.end_users import in_words
from pinfold.model.times import format_duration
from pinfold.workflows.agent_run import UNTIL_ANSWERED
from pinfold.workflows.display import shown, summary

_ADVANCE_TIMEOUT = timedelta(seconds=10)


@workflow.defn(name="EnforcementChain")
class EnforcementChain:
    def __init__(self) -> None:
        self._woken = False
        self._progress: ChainProgress | None = None
        self._story: list[str] = []

    @workflow.run
    async def run(self, input: ChainInput) -> ChainProgress:
        what = "Read the chain"
        while True:
            self._woken = False
            progress: ChainProgress = await workflow.execute_local_activity_method(
                ChainActivities.advance,
                input,
                summary=what,
                start_to_close_timeout=_ADVANCE_TIMEOUT,
                retry_policy=UNTIL_ANSWERED,
            )
            self._show(progress)
            if not progress.open:
                return progress
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(input)
            due = await self._wait(progress)
            what = summary("{}: {}", progress.agent, progress.next) if due else "Read the chain again"

    @workflow.signal
    def wake(self, *_: Any) -> None:
        """Says only "look in the store again", so a forged one changes nothing."""
        self._woken = True

    @workflow.query
    def status(self) -> ChainProgress | None:
        return self._progress

    async def _wait(self, progress: ChainProgress) -> bool:
        """Whether the time ran out, as opposed to a signal arriving."""
        if progress.due_in != timedelta(0):
            what = progress.due_in and summary("Wait {}, then {}", _roughly(progress.due_in), progress.next)
            with suppress(TimeoutError):
                await workflow.wait_condition(
                    lambda: self._woken, timeout=progress.due_in, timeout_summary=what or None
                )
                return False
        return True

    def _show(self, progress: ChainProgress) -> None:
        self._progress = progress
        self._story += (
            f"- {r.time:%Y-%m-%d %H:%M:%S} UTC: {r.kind} (receipt `{r.id[:12]}`)" for r in progress.receipts
        )
        if not progress.open:
            outlook = "The chain has ended."
        elif progress.due_in is None:
            outlook = "It stays so until the operator releases it."
        else:
            outlook = f"Next: {progress.next}, at {workflow.now() + progress.due_in:%Y-%m-%d %H:%M:%S} UTC."
        offender = shown(in_words(progress.agent, progress.acting_for))
        heading = f"**{offender}** broke **{shown(progress.rule)}**. Stage: {progress.stage}. {outlook}"
        workflow.set_current_details("\n".join([heading, "", *self._story]))


def _roughly(span: timedelta) -> str:
    return format_duration(timedelta(seconds=max(1, round(span.total_seconds()))))
