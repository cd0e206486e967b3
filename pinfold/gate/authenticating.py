"""The gate's first step: signature, swarm and limits. A failure writes nothing and counts against nobody."""

from typing import Any

from pydantic import ValidationError

from pinfold.gate.ledger import Ledger
from pinfold.gate.procedure import Procedure, Q, Submission
from pinfold.model.canonical import sha256
from pinfold.model.content import Content, check_tags
from pinfold.model.documents import LOG, OPERATOR, Request, signed_bytes
from pinfold.model.errors import Invalid, LimitExceeded, NotAuthentic, describe
from pinfold.model.facts import ANSWERS
from pinfold.model.keys import verify
from pinfold.model.rotation import KeyRotation
from pinfold.model.settings import Settings
from pinfold.store import tables
from pinfold.store.database import Database
from pinfold.store.records import AgentRow, KeyRow
from pinfold.store.signers import hold_off_receipts
from pinfold.store.transaction import SWARM

# What a receipt may add around a request. Refusing larger requests here means that a denial can always be written.
_RECEIPT_OVERHEAD = 8192


def _may_sign(procedure: type[Procedure[Any]], request: Request) -> bool:
    if request.signing_agent:
        return procedure.by_agent
    return procedure.by_person if request.signing_person else procedure.by_operator and request.signer == OPERATOR


def lock_signer(ledger: Ledger, request: Request) -> AgentRow | None:
    """Takes the signer's lock, which puts its requests in a row with each other, its quarantine and its rotation."""
    if name := request.signing_agent:
        actor = ledger.tx.lock([name]).get(name)
        if actor is None or actor.key_id != request.key_id:
            raise NotAuthentic(f"the {request.type} is signed with a key that is no longer {name}'s")
        return actor
    if isinstance(request, KeyRotation) and request.succession.signer == LOG:
        hold_off_receipts(ledger.tx)
    ledger.tx.lock([SWARM])
    if request.signer == OPERATOR and ledger.swarm.operator_key_id not in (None, request.key_id):
        raise NotAuthentic(f"the {request.type} is signed with a key that is no longer the operator's")
    return None


class Authenticator:
    def __init__(self, database: Database, swarm_id: str, settings: Settings) -> None:
        self._database = database
        self._swarm_id = swarm_id
        self._settings = settings
        self._keys: dict[str, KeyRow] = {}

    def authenticate(
        self, procedure: type[Procedure[Any]], request: Q, content: Content | None, facts: Content | None = None
    ) -> Submission[Q]:
        as_json = request.to_json()
        signed = signed_bytes(as_json)
        self._check_signature(request, signed)
        if not _may_sign(procedure, request):
            raise NotAuthentic(f"a {request.type} cannot be signed by {request.signer}")
        check_tags(getattr(request, "tags", ()), self._settings)
        if procedure.embeds_request and (size := len(signed) + _RECEIPT_OVERHEAD) > self._settings.max_receipt_bytes:
            what = f"the request's receipt could have {size:,} bytes"
            raise LimitExceeded.of(what, "max_receipt_bytes", self._settings.max_receipt_bytes)

        field, what = procedure.content_field or ("", "")
        if (content.digest if content else None) != getattr(request, field, None):
            raise NotAuthentic(f"the content is not what the {request.type} was signed over")
        value = content and content.checked_value(what, self._settings)
        if (facts.digest if facts else None) != as_json.get("facts_digest"):
            raise NotAuthentic(f"the facts are not what the {request.type} was signed over")
        if facts:
            self._check_facts(facts)
        return Submission(request, sha256(signed), as_json, content, value, facts)

    def _check_facts(self, facts: Content) -> None:
        try:
            ANSWERS.validate_python(facts.checked_value("the facts", self._settings))
        except ValidationError as error:
            raise Invalid(f"the facts are not valid: {describe(error)}") from None

    def _check_signature(self, request: Request, signed: bytes) -> None:
        if request.swarm != self._swarm_id:
            raise NotAuthentic(f"the {request.type} was signed for another swarm")
        key = self._keys.get(request.key_id) or self._database.read(lambda tx: tables.keys.find(tx, id=request.key_id))
        if key is None or key.signer != request.signer or not verify(key.public_key, signed, request.signature):
            raise NotAuthentic(f"the {request.type} does not bear the signature of {request.signer}")
        # Whose a key is never changes. Whether it is still current is read inside the transaction.
        self._keys[key.id] = key
