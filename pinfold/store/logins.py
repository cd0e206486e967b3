"""Who may log in to the console, and who has. Only digests of their secrets are kept."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Table, bindparam, delete

from pinfold.model.logins import Login
from pinfold.store.columns import Instant, Model
from pinfold.store.declaring import key, metadata, optional, required
from pinfold.store.statements import Rows, Statement


@dataclass(frozen=True)
class LoginRow:
    link_digest: str
    person: str
    document: Login
    expires_at: datetime
    """Of the link and, once that is used, of the login."""
    browser_digest: str | None = None
    """Of the secret that was given to the browser that used the link."""


logins = Rows(
    Table(
        "logins",
        metadata,
        key("link_digest"),
        required("person"),
        required("document", Model(Login)),
        required("expires_at", Instant),
        optional("browser_digest"),
    ),
    LoginRow,
)

locked_login = logins.query(logins.select(logins.c.link_digest == bindparam("link_digest")).with_for_update())
forget_expired = Statement(delete(logins.table).where(logins.c.expires_at <= bindparam("now")))
