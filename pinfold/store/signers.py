"""Which key each signer has now, and how it came by it."""

from dataclasses import dataclass

from sqlalchemy import Table, text

from pinfold.model.documents import LOG, OPERATOR
from pinfold.model.keys import key_id
from pinfold.model.rotation import Succession
from pinfold.store import tables
from pinfold.store.columns import Model, Serial
from pinfold.store.declaring import key, metadata, required
from pinfold.store.statements import Rows, Statement
from pinfold.store.transaction import Transaction


@dataclass(frozen=True)
class SuccessionRow:
    signer: str
    document: Succession
    seq: int | None = None


rows = Rows(
    Table("successions", metadata, key("seq", Serial), required("signer"), required("document", Model(Succession))),
    SuccessionRow,
)


_lock_out_readers = Statement(
    lambda dialect: text("SELECT 1 WHERE 0" if dialect == "sqlite" else "LOCK TABLE swarm IN ACCESS EXCLUSIVE MODE")
)


def hold_off_receipts(tx: Transaction) -> None:
    """Waits for every transaction that may sign with the log's present key, and keeps new ones waiting.

    Each reads the swarm's row to learn that key, and PostgreSQL holds a reader's share of the table until it commits.
    So a decision needs no lock of its own for this. Call it before any other lock. SQLite has one writer anyway.
    """
    tx.execute(_lock_out_readers, {})


def successions(tx: Transaction, signer: str) -> list[Succession]:
    """Oldest first."""
    return [row.document for row in rows.all(tx, signer=signer)]


def first_public_key(tx: Transaction, signer: str) -> str:
    """Of the log or the operator."""
    # In this order, so that a rotation between the two reads cannot pass its key off as the first.
    some_key = tables.keys.all(tx, signer=signer)[0]
    line = successions(tx, signer)
    return line[0].public_key if line else some_key.public_key


def current_key_id(tx: Transaction, signer: str) -> str:
    """Of the log, the operator, or an agent that exists."""
    if signer not in (LOG, OPERATOR):
        return tables.agents.get(tx, name=signer.partition(":")[2]).key_id
    swarm = tables.swarm.get(tx)
    return (swarm.log_key_id if signer == LOG else swarm.operator_key_id) or key_id(first_public_key(tx, signer))
