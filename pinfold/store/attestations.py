"""Who has vouched for which content. The receipts are the record: this is the index that finds them by content."""

import hmac
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Column, ForeignKey, Index, Table, Text, bindparam, exists, select

from pinfold.model.canonical import fingerprint
from pinfold.model.identity import Standing
from pinfold.store import schema
from pinfold.store.declaring import key, metadata, required
from pinfold.store.statements import Query, Rows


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

# A stock answer may have been attested for every end user there is, so neither query reads all of a content's rows.
_signed, _roles, _cases = _table.c, schema.roles.c, schema.cases.c
_over_content = _signed.lookup == bindparam("lookup")
signers = Query(
    str,
    select(_roles.agent)
    .where(_roles.role == bindparam("role"), exists().where(_over_content, _signed.agent == _roles.agent))
    .order_by(_roles.agent),
)
_stopped = exists().where(
    _cases.agent == _signed.agent, _cases.acting_for == _signed.acting_for, _cases.standing != Standing.ACTIVE
)
unspoilt = attestations.query(
    attestations.select(_over_content, _signed.agent == bindparam("agent"), _signed.key_id == bindparam("key_id"))
    .where(~_stopped)
    .order_by(_signed.acting_for)
    .limit(1)
)
"""One signature with this key, not made for an end user for whom the agent has since been stopped."""


def lookup(swarm_key: str, tag: str, payload: Any) -> str:
    """The same for the same tag and content. Only the order of an object's keys makes no difference."""
    # No end user's id holds a NUL, so this is nobody's pseudonym under the same key.
    return hmac.digest(bytes.fromhex(swarm_key), f"\0{fingerprint(tag, payload)}".encode(), "sha256").hex()
