"""Finds what an erasure is about: whole runs, receipts that belong to no run, and copies. It takes no lock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from sqlalchemy import ColumnElement, Text, bindparam, type_coerce

from pinfold.model.canonical import sha256
from pinfold.model.documents import signed_bytes
from pinfold.model.erasure import ERASED
from pinfold.model.receipt import Receipt
from pinfold.store import inputs, lines, sessions
from pinfold.store.database import Database
from pinfold.store.erasure import deliveries_of
from pinfold.store.records import RunRow
from pinfold.store.steps import OPENING
from pinfold.store.tables import deliveries, places, receipts, runs, steps
from pinfold.store.transaction import Transaction

PAGE = 100
_SUBJECTS = ("request", "envelope", "call", "approval")
_LAST_SEQ = 2**63 - 1
_turns_between = runs.query(
    runs.select(
        runs.c.id == places.c.run,
        places.c.session_key == bindparam("key"),
        places.c.seq > bindparam("first"),
        places.c.seq <= bindparam("last"),
    ).order_by(places.c.seq)
)
_of_no_run = ~runs.select(runs.c.id == receipts.c.run).exists()
_mentioning = receipts.query(
    receipts.select(type_coerce(receipts.c.document, Text).like(bindparam("pattern", type_=Text)), _of_no_run)
)


@dataclass(frozen=True)
class Choice:
    runs: Iterable[RunRow]
    pages: Iterable[list[Receipt]]
    """Of receipts."""
    requests: Iterable[inputs.Owner] = ()
    """What clients have stored for runs, whether those started or not."""


def of_end_user(database: Database, end_user: str) -> Choice:
    requests = database.read(partial(inputs.of_end_user, end_user=end_user))
    theirs = _runs(database, runs.c.end_user == end_user)
    return Choice(theirs, _pages(database, receipts.c.end_user == end_user), requests)


def older_than(database: Database, time: datetime) -> Choice:
    old = (runs.c.finished_at < time) & runs.c.intent.is_distinct_from(ERASED)
    requests = database.read(partial(inputs.older_than, time=time))
    return Choice(_runs(database, old), _pages(database, receipts.c.time < time), requests)


def of_receipt(tx: Transaction, receipt: Receipt) -> Choice:
    """With its whole run, whose steps copy from each other."""
    own = runs.find(tx, id=receipt.run)
    return Choice([own], []) if own else Choice([], [_family(tx, receipt)])


@dataclass
class Holders:
    """The runs that have a copy of some content."""

    whole: list[RunRow] = field(default_factory=list)
    """Any of their steps may hold it. Each comes after the run that it has it from."""
    of_history: list[RunRow] = field(default_factory=list)
    """Later turns that had it only as their session's history."""


class Copies:
    """Follows content to the runs that read it: by mail, as a reply, or as an earlier turn. It finds each run once."""

    def __init__(self) -> None:
        self._mail_after: dict[str, int] = {}
        """By run: the deliveries after this one have been followed."""
        self._turns_after: dict[str, int] = {}
        """By session: the same for its places."""

    def of_run(self, tx: Transaction, run: RunRow) -> Holders:
        found = self._follow(tx, [(run, 0)])
        found.whole = [each for each in found.whole if each.id != run.id]
        return found

    def of_receipts(self, tx: Transaction, sent: list[Receipt]) -> Holders:
        return self._follow(tx, list(_readers(tx, sent, 0)))

    def _follow(self, tx: Transaction, pending: list[tuple[RunRow, int]]) -> Holders:
        """Each run comes with the delivery that brought it the content, since its earlier mail cannot pass that on."""
        found = Holders()
        for run, since in pending:  # It grows.
            if since < self._mail_after.get(run.id, since + 1):
                found.whole += [] if run.id in self._mail_after else [run]
                self._mail_after[run.id] = since
                pending += _readers(tx, [row.document for row in receipts.all(tx, run=run.id)], since)
                for turn in self._later_turns(tx, run):
                    if _is_of_thread(tx, turn):
                        pending.append((turn, 0))
                    else:
                        found.of_history.append(turn)
        return found

    def _later_turns(self, tx: Transaction, run: RunRow) -> list[RunRow]:
        if (place := places.find(tx, run=run.id)) is None or place.seq is None:
            return []
        key, last = place.session_key, self._turns_after.get(place.session_key, _LAST_SEQ)
        self._turns_after[key] = min(last, place.seq)
        return _turns_between.all(tx, key=key, first=place.seq, last=last)


def _is_of_thread(tx: Transaction, turn: RunRow) -> bool:
    """Whether it may be a turn of a graph's thread, whose nodes were given the whole state."""
    if sessions.has_note(tx, turn.id, sessions.GIVEN_HISTORY) or not steps.find(tx, run=turn.id, id=OPENING):
        return False  # Under format 1, an OpenAI agent's turn had no opening.
    return bool(turn.session and lines.owner_of_name(tx, turn.app, turn.session))


def _readers(tx: Transaction, sent: list[Receipt], since: int) -> Iterator[tuple[RunRow, int]]:
    for delivery in (each for receipt in sent for each in deliveries_of(tx, receipt) if (each.seq or 0) > since):
        if delivery.run:
            yield runs.get(tx, id=delivery.run), 0
        asked = delivery.answers and deliveries.find(tx, envelope_id=delivery.answers)
        if asked and asked.sender_run:
            yield runs.get(tx, id=asked.sender_run), delivery.seq or 0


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
