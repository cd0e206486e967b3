"""The small client: an agent of another party's swarm, with no Temporal and no store of its own."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, Unpack, cast

from pinfold.app import verbs
from pinfold.app.grants import GrantOptions, terms
from pinfold.app.verbs import SendOptions
from pinfold.audit.records import RECEIPT, receipt_of
from pinfold.model.canonical import fingerprint
from pinfold.model.capability import (
    ActionDescriptor,
    Capability,
    CapabilityCheck,
    CapabilityRevocation,
    Scope,
    capability_fields,
)
from pinfold.model.content import Content, plain_json
from pinfold.model.documents import Request
from pinfold.model.envelope import Draft, Message, Performative, Purpose, Recipient
from pinfold.model.errors import Invalid, NoReply, PinfoldError, Unavailable, nearest
from pinfold.model.holdings import CapabilityInfo
from pinfold.model.keys import key_id
from pinfold.model.receipt import Receipt, ReceiptKind
from pinfold.model.settings import Settings
from pinfold.model.times import duration, format_duration
from pinfold.model.verdict import Verdict
from pinfold.remote.alarm import logger
from pinfold.remote.archive import Kept
from pinfold.remote.joining import enter
from pinfold.remote.link import Link

_SHORTEST_PREFIX = 6
_PAUSE_SECONDS = 0.2


async def join(
    url: str, token: str, *, home: str | Path | None = None, ca: str | Path | None = None, allow_http: bool = False
) -> "Remote":
    """Joins with a host's invitation. The agent's key is made in `home`, and stays there. A repeat is safe.

    `ca` is a PEM file of authorities to trust in place of the public ones. Plain HTTP is for loopback, unless allowed.
    """
    authorities = None if ca is None else Path(ca)
    return Remote(await asyncio.to_thread(enter, Settings.load(home=home), url, token, authorities, allow_http))


class Remote:
    """A joined agent. A refusal raises `Denied`, and a host whose log has forked `LogForked`.

    Each request is followed by a `sync`, so its receipts are kept without being asked for.
    """

    def __init__(self, link: Link) -> None:
        self.name = link.name
        self.url = link.url
        self.home = link.settings.home.expanduser().resolve()
        self._link = link
        self._questions: set[str] = set()

    @classmethod
    def open(cls, name: str | None = None, *, home: str | Path | None = None) -> Self:
        """An agent that has joined from `home`: without a name, the only one. The host is not asked."""
        return cls(Link.open(Settings.load(home=home), name))

    def close(self) -> None:
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def send(
        self, to: str | Recipient, payload: Any, *, idempotency_key: str | None = None, **options: Unpack[SendOptions]
    ) -> str:
        """Returns the envelope's id. With the same `idempotency_key` it is sent once.

        Unless `capability` names one, the host picks one of the agent's that fits.
        """
        return await self._send(verbs.draft(to, payload, options, self._link.settings), idempotency_key)

    async def ask(
        self, to: str | Recipient, payload: Any, *, timeout: str | timedelta = "1m", **options: Unpack[SendOptions]
    ) -> Message:
        """Sends, waits for the first reply, and acknowledges it. Raises `NoReply` if none comes, or an error does."""
        patience = duration(timeout, "timeout")
        draft = verbs.draft(to, payload, {"performative": Performative.QUERY, **options}, self._link.settings)
        question = await self._send(draft.model_copy(update={"purpose": Purpose.QUESTION}), None)
        self._questions.add(question)
        try:
            replies = await self._wait(patience, 1, question)
            with suppress(Unavailable):  # The host may have dropped the reply all the same.
                await self.acknowledge(*replies)
        finally:
            self._questions.discard(question)
        if not replies:
            raise NoReply(f"no reply came within {format_duration(patience)}", "A later one will be in the inbox.")
        if replies[0].performative is Performative.ERROR:
            raise NoReply(f"{replies[0].sender} could not answer: {str(replies[0].payload)[:1000]}")
        return replies[0]

    async def receive(self, *, timeout: str | timedelta = "0s", limit: int = 100) -> list[Message]:
        """The oldest mail that is not acknowledged. It waits up to `timeout` for any, and may give none."""
        return await self._wait(duration(timeout, "timeout"), limit, None)

    async def acknowledge(self, *messages: Message | str) -> None:
        """Takes messages or their ids. Until then `receive` gives them again, so a crash loses none."""
        ids = [each if isinstance(each, str) else each.id for each in messages]
        await asyncio.to_thread(self._link.acknowledge, ids)

    async def capabilities(self) -> list[CapabilityInfo]:
        """Those that it holds, as the host tells of them."""
        return await asyncio.to_thread(self._link.capabilities)

    async def capability(self, reference: str) -> CapabilityInfo:
        """One of `capabilities`, by its id, the start of its id, or its name."""
        known = await self.capabilities()
        if found := matching(known, reference):
            return found
        advice = nearest(reference, [each.name or each.id[:12] for each in known])
        raise Invalid(f"{self.name} has no capability {reference[:64]!r} at {self.url}", advice)

    async def check(self, capability: str, action: ActionDescriptor | str) -> str:
        """Asks whether a capability covers an action now, without using it. Returns the receipt's id."""
        fields = dict(ActionDescriptor.checked("the action", action=action) if isinstance(action, str) else action)
        content = None
        if (values := fields.pop("values")) is not None:
            content = Content.of(plain_json(values, "the values", self._link.settings), "the values")
        fields |= {"capability": await self._expanded(capability), "values_digest": content and content.digest}
        return (await self._submit(CapabilityCheck, content, **fields)).receipts[0].id

    async def attenuate(
        self, capability: str, scope: Scope | None = None, *, to: str | None = None, **options: Unpack[GrantOptions]
    ) -> str:
        """Makes a narrower capability, for itself or for the agent `to`. Every limit of the parent still binds it."""
        parent = await self.capability(capability)
        fields = capability_fields(terms(to or self.name, scope or parent.scope, options), self._link.now())
        return cast(str, (await self._submit(Capability, None, **fields, parent=parent.id)).id)

    async def revoke(self, capability: str, reason: str | None = None) -> None:
        """Revokes a capability that it holds or delegated, and with it all that derives from that."""
        # The host does not list those that it delegated, so they go by their whole id.
        whole = capability.lower() if len(capability) == 64 else (await self.capability(capability)).id
        await self._submit(CapabilityRevocation, None, capability=whole, reason=reason)

    async def rotate_key(self) -> str:
        """Replaces its key, and returns the new one's id. If it is cut short, no key is lost and a repeat ends it."""
        return key_id((await asyncio.to_thread(self._link.rotate)).successor)

    async def sync(self) -> Kept:
        """Fetches its new receipts, and checks that the log has only grown. They are on disk on return."""
        return await asyncio.to_thread(self._link.sync)

    def kept(self) -> Kept:
        """What is held of the host's log. The host is not asked."""
        return self._link.archive.kept()

    def receipts(self, *, kind: str | None = None) -> Iterator[Receipt]:
        """Those that are kept, in the log's order. The host is not asked."""
        if kind not in (None, *ReceiptKind):
            raise Invalid(f"{kind!r} is not a kind of receipt", nearest(str(kind), map(str, ReceiptKind)))
        records = self._link.archive.records()
        return (receipt_of(each) for each in records if each["type"] == RECEIPT and kind in (None, each["kind"]))

    async def export(self, file: str | Path) -> Kept:
        """Writes its own bundle, for `pinfold verify`. If the host cannot add to it, the bundle is what is kept."""
        try:
            await self.sync()
        except PinfoldError as error:
            logger.warning("the bundle holds only what was kept before: %s", error)
        return await asyncio.to_thread(self._link.archive.export, Path(file))

    async def _send(self, draft: Draft, idempotency_key: str | None) -> str:
        presented = draft.capability and await self._expanded(draft.capability)
        draft = draft.model_copy(update={"capability": presented, "automatic": presented is None})
        step = None if idempotency_key is None else fingerprint("key", idempotency_key)
        return cast(str, (await self._settled(await asyncio.to_thread(self._link.send, draft, step))).id)

    async def _submit(self, kind: type[Request], content: Content | None, /, **fields: Any) -> Verdict:
        return await self._settled(await asyncio.to_thread(self._link.submit, kind, None, content, **fields))

    async def _settled(self, verdict: Verdict) -> Verdict:
        await self._keep_up()
        return verdict.or_raise()

    async def _keep_up(self) -> None:
        # The request has had its effect, and the next sync fetches what this one could not.
        with suppress(Unavailable):
            await self.sync()

    async def _wait(self, patience: timedelta, limit: int, question: str | None) -> list[Message]:
        deadline = time.monotonic() + patience.total_seconds()
        while True:
            found = await self._link.afetch(max(0, deadline - time.monotonic()), limit, question)
            if mail := [each for each in found if question or each.in_reply_to not in self._questions]:
                await self._keep_up()
                return mail
            if (left := deadline - time.monotonic()) <= 0:
                return []
            await asyncio.sleep(min(left, _PAUSE_SECONDS))  # A host need not have waited.

    async def _expanded(self, reference: str) -> str:
        """A full id for the start of one. Anything else is for the host to judge."""
        if not _SHORTEST_PREFIX <= len(reference) < 64 or reference.lower().strip("0123456789abcdef"):
            return reference
        found = matching(await self.capabilities(), reference)
        return found.id if found and found.name != reference else reference


def matching(capabilities: list[CapabilityInfo], reference: str) -> CapabilityInfo | None:
    if named := [each for each in capabilities if each.name == reference]:
        return named[-1]
    prefix = reference.strip().lower()
    found = [each for each in capabilities if len(prefix) >= _SHORTEST_PREFIX and each.id.startswith(prefix)]
    if len(found) > 1:
        raise Invalid(f"more than one id starts with {prefix}", "Give more of it.")
    return next(iter(found), None)
