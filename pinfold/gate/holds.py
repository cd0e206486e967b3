"""The operator's word on a run or an envelope that is held since a restore."""

from pinfold.gate.calling import note_restored_calls
from pinfold.gate.procedure import Procedure
from pinfold.gate.retrying import Reopening
from pinfold.gate.running import close_orphan
from pinfold.model.errors import Invalid
from pinfold.model.receipt import ReceiptKind
from pinfold.model.runs import HoldEnd, RunStatus
from pinfold.store import tables
from pinfold.store.records import WakeupRow


class EndHold(Procedure[HoldEnd]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        self.ledger.lock_agent(self.request.agent)
        if self.request.envelope:
            self._end_for_mail(self.request.envelope)
        else:
            self._end_for_run()
        return self.request.held

    def _end_for_run(self) -> None:
        run = tables.runs.find(self.tx, id=self.request.held, agent=self.request.agent, held=True)
        if run is None:
            raise self._not_held()
        note_restored_calls(self.ledger, run.id)
        self._record(run.receipt_id, run=run.id)
        if self.request.resumed:
            tables.runs.update(self.tx, {"id": run.id}, held=None)
            Reopening(self.tx, run).set_aside_lost_calls()
            self.ledger.wake(WakeupRow("resume", run.id))
        else:
            close_orphan(self.ledger, run.id, RunStatus.CANCELLED, "the operator cancelled the run after a restore")

    def _end_for_mail(self, envelope: str) -> None:
        agent = self.request.agent
        mail = tables.deliveries.find(self.tx, envelope_id=envelope, agent=agent, held=True)
        if mail is None or mail.receipt_id != self.request.held:
            raise self._not_held()
        self._record(mail.receipt_id, end_user=mail.end_user)
        if self.request.resumed:
            tables.deliveries.update(self.tx, {"seq": mail.seq}, held=None)
            self.ledger.wake(WakeupRow("delivery", envelope, agent))
        else:
            tables.deliveries.update(self.tx, {"seq": mail.seq}, held=None, waiting_for_app=None)

    def _record(self, cause: str, run: str | None = None, end_user: str | None = None) -> None:
        request = self.request
        self.ledger.record(
            ReceiptKind.HOLD_END,
            request.agent,
            {"held": request.held, "envelope": request.envelope, "resumed": request.resumed},
            causes=[cause],
            run=run,
            end_user=end_user,
            request=self.submission.json,
        )

    def _not_held(self) -> Invalid:
        return Invalid(f"{self.request.held[:12]} is not held", "`pinfold held` lists what is.")
