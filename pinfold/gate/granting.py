"""Issuing, narrowing, revoking and checking capabilities."""

from collections.abc import Sequence
from typing import Any

from pinfold.gate import outsiders, tagging
from pinfold.gate.presenting import capability_by_id, find_capability, lineage, load_chain, unknown_capability
from pinfold.gate.procedure import Procedure
from pinfold.model.capability import ActionDescriptor, Capability, CapabilityCheck, CapabilityRevocation
from pinfold.model.content import check_tags
from pinfold.model.errors import Invalid
from pinfold.model.identity import AdmissionMode, Standing
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules import capabilities
from pinfold.rules.capabilities import Link
from pinfold.rules.constitution import Question, attenuate_question, issue_question, revoke_question
from pinfold.store import tables
from pinfold.store.records import CapabilityRow


class Issue(Procedure[Capability]):
    """A root capability, or with a parent a narrower one."""

    by_operator = True

    def load(self) -> None:
        super().load()
        capability = self.request
        if self.actor is None and capability.parent:
            raise Invalid("only the holder of a capability can narrow it")
        if self.actor and (capability.name or capability.app):
            # Otherwise a delegation could take the place of the capability that `capability_required` names.
            raise Invalid("only the operator can name a capability")
        self._to_stranger = self._is_to_stranger()
        self.subject = self.agent if self._to_stranger else self.ledger.lock_agent(capability.subject)
        check_tags(capability.caveats.only_if_tagged, self.ledger.settings)
        check_tags(capability.caveats.never_if_tagged, self.ledger.settings)
        if capability.name:
            self._check_name_is_free(capability.name)
        self.parent = None
        if capability.parent:
            self.parent = capability_by_id(self.tx, self.agent.name, capability.parent, self.agent.outside)
        self.parents = load_chain(self.ledger, self.parent, self.agent.name, self.end_user) if self.parent else []
        if self.subject.status is not Standing.ACTIVE and self.subject.name != capability.signing_agent:
            raise Invalid(
                f"{self.subject.name} is {self.subject.status}, and can hold no capability", "Readmit it first."
            )

    def summary(self) -> dict[str, Any]:
        action = ReceiptKind.CAPABILITY_ATTENUATE if self.request.parent else ReceiptKind.CAPABILITY_ISSUE
        return {"action": action.value, "subject": self.request.subject, "parent": self.request.parent}

    def check_capability(self) -> Denial | None:
        name, capability = self.agent.name, self.request
        if capability.parent:
            if not self.parents:
                return unknown_capability(name, capability.parent)
            depth = self.ledger.settings.max_delegation_depth
            denial = capabilities.check_narrowing(self.parents, capability, name, self.ledger.now, depth)
            if self._to_stranger and not denial:
                message = f"{name} can delegate only to agents that the operator has named in its capabilities."
                return deny(DenyReason.NOT_DELEGABLE, message)
            return denial
        if self.agent.outside:
            return deny(DenyReason.ADMISSION_CLOSED, "Only the operator issues root capabilities to an outside agent.")
        if self.ledger.swarm.admission is AdmissionMode.CLOSED:
            return deny(DenyReason.ADMISSION_CLOSED, "In this swarm only the operator issues root capabilities.")
        if capability.subject != name:
            return deny(DenyReason.SUBJECT_MISMATCH, "An agent issues root capabilities only to itself. Delegate one.")
        return None

    def check_constitution(self) -> Denial | None:
        return self.ask_constitution()

    def questions(self) -> Sequence[Question]:
        facts = capabilities.facts([Link(self.submission.id, self.request), *self.parents])
        question = attenuate_question if self.request.parent else issue_question
        return [question(self.situation(capability_id=self.request.parent), facts)]

    def take_effect(self) -> str:
        capability, capability_id = self.request, self.submission.id
        evidence = {**self.summary(), "capability": capability_id, "name": capability.name, **self.judged}
        kind = ReceiptKind(evidence.pop("action"))
        if self.parent:
            self.causes.append(self.parent.receipt_id)
        else:
            mandates = tuple(sorted(capabilities.mandates(capability.scope).union(self.subject.mandates)))
            tables.agents.update(self.tx, {"name": self.subject.name}, mandates=mandates)
        receipt_id = self.settle(kind, evidence, about=capability.signing_agent or capability.subject)
        row = CapabilityRow(capability_id, capability.subject, capability.name, capability, receipt_id)
        tables.capabilities.insert(self.tx, row)
        return capability_id

    def _is_to_stranger(self) -> bool:
        """An outsider that could delegate to any name would learn which names exist."""
        if not (self.actor and self.actor.outside):
            return False
        subject = self.request.subject
        return not (
            outsiders.is_introduced(self.tx, self.actor.name, subject) and tables.agents.find(self.tx, name=subject)
        )

    def _check_name_is_free(self, name: str) -> None:
        """An apply plans without locks. A revocation, or another machine's apply, may have come in between."""
        latest = tables.latest_capability_named.first(self.tx, subject=self.subject.name, name=name)
        if latest and latest.ended in (None, "revoked"):
            state = latest.ended or "issued"
            raise Invalid(f"the capability {name} of {self.subject.name} was {state} meanwhile", "Apply again.")


