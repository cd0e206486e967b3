"""The gateway's routes. Their docstrings are the OpenAPI document's descriptions."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Security
from fastapi.security import APIKeyHeader

from pinfold.model import wire
from pinfold.model.base import Digest
from pinfold.model.verdict import Verdict
from pinfold.web.gateway import inbox
from pinfold.web.gateway.desk import Desk
from pinfold.web.gateway.door import Caller
from pinfold.web.gateway.problems import STATUS

_SIGNATURE = APIKeyHeader(
    name="Authorization",
    scheme_name="signature",
    description=f"`{wire.SCHEME} ` and the base64 of a JSON document with these fields: `type` "
    "(`pinfold.http_request`), `format` (1), `swarm`, `signer` (`agent:NAME`), `key_id`, `nonce`, `time`, `method`, "
    "`target` (path and query), `body_digest` (SHA-256, in hexadecimal) and `signature` (Ed25519 in base64, over the "
    "RFC 8785 form of the others). Each nonce is good once.",
)
_LARGEST_POSITION = 2**53


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


async def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


Who = Annotated[Caller, Depends(_caller)]
At = Annotated[Desk, Depends(_desk)]
router = APIRouter(
    dependencies=[Security(_SIGNATURE)],
    responses={status: {"model": wire.Problem} for status in sorted({400, *STATUS.values()})},
    generate_unique_id_function=lambda route: route.name,
)


@router.post(wire.JOIN)
async def join(body: wire.Joining, caller: Who, desk: At) -> Verdict:
    """Redeems an invitation. Sign with the passport's key. A repeat with that key gets the first verdict."""
    return await desk.join(caller, body.request)


@router.post(wire.ENVELOPES)
async def send(body: wire.Sending, caller: Who, desk: At) -> Verdict:
    """Sends an envelope. One `request_id` is decided once; if the verdict is `pending`, ask again with it."""
    return await desk.submit(caller, body.request, body.content)


@router.get(wire.CAPABILITIES)
async def list_capabilities(caller: Who, desk: At, after: Digest | None = None) -> wire.Holdings:
    """The caller's capabilities, oldest first. If there are `more`, give the last one's id as `after`."""
    return await desk.holdings(caller, after)


@router.post(wire.CAPABILITIES)
async def attenuate(body: wire.Narrowing, caller: Who, desk: At) -> Verdict:
    """Narrows a capability of the caller's, or delegates it."""
    return await desk.submit(caller, body.request)


@router.post(wire.CHECKS)
async def check(body: wire.Checking, caller: Who, desk: At) -> Verdict:
    """Asks whether a capability would cover an action, without using it."""
    return await desk.submit(caller, body.request, body.content)


@router.post(wire.REVOCATIONS)
async def revoke(body: wire.Revoking, caller: Who, desk: At) -> Verdict:
    """Revokes a capability that the caller holds or delegated, and all that derives from it."""
    return await desk.submit(caller, body.request)


@router.post(wire.ROTATIONS)
async def rotate(body: wire.Rotating, caller: Who, desk: At) -> Verdict:
    """Replaces the caller's key. Sign with the old one."""
    return await desk.submit(caller, body.request)


@router.get(wire.INBOX)
async def read_inbox(
    request: Request,
    caller: Who,
    desk: At,
    wait: Annotated[float, Query(ge=0, le=wire.LONGEST_WAIT_SECONDS, allow_inf_nan=False)] = 0,
    limit: Annotated[int, Query(ge=1, le=wire.MOST_PER_PAGE)] = wire.MOST_PER_PAGE,
    in_reply_to: Digest | None = None,
) -> wire.Inbox:
    """Mail that is not acknowledged, oldest first, or only the replies to one question. It waits `wait` seconds."""
    return await desk.inboxes.fetch(caller, wait, limit, in_reply_to, request.is_disconnected)


@router.post(wire.ACKNOWLEDGEMENTS)
async def acknowledge(body: wire.Acknowledging, caller: Who, desk: At) -> wire.Acknowledged:
    """Takes mail out of the caller's inbox. It is safe to repeat."""
    return wire.Acknowledged(count=await desk.core.database.awrite(lambda tx: inbox.acknowledge(tx, caller, body.ids)))


@router.get(wire.RECEIPTS)
async def read_receipts(
    caller: Who, desk: At, start: Annotated[int, Query(ge=0, le=_LARGEST_POSITION)] = 0
) -> wire.LogPage:
    """The log from position `start`: the caller's receipts, and hashes for all else, which prove them.

    The last page ends in a signed checkpoint, whose root they fold into.
    """
    return await desk.receipts(caller, start)
