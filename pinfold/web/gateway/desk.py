"""Does what an agent that has passed the door asks for."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, TypeVar

from pinfold.app.catalog import Catalog
from pinfold.model import wire
from pinfold.model.content import Content, check_size
from pinfold.model.documents import Request
from pinfold.model.errors import Invalid, NotAuthentic
from pinfold.model.identity import Passport
from pinfold.model.verdict import Verdict
from pinfold.store import gateway
from pinfold.store.stalls import on_thread
from pinfold.store.transaction import Transaction
from pinfold.swarm import views
from pinfold.swarm.core import Core
from pinfold.swarm.exporting import party_page
from pinfold.swarm.inquiry import with_facts
from pinfold.web.gateway.door import Caller
from pinfold.web.gateway.inbox import Inboxes
from pinfold.web.gateway.problems import HostFault

T = TypeVar("T")


class Desk:
    def __init__(self, core: Core, catalog: Catalog | None) -> None:
        self.core = core
        self.inboxes = Inboxes(core)
        self._catalog = catalog

    async def join(self, caller: Caller, passport: Passport) -> Verdict:
        if not caller.signed.is_signed_by(passport.public_key):
            raise NotAuthentic("the request is not signed with the key in its passport")
        last = _ending(caller, passport)
        return await on_thread(lambda: self._signing(lambda: self.core.gate.join(passport, last)))

    async def submit(self, caller: Caller, request: Request, packed: wire.Packed | None = None) -> Verdict:
        last, content = _ending(caller, request), packed.content() if packed else None
        if content:
            check_size(len(content.body), "the content", self.core.settings)
            await asyncio.to_thread(_check_unambiguous, content)

        def decide(facts: Content | None) -> Verdict:
            return self._signing(lambda: self.core.gate.submit_from_outside(request, content, facts, last))

        return await with_facts(decide, self._catalog, self.core.settings, on_thread)

    async def holdings(self, caller: Caller, after: str | None) -> wire.Holdings:
        def read(tx: Transaction) -> wire.Holdings:
            seq = gateway.seq_of_held.first(tx, agent=caller.name, id=after) if after else 0
            if seq is None:
                raise Invalid(f"{caller.name} holds no capability {after}")
            rows = gateway.held_after.all(tx, agent=caller.name, after=seq, limit=wire.MOST_PER_PAGE + 1)
            page = tuple(views.capability_info(tx, row) for row in rows[: wire.MOST_PER_PAGE])
            return wire.Holdings(capabilities=page, more=len(rows) > len(page))

        await self.core.database.awrite(caller.spend)
        return await self.core.database.aread(read)

    async def receipts(self, caller: Caller, start: int) -> wire.LogPage:
        await self.core.database.awrite(caller.spend)
        records, more = await on_thread(lambda: self._signing(lambda: party_page(self.core, caller.name, start)))
        return wire.LogPage(records=tuple(records), more=more)

    def _signing(self, work: Callable[[], T]) -> T:
        """Tells a fault in the host's log key, whose error names a file, from a fault in the request."""
        try:
            return work()
        except Invalid:
            try:
                self.core.with_log_key(lambda _: None)
            except Invalid as fault:
                raise HostFault(fault.message, fault.advice) from None
            raise


def _ending(caller: Caller, request: Request) -> Callable[[Transaction], None]:
    """What ends the transaction of a request that the caller has signed itself."""
    if (request.signer, request.key_id) != (caller.signed.signer, caller.signed.key_id):
        raise NotAuthentic(f"the {request.type} is not signed with the caller's own key")

    def end(tx: Transaction) -> None:
        caller.check_fresh(tx, request)
        caller.spend(tx)

    return end


def _check_unambiguous(content: Content) -> None:
    """The bytes are evidence, so every reader must take them to mean what the gate did."""

    def each_once(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise ValueError("an object has a field twice")

    try:
        text = content.body.decode()
        if content.encoding == "json" and isinstance(json.loads(text, object_pairs_hook=each_once), str):
            raise ValueError("a string is sent as text")
    except (ValueError, RecursionError) as error:
        raise Invalid(f"the content is not plain {content.encoding}: {error}") from None
