"""The start and end of runs."""

from typing import Any

from pinfold.gate import provenance
from pinfold.gate.calling import give_up, note_restored_calls
from pinfold.gate.ledger import Ledger
from pinfold.gate.procedure import Procedure
from pinfold.model.calls import CallState
from pinfold.model.content import Content
from pinfold.model.end_users import is_pseudonym, pseudonym
from pinfold.model.envelope import Purpose
from pinfold.model.errors import Invalid, PinfoldError, RunCancelled, RunFailed, error_text
from pinfold.model.guests import host_execution
from pinfold.model.kept_errors import KeptError
from pinfold.model.receipt import ReceiptKind
from pinfold.model.runs import Ending, GuardrailTrip, RunFinish, RunOrigin, RunStart, RunStatus, run_id
from pinfold.model.verdict import Denial
from pinfold.store import lines, sessions, steps, streams, tables
from pinfold.store.records import RunAgentRow, RunRow, WakeupRow
from pinfold.store.refusals import RefusedRunRow, refused_runs


class StartRun(Procedure[RunStart]):
    content_field = ("origin_digest", "the run's origin")

    def load(self) -> None:
        if not isinstance(self.submission.value, dict):
            raise Invalid("the run's origin is not a JSON object")
        self.origin = RunOrigin.checked("the run", **self.submission.value)
        if self.request.run != run_id(self.origin.execution):
            raise Invalid("the run's id does not derive from its execution")
        self.on_behalf_of = self._on_behalf_of()
        self.ledger.end_users[run_id(self.origin.execution)] = self.end_user

    @property
    def end_user(self) -> str | None:
        return self.on_behalf_of and pseudonym(self.ledger.swarm.pseudonym_key, self.on_behalf_of)

    def _on_behalf_of(self) -> str | None:
        if self.request.envelope:
            # Passing work to another agent must not shed the end user's limits.
            delivery = tables.deliveries.find(self.tx, envelope_id=self.request.envelope, agent=self.agent.name)
            sender_run = tables.runs.find(self.tx, id=delivery.sender_run) if delivery else None
            return sender_run.on_behalf_of if sender_run else None
        if is_pseudonym(self.origin.on_behalf_of or ""):
            # A search takes either, so this end user would be shown another's receipts.
            raise Invalid("on_behalf_of has the form of a pseudonym", "Give the end user's own id.")
        return self.origin.on_behalf_of

    def summary(self) -> dict[str, Any]:
        return {"action": ReceiptKind.RUN_START.value, "app": self.request.app}

    def refuse(self, denial: Denial) -> None:
        super().refuse(denial)
        start, origin = self.request, self.origin
        # Mail is tried again under the same workflow id, and no client waits for it, nor for a guest run.
        if not (start.envelope or host_execution(origin.execution)):
            row = RefusedRunRow(
                id=run_id(origin.execution),
                workflow_id=origin.workflow_id,
                execution=origin.execution,
                agent=self.agent.name,
                request_id=start.request_id,
                origin_digest=start.origin_digest,
                refused_at=self.ledger.now,
            )
            refused_runs.insert(self.tx, row)

    def take_effect(self) -> str:
        start, name, run = self.request, self.agent.name, run_id(self.origin.execution)
        if self.agent.app != start.app:
            raise Invalid(f"{name} is not recorded as an agent of the app {start.app}", "Run `pinfold apply`.")
        if tables.runs.find(self.tx, id=run):
            raise Invalid(f"the run {run} has already started")
        depth, given = 0, tuple[str, ...]()
        if start.envelope:
            delivery = {"envelope_id": start.envelope, "agent": name}
            if not tables.deliveries.update(
                self.tx, {**delivery, "waiting_for_app": start.app}, waiting_for_app=None, run=run
            ):
                raise Invalid(f"the envelope {start.envelope[:12]} is not waiting for a run of {name}")
            claimed = tables.deliveries.get(self.tx, **delivery)
            if claimed.held:
                raise Invalid(
                    f"the envelope {start.envelope[:12]} is held since a restore", "`pinfold held` says what to do."
                )
            if claimed.expires_at and claimed.expires_at <= self.ledger.now:
                raise Invalid(f"the envelope {start.envelope[:12]} expired before a run of {name} could read it")
            self.causes.append(claimed.receipt_id)
            depth, given = claimed.depth, claimed.heading.labels
        evidence = {"app": start.app, "envelope": start.envelope, "adds_labels": list(given) or None}
        receipt_id = self.settle(ReceiptKind.RUN_START, evidence)
        row = RunRow(
            id=run,
            app=start.app,
            agent=name,
            workflow_id=self.origin.workflow_id,
            execution=self.origin.execution,
            session=self.origin.session,
            on_behalf_of=self.on_behalf_of,
            end_user=self.end_user,
            intent=self.origin.intent,
            envelope_id=start.envelope,
            depth=depth,
            status=RunStatus.RUNNING,
            receipt_id=receipt_id,
            started_at=self.ledger.now,
        )
        tables.runs.insert(self.tx, row)
        tables.run_agents.insert(self.tx, RunAgentRow(run, name))
        provenance.note_start(self.ledger, row, given)
        streams.begin(self.tx, run)
        if place := row.place:
            lines.join(self.tx, place)
            if lines.must_wait(self.tx, run):
                self.tell("wait", data={"for": "turn"})
        return run


