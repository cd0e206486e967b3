"""Takes an agent's signature for a tag, and finds those that count when the tag is claimed."""

from itertools import islice
from typing import Any

from pinfold.gate.procedure import Procedure
from pinfold.model.end_users import NOBODY
from pinfold.model.envelope import Envelope
from pinfold.model.errors import Invalid, nearest
from pinfold.model.identity import Standing
from pinfold.model.receipt import ReceiptKind
from pinfold.model.runs import RunStatus
from pinfold.model.tags import Attestation
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules.deriving import attested_tags
from pinfold.store import cases
from pinfold.store.attestations import AttestationRow, attestations, lookup, signers, unspoilt
from pinfold.store.records import AgentRow


class Attest(Procedure[Attestation]):
    content_field = ("payload_digest", "the content")

    def load(self) -> None:
        super().load()
        if self.run and self.run.status is RunStatus.COMPLETED:
            raise Invalid(f"the run {self.run.id} has completed, and can do nothing new", "Start another.")
        tag, rules = self.request.tag, self.ledger.constitution.engine.tags if self.ledger.constitution else {}
        if tag not in rules:
            raise Invalid(f"the constitution has no attested tag {tag[:128]!r}", nearest(tag, attested_tags(rules)))
        self.role = rules[tag][0].attested_by

    def summary(self) -> dict[str, Any]:
        return {"action": ReceiptKind.ATTESTATION_ISSUE.value, "tag": self.request.tag}

    def check_constitution(self) -> Denial | None:
        self.judged["constitution_version"] = self.ledger.swarm.constitution_version
        if self.role in self.agent.roles:
            return None
        who = f"an agent with the role {self.role} can attest" if self.role else "the gate gives"
        return deny(DenyReason.TAG_RESERVED, f"Only {who} the tag {self.request.tag}. Do not try it again.")

    def take_effect(self) -> str:
        request = self.request
        receipt_id = self.settle(ReceiptKind.ATTESTATION_ISSUE, {"tag": request.tag, "role": self.role, **self.judged})
        whose = {"lookup": _lookup(self, request.tag), "agent": self.agent.name, "acting_for": self.end_user or NOBODY}
        attestations.delete(self.tx, **whose)
        row = AttestationRow(
            **whose, key_id=request.key_id, payload_digest=request.payload_digest, receipt_id=receipt_id
        )
        attestations.insert(self.tx, row)
        return receipt_id


class Signatures:
    """Those over an envelope's payload, for the attested tags that it claims.

    Their signers are locked until the send is decided, so that no quarantine or revocation can slip past.
    """

    def __init__(self, send: Procedure[Envelope]) -> None:
        self._send = send
        constitution = send.ledger.constitution
        attested = attested_tags(constitution.engine.tags) if constitution and constitution.engine.tags else {}
        self._claimed = {tag: attested[tag] for tag in send.request.tags if tag in attested}
        if not self._claimed:
            return
        self._lookups = {tag: _lookup(send, tag) for tag in self._claimed}
        self._names = {
            tag: signers.all(send.tx, lookup=self._lookups[tag], role=source.attested_by)
            for tag, source in self._claimed.items()
        }
        self._signers = send.tx.lock(name for names in self._names.values() for name in names)

    def that_count(self) -> dict[str, list[AttestationRow]]:
        """For each tag, up to its quorum. Reads the clock."""
        counted = {}
        for tag, source in self._claimed.items():
            good = filter(None, (self._good(tag, self._signers[name]) for name in self._names[tag]))
            counted[tag] = list(islice(good, source.quorum))
        return counted

    def _good(self, tag: str, signer: AgentRow) -> AttestationRow | None:
        send = self._send
        if signer.name == send.agent.name or self._claimed[tag].attested_by not in signer.roles:
            return None
        if cases.standing(send.tx, signer, send.end_user) is not Standing.ACTIVE:
            return None
        return unspoilt.first(send.tx, lookup=self._lookups[tag], agent=signer.name, key_id=signer.key_id)


def _lookup(procedure: Procedure[Any], tag: str) -> str:
    return lookup(procedure.ledger.swarm.pseudonym_key, tag, procedure.submission.value)
