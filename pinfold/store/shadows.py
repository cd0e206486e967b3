"""The shadow constitution, how far it has judged the log, and where it disagreed."""

from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import BigInteger, Integer, Table, bindparam

from pinfold.model.constitution import Files
from pinfold.model.rehearsal import Finding, Findings
from pinfold.store.columns import Instant, Model
from pinfold.store.declaring import key, metadata, required
from pinfold.store.statements import Rows
from pinfold.store.transaction import Transaction


@dataclass(frozen=True)
class ShadowRow:
    id: str
    files: Files
    receipt_id: str
    since: datetime
    judged_to: int = 0
    """A position in the log. 0 until its first receipts are judged."""
    findings: Findings = field(default_factory=Findings)


@dataclass(frozen=True)
class DisagreementRow:
    position: int
    finding: Finding


current = Rows(
    Table(
        "shadow",
        metadata,
        key("id"),
        required("files", Model(Files)),
        required("receipt_id"),
        required("since", Instant),
        required("judged_to", BigInteger),
        required("findings", Model(Findings)),
    ),
    ShadowRow,
)
disagreements = Rows(
    Table("disagreements", metadata, key("position", BigInteger), required("finding", Model(Finding))), DisagreementRow
)
latest_disagreements = disagreements.query(
    disagreements.select().order_by(disagreements.c.position.desc()).limit(bindparam("limit", type_=Integer))
)


def clear(tx: Transaction) -> None:
    # In this order, so that it waits for whoever is adding disagreements, and then sees them.
    current.delete(tx)
    disagreements.delete(tx)
