"""Fills a store with signed receipts that verify, many times faster than the gate would."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import orjson

from pinfold import Recipient, Scope, Swarm
from pinfold.model.content import Content
from pinfold.model.documents import Author, agent_signer, fresh_id
from pinfold.model.envelope import Draft, Envelope
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.model.times import format_time
from pinfold.store import tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.keyring import load_key
from pinfold.swarm.swarm import core_of

BUYER = "buyer"
VENDORS = [f"vendor-{number}" for number in range(8)]
RECEIPTS_PER_SEND = 4
_SENDS_PER_COMMIT = 1000


@dataclass(frozen=True)
class _Pattern:
    """One send that went through the gate."""

    sender: Author
    receipts: list[Receipt]


def fill(swarm: Swarm, receipts: int) -> int:
    """Admits a buyer and vendors to a new swarm, whose bids then make at least that many receipts. Returns how many.

    Each bid has its own envelope, payload and receipts. Only the first of each vendor is in the buyer's inbox.
    """
    core, policy = core_of(swarm), Path(swarm.home, "permit.cedar")
    policy.write_text("permit (principal, action, resource);\n")
    swarm.activate(policy)
    swarm.add_agent(BUYER)
    patterns = cycle([_pattern(swarm, vendor) for vendor in VENDORS])
    size = core.sequencer.catch_up()
    while size < receipts:
        sends = min(_SENDS_PER_COMMIT, -((size - receipts) // RECEIPTS_PER_SEND))
        core.database.write(partial(_write, core.log, list(islice(patterns, sends))))
        size = core.sequencer.catch_up()
    return size


def _bid(now: datetime) -> dict[str, Any]:
    return {"tender": "RFP-101", "amount": 40_000 + now.microsecond % 9_000, "terms": "x" * 200}


def _pattern(swarm: Swarm, vendor: str) -> _Pattern:
    core = core_of(swarm)
    swarm.add_agent(vendor)
    capability = swarm.issue(vendor, Scope.for_action("envelope.send", recipients=[BUYER]))
    draft = Draft(recipient=Recipient.for_agent(BUYER), payload=_bid(core.gate.now()), capability=capability)
    core.actor(vendor).send(draft, None, None).or_raise()
    key = load_key(core.keyring.agent_file(core.agent(vendor).key_id), vendor)
    return _Pattern(Author(swarm.id, agent_signer(vendor), key), list(swarm.receipts())[-RECEIPTS_PER_SEND:])


def _write(log: Author, patterns: list[_Pattern], tx: Transaction) -> None:
    tx.execute_for_each(tables.append_receipt, [row for each in patterns for row in _send(log, each, tx)])


def _send(log: Author, pattern: _Pattern, tx: Transaction) -> Iterator[dict[str, Any]]:
    time = format_time(tx.now)
    digest = tables.put_content(tx, Content.of(_bid(datetime.now().astimezone()), "the bid"), None, tx.now)
    first = next(each.request for each in pattern.receipts if each.request)
    fields = {name: value for name, value in first.items() if name != "nonce"}
    fields |= {"time": time, "request_id": fresh_id(), "payload_digest": digest}
    envelope_id, envelope = pattern.sender.sign_json(Envelope, **fields)
    causes = pattern.receipts[0].causes
    for like in pattern.receipts:
        evidence = {
            name: envelope_id if name in ("request", "envelope") else old for name, old in like.evidence.items()
        }
        request = orjson.loads(envelope) if like.kind is ReceiptKind.ENVELOPE_SEND else None
        about = {"kind": str(like.kind), "agent": like.agent}
        receipt_id, text = log.sign_json(Receipt, **about, time=time, causes=causes, evidence=evidence, request=request)
        causes = (receipt_id,)
        yield {**about, "id": receipt_id, "run": None, "end_user": None, "time": tx.now, "document": text.decode()}
