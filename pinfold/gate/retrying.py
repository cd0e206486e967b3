"""Opens a run again. Its journal and the gate's answers stand, but for the step whose error ended it."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pinfold.gate.calling import latest_request
from pinfold.gate.procedure import Procedure, standing_denial
from pinfold.gate.provenance import call_id_of
from pinfold.model.caching import cached_property
from pinfold.model.calls import CallState
from pinfold.model.documents import agent_signer
from pinfold.model.erasure import ERASED, Erased
from pinfold.model.errors import Invalid
from pinfold.model.events import Happening
from pinfold.model.guests import host_execution
from pinfold.model.receipt import ReceiptKind
from pinfold.model.retries import SET_ASIDE
from pinfold.model.runs import RETRIABLE, Ending, RunRetry, RunStatus
from pinfold.model.steps import Divergence
from pinfold.model.verdict import DenyReason
from pinfold.store import lines, resumed, search, sessions, steps, streams, tables
from pinfold.store.records import AnswerRow, CallRow, RunRow
from pinfold.store.transaction import Transaction

_MOST_NAMED = 64
"""Of the requests that are asked again, so that the receipt stays small."""


class RetryRun(Procedure[RunRetry]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        tx, request = self.tx, self.request
        agent = self.ledger.lock_agent(tables.runs.get(tx, id=request.retried).agent)
        run = tables.runs.get(tx, id=request.retried)
        check_retriable(run)
        if sessions.is_history_erased(tx, run.id):
            raise Erased(
                "an earlier turn of the session has been erased, so this one cannot go on", "Start a new turn."
            )
        if denial := standing_denial(tx, agent, run.end_user):
            raise denial.error()
        if run.place and not lines.rejoin(tx, run.place):
            raise Invalid(f"the session of the run {run.id[:12]} has gone on without it", "Start a new turn.")

        steps.end_lease(tx, run.id)  # Or a late write by the run's last worker could bring its failure back.
        ending, reopening = run.ending or Ending(), Reopening(tx, run)
        reopening.set_aside_failure(ending.steps or (), bool(request.rerun_tool))
        reopening.set_aside_lost_calls()
        reopening.set_aside_finishes()
        if request.recorded:
            reopening.settle_divergence(ending.diverged, request.recorded)

        tables.runs.update(tx, {"id": run.id}, status=RunStatus.RUNNING, finished_at=None, result_digest=None)
        resumed.ask_for_workflow(tx, run.id, "retried")
        self.ledger.woke = True
        streams.reopen(tx, run.id)
        self.ledger.tell(run.id, Happening(kind="reopened", agent=run.agent, data={"was": run.status.value}))
        evidence = {
            "retried": run.id,
            "was": run.status.value,
            "asked_again": reopening.asked_again[:_MOST_NAMED] or None,
            "recorded": request.recorded,
        }
        self.ledger.record(
            ReceiptKind.RUN_RETRY,
            run.agent,
            evidence,
            causes=[run.receipt_id],
            run=run.id,
            request=self.submission.json,
        )
        return run.id


class Reopening:
    """Sets aside what a run is to do anew when it goes on: entries of its journal, and the gate's answers."""

    def __init__(self, tx: Transaction, run: RunRow) -> None:
        self._tx, self._run = tx, run
        self.asked_again: list[str] = []
        """The receipts of the requests that are to be judged anew."""

    def set_aside_failure(self, failed: Sequence[str], rerun_tool: bool) -> None:
        """Takes the failed step and those around it. Raises `Invalid` if to take one again could repeat an effect."""
        undone = list(failed)
        for answer in filter(None, map(self._answer_to, failed)):
            self._ask_again(answer, rerun_tool)
            undone += self._blockers_that_happened(answer)
        if undone:
            steps.set_aside(self._tx, self._run.id, {*undone, *self._unheard_failures(failed)})

    def set_aside_lost_calls(self) -> None:
        """Those that were cut off before the run heard of them, and that were resolved as not having happened."""
        for step, answer, _ in list(self._resolved_calls(happened=False)):
            if not tables.steps.find(self._tx, run=self._run.id, id=step):
                self._set_aside(answer)
                steps.set_aside(self._tx, self._run.id, [step])

    def set_aside_finishes(self) -> None:
        """A reset can bring back a workflow that has ended the run before. It must be able to end it again."""
        for receipt in search.of_run_backwards(self._tx, self._run.id, ReceiptKind.RUN_FINISH):
            if asked := receipt.request:
                key = {"signer": asked["signer"], "request_id": asked["request_id"]}
                tables.answers.update(self._tx, key, intent=SET_ASIDE)

    def settle_divergence(self, divergence: Divergence | None, word: Literal["use", "skip"]) -> None:
        """The operator's word covers the later effects like the recorded one too, where that can repeat nothing."""
        tx, run = self._tx, self._run.id
        if divergence is None:
            raise Invalid(f"the run {run[:12]} did not diverge", "Retry it without that option.")
        if not (alike := steps.alike(tx, run, divergence.recorded)):
            steps.note_word(tx, run, divergence.recorded, (word == "use" and divergence.changed) or "")
            return
        if word == "skip" or divergence.changed is None:
            # If the code still takes such steps, a changed one could repeat any of them.
            steps.skip(tx, run, alike[:1] if alike[0].what == divergence.changed else alike)
            return
        # One that is to be made anew has no answer to give, and would be made with the changed arguments.
        answered = [each for each in alike if self._answer_to(each.step)]
        if answered[:1] != alike[:1]:
            raise Invalid(
                f"the recorded step '{alike[0].what}' failed, so it has no result to use",
                "To take the changed one in its place, use `--skip-recorded` (in Python, `skip_recorded=True`).",
            )
        steps.stand_in(tx, run, answered, divergence.changed)

    def _ask_again(self, answer: AnswerRow, rerun_tool: bool) -> None:
        """For a refusal, or a call that failed. So too for the tool's own request, if it passed on that one's error."""
        if answer.verdict.denial:
            self._set_aside(answer)
        elif (call := self._call_of(answer)) and _is_to_run_again(call, rerun_tool or call.id in self._resolutions):
            self._set_aside(answer)
            inner = tables.answers.find(self._tx, signer=answer.signer, request_id=self._ended_by.get(call.id))
            if inner and inner.intent != SET_ASIDE:
                self._ask_again(inner, rerun_tool)

    def _unheard_failures(self, failed: Sequence[str]) -> Iterator[str]:
        """Of the steps beside the failed one that the run's end cut off, those that failed and are safe to take again.

        The run's code never got their errors. Were they kept, one outage would take a retry for each.
        """
        for step, entry in steps.unheard(self._tx, self._run.id, failed):
            if answer := self._answer_to(step):
                call = self._call_of(answer)
                is_safe = call and call.state is CallState.DONE and call.on_retry != "refuse"
                has_failed = call.result_status != "returned" if call and is_safe else answer.verdict.denial
                if has_failed and not _is_blocked(answer):
                    self._set_aside(answer)
                    yield step
            elif entry and entry.raised:
                yield step

    def _blockers_that_happened(self, answer: AnswerRow) -> list[str]:
        """For a call that was refused since an earlier one had an unknown outcome: that one's step, if it took effect.

        The run then hears that it did, and so does not make up for it. Raises `Invalid` while nobody knows.
        """
        if not _is_blocked(answer):
            return []
        tool = next(each.evidence["tool"] for each in answer.verdict.receipts if "deny_reason" in each.evidence)
        for call in tables.calls.all(self._tx, state=CallState.UNKNOWN, tool=tool):
            if call.run == self._run.id or (call.session and call.session == self._run.session_key):
                raise _unresolved(call)
        return [step for step, _, call in self._resolved_calls(happened=True) if call.tool == tool]

    def _resolved_calls(self, happened: bool) -> Iterator[tuple[str, AnswerRow, CallRow]]:
        """Those of the run's own steps."""
        if happened not in self._resolutions.values():
            return
        for event in steps.events_of(self._tx, self._run.id):
            answer = self._answer_to(event.step) if event.kind == "effect" else None
            if answer and (call := self._call_of(answer)) and self._resolutions.get(call.id) is happened:
                yield event.step, answer, call

    def _answer_to(self, step: str) -> AnswerRow | None:
        """None for a step that asked nothing of the gate."""
        for signer in self._signers:
            # The record of a run that was carried over names a step by its request.
            for request_id in (latest_request(self._tx, signer, step), step):
                if answer := tables.answers.find(self._tx, signer=signer, request_id=request_id):
                    return answer
        return None

    def _call_of(self, answer: AnswerRow) -> CallRow | None:
        return tables.calls.find(self._tx, id=call_id_of(answer.signer, answer.request_id))

    def _set_aside(self, answer: AnswerRow) -> None:
        tables.answers.update(self._tx, {"signer": answer.signer, "request_id": answer.request_id}, intent=SET_ASIDE)
        for receipt in answer.verdict.receipts:
            if receipt.kind is ReceiptKind.TOOL_CALL or "deny_reason" in receipt.evidence:
                self.asked_again.append(receipt.id)

    @cached_property
    def _signers(self) -> list[str]:
        return [agent_signer(each.agent) for each in tables.run_agents.all(self._tx, run=self._run.id)]

    @cached_property
    def _resolutions(self) -> dict[str, bool]:
        """Whether each call that the operator has resolved took effect."""
        found = search.of_run_backwards(self._tx, self._run.id, ReceiptKind.TOOL_RESOLVE)
        return {each.evidence["call"]: each.evidence["happened"] for each in found}

    @cached_property
    def _ended_by(self) -> dict[str, str]:
        """By call, the request of its own whose error its tool passed on."""
        found = reversed(search.of_run_backwards(self._tx, self._run.id, ReceiptKind.TOOL_RESULT))
        return {asked["call"]: asked["ended_by"] for each in found if (asked := each.request) and "ended_by" in asked}


