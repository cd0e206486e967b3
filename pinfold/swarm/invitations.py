"""Invitations."""

from collections.abc import Iterable
from datetime import timedelta

from pinfold.app.catalog import Member
from pinfold.model.documents import LOG
from pinfold.model.invitations import Invitation, Token
from pinfold.model.keys import PrivateKey
from pinfold.model.times import duration
from pinfold.store import tables
from pinfold.swarm import orders
from pinfold.swarm.core import Core


class Invitations:
    """The part of `Swarm` that is about invitations."""

    _core: Core

    def invite(
        self, name: str, *, expires: str | timedelta = "1d", tier: str = "standard", roles: Iterable[str] = ()
    ) -> str:
        """A token with which another party can join as `name`, once. It is kept nowhere, so hand it over.

        It displaces an unused token for that name, and lets a revoked, evicted or expired outsider join again.
        """
        return invite(self._core, name, expires, tier, roles)[1].text()


def invite(
    core: Core, name: str, expires: str | timedelta, tier: str, roles: Iterable[str]
) -> tuple[Invitation, Token]:
    Member.checked("the agent", name=name, source=None)
    key, now, log_key = PrivateKey.generate(), core.gate.now(), core.public_key(LOG)
    known = core.database.read(lambda tx: tables.agents.find(tx, name=name))
    invitation = orders.order(
        core,
        Invitation,
        time=now,
        agent=name,
        public_key=key.public_key,
        expires_at=now + duration(expires, "expires"),
        tier=tier,
        roles=roles,
        replaces=known.passport_id if known else None,
    )
    core.gate.submit(invitation)
    return invitation, Token(swarm=core.id, agent=name, invitation=invitation.id, log_key=log_key, secret=key.secret())
