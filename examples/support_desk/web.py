"""The request that both versions take, and who sent it."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Body, Depends, Header, HTTPException, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from examples.support_desk.team import Desk


@dataclass(frozen=True)
class Message:
    text: str
    desk: Desk
    session: str
    key: str | None
    last_event_id: int


def signed_in(request: Request, bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Desk:
    shop = request.app.state.shop
    if (customer := shop.customer_with(bearer.credentials)) is None:
        raise HTTPException(401, "The token is not known.", {"WWW-Authenticate": "Bearer"})
    return Desk(customer, shop)


def read_message(
    desk: Annotated[Desk, Depends(signed_in)],
    conversation: Annotated[str, Path(pattern=r"^[A-Za-z0-9_-]{1,64}$")],
    text: Annotated[str, Body(embed=True, min_length=1, max_length=4000)],
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=128)] = None,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> Message:
    if last_event_id and not idempotency_key:
        raise HTTPException(400, "Last-Event-ID needs the Idempotency-Key of the message that it continues.")
    # The customer is part of the name, so that nobody can ask for another's conversation.
    return Message(text, desk, f"{desk.customer}/{conversation}", idempotency_key, last_event_id)


Received = Annotated[Message, Depends(read_message)]
