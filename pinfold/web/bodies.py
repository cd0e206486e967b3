"""Reads a request's body, no further than a limit."""

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request


async def bounded_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > limit:
                raise HTTPException(413, f"The body is over the limit of {limit:,} bytes.")
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut off.") from None
    return bytes(body)
