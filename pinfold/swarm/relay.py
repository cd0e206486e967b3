"""Brings joined agents' mail home from their hosts. Any number of workers may do so at once."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import cast

from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.envelope import Draft, Message, Performative, Recipient
from pinfold.model.errors import Invalid, PinfoldError, Unavailable
from pinfold.model.identity import Standing
from pinfold.model.relay import Arrival
from pinfold.model.runs import RunStatus
from pinfold.remote.folders import joined_names
from pinfold.store import tables
from pinfold.store.records import DeliveryRow
from pinfold.store.relay import debts, debts_due, forwards, under_way, waiting_for_approval
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core

logger = logging.getLogger("pinfold")
# Also how soon a new join, an approval at the host or a failed run is noticed.
POLL_SECONDS = 2.0
_LEAST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 5.0
_PARTING_SECONDS = 2.0
# Outside a run, nothing says whether a sender is still trying.
_GIVEN_UP_AFTER = timedelta(minutes=1)
_AS_GIVEN = ("performative", "payload_schema_id", "tags", "in_reply_to", "purpose", "depth", "sender")


async def relay(core: Core) -> None:
    """Runs until it is cancelled. An agent that joins or is admitted meanwhile needs no restart."""
    carriers: dict[str, asyncio.Task[None]] = {}
    complaints = _Complaints("Mail from hosts")
    try:
        while True:
            try:
                linked = await asyncio.to_thread(_linked, core)
                for name in linked - {name for name, carrier in carriers.items() if not carrier.done()}:
                    carriers[name] = asyncio.create_task(Carrier(core, name).run())
                for name in carriers.keys() - linked:
                    carriers.pop(name).cancel()
            except Exception as error:
                complaints.make(error)
            await asyncio.sleep(POLL_SECONDS)
    finally:
        for carrier in carriers.values():
            carrier.cancel()
        await asyncio.gather(*carriers.values(), return_exceptions=True)


def _linked(core: Core) -> set[str]:
    """The mail of any other joined name stays at the host, for the small client."""
    find = partial(tables.agents.find, status=Standing.ACTIVE)
    return {name for name in joined_names(core.home) if core.database.read(partial(find, name=name))}


class Carrier:
    """Between one agent and its host."""

    def __init__(self, core: Core, name: str) -> None:
        self._core = core
        self._name = name
        self._complaints = _Complaints(f"Mail between {name} and its host")

    async def run(self) -> None:
        pause = _LEAST_PAUSE_SECONDS
        try:
            while True:
                try:
                    if await self.carry(POLL_SECONDS):
                        self._complaints.forget()
                        pause = _LEAST_PAUSE_SECONDS
                        continue
                except Exception as error:
                    self._complaints.make(error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        finally:
            with suppress(PinfoldError, TimeoutError):
                syncing = asyncio.to_thread(lambda: self._core.actor(self._name).forwarder.link.sync())
                await asyncio.wait_for(syncing, _PARTING_SECONDS)

    async def carry(self, wait: float = 0) -> bool:
        """One round, which may wait for mail. False if some had to be left at the host."""
        link = await asyncio.to_thread(lambda: self._core.actor(self._name).forwarder.link)
        return await asyncio.to_thread(self._handle, await link.afetch(wait))

    def _handle(self, mail: Sequence[Message]) -> bool:
        forwarder, read = self._core.actor(self._name).forwarder, self._core.database.read
        # Only what is on disk at home is acknowledged, and the gate answers each id once.
        if taken := [message.id for message in mail if self._take(message)]:
            forwarder.link.acknowledge(taken)
        for row in read(partial(waiting_for_approval.all, agent=self._name)):
            try:
                forwarder.put_again(row)
            except Invalid:
                forwarder.stop_waiting(row)
        for question in read(partial(debts_due.all, agent=self._name)):
            self._settle_debt(question)
        forwarder.link.sync()
        return len(taken) == len(mail)

    def _take(self, message: Message) -> bool:
        if message.in_reply_to and self._core.database.read(partial(self._is_early, message.in_reply_to)):
            return False
        actor, payload = self._core.actor(self._name), Content.of(message.payload, "the payload")
        host = actor.forwarder.link.swarm_id
        fields = {name: getattr(message, name) for name in _AS_GIVEN}
        fields |= {"host": host, "envelope": message.id, "recipient": Recipient.for_agent(self._name)}
        try:
            step = fingerprint("arrival", host, message.id)
            actor.submit(Arrival, step, payload, payload_digest=payload.digest, **fields)
        except Invalid as error:  # Such as a limit that is lower here. It must not hold up the rest.
            self._complaints.make(Invalid(f"the envelope {message.id[:12]!r} stays at the host: {error}"))
            return False
        return True

    def _is_early(self, question: str, tx: Transaction) -> bool:
        """A reply can overtake the verdict that tells its question's id, and would then miss whoever waits for it."""
        # In this order, since the verdict may be noted between the two.
        trying = under_way.first(tx, agent=self._name, since=tx.now - _GIVEN_UP_AFTER)
        return bool(trying) and not forwards.find(tx, envelope_id=question, agent=self._name)

    def _settle_debt(self, question: DeliveryRow) -> None:
        """The host cannot see that a run here has failed, so its asker is told. It learns nothing of the cause."""
        database = self._core.database
        run = database.read(partial(tables.runs.get, id=question.run))
        replies = database.read(partial(forwards.all, answers=question.envelope_id, run=run.id))
        # Nor after a reply that the host refused, since a second denial would count as a second offence.
        if run.status is not RunStatus.COMPLETED and not replies:
            try:
                regret = Draft(
                    recipient=Recipient.for_agent(cast(str, question.heading.sender)),
                    performative=Performative.ERROR,
                    payload=f"its run ended as {run.status}",
                    in_reply_to=question.envelope_id,
                    automatic=True,
                )
                self._core.actor(self._name).send(regret, fingerprint("regret", run.id), None, cannot_wait=True)
            except Unavailable:
                raise
            except Exception as error:
                self._complaints.make(error)
        database.write(lambda tx: debts.delete(tx, agent=self._name, envelope_id=question.envelope_id))


class _Complaints:
    """Says each thing once, and not on every try."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._made: set[str] = set()

    def make(self, error: Exception) -> None:
        if str(error) not in self._made:
            self._made.add(str(error))
            level = logging.WARNING if isinstance(error, Unavailable) else logging.ERROR
            logger.log(level, "%s is waiting: %s", self._what, error)

    def forget(self) -> None:
        self._made.clear()
