"""One joined agent's line to its host. Its methods block, and work from any thread and any process."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal, Self, TypeVar
from urllib.parse import urlencode

from pinfold.audit.records import MAX_LINE_BYTES
from pinfold.model import wire
from pinfold.model.base import Frozen
from pinfold.model.capability import Capability, CapabilityCheck, CapabilityRevocation
from pinfold.model.content import Content
from pinfold.model.documents import Author, Request, agent_signer, request_id_of
from pinfold.model.envelope import Draft, Envelope, Message, Purpose
from pinfold.model.errors import Invalid, NoReply, NotAuthentic, Unavailable
from pinfold.model.holdings import CapabilityInfo
from pinfold.model.identity import Passport
from pinfold.model.keys import Signer
from pinfold.model.rotation import KeyRotation, Succession, hand_over
from pinfold.model.settings import Settings
from pinfold.model.verdict import Verdict
from pinfold.remote import folders, hearsay
from pinfold.remote.archive import Archive, Kept
from pinfold.remote.connection import Connection, Interrupted
from pinfold.remote.folders import Folder, Membership

F = TypeVar("F", bound=Frozen)
T = TypeVar("T")

PATIENCE_SECONDS = 30.0
PAUSES_BETWEEN_ATTEMPTS = (0.1, 0.5, 1.0, 2.0)
_WORTH_ANOTHER_ATTEMPT = (429, 502, 503, 504)
_MOST_PAGES_OF_CAPABILITIES = 100
_ROUTES: dict[type[Request], tuple[str, type[Frozen]]] = {
    Passport: (wire.JOIN, wire.Joining),
    Envelope: (wire.ENVELOPES, wire.Sending),
    Capability: (wire.CAPABILITIES, wire.Narrowing),
    CapabilityCheck: (wire.CHECKS, wire.Checking),
    CapabilityRevocation: (wire.REVOCATIONS, wire.Revoking),
    KeyRotation: (wire.ROTATIONS, wire.Rotating),
}


class Link:
    def __init__(self, settings: Settings, folder: Folder, membership: Membership) -> None:
        self.name = membership.name
        self.url = membership.url
        self.swarm_id = membership.swarm
        self.settings = settings
        self._connection = Connection(membership.url, membership.authorities)
        self.archive = Archive(folder, membership)
        self._folder = folder
        self._key: Signer | None = None

    @classmethod
    def open(cls, settings: Settings, name: str | None = None) -> Self:
        folder = Folder.find(settings.home, name)
        return cls(settings, folder, folders.read(folder.membership_file, Membership))

    def close(self) -> None:
        self._connection.close()

    def now(self) -> datetime:
        """Never the host's: it could otherwise have requests signed for any time that suits it."""
        return datetime.now(UTC)

    def send(self, draft: Draft, step: str | None, cannot_wait: Literal[True] | None = None) -> Verdict:
        if draft.purpose is Purpose.HANDOFF:
            raise Invalid(f"no run can be handed off to an agent at {self.url}", "Send to it, or ask it.")
        fields, now = dict(draft), self.now()
        payload, lifetime = Content.of(fields.pop("payload"), "the payload"), fields.pop("lifetime")
        fields |= {
            "time": now,
            "payload_digest": payload.digest,
            "expires_at": None if lifetime is None else now + lifetime,
        }
        if draft.purpose is Purpose.ANSWER:  # Only a run of the host's own may claim that.
            fields["purpose"] = Purpose.MESSAGE
        return self.submit(Envelope, step, payload, cannot_wait=cannot_wait, **fields)

    def submit(self, kind: type[Request], step: str | None, content: Content | None, /, **fields: Any) -> Verdict:
        fields = {"request_id": request_id_of(step), "time": self.now(), **fields}
        return self.put(kind, lambda author: author.sign(kind, **fields), content)

    def put(
        self,
        kind: type[Request],
        signed: Callable[[Author], Request],
        content: Content | None = None,
        key: Signer | None = None,
    ) -> Verdict:
        self.archive.alarm.check()
        (route, shape), extra = _ROUTES[kind], {"content": wire.Packed.of(content)} if content else {}
        if content:
            self.archive.keep_sent(content)
        asking = self._ask(
            Verdict, route, lambda author: shape.model_validate({"request": signed(author), **extra}), key=key
        )
        verdict = hearsay.checked_verdict(self._result(asking), self.url)
        self.archive.promises.note(receipt.id for receipt in verdict.receipts if receipt.agent == self.name)
        return verdict

    def fetch(self, wait: float = 0, limit: int = wire.MOST_PER_PAGE, in_reply_to: str | None = None) -> list[Message]:
        """Mail that is not acknowledged, oldest first. Raises `NoReply` if the host says that none will come."""
        return self._result(self._fetch(wait, limit, in_reply_to))

    async def afetch(
        self, wait: float = 0, limit: int = wire.MOST_PER_PAGE, in_reply_to: str | None = None
    ) -> list[Message]:
        return await asyncio.wrap_future(self._connection.start(self._fetch(wait, limit, in_reply_to)))

    def acknowledge(self, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), wire.MOST_PER_PAGE):
            self._acknowledge(
                wire.Acknowledging.checked("an envelope's id", ids=ids[start : start + wire.MOST_PER_PAGE])
            )

    def capabilities(self) -> list[CapabilityInfo]:
        found: list[CapabilityInfo] = []
        for _ in range(_MOST_PAGES_OF_CAPABILITIES):
            page = self._result(self._ask(wire.Holdings, _at(wire.CAPABILITIES, after=found[-1].id if found else None)))
            found += page.capabilities[: wire.MOST_PER_PAGE]
            if not (page.more and page.capabilities):
                return found
        raise Unavailable(f"{self.url} lists more than {len(found):,} capabilities of {self.name}")

    def sync(self) -> Kept:
        return self.archive.sync(lambda start: self._result(self._ask(wire.LogPage, _at(wire.RECEIPTS, start=start))))

    def rotate(self) -> Succession:
        """Both keys stay on disk until the log shows the new one, so a crash or a lost answer loses neither."""
        with self._folder.locked("key"):
            self.sync()  # Completes a rotation that was cut short.
            old, new = folders.read_key(self._folder.key_file), folders.read_or_make_key(self._folder.next_key_file)
            succession = hand_over(self._author(old), new, self.now())
            self._key = old
            self.submit(KeyRotation, None, None, succession=succession).or_raise()
            self._key = new
            with suppress(Unavailable):
                self.sync()
            return succession

    def _acknowledge(self, batch: wire.Acknowledging) -> None:
        self._result(self._ask(wire.Acknowledged, wire.ACKNOWLEDGEMENTS, lambda _: batch))

    async def _fetch(self, wait: float, limit: int, question: str | None) -> list[Message]:
        self.archive.alarm.check()
        wait, limit = round(min(wait, wire.LONGEST_WAIT_SECONDS), 3), min(limit, wire.MOST_PER_PAGE)
        inbox = await self._ask(wire.Inbox, _at(wire.INBOX, wait=wait, limit=limit, in_reply_to=question), wait=wait)
        if question and inbox.hopeless and not inbox.mail:
            raise NoReply(hearsay.tamed(inbox.hopeless))
        return [hearsay.checked_message(m, self.name, question, self.settings, self.url) for m in inbox.mail[:limit]]

    async def _ask(
        self,
        answer: type[F],
        target: str,
        body: Callable[[Author], Frozen] | None = None,
        wait: float = 0,
        key: Signer | None = None,
    ) -> F:
        """Another process may have rotated the key, or the host may have taken the next one without our hearing."""
        first = key or self._key or self._folder.private_keys()[0]
        try:
            return await self._ask_as(first, answer, target, body, wait)
        except NotAuthentic:
            for other in [] if key else self._folder.private_keys():
                if other.public_key != first.public_key:
                    with suppress(NotAuthentic):
                        found, self._key = await self._ask_as(other, answer, target, body, wait), other
                        return found
            raise

    async def _ask_as(
        self, key: Signer, answer: type[F], target: str, body: Callable[[Author], Frozen] | None, wait: float
    ) -> F:
        """Each attempt has the very same body, so the host acts on it once."""
        author, pauses = self._author(key), list(PAUSES_BETWEEN_ATTEMPTS)
        method, sent = ("POST", body(author).model_dump_json(exclude_none=True).encode()) if body else ("GET", b"")
        most_bytes = MAX_LINE_BYTES + 2 * wire.largest_body(self.settings)
        while True:
            signed = wire.authorization(author, method, target, sent, self.now())
            headers = {"Authorization": signed, "Content-Type": "application/json"}
            try:
                got = await self._connection.exchange(
                    method, target, headers, sent, wait + PATIENCE_SECONDS, most_bytes
                )
                if got.status not in _WORTH_ANOTHER_ATTEMPT or not pauses:
                    return hearsay.parsed(got, answer, self.url)
            except Interrupted:
                if not pauses:
                    raise
            await asyncio.sleep(pauses.pop(0))

    def _author(self, key: Signer) -> Author:
        return Author(self.swarm_id, agent_signer(self.name), key)

    def _result(self, work: Coroutine[Any, Any, T]) -> T:
        return self._connection.start(work).result()


def _at(route: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"{route}?{given}" if given else route