def _is_to_run_again(call: CallRow, is_safe: bool) -> bool:
    if call.state is CallState.CLAIMED and call.on_retry == "resume":
        return False  # A sub-agent's next claim continues this one.
    if call.state is not CallState.DONE:
        raise _unresolved(call)
    if call.result_status == "returned":
        return False
    if call.on_retry == "refuse" and not is_safe:
        raise Invalid(
            f"the run ended with an error of {call.tool}, which is not idempotent and may have had an effect",
            "If it is safe to call it again, add `--rerun-tool` (in Python, `rerun_tool=True`).",
        )
    return True


def _is_blocked(answer: AnswerRow) -> bool:
    return answer.verdict.denial is not None and answer.verdict.denial.deny_reason is DenyReason.OUTCOME_UNKNOWN


def _unresolved(call: CallRow) -> Invalid:
    return Invalid(
        f"nobody knows whether the run's call of {call.tool} took effect",
        f"Find out, run `pinfold resolve {call.id[:12]}`, and retry then.",
    )


def check_retriable(run: RunRow) -> None:
    if run.status not in RETRIABLE:
        raise Invalid(f"the run {run.id[:12]} is {run.status}", "Only a failed, denied or lost run can be retried.")
    if run.intent == ERASED:
        raise Erased.of(f"the run {run.id}")
    if host_execution(run.execution):
        raise Invalid(f"the run {run.id[:12]} is part of a workflow of your own", "Reset that in Temporal.")
