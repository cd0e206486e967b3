"""Checks each receipt against its actor's own signature, and against the receipts before it."""

from collections import Counter
from typing import Any

from pinfold.audit import claims, records
from pinfold.audit.recollection import Recollection
from pinfold.audit.records import BadRecord, Record
from pinfold.audit.signers import Signers
from pinfold.audit.succession import succession_in
from pinfold.model.canonical import Writer, canonical, canonical_and_writer, sha256
from pinfold.model.documents import LOG, OPERATOR, signed_bytes
from pinfold.model.identity import Passport
from pinfold.model.invitations import Invitation
from pinfold.model.receipt import ReceiptKind as Kind
from pinfold.model.times import format_time

Json = dict[str, Any]
_TOO_LARGE_TO_EMBED = (Kind.CONSTITUTION_ACTIVATE, Kind.CONSTITUTION_SHADOW, Kind.APP_APPLY)


class ReceiptChecks:
    def __init__(self, signers: Signers, whole: bool) -> None:
        """Only in the `whole` log must everything that a receipt refers to be there."""
        self.requests: Counter[str] = Counter()
        self.unkept = 0
        """How many of the operator's requests are named by a receipt, and missing."""
        self.invitations: dict[str, Json] = {}
        """Those that are not used yet, by the agent's name."""
        self.recalled = Recollection()
        self._signers = signers
        self._whole = whole
        self._awaiting: Record | None = None

    def check(self, record: Record) -> bytes:
        """Returns the receipt as the log's tree holds it."""
        receipt = records.receipt_json(record)
        entry, write = canonical_and_writer(receipt)
        signed = signed_bytes(receipt, write)
        if receipt["signer"] != LOG or receipt["format"] != 1:
            raise BadRecord("the receipt is not the log's, or not in a format that this version reads")
        self._signers.check(receipt, signed, "the receipt")
        if sha256(signed) != record["id"]:
            raise BadRecord("the receipt's id is not the hash of its signed bytes")

        if "request" in record:
            self._check_request(record, record["request"], write)
        elif "signed" in record["evidence"] and record["kind"] in _TOO_LARGE_TO_EMBED:
            self._awaiting = record
            self.unkept += 1
        else:
            claims.check_needs_no_request(record)
        if self._whole:
            self._check_causes(record)
        return entry

    def check_kept(self, receipt: Record | None, request: Json) -> None:
        """A request that was too large for the receipt before it."""
        if receipt is None or receipt is not self._awaiting:
            raise BadRecord("the request follows no receipt that lacks one")
        if self._check_request(receipt, request) != receipt["evidence"]["signed"]["id"]:
            raise BadRecord("the request is not the one that its receipt names")
        self._awaiting = None
        self.unkept -= 1

    def _check_request(self, receipt: Record, request: Json, write: Writer = canonical) -> str:
        kind, signer, position = receipt["kind"], request["signer"], receipt["position"]
        signed = signed_bytes(request, write)
        request_id = sha256(signed)
        basis = claims.check_agrees(receipt, request, request_id)
        if request["type"] == "pinfold.passport":
            self._check_may_join(receipt, Passport.checked("the passport", **request))
            self._signers.admit(request, receipt["agent"], position)
        else:
            self._signers.check(request, signed, "the request in the receipt")
        self.requests[signer] += 1

        # The operator can sign what it likes, so only others' requests are worth using twice.
        if basis.types and signer != OPERATOR:
            self._only_once(f"request {signer} {request['request_id']}", f"this request of {signer}")
        if kind == Kind.ENVELOPE_SEND:
            to = request["recipient"]
            self.recalled.add(_sent(request_id, receipt["agent"], to["name"] if to["kind"] == "agent" else ""))
        elif request["type"] == "pinfold.admission" and "passport" in request:
            self._signers.admit(request["passport"], receipt["agent"], position)
        elif kind == Kind.PERSON_ENROL:
            self._signers.enrol(request, position)
        elif kind == Kind.AGENT_INVITE:
            self.invitations[receipt["agent"]] = request
        elif kind == Kind.KEY_ROTATE:
            self._signers.rotate(succession_in(receipt), position)
        return request_id

    def _check_may_join(self, receipt: Record, passport: Passport) -> None:
        if passport.invitation is None:
            if self._signers.keys_of(passport.signer):
                raise BadRecord(f"{passport.name} registers itself, under a name that is taken")
            return
        unused = self.invitations.pop(passport.name, None)
        invitation = unused and Invitation.checked("the invitation", **unused)
        if not (invitation and invitation.admits(passport) and receipt["time"] < format_time(invitation.expires_at)):
            raise BadRecord(f"no open invitation admits this passport of {passport.name}")

    def _check_causes(self, receipt: Record) -> None:
        for cause in receipt.get("causes", ()):
            if f"receipt {cause}" not in self.recalled:
                raise BadRecord(f"the receipt follows from {cause[:12]}, which is not in the log before it")
        self.recalled.add(f"receipt {receipt['id']}")
        if receipt["kind"] == Kind.ENVELOPE_DELIVER:
            envelope, sender, to = receipt["evidence"]["envelope"], receipt["evidence"]["from"], receipt["agent"]
            if _sent(envelope, sender, to) not in self.recalled and _sent(envelope, sender, "") not in self.recalled:
                raise BadRecord(f"{sender} signed no such envelope for {to}")
            self._only_once(f"delivery {envelope} {to}", "this delivery")

    def _only_once(self, fact: str, what: str) -> None:
        if fact in self.recalled:
            raise BadRecord(f"{what} has taken effect before")
        self.recalled.add(fact)


def _sent(envelope: str, sender: str, to: str) -> str:
    return f"sent {[envelope, sender, to]}"
