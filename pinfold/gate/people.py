"""Enrolling people, and taking their answers."""

from pinfold.gate.procedure import Procedure
from pinfold.model.approvals import LONGEST_REASON, ApprovalAnswer, ApprovalState, Enrolment, PersonRevocation
from pinfold.model.documents import person_signer
from pinfold.model.errors import Invalid, NotAuthentic, nearest
from pinfold.model.keys import is_public_key, key_id
from pinfold.model.receipt import ReceiptKind
from pinfold.rules.approvals import is_same_name, missing, seated
from pinfold.store import tables
from pinfold.store.approvals import ApprovalRow, ConsentRow, PersonRow, approvals, approvers, consents, people
from pinfold.store.logins import logins
from pinfold.store.records import KeyRow, RunRow, WakeupRow
from pinfold.store.transaction import Transaction

_LISTS_THEM = "`pinfold approvals` lists those that wait."


def find_person(tx: Transaction, name: str) -> PersonRow:
    if name.isprintable() and (person := people.find(tx, name=name)):
        return person
    names = [person.name for person in people.all(tx)]
    advice = nearest(name, names) if names else "The operator enrols people with `pinfold person add`."
    raise Invalid(f"there is no person named {name[:128]!r}", advice)


def no_such_approval(reference: str) -> Invalid:
    return Invalid(f"there is no approval {reference[:64]!r}", _LISTS_THEM)


class Enrol(Procedure[Enrolment]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        name, roles = self.request.person, self.request.roles
        if self.request.public_key is not None:
            self._add(name, self.request.public_key)
        elif find_person(self.tx, name).revoked:
            raise Invalid(f"{name} has been revoked", "Enrol them again, with a new key.")
        people.update(self.tx, {"name": name}, roles=roles)
        self.settle(ReceiptKind.PERSON_ENROL, {"person": name, "roles": list(roles)})
        return name

    def _add(self, name: str, public_key: str) -> None:
        if not is_public_key(public_key):
            raise Invalid(f"that is not a public key for {name}", "Give the line that `pinfold person keygen` printed.")
        for other in people.all(self.tx):
            if is_same_name(name, other.name) and not other.revoked:
                raise Invalid(f"{other.name} is enrolled already", "To give them a new key, revoke them first.")
        # Otherwise an agent's key could pass for a person's, or one person for two.
        if tables.keys.find(self.tx, id=key_id(public_key)):
            raise Invalid(f"the key given for {name} has been used here before", "Make a new one.")
        tables.keys.insert(self.tx, KeyRow(key_id(public_key), person_signer(name), public_key, self.ledger.now))
        people.delete(self.tx, name=name)
        people.insert(self.tx, PersonRow(name, key_id(public_key), (), False, self.ledger.now))


class RevokePerson(Procedure[PersonRevocation]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        person = find_person(self.tx, self.request.person)
        if not person.revoked:
            people.update(self.tx, {"name": person.name}, revoked=True)
            logins.delete(self.tx, person=person.name)  # Or they would be back, if the name were enrolled again.
            self.settle(ReceiptKind.PERSON_REVOKE, {"person": person.name})
        return person.name


class AnswerApproval(Procedure[ApprovalAnswer]):
    """It holds the swarm's lock, like an enrolment, and the asking agent's, like the request that it answers."""

    by_agent = False
    by_person = True
    content_field = ("reason_digest", "the reason")

    def take_effect(self) -> str:
        answer, reason = self.request, self.submission.content
        if reason and (reason.encoding != "text" or len(reason.value) > LONGEST_REASON):
            raise Invalid(f"a reason is text of at most {LONGEST_REASON:,} characters")
        person = find_person(self.tx, answer.signing_person or "")
        if person.revoked or person.key_id != answer.key_id:
            raise NotAuthentic(f"the answer is signed with a key that is no longer {person.name}'s")
        if (found := approvals.find(self.tx, id=answer.approval)) is None:
            raise no_such_approval(answer.approval)
        self.tx.lock([found.agent])
        approval = approvals.get(self.tx, id=found.id)
        run = tables.runs.find(self.tx, id=approval.run)
        self._check_open(approval, run)
        self._check_entitled(person, approval, run)
        if reason:
            self.ledger.keep(reason, approval.run)
        decided = self._approve(person, approval) if answer.verdict == "approve" else self._reject(person, approval)
        if decided and approval.run:
            self.ledger.wake(WakeupRow("reply", approval.run))
        return approval.id

    def _check_open(self, approval: ApprovalRow, run: RunRow | None) -> None:
        late = f"nothing waits for the approval {approval.id[:12]} any more"
        if approval.state is not ApprovalState.PENDING:
            raise Invalid(f"{late}: it is {approval.state}", _LISTS_THEM)
        if approval.expires_at <= self.ledger.now:
            raise Invalid(f"{late}: it is {ApprovalState.EXPIRED}", _LISTS_THEM)
        if run and run.finished_at:
            raise Invalid(f"{late}: its run ended as {run.status}", _LISTS_THEM)
        if self.request.proposal_digest != approval.proposal_digest:
            raise Invalid(f"the answer is not about what the approval {approval.id[:12]} would run", _LISTS_THEM)

    def _check_entitled(self, person: PersonRow, approval: ApprovalRow, run: RunRow | None) -> None:
        if run and is_same_name(person.name, run.on_behalf_of):
            raise Invalid(f"{person.name} cannot answer what was asked on their own behalf", "Someone else must.")
        if not any(role in approval.needs.quorums for role in person.roles):
            raise Invalid(
                f"{person.name} has no role that the approval {approval.id[:12]} asks",
                f"It asks {', '.join(approval.needs.quorums)}. `pinfold person list` shows who has which.",
            )

    def _approve(self, person: PersonRow, approval: ApprovalRow) -> bool:
        others = {other.name: other.roles for other in approvers.all(self.tx, approval=approval.id)}
        quorums = approval.needs.quorums
        lacking = missing(quorums, seated(quorums, {**others, person.name: person.roles}))
        # A change of roles can make earlier approvers enough, and then one of them must be able to say so.
        if person.name in others and lacking:
            raise Invalid(f"{person.name} has approved {approval.id[:12]} already", "One person counts once.")
        receipt_id = self._record(ReceiptKind.APPROVAL_GRANT, person, approval, missing=sum(lacking.values()))
        if person.name not in others:
            consents.insert(self.tx, ConsentRow(approval.id, person.key_id, person.name, receipt_id))
        if not lacking:
            approvals.update(self.tx, {"id": approval.id}, state=ApprovalState.GRANTED)
        return not lacking

    def _reject(self, person: PersonRow, approval: ApprovalRow) -> bool:
        receipt_id = self._record(ReceiptKind.APPROVAL_REJECT, person, approval)
        rejected = {"state": ApprovalState.REJECTED, "reason_digest": self.request.reason_digest}
        approvals.update(self.tx, {"id": approval.id}, receipt_id=receipt_id, **rejected)
        return True

    def _record(self, kind: ReceiptKind, person: PersonRow, approval: ApprovalRow, **more: int) -> str:
        return self.ledger.record(
            kind,
            approval.agent,
            {"approval": approval.id, "person": person.name, **more},
            causes=[approval.receipt_id],
            run=approval.run,
            request=self.submission.json,
        )
