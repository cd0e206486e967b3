"""What differs for an agent that joined from outside. It reads its own receipts, so those must not tell of others."""

from dataclasses import dataclass
from typing import Any

from pinfold.gate.ledger import Ledger
from pinfold.gate.procedure import Submission
from pinfold.model.content import Content
from pinfold.model.documents import OPERATOR, Request
from pinfold.model.envelope import Envelope, Purpose
from pinfold.model.errors import Invalid
from pinfold.model.facts import Informed
from pinfold.model.identity import Tier
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import Verdict
from pinfold.store import gateway, tables
from pinfold.store.records import AgentRow
from pinfold.store.transaction import Transaction


@dataclass(frozen=True)
class FromOutside(Submission[Any]):
    host_facts: Content | None = None
    """What the host's own providers answered. The request is not signed over them."""


def check_request(request: Request) -> None:
    if request.run or (isinstance(request, Informed) and (request.within or request.facts_digest)):
        raise Invalid("a request from outside can name no run, call or facts", "Leave them out.")
    # A refused answer is no offence, and only a run that the gate knows of can show that it is one.
    if isinstance(request, Envelope) and request.purpose not in (Purpose.MESSAGE, Purpose.QUESTION):
        raise Invalid("an envelope from outside is a message or a question", "To answer, give `in_reply_to`.")


def is_introduced(tx: Transaction, outsider: str, name: str | None) -> bool:
    """Whether the operator has told it of that agent. Its own capabilities could list any guess, so do not count."""
    held = (row.document for row in tables.live_capabilities.all(tx, subject=outsider))
    return name == outsider or any(each.signer == OPERATOR and name in (each.scope.recipients or ()) for each in held)


def stand_in(name: str) -> AgentRow:
    """An agent of which nothing but the name is known."""
    return AgentRow(name, "", "", "", "", Tier.STANDARD, (), None, require_capability=False, self_registered=False)


def own_part(verdict: Verdict, name: str | None) -> Verdict:
    """Without the receipts of delivery, which name each recipient, and whatever those set off."""
    return verdict.model_copy(update={"receipts": tuple(each for each in verdict.receipts if each.agent == name)})


def note_advice(ledger: Ledger) -> None:
    """Coaching comes as mail, which an outsider must be able to fetch."""
    for receipt in ledger.receipts:
        if receipt.kind is ReceiptKind.COACH and tables.agents.get(ledger.tx, name=receipt.agent).outside:
            for delivery in tables.deliveries.all(ledger.tx, envelope_id=receipt.id):
                gateway.note_unread(ledger.tx, delivery)
