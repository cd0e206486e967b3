"""Who has vouched for which content. The receipts are the record: this is the index that finds them by content."""

import hmac
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, ForeignKey, Index, Table, Text

from pinfold.model.canonical import fingerprint
from pinfold.store import schema
from pinfold.store.declaring import key, metadata, required
from pinfold.store.statements import Rows


@dataclass(frozen=True)
class AttestationRow:
    lookup: str
    agent: str
    acting_for: str
    """The end user of the run in which it was signed, or `NOBODY`."""
    key_id: str
    payload_digest: str
    receipt_id: str


_table = Table(
    "attestations",
    metadata,
    key("lookup"),
    key("agent"),
    key("acting_for"),
    required("key_id"),
    # Whoever holds the store could test a guess against `lookup`, so the row goes when its content is erased.
    Column("payload_digest", Text, ForeignKey(schema.contents.c.digest, ondelete="CASCADE"), nullable=False),
    required("receipt_id"),
    Index("attestations_by_content", "payload_digest"),
)
attestations = Rows(_table, AttestationRow)


def lookup(swarm_key: str, tag: str, payload: Any) -> str:
    """The same for the same tag and content. Only the order of an object's keys makes no difference."""
    # No end user's id holds a NUL, so this is nobody's pseudonym under the same key.
    return hmac.digest(bytes.fromhex(swarm_key), f"\0{fingerprint(tag, payload)}".encode(), "sha256").hex()
