"""Receipts that a webhook has yet to take."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Index, Integer, Table, bindparam, func, select

from pinfold.store.columns import Instant
from pinfold.store.declaring import key, metadata, optional, required
from pinfold.store.statements import Query, Rows


@dataclass(frozen=True)
class AnnouncementRow:
    webhook: str
    receipt_id: str
    receipt: str
    """Its JSON text."""
    made_at: datetime
    due_at: datetime
    attempts: int = 0
    error: str | None = None


rows = Rows(
    Table(
        "announcements",
        metadata,
        key("webhook"),
        key("receipt_id"),
        required("receipt"),
        required("made_at", Instant),
        required("due_at", Instant),
        required("attempts", Integer),
        optional("error"),
        Index("announcements_due", "webhook", "due_at"),
    ),
    AnnouncementRow,
)

_of_webhook = rows.c.webhook == bindparam("webhook")
webhooks = Query(str, select(rows.c.webhook).distinct())
due = rows.query(
    rows.select(_of_webhook, rows.c.due_at <= bindparam("now"))
    .order_by(rows.c.due_at)
    .limit(bindparam("limit", type_=Integer))
)
waiting = Query(int, select(func.count()).where(_of_webhook))
oldest_failure = rows.query(rows.select(_of_webhook, rows.c.error.is_not(None)).order_by(rows.c.made_at).limit(1))
