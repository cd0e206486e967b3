"""The witnesses that the operator asks, each with the newest checkpoint that it has cosigned."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import BigInteger, Integer, Table

from pinfold.store.columns import Flag, Instant
from pinfold.store.declaring import key, metadata, optional, required
from pinfold.store.statements import Rows


@dataclass(frozen=True)
class WitnessRow:
    name: str
    verifier_key: str
    url: str
    due_at: datetime
    size: int = 0
    note: str | None = None
    """With the log's signature and this witness's."""
    failures: int = 0
    error: str | None = None
    forked: bool = False
    """It holds a history that this log does not extend. Only its next cosignature clears that."""


rows = Rows(
    Table(
        "witnesses",
        metadata,
        key("name"),
        required("verifier_key"),
        required("url"),
        required("due_at", Instant),
        required("size", BigInteger),
        optional("note"),
        required("failures", Integer),
        optional("error"),
        required("forked", Flag),
    ),
    WitnessRow,
    insert_once=True,
)
