"""Logins to the console. A link works once, and the browser that uses it gets a ticket."""

import secrets
from datetime import timedelta

from pinfold.gate.people import find_person
from pinfold.model.canonical import sha256
from pinfold.model.documents import OPERATOR
from pinfold.model.errors import Invalid
from pinfold.model.logins import Login
from pinfold.store import tables
from pinfold.store.approvals import people
from pinfold.store.logins import LoginRow, forget_expired, locked_login, logins
from pinfold.store.signers import current_key_id
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core

LINK_LIFETIME = timedelta(hours=1)


def new_link(core: Core, name: str, *, operator: bool, lifetime: timedelta = LINK_LIFETIME) -> tuple[Login, str]:
    """Gives the link's secret too. Someone who is not enrolled can log in only as an operator."""
    author, secret = core.operator, secrets.token_urlsafe(32)

    def record(tx: Transaction) -> Login:
        person = people.find(tx, name=name) if operator and name.isprintable() else find_person(tx, name)
        if person and person.revoked:
            raise Invalid(f"{name} has been revoked", "Enrol them again with `pinfold person add`.")
        login = author.sign(
            Login,
            time=tx.now,
            person=name,
            person_key_id=person and person.key_id,
            operator=operator,
            link_digest=_digest(secret),
            link_expires_at=tx.now + lifetime,
        )
        tx.execute(forget_expired, {"now": tx.now})
        logins.insert(tx, LoginRow(login.link_digest, name, login, login.link_expires_at))
        return login

    return core.database.write(record), secret


def use_link(core: Core, secret: str) -> str | None:
    """Gives the ticket. It holds the link's secret, since that is what the operator's signature covers."""
    link, browser = {"link_digest": _digest(secret)}, secrets.token_urlsafe(32)

    def is_fresh(tx: Transaction, row: LoginRow | None) -> bool:
        return bool(row and not row.browser_digest and _stands(tx, row) and tx.now < row.document.link_expires_at)

    def use(tx: Transaction) -> str | None:
        if not is_fresh(tx, locked_login.first(tx, **link)):
            return None
        logins.update(tx, link, browser_digest=_digest(browser), expires_at=tx.now + core.settings.login_lifetime)
        return f"{secret}.{browser}"

    # Read first, so that a stranger's guesses never make the gate wait.
    return core.database.write(use) if core.database.read(lambda tx: is_fresh(tx, logins.find(tx, **link))) else None


def login_of(core: Core, ticket: str) -> Login | None:
    secret, _, browser = ticket.partition(".")

    def find(tx: Transaction) -> Login | None:
        row = logins.find(tx, link_digest=_digest(secret), browser_digest=_digest(browser))
        lasts = row and tx.now < row.document.link_expires_at + core.settings.login_lifetime
        return row.document if row and lasts and _stands(tx, row) else None

    return core.database.read(find)


def end(core: Core, login: Login) -> None:
    core.database.write(lambda tx: logins.delete(tx, link_digest=login.link_digest))


def end_all(core: Core, name: str) -> int:
    """Ends a person's logins and unused links, and says how many there were."""

    def delete(tx: Transaction) -> int:
        tx.execute(forget_expired, {"now": tx.now})
        found = logins.all(tx, person=name)
        logins.delete(tx, person=name)
        return len(found)

    return core.database.write(delete)


def _stands(tx: Transaction, row: LoginRow) -> bool:
    login, person = row.document, people.find(tx, name=row.document.person)
    return (
        tx.now < row.expires_at
        and login.link_digest == row.link_digest
        and login.is_signed_by(tables.keys.get(tx, id=current_key_id(tx, OPERATOR)).public_key)
        and (person is None or (not person.revoked and login.person_key_id in (None, person.key_id)))
    )


def _digest(secret: str) -> str:
    return sha256(secret.encode(errors="replace"))