class FinishRun(Procedure[RunFinish]):
    needs_standing = False
    content_field = ("result_digest", "the run's result")

    def take_effect(self) -> str:
        if self.run is None or self.run.agent != self.agent.name:
            raise Invalid("only the agent that started a run can finish it")
        _close(self.ledger, self.run, self.request.status, self.request.result_digest, self.request.ending)
        self.settle(ReceiptKind.RUN_FINISH, {"status": self.request.status.value})
        return self.run.id


class TripGuardrail(Procedure[GuardrailTrip]):
    needs_standing = False

    def take_effect(self) -> None:
        tripped = {"guardrail": self.request.guardrail, "stage": self.request.stage}
        self.settle(ReceiptKind.GUARDRAIL_TRIP, tripped)
        self.tell("guardrail", data=tripped)


def close_orphan(
    ledger: Ledger, run_id: str, status: RunStatus, why: str | PinfoldError, execution: str | None = None
) -> None:
    """Ends a run whose workflow is gone, unless the run ended by itself meanwhile, or no longer has that workflow.

    `execution` is the first of the workflow that was seen to be gone.
    """
    ledger.tx.lock([tables.runs.get(ledger.tx, id=run_id).agent])
    run = tables.runs.get(ledger.tx, id=run_id)
    has_moved_on = execution is not None and (run.resume is not None or run.first_execution != execution)
    if run.status is RunStatus.RUNNING and not has_moved_on:
        error = (RunCancelled if status is RunStatus.CANCELLED else RunFailed)(why) if isinstance(why, str) else why
        kept = None if status is RunStatus.COMPLETED else ledger.keep(KeptError.of(error).content(), run.id)
        _close(
            ledger, run, status, ledger.keep(Content.of(error_text(error), "the result"), run.id), Ending(error=kept)
        )
        steps.end_lease(ledger.tx, run.id)
        evidence = {"status": status.value}
        ledger.record(ReceiptKind.RUN_FINISH, run.agent, evidence, causes=[run.receipt_id], run=run.id)


def _close(ledger: Ledger, run: RunRow, status: RunStatus, result_digest: str, ending: Ending | None) -> None:
    if run.held:  # Such as the run of an agent that is evicted meanwhile.
        note_restored_calls(ledger, run.id)
    # No attempt will come back for these, and the session's next run must not repeat them unawares.
    claimed = tables.calls.all(ledger.tx, state=CallState.CLAIMED, run=run.id)
    unheard = [call for call in claimed if call.on_retry != "resume"]
    ledger.tx.lock(call.agent for call in unheard)
    for call in unheard:
        give_up(ledger, call)
    ended = {"status": status, "finished_at": ledger.now, "result_digest": result_digest, "ending": ending}
    tables.runs.update(ledger.tx, {"id": run.id}, **ended, resume=None, held=None)
    provenance.note_end(ledger, run)
    if place := run.place:
        ledger.woke |= lines.leave(ledger.tx, place)
        if status is RunStatus.COMPLETED:
            sessions.drop_history(ledger.tx, run.id)
    streams.end(ledger.tx, run.id)
    asked = tables.deliveries.find(ledger.tx, envelope_id=run.envelope_id, agent=run.agent)
    if asked and asked.sender_run and asked.heading.purpose is Purpose.QUESTION and status is not RunStatus.COMPLETED:
        ledger.wake(WakeupRow("reply", asked.sender_run))  # So that it learns that no answer is coming.
