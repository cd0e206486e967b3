"""Finds what an erasure is about: whole runs, and the receipts that belong to no run. It takes no lock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from sqlalchemy import ColumnElement, Text, bindparam, type_coerce

from pinfold.model.canonical import sha256
from pinfold.model.documents import signed_bytes
from pinfold.model.erasure import ERASED
from pinfold.model.receipt import Receipt
from pinfold.store.database import Database
from pinfold.store.erasure import deliveries_of
from pinfold.store.records import RunRow
from pinfold.store.tables import receipts, runs
from pinfold.store.transaction import Transaction

PAGE = 100
_SUBJECTS = ("request", "envelope", "call", "approval")
_of_no_run = ~runs.select(runs.c.id == receipts.c.run).exists()
_mentioning = receipts.query(
    receipts.select(type_coerce(receipts.c.document, Text).like(bindparam("pattern", type_=Text)), _of_no_run)
)


@dataclass(frozen=True)
class Choice:
    runs: Iterable[RunRow]
    pages: Iterable[list[Receipt]]
    """Of receipts."""


def of_end_user(database: Database, end_user: str) -> Choice:
    return Choice(_runs(database, runs.c.end_user == end_user), _pages(database, receipts.c.end_user == end_user))


def older_than(database: Database, time: datetime) -> Choice:
    old = (runs.c.finished_at < time) & runs.c.intent.is_distinct_from(ERASED)
    return Choice(_runs(database, old), _pages(database, receipts.c.time < time))


def of_receipt(tx: Transaction, receipt: Receipt) -> Choice:
    """With its whole run, whose steps copy from each other, and with the runs that its envelopes started."""
    own = runs.find(tx, id=receipt.run)
    family = [] if own else _family(tx, receipt)
    found, senders = {own.id: own} if own else {}, family + _receipts_of(tx, own)
    while senders:
        for delivery in deliveries_of(tx, senders.pop()):
            if delivery.run and delivery.run not in found:
                found[delivery.run] = runs.get(tx, id=delivery.run)
                senders += _receipts_of(tx, found[delivery.run])
    return Choice(list(found.values()), [family])


def _receipts_of(tx: Transaction, run: RunRow | None) -> list[Receipt]:
    return [row.document for row in receipts.all(tx, run=run.id)] if run else []


def _family(tx: Transaction, receipt: Receipt) -> list[Receipt]:
    """One send or call has several receipts: its decision, its deliveries, its approval, its result."""
    family, searched = {receipt.id: receipt}, set[str]()
    while subjects := {subject for each in family.values() for subject in _subjects(each)} - searched:
        searched |= subjects
        for subject in subjects:
            rows = _mentioning.all(tx, pattern=f"%{subject}%")
            family |= {row.id: row.document for row in rows if subject in _subjects(row.document)}
    return list(family.values())


def _subjects(receipt: Receipt) -> set[str]:
    own = [sha256(signed_bytes(receipt.request))] if receipt.request else []
    return {*own, *(receipt.evidence[name] for name in _SUBJECTS if name in receipt.evidence)}


def _runs(database: Database, condition: ColumnElement[bool]) -> Iterator[RunRow]:
    page, after = runs.query(runs.select(condition, runs.c.id > bindparam("after")).order_by(runs.c.id).limit(PAGE)), ""
    while rows := database.read(partial(page.all, after=after)):
        yield from rows
        after = rows[-1].id


def _pages(database: Database, condition: ColumnElement[bool]) -> Iterator[list[Receipt]]:
    later = receipts.select(condition, _of_no_run, receipts.c.seq > bindparam("after"))
    page, after = receipts.query(later.order_by(receipts.c.seq).limit(PAGE)), 0
    while rows := database.read(partial(page.all, after=after)):
        yield [row.document for row in rows]
        after = rows[-1].seq or 0
