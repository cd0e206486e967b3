"""Counters, for budgets and for capabilities' allowances.

A counter only rises. Each charge notes where it stood before, so what was spent in any window is one subtraction,
however many charges the window holds.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import Index, Integer, Table, bindparam, select

from pinfold.model.amounts import EXACT, ZERO, plain
from pinfold.store.columns import Coded, Instant
from pinfold.store.declaring import key, metadata, required
from pinfold.store.statements import Query, Rows
from pinfold.store.transaction import Transaction


class Exact(Coded):
    """A decimal as text, since SQLite's numbers are floats."""

    encode = str
    decode = Decimal


class Counter(NamedTuple):
    meter: str
    """What is counted."""
    holder: str
    """For whom."""


@dataclass(frozen=True)
class CounterRow:
    meter: str
    holder: str
    total: Decimal
    charged_at: datetime


@dataclass(frozen=True)
class ChargeRow:
    meter: str
    holder: str
    at: datetime
    total_before: Decimal


counters = Rows(
    Table(
        "counters",
        metadata,
        key("meter"),
        key("holder"),
        required("total", Exact),
        required("charged_at", Instant),
        Index("counters_by_time", "meter", "charged_at"),
    ),
    CounterRow,
)
# Of several charges at one instant, the first stands for all.
charges = Rows(
    Table("charges", metadata, key("meter"), key("holder"), key("at", Instant), required("total_before", Exact)),
    ChargeRow,
    insert_once=True,
)
latest_counters = counters.query(
    counters.select(counters.c.meter == bindparam("meter"))
    .order_by(counters.c.charged_at.desc())
    .limit(bindparam("limit", type_=Integer))
)
_total_before_window = Query(
    Decimal,
    select(charges.c.total_before)
    .where(charges.c.meter == bindparam("meter"), charges.c.holder == bindparam("holder"))
    .where(charges.c.at > bindparam("since"))
    .order_by(charges.c.at)
    .limit(1),
)


def spent(tx: Transaction, counter: Counter, window: timedelta | None = None) -> Decimal:
    row = counters.find(tx, **counter._asdict())
    if row is None or window is None:
        return row.total if row else ZERO
    before = _total_before_window.first(tx, **counter._asdict(), since=tx.now - window)
    # Without the lock, a charge may have come between the two reads.
    return ZERO if before is None else plain(max(ZERO, EXACT.subtract(row.total, before)))


def add(tx: Transaction, counter: Counter, amount: Decimal) -> None:
    """The caller holds the lock that guards the counter."""
    if not amount:
        return
    row = counters.find(tx, **counter._asdict())
    # A clock that is set back must not put the charges out of order.
    before, at = (row.total, max(row.charged_at, tx.now)) if row else (ZERO, tx.now)
    total = plain(EXACT.add(before, amount))
    if row:
        counters.update(tx, counter._asdict(), total=total, charged_at=at)
    else:
        counters.insert(tx, CounterRow(*counter, total, at))
    charges.insert(tx, ChargeRow(*counter, at, before))