class RevokeCapability(Procedure[CapabilityRevocation]):
    by_operator = True

    def load(self) -> None:
        super().load()
        row = tables.capabilities.find(self.tx, id=self.request.capability)
        outsider = self.actor.name if self.actor and self.actor.outside else None
        if row is None or (outsider and outsider not in (row.subject, row.document.signing_agent)):
            raise Invalid(f"there is no capability {self.request.capability}", "`pinfold cap list` shows them.")
        # Every use of the link, however far down, holds this same lock.
        self.tx.lock([row.subject])
        self.target = tables.capabilities.get(self.tx, id=row.id)
        self.chain = [Link(link.id, link.document) for link in lineage(self.tx, self.target)]

    def summary(self) -> dict[str, Any]:
        return {"action": ReceiptKind.CAPABILITY_REVOKE.value, "capability": self.target.id}

    def check_capability(self) -> Denial | None:
        if any(link.capability.subject == self.agent.name for link in self.chain):
            return None
        return deny(DenyReason.SUBJECT_MISMATCH, "An agent can revoke only what it holds, or what derives from that.")

    def check_constitution(self) -> Denial | None:
        return self.ask_constitution()

    def questions(self) -> Sequence[Question]:
        revoker = "self" if self.target.subject == self.agent.name else "issuer"
        return [revoke_question(self.situation(), capabilities.facts(self.chain), revoker, self.request.reason or "")]

    def take_effect(self) -> str:
        ended = "superseded" if self.request.superseded and self.actor is None else "revoked"
        # One that ended in another way could be issued anew by an apply, which a revocation rules out.
        if self.target.ended is None or (ended == "revoked" and self.target.ended != "revoked"):
            tables.capabilities.update(self.tx, {"id": self.target.id}, ended=ended)
            self.causes.append(self.target.receipt_id)
            evidence = {"capability": self.target.id, "subject": self.target.subject, "why": ended, **self.judged}
            self.settle(ReceiptKind.CAPABILITY_REVOKE, evidence, self.request.signing_agent or self.target.subject)
        return self.target.id


class CheckCapability(Procedure[CapabilityCheck]):
    content_field = ("values_digest", "the values")

    def load(self) -> None:
        super().load()
        self.row = find_capability(self.tx, self.agent.name, self.request.capability, self.agent.outside)

    def summary(self) -> dict[str, Any]:
        return {"action": self.request.action, "capability": self.row and self.row.id, "explicit": True}

    def check_capability(self) -> Denial | None:
        check, name = self.request, self.agent.name
        if self.row is None:
            return unknown_capability(name, check.capability)
        action = ActionDescriptor.checked(
            "the action",
            action=check.action,
            tags=tagging.tags_of_check(self),
            recipients=check.recipients,
            tool=check.tool,
            values=self.submission.value,
        )
        chain = load_chain(self.ledger, self.row, name, self.end_user)
        return capabilities.check_use(chain, name, action, self.ledger.now, self.ledger.swarm.constitution_version)

    def take_effect(self) -> str:
        assert self.row is not None
        self.causes.append(self.row.receipt_id)
        self.settle(ReceiptKind.CAPABILITY_PASS, self.summary())
        return self.row.id
