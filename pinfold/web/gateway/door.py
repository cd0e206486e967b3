"""Lets in only requests that are signed, fresh, new and small. No route is reached without passing here."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pinfold.model import wire
from pinfold.model.canonical import sha256
from pinfold.model.documents import Document
from pinfold.model.errors import NotAuthentic, PinfoldError
from pinfold.model.times import format_duration, format_time
from pinfold.store import gateway, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm.core import Core
from pinfold.web.gateway.problems import Refused, response_to
from pinfold.web.gateway.rates import Rates

OPENAPI = "/openapi.json"
_LARGEST_JOINING = 16_384
_SECONDS_FOR_A_BODY = 30


@dataclass(frozen=True)
class Caller:
    name: str
    signed: wire.HttpRequest
    freshness: timedelta

    def check_key(self, tx: Transaction) -> None:
        """A name that is unknown, or an inside agent's, is refused in the same words as a bad signature."""
        signed = self.signed
        key, agent = tables.keys.find(tx, id=signed.key_id), tables.agents.find(tx, name=self.name)
        if not (key and signed.is_signed_by(key.public_key) and agent and agent.outside and agent.key_id == key.id):
            raise NotAuthentic("the request is not signed with the present key of an agent that has joined this swarm")

    def check_fresh(self, tx: Transaction, document: Document) -> None:
        if abs(tx.now - document.time) > self.freshness:
            error = (
                f"the request was signed at {format_time(document.time)}, "
                f"more than {format_duration(self.freshness)} from the host's time, {format_time(tx.now)}"
            )
            raise Refused("stale", error, "Check your clock, and sign it again.", tx.now)

    def spend(self, tx: Transaction) -> None:
        """Uses up the nonce. It shares the transaction of what the request does, so a refusal leaves nothing."""
        if not gateway.spend_nonce(
            tx, gateway.NonceRow(self.name, self.signed.nonce, self.signed.time), self.freshness
        ):
            raise _replayed()


class Door:
    def __init__(self, app: ASGIApp, core: Core) -> None:
        self._app = app
        self._core = core
        self._rates = Rates(core.settings.max_requests_per_second)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == OPENAPI:
            return await self._app(scope, receive, send)
        try:
            caller, body = await self._admit(Request(scope, receive))
        except ClientDisconnect:
            return None
        except (Refused, PinfoldError) as error:
            return await response_to(error)(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app({**scope, "state": {"caller": caller}}, receive_again, send)

    async def _admit(self, request: Request) -> tuple[Caller, bytes]:
        joining = request.scope["path"] == wire.JOIN
        limit = _LARGEST_JOINING if joining else wire.largest_body(self._core.settings)
        if int(request.headers.get("content-length", 0)) > limit:
            raise _too_large(limit)
        try:
            caller = await self._identify(request, joining)
        except (Refused, NotAuthentic):
            self._rates.take(None)
            raise
        self._rates.take(None if joining else caller.name)
        body = await _read(request, limit)
        if sha256(body) != caller.signed.body_digest:
            raise NotAuthentic("the body is not what the request was signed over")
        return caller, body

    async def _identify(self, request: Request, joining: bool) -> Caller:
        """A joiner's key is in the body, so its route checks the signature."""
        signed, scope = wire.HttpRequest.parse(request.headers.get("authorization", "")), request.scope
        query = scope["query_string"].decode("latin-1")
        if (signed.method, signed.target) != (request.method, f"{scope['path']}?{query}" if query else scope["path"]):
            raise NotAuthentic("the request was signed for another method, path or query")
        if signed.swarm != self._core.id:
            raise NotAuthentic("the request was signed for another swarm", "Check the URL.")
        caller = Caller(signed.signing_agent or "", signed, self._core.settings.request_freshness)

        def check(tx: Transaction) -> None:
            caller.check_fresh(tx, signed)
            if not joining:
                caller.check_key(tx)
                # Early as well, so that whoever replays an agent's requests cannot use up its rate.
                if gateway.nonces.find(tx, agent=caller.name, nonce=signed.nonce):
                    raise _replayed()

        await self._core.database.aread(check)
        return caller


async def _read(request: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_SECONDS_FOR_A_BODY):
            async for piece in request.stream():
                body += piece
                if len(body) > limit:
                    raise _too_large(limit)
    except TimeoutError:
        raise Refused("unavailable", f"the body did not arrive within {_SECONDS_FOR_A_BODY}s", "Try again.") from None
    return bytes(body)


def _too_large(limit: int) -> Refused:
    return Refused("too_large", f"the request's body is over the limit of {limit:,} bytes", "Send less.")


def _replayed() -> Refused:
    return Refused("replayed", "this request has been made before", "Sign each attempt anew.")
