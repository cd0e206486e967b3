"""An outside agent's mail, and waiting for it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from pinfold.model.identity import Standing
from pinfold.model.wire import Body, Inbox, Mail
from pinfold.store import gateway, tables
from pinfold.store.records import DeliveryRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.replies import look_for_reply
from pinfold.web.gateway.door import Caller
from pinfold.web.gateway.problems import Refused

MOST_WAITING = 128
"""Long polls of one agent."""
_LOOK_EVERY_SECONDS = 0.025
# A run that ends without a reply, or a key that is replaced, leaves no mark.
_READ_EVERY_SECONDS = 1
Marks = dict[str, tuple[int, int]]


class Inboxes:
    """All who wait share one small query, and hold no thread or connection between its turns."""

    def __init__(self, core: Core) -> None:
        self.closing = False
        self._core = core
        self._waiting: Counter[str] = Counter()
        self._looking: asyncio.Task[Marks] | None = None

    async def fetch(
        self, caller: Caller, wait: float, limit: int, question: str | None, has_left: Callable[[], Awaitable[bool]]
    ) -> Inbox:
        if wait and self._waiting[caller.name] >= MOST_WAITING:
            raise Refused("too_many", f"{MOST_WAITING} of your requests are waiting for mail", "Let some end.")
        database, clock = self._core.database, asyncio.get_running_loop().time
        deadline = clock() + wait

        def read(tx: Transaction) -> tuple[Marks, Inbox]:
            caller.check_key(tx)
            # The marks first, so that nothing can arrive unseen between the two.
            return _marks(tx), _inbox(tx, caller.name, limit, question, self._core.settings.max_content_bytes)

        self._waiting[caller.name] += 1
        try:
            await database.awrite(caller.spend)
            while True:
                marks, inbox = await database.aread(read)
                if inbox.mail or inbox.hopeless or clock() >= deadline or self.closing or await has_left():
                    return inbox
                until, mark = min(deadline, clock() + _READ_EVERY_SECONDS), marks.get(caller.name)
                while clock() < until and not self.closing and marks.get(caller.name) == mark:
                    marks = await self._next_marks()
        finally:
            self._waiting[caller.name] -= 1

    async def _next_marks(self) -> Marks:
        async def look() -> Marks:
            await asyncio.sleep(_LOOK_EVERY_SECONDS)
            return await self._core.database.aread(_marks)

        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(look())
        return await asyncio.shield(self._looking)


def acknowledge(tx: Transaction, caller: Caller, ids: Sequence[str]) -> int:
    caller.spend(tx)
    if _is_revoked(tx, caller.name):
        return 0
    tx.execute(gateway.drop_expired, {"agent": caller.name, "now": tx.now})
    return sum(tx.execute(gateway.drop_unread, {"agent": caller.name, "id": each}) for each in ids)


def _is_revoked(tx: Transaction, name: str) -> bool:
    """Its key may be a thief's, so its mail is held until it joins anew."""
    return tables.agents.get(tx, name=name).status is Standing.REVOKED


def _marks(tx: Transaction) -> Marks:
    return dict(gateway.marks.all(tx))


def _inbox(tx: Transaction, name: str, limit: int, question: str | None, room: int) -> Inbox:
    if _is_revoked(tx, name):
        return Inbox(mail=(), hopeless="no reply will come: the host has revoked you" if question else None)
    query = gateway.unread_replies if question else gateway.unread_mail
    mail = []
    for delivery in query.all(tx, agent=name, now=tx.now, limit=limit, question=question):
        content = tables.get_contents(tx, [delivery.payload_digest]).get(delivery.payload_digest)
        mail.append(_mail(tx, delivery, Body.of(content) if content else None))
        if (room := room - (len(content.body) if content else 0)) <= 0:
            break
    if question and not mail and _was_sent_by(tx, question, name) and look_for_reply(tx, name, question).hopeless:
        return Inbox(mail=(), hopeless="no reply will come: whoever was asked has finished without one")
    return Inbox(mail=tuple(mail))


def _mail(tx: Transaction, delivery: DeliveryRow, content: Body | None) -> Mail:
    """Labels say what the sender has read, and a reply to another's envelope would give away that envelope's id."""
    parent = delivery.heading.in_reply_to
    shown = {"labels": (), "in_reply_to": parent if parent and _was_sent_by(tx, parent, delivery.agent) else None}
    return Mail(heading=delivery.heading.model_copy(update=shown), content=content, answers=delivery.answers)


def _was_sent_by(tx: Transaction, envelope_id: str, name: str) -> bool:
    delivery = gateway.a_delivery.first(tx, envelope_id=envelope_id)
    return delivery is not None and delivery.heading.sender == name
