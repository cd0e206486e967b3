"""Invitations, and admitting whoever redeems one."""

from pinfold.gate import membership
from pinfold.gate.ledger import Ledger
from pinfold.gate.procedure import Procedure
from pinfold.model.errors import Invalid, NotAuthentic
from pinfold.model.identity import Passport, Standing
from pinfold.model.invitations import Invitation
from pinfold.model.receipt import ReceiptKind
from pinfold.model.times import format_time
from pinfold.model.verdict import Verdict
from pinfold.store import tables
from pinfold.store.gateway import InvitationRow, invitations
from pinfold.store.transaction import SWARM, Transaction

_ASK_AGAIN = "Ask the host for a new one."


class Invite(Procedure[Invitation]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        invitation, name = self.request, self.request.agent
        if known := self.tx.lock([name]).get(name):
            standing = known.standing(self.ledger.now)
            if not known.outside:
                raise Invalid(f"there is already an agent named {name!r}, whose key is here", "Choose another name.")
            if standing in (Standing.ACTIVE, Standing.QUARANTINED) or known.passport_id != invitation.replaces:
                advice = f"If it has lost its key, run `pinfold agent revoke {name}` first."
                raise Invalid(f"{name} has joined already, and is {standing}", advice)
        if invitation.expires_at <= self.ledger.now:
            raise Invalid("the invitation would have expired already", "Give it longer.")
        evidence = {"invitation": self.submission.id, "expires_at": format_time(invitation.expires_at)}
        receipt_id = self.settle(ReceiptKind.AGENT_INVITE, evidence, about=name)
        invitations.delete(self.tx, agent=name)
        invitations.insert(self.tx, InvitationRow(name, invitation, receipt_id))
        return self.submission.id


def invitation_for(tx: Transaction, passport: Passport) -> InvitationRow:
    """Without the token, a name that is taken or invited looks like any other."""
    row = invitations.find(tx, agent=passport.name)
    if row is None or not row.document.admits(passport):
        raise NotAuthentic("the token is not one of this swarm's, or a later one has displaced it", _ASK_AGAIN)
    if row.key_id not in (None, passport.key_id):
        raise NotAuthentic("the token has been used", "If that was not you, tell the host at once.")
    if row.key_id is None and row.document.expires_at <= tx.now:
        raise NotAuthentic(f"the token expired at {format_time(row.document.expires_at)}", _ASK_AGAIN)
    return row


def redeem(ledger: Ledger, passport: Passport) -> Verdict:
    """With the same key again it gives the first verdict, so that a lost answer does no harm."""
    tx, name = ledger.tx, passport.name
    known = tx.lock([SWARM, name]).get(name)
    row = invitation_for(tx, passport)
    if row.verdict:
        return row.verdict
    invitation = row.document
    if (known.passport_id if known else None) != invitation.replaces:
        raise Invalid(f"the name {name} has been given to another agent since the invitation", _ASK_AGAIN)
    if known:
        membership.readmit(ledger, passport, invitation.replaces)
    else:
        membership.enrol(ledger, passport, self_registered=False)
    tables.agents.update(tx, {"name": name}, outside=True, framework=passport.framework)
    membership.set_terms(ledger, name, invitation.tier, invitation.roles, require_capability=True)
    terms = {"tier": invitation.tier.value, "roles": list(invitation.roles), "replaces": invitation.replaces}
    evidence = {**terms, "invitation": invitation.id}
    ledger.record(ReceiptKind.AGENT_REGISTER, name, evidence, causes=[row.receipt_id], request=passport.to_json())
    verdict = Verdict(outcome="allow", id=passport.id, receipts=tuple(ledger.receipts))
    invitations.update(tx, {"agent": name}, key_id=passport.key_id, verdict=verdict)
    return verdict
