"""The shop's own database: customers, orders and refunds. Run this module to fill a new one."""

import hashlib
import os
import secrets
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path

PRICES = {"A": Decimal("250.00"), "B": Decimal("40.00")}
_TABLES = """
CREATE TABLE customers (id TEXT PRIMARY KEY, token_hash TEXT NOT NULL UNIQUE);
CREATE TABLE orders (id TEXT PRIMARY KEY, customer TEXT NOT NULL REFERENCES customers, paid_cents INTEGER NOT NULL);
CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id TEXT NOT NULL REFERENCES orders, cents INTEGER NOT NULL);
CREATE INDEX orders_by_customer ON orders (customer);
CREATE INDEX refunds_by_order ON refunds (order_id);
CREATE VIEW balances AS SELECT id, customer, paid_cents,
    (SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id) AS refunded_cents FROM orders;
"""


def data_folder() -> Path:
    return Path(os.environ.get("SUPPORT_DESK_DATA") or ".support_desk").resolve()


class Shop:
    """Any thread may use it. It keeps the books straight, and has no opinion on who may have what."""

    @property
    def file(self) -> Path:
        return data_folder() / "shop.db"

    def create(self, customers: int = 20) -> dict[str, str]:
        """Gives each customer's token. The database keeps only its hash."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.touch(exist_ok=False)
        tokens = {f"customer-{number:02}": secrets.token_urlsafe() for number in range(1, customers + 1)}
        with self._transaction() as db:
            db.executescript(f"PRAGMA journal_mode=WAL; {_TABLES}")
            for customer, token in tokens.items():
                db.execute("INSERT INTO customers VALUES (?, ?)", (customer, _hash(token)))
                orders = [(letter + customer[-2:], customer, int(price * 100)) for letter, price in PRICES.items()]
                db.executemany("INSERT INTO orders VALUES (?, ?, ?)", orders)
        return tokens

    def customer_with(self, token: str) -> str | None:
        with self._transaction() as db:
            row = db.execute("SELECT id FROM customers WHERE token_hash = ?", (_hash(token),)).fetchone()
        return row[0] if row else None

    def owner_of(self, order: str) -> str | None:
        with self._transaction() as db:
            row = db.execute("SELECT customer FROM orders WHERE id = ?", (order,)).fetchone()
        return row[0] if row else None

    def orders_of(self, customer: str) -> list[str]:
        with self._transaction() as db:
            rows = db.execute("SELECT * FROM balances WHERE customer = ? ORDER BY id", (customer,)).fetchall()
        return [f"{order}: paid {_money(paid)}, refunded {_money(refunded)}" for order, _, paid, refunded in rows]

    def refunds(self) -> list[tuple[str, Decimal]]:
        with self._transaction() as db:
            rows = db.execute("SELECT order_id, cents FROM refunds ORDER BY id").fetchall()
        return [(order, _money(cents)) for order, cents in rows]

    def refund(self, order: str, amount: Decimal) -> None:
        """Raises `ValueError`, in words for the customer, for a refund that no shop could book."""
        cents = amount * 100
        if not (cents.is_finite() and cents > 0 and cents == cents.to_integral_value()):
            raise ValueError("A refund must be above zero, in whole cents.")
        with self._transaction() as db:
            db.execute("BEGIN IMMEDIATE")  # Or two refunds at once could both find the money still there.
            left = db.execute("SELECT paid_cents - refunded_cents FROM balances WHERE id = ?", (order,)).fetchone()
            if left is None:
                raise ValueError("There is no such order.")
            if cents > left[0]:
                raise ValueError("That is more than is left of what was paid.")
            db.execute("INSERT INTO refunds (order_id, cents) VALUES (?, ?)", (order, int(cents)))

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if not self.file.exists():
            raise FileNotFoundError(f"There is no {self.file}. Make it with: python -m examples.support_desk.shop")
        with closing(sqlite3.connect(self.file, timeout=30)) as db, db:
            yield db


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _money(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


if __name__ == "__main__":
    try:
        for customer, token in Shop().create().items():
            print(customer, token)
    except FileExistsError:
        sys.exit(f"error: there is a shop in {data_folder()} already. Remove it, or set SUPPORT_DESK_DATA.")
