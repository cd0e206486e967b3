"""Asking people first. A request that waits is made again and again, and is judged afresh each time."""

from typing import Any, cast

from pinfold.gate.procedure import Procedure
from pinfold.gate.sending import Send
from pinfold.model.approvals import (
    CIRCUMSTANCES,
    DEFAULT_ROLE,
    ApprovalState,
    ApprovalTerms,
    Needs,
    Proposal,
    ProposedBefore,
)
from pinfold.model.caching import cached_property
from pinfold.model.calls import ToolCall
from pinfold.model.canonical import fingerprint
from pinfold.model.capability import SEND
from pinfold.model.content import Content
from pinfold.model.documents import fresh_id
from pinfold.model.facts import Informed
from pinfold.model.receipt import ReceiptKind
from pinfold.model.times import format_duration, format_time
from pinfold.model.verdict import Denial, DenyReason, Verdict
from pinfold.rules.approvals import missing, seated
from pinfold.store import tables
from pinfold.store.approvals import ApprovalRow, approvals, consents, held_approvers


class StillPending(Exception):
    """Undoes the transaction, so that asking again leaves no trace."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class Asking:
    """One request's dealings with people. `earlier` is the approval that its id already waits for."""

    def __init__(self, procedure: Procedure[Any], earlier: str | None, recall: bool) -> None:
        self._procedure = procedure
        self._ledger, self._tx = procedure.ledger, procedure.tx
        self._earlier = earlier
        self._recall = recall
        self._ending = ApprovalState.WITHDRAWN
        self.pending: Verdict | None = None

    def check_refusal(self) -> Denial | None:
        """A rejection or an expiry stands, even if no rule would ask now, or the request has changed."""
        if (approval := self._approval) is None:
            return None
        rule_ids = approval.needs.rule_ids
        if approval.state is ApprovalState.REJECTED:
            message = f"A person rejected {self._deed}. Do not repeat it."
            if approval.reason_digest:
                message += f" Their reason: {tables.get_content(self._tx, approval.reason_digest).value}"
            return Denial(deny_reason=DenyReason.APPROVAL_REJECTED, message=message, rule_ids=rule_ids)
        if approval.expires_at <= self._ledger.now:
            self._ending = ApprovalState.EXPIRED
            self._procedure.record(ReceiptKind.APPROVAL_EXPIRE, {"approval": approval.id})
            message = f"The approval for {self._deed} expired, so it was not done."
            return Denial(deny_reason=DenyReason.APPROVAL_EXPIRED, message=message, rule_ids=rule_ids)
        return None

    def check_approval(self) -> Denial | None:
        """For a request that nothing else refuses. Sets `pending` if it has to wait."""
        if (needs := self._needs()) is None:
            return None
        if denial := self._check_can_wait(needs):
            return denial
        approval = self._approval
        if approval is None:
            self.pending = self._ask(needs)
        elif not self._use(approval, needs):
            self.pending = self._ask_again(approval, needs)
        return None

    def close(self) -> None:
        """Once the request has its verdict."""
        if self._approval:
            self._end(self._approval, self._ending)

    @cached_property
    def _approval(self) -> ApprovalRow | None:
        """The earlier one, if it is for exactly this, or has ended in a refusal."""
        if self._earlier is None:
            return None
        approval = approvals.get(self._tx, id=self._earlier)
        shown = tables.get_content(self._tx, approval.proposal_digest).value
        as_then = {name: shown[name] for name in CIRCUMSTANCES}
        is_refused = approval.state is ApprovalState.REJECTED or approval.expires_at <= self._ledger.now
        # Not `==`, to which 1 is true.
        if self._proposal and (is_refused or fingerprint(shown) == fingerprint(dict(self._proposal) | as_then)):
            self._procedure.judged["approval"] = approval.id
            self._procedure.causes.append(approval.receipt_id)
            return approval
        if self._recall:
            raise ProposedBefore(shown["content"])
        self._end(approval, ApprovalState.WITHDRAWN)
        return None

    @cached_property
    def _proposal(self) -> Proposal | None:
        procedure = self._procedure
        what = _envelope(procedure) if isinstance(procedure, Send) else procedure.proposal()
        on_behalf_of = procedure.run.on_behalf_of if procedure.run else None
        if what is None:
            return None
        return Proposal(agent=procedure.agent.name, on_behalf_of=on_behalf_of, labels=procedure.labels, **what)

    @property
    def _deed(self) -> str:
        proposal = cast(Proposal, self._proposal)
        if proposal.action == SEND:
            return f"this message to {proposal.details['to']}"
        return f"this call of {proposal.tool}" if proposal.tool else "this request"

    def _needs(self) -> Needs | None:
        rules, request, earlier = self._procedure.ask_first, self._procedure.request, self._approval
        flagged = (isinstance(request, ToolCall) and request.needs_approval) or (earlier and earlier.needs.flagged)
        if not (rules or flagged):
            return None
        roles = {*(rules.roles if rules else ()), *([DEFAULT_ROLE] if flagged else ())}
        quorums = {role: self._terms(role).quorum for role in sorted(roles)}
        return Needs(quorums=quorums, rule_ids=rules.rule_ids if rules else (), flagged=bool(flagged))

    def _terms(self, role: str) -> ApprovalTerms:
        constitution = self._ledger.constitution
        return (constitution.engine.approvals.get(role) if constitution else None) or ApprovalTerms()

    def _check_can_wait(self, needs: Needs) -> Denial | None:
        procedure = self._procedure
        if self._proposal is None:
            message = cast(Denial, procedure.ask_first).message
            return Denial(deny_reason=DenyReason.APPROVAL_CANNOT_WAIT, message=message, rule_ids=needs.rule_ids)
        request = cast(Informed, procedure.request)
        if request.cannot_wait and not (request.run or request.within):
            why = "without an idempotency key it could not be asked for again. Give it one, or use `call_once`."
        elif request.cannot_wait:
            why = "nothing inside a tool can wait for one. Ask the operator to put the approval on the tool."
        elif procedure.run and procedure.run.finished_at:
            why = "its run has ended. Start another."
        else:
            return None
        message = f"A person must approve {self._deed}, and {why}"
        return Denial(deny_reason=DenyReason.APPROVAL_CANNOT_WAIT, message=message, rule_ids=needs.rule_ids)

    def _use(self, approval: ApprovalRow, needs: Needs) -> bool:
        approvers = held_approvers.all(self._tx, approval=approval.id)
        seats = seated(needs.quorums, {person.name: person.roles for person in approvers})
        if missing(needs.quorums, seats):
            return False
        counted = {person.key_id for person in approvers if person.name in seats}
        given = consents.all(self._tx, approval=approval.id)
        self._procedure.causes += [consent.receipt_id for consent in given if consent.key_id in counted]
        self._procedure.judged["approved_by"] = sorted(seats)
        self._ending = ApprovalState.USED
        return True

    def _ask(self, needs: Needs) -> Verdict:
        procedure, request, now = self._procedure, self._procedure.request, self._ledger.now
        shown = Content.of(dict(cast(Proposal, self._proposal)), "the proposal")
        approval = ApprovalRow(
            id=fresh_id(),
            agent=procedure.agent.name,
            signer=request.signer,
            request_id=request.request_id,
            run=request.run,
            proposal_digest=self._ledger.keep(shown, request.run),
            needs=needs,
            state=ApprovalState.PENDING,
            receipt_id="",
            asked_at=now,
            expires_at=now + min(self._terms(role).expires_after for role in needs.quorums),
        )
        approvals.insert(self._tx, approval)
        return self._announce(approval, needs)

    def _ask_again(self, approval: ApprovalRow, needs: Needs) -> Verdict:
        if approval.state is ApprovalState.PENDING and approval.needs == needs:
            raise StillPending(self._waiting(approval))
        # The rules ask for more than they did, or an approver no longer counts. Who else approved need not again.
        return self._announce(approval, needs)

    def _announce(self, approval: ApprovalRow, needs: Needs) -> Verdict:
        procedure = self._procedure
        asked = {
            "approval": approval.id,
            "roles": list(needs.quorums),
            "quorums": list(needs.quorums.values()),
            "rule_ids": list(needs.rule_ids),
            "expires_at": format_time(approval.expires_at),
        }
        evidence = {**procedure.summary(), **procedure.judged, **asked, "proposal_digest": approval.proposal_digest}
        receipt_id = procedure.settle(ReceiptKind.APPROVAL_REQUEST, evidence)
        approvals.update(self._tx, {"id": approval.id}, needs=needs, state=ApprovalState.PENDING, receipt_id=receipt_id)
        tool = cast(Proposal, self._proposal).tool
        procedure.tell("wait", approval.proposal_digest, tool=tool, call=approval.id, data={"for": "approval", **asked})
        return self._waiting(approval).model_copy(update={"receipts": tuple(self._ledger.receipts)})

    def _waiting(self, approval: ApprovalRow) -> Verdict:
        return Verdict(outcome="pending", id=approval.id, expires_in=approval.expires_at - self._ledger.now)

    def _end(self, approval: ApprovalRow, state: ApprovalState) -> None:
        state = approval.state if approval.state is ApprovalState.REJECTED else state
        approvals.update(self._tx, {"id": approval.id}, state=state, closed_at=self._ledger.now)


def _envelope(send: Send) -> dict[str, Any]:
    envelope = send.request
    heading = {
        "to": str(envelope.recipient),
        "purpose": envelope.purpose.value,
        "performative": envelope.performative.value,
        "tags": list(envelope.tags),
        "payload_schema_id": envelope.payload_schema_id,
        "in_reply_to": envelope.in_reply_to,
        "lifetime": envelope.expires_at and format_duration(max(envelope.expires_at, envelope.time) - envelope.time),
    }
    return {
        "action": SEND,
        "recipients": [agent.name for agent in send.recipients],
        "details": {name: part for name, part in heading.items() if part},
        "content": send.submission.value,
        "derived_tags": sorted(set(send.tags.held).difference(envelope.tags)),
    }
