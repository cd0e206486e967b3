"""Delivers announcements, signed as the Standard Webhooks specification says. Each arrives at least once."""

import asyncio
import base64
import hashlib
import hmac
import json
import logging
import time
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from pinfold.gate.ledger import ParsedConstitution
from pinfold.model.errors import Invalid
from pinfold.model.webhooks import Webhook, WebhookRules
from pinfold.rules.webhooks import GIVE_UP_AFTER, pause_after
from pinfold.store import announcements
from pinfold.store.announcements import AnnouncementRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.swarm.keyring import next_file, prepared_key

if TYPE_CHECKING:
    import httpx

logger = logging.getLogger("pinfold")
_POLL_SECONDS = 1.0
_ANSWER_SECONDS = 10
# For this long no other worker tries an announcement that one has taken.
_LEASE = timedelta(seconds=6 * _ANSWER_SECONDS)
_AT_ONCE = 16


def declared(tx: Transaction, parsed: ParsedConstitution | None = None) -> WebhookRules:
    return (parsed or ParsedConstitution()).engine(tx).webhooks


def secret_of(core: Core, name: str, upcoming: bool = False) -> str:
    """Derived from the log key, so that there is no further secret to hand to each worker.

    Whoever stole that key has the secrets too, so they change with it. `upcoming` is for its prepared successor.
    """
    keys = _keys(core, name)
    if upcoming and len(keys) == 1:
        advice = f"Run `pinfold rotate log --prepare {core.keyring.folder}`, or put the prepared key in that folder."
        raise Invalid("the log's key has no prepared successor", advice)
    return "whsec_" + base64.b64encode(keys[-1] if upcoming else keys[0]).decode()


def _keys(core: Core, name: str) -> list[bytes]:
    """The present one, then any that a rotation is about to bring. Both sign, so a receiver can change over early."""
    signers = filter(None, (core.log.key, prepared_key(next_file(core.keyring.log_file))))
    # No document starts with these words, so this signature is never one that gets published.
    signatures = dict.fromkeys(signer.sign(f"webhook secret\n{core.id}\n{name}".encode()) for signer in signers)
    return [hashlib.sha256(signature.encode()).digest() for signature in signatures]


class Announcer:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._parsed = ParsedConstitution()

    async def run(self) -> None:
        """Each webhook has a task of its own, so that a slow one holds up no other."""
        under_way: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                try:
                    names = await self._core.database.aread(announcements.webhooks.all)
                except Exception as error:
                    logger.debug("Announcements are waiting: %s", error)
                    continue
                for name in names:
                    if name not in under_way or under_way[name].done():
                        under_way[name] = tasks.create_task(self._deliver_or_log(name))

    async def deliver(self, name: str) -> None:
        """Tries all that is due for one webhook."""
        database = self._core.database
        due = partial(announcements.due.all, webhook=name, limit=_AT_ONCE)
        while rows := await database.aread(lambda tx: due(tx, now=tx.now)):
            if (webhook := (await database.aread(partial(declared, parsed=self._parsed))).get(name)) is None:
                await database.awrite(partial(announcements.rows.delete, webhook=name))
                return
            keys = await asyncio.to_thread(_keys, self._core, name)
            taken = await database.awrite(partial(_take, rows))
            async with await asyncio.to_thread(_client) as client:
                errors = await asyncio.gather(*(_post(client, webhook, keys, row) for row in taken))
            for row in await database.awrite(partial(_settle, list(zip(taken, errors, strict=True)))):
                logger.error("The webhook %s is given up on for the receipt %s", name, row.receipt_id[:12])
            if error := next(filter(None, errors), None):
                logger.warning("The webhook %s did not take an announcement: %s", name, error)

    async def _deliver_or_log(self, name: str) -> None:
        try:
            await self.deliver(name)
        except Exception as error:
            logger.warning("Announcements to the webhook %s are waiting: %s", name, error)


def _client() -> "httpx.AsyncClient":
    import httpx  # Slow to import, and most swarms have no webhook.

    return httpx.AsyncClient(timeout=None)


def _take(rows: list[AnnouncementRow], tx: Transaction) -> list[AnnouncementRow]:
    def take(row: AnnouncementRow) -> int:
        as_read = {**_key_of(row), "attempts": row.attempts}
        return announcements.rows.update(tx, as_read, attempts=row.attempts + 1, due_at=tx.now + _LEASE)

    # In one order, or two workers could wait for each other.
    return list(filter(take, sorted(rows, key=lambda row: row.receipt_id)))


async def _post(client: "httpx.AsyncClient", webhook: Webhook, keys: list[bytes], row: AnnouncementRow) -> str | None:
    """What went wrong, if anything. That never holds the URL, which may have a token in it."""
    receipt, now = json.loads(row.receipt), str(int(time.time()))
    body = json.dumps({"type": receipt["kind"], "timestamp": receipt["time"], "data": receipt}).encode()
    signatures = (hmac.digest(key, f"{row.receipt_id}.{now}.".encode() + body, "sha256") for key in keys)
    headers = {
        "content-type": "application/json",
        "webhook-id": row.receipt_id,
        "webhook-timestamp": now,
        "webhook-signature": " ".join("v1," + base64.b64encode(signature).decode() for signature in signatures),
    }
    try:
        # As a stream, so that the answer's body, of whatever size, is never read.
        async with (
            asyncio.timeout(_ANSWER_SECONDS),
            client.stream("POST", str(webhook.url), content=body, headers=headers) as response,
        ):
            return None if response.is_success else f"it answered with status {response.status_code}"
    except Exception as error:
        return f"it could not be reached ({type(error).__name__})"


def _settle(tried: list[tuple[AnnouncementRow, str | None]], tx: Transaction) -> list[AnnouncementRow]:
    """Returns those that are given up."""
    given_up = [row for row, error in tried if error and tx.now - row.made_at >= GIVE_UP_AFTER]
    for row, error in tried:
        if error is None or row in given_up:
            announcements.rows.delete(tx, **_key_of(row))
        else:
            announcements.rows.update(tx, _key_of(row), error=error, due_at=tx.now + pause_after(row.attempts + 1))
    return given_up


def _key_of(row: AnnouncementRow) -> dict[str, str]:
    return {"webhook": row.webhook, "receipt_id": row.receipt_id}
