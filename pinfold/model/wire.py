"""What the gateway and its clients say to each other."""

import base64
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field, field_validator

from pinfold.model.base import Digest, Frozen, Label
from pinfold.model.canonical import canonical, sha256
from pinfold.model.capability import Capability, CapabilityCheck, CapabilityRevocation
from pinfold.model.content import Content
from pinfold.model.documents import Author, Document
from pinfold.model.envelope import Envelope, Message
from pinfold.model.errors import Invalid, LimitExceeded, NotAuthentic, PinfoldError, Unavailable
from pinfold.model.holdings import CapabilityInfo
from pinfold.model.identity import Passport
from pinfold.model.rotation import KeyRotation
from pinfold.model.settings import Settings
from pinfold.model.times import Time

JOIN = "/v1/join"
ENVELOPES = "/v1/envelopes"
CAPABILITIES = "/v1/capabilities"
CHECKS = "/v1/capabilities/checks"
REVOCATIONS = "/v1/capabilities/revocations"
INBOX = "/v1/inbox"
ACKNOWLEDGEMENTS = "/v1/inbox/acknowledgements"
RECEIPTS = "/v1/receipts"
ROTATIONS = "/v1/rotations"

SCHEME = "Pinfold"
LONGEST_WAIT_SECONDS = 30
MOST_PER_PAGE = 100
_LONGEST_AUTHORIZATION = 8192


def largest_body(settings: Settings) -> int:
    """Content in base64, and the request that is signed over it."""
    return settings.max_content_bytes * 4 // 3 + 2 * settings.max_receipt_bytes


class HttpRequest(Document):
    """Says who makes one HTTP request, and when. Its nonce is good once."""

    type: Literal["pinfold.http_request"] = "pinfold.http_request"
    method: Label
    target: Label
    """The route's own path, and the query exactly as it is sent."""
    body_digest: Digest

    @classmethod
    def parse(cls, header: str) -> Self:
        scheme, _, packed = header.strip().partition(" ")
        try:
            if scheme.lower() == SCHEME.lower() and len(packed) <= _LONGEST_AUTHORIZATION:
                return cls.model_validate_json(base64.b64decode(packed.strip(), validate=True))
        except ValueError:
            pass
        raise NotAuthentic("the request is not signed", f"Send `Authorization: {SCHEME} ...`, as /openapi.json says.")


def authorization(author: Author, method: str, target: str, body: bytes, now: datetime) -> str:
    """The value of the `Authorization` header, for one attempt."""
    signed = author.sign(HttpRequest, time=now, method=method, target=target, body_digest=sha256(body))
    return f"{SCHEME} {base64.b64encode(canonical(signed.to_json())).decode()}"


class Body(Frozen):
    """Content without its salt, with which a recipient could pass the sender's content off as its own."""

    encoding: Literal["text", "json"]
    body: str = Field(description="UTF-8, in base64.")

    @field_validator("body")
    @classmethod
    def _is_base64(cls, body: str) -> str:
        base64.b64decode(body, validate=True)
        return body

    @classmethod
    def of(cls, content: Content) -> Self:
        parts = {"encoding": content.encoding, "body": base64.b64encode(content.body).decode(), "salt": content.salt}
        return cls.checked("the content", **{name: parts[name] for name in cls.model_fields})

    def content(self) -> Content:
        return Content(self.encoding, base64.b64decode(self.body))


class Packed(Body):
    """Content, byte for byte."""

    salt: str = Field(pattern=r"^[0-9a-f]{32}$")

    def content(self) -> Content:
        return Content(self.encoding, base64.b64decode(self.body), self.salt)


class Joining(Frozen):
    request: Passport


class Sending(Frozen):
    request: Envelope
    content: Packed


class Narrowing(Frozen):
    request: Capability


class Checking(Frozen):
    request: CapabilityCheck
    content: Packed | None = None


class Revoking(Frozen):
    request: CapabilityRevocation


class Rotating(Frozen):
    request: KeyRotation


class Acknowledging(Frozen):
    ids: tuple[Digest, ...] = Field(max_length=MOST_PER_PAGE)


class Acknowledged(Frozen):
    count: int
    """How many of them were in the inbox until now."""


class Mail(Frozen):
    heading: Message
    """With no payload, which is in `content`, and no labels."""
    content: Body | None
    """None if the host has erased it."""
    answers: Digest | None = None
    """The caller's own question, if this is a reply to one."""

    def message(self, settings: Settings) -> Message:
        payload = self.content and self.content.content().checked_value("the payload", settings)
        return self.heading.model_copy(update={"payload": payload})


class Inbox(Frozen):
    mail: tuple[Mail, ...]
    hopeless: str | None = None
    """Why no reply will come to the question that `in_reply_to` names."""


class Holdings(Frozen):
    capabilities: tuple[CapabilityInfo, ...]
    more: bool


class LogPage(Frozen):
    records: tuple[dict[str, Any], ...]
    more: bool


ProblemKind = Literal["invalid", "too_large", "not_authentic", "stale", "replayed", "too_many", "unavailable"]
_ERRORS: dict[ProblemKind, type[PinfoldError]] = {
    "invalid": Invalid,
    "too_large": LimitExceeded,
    "not_authentic": NotAuthentic,
}


class Problem(Frozen):
    """The body of every answer but 200. A denial is no problem: it is a verdict."""

    kind: ProblemKind
    error: str
    advice: str = ""
    time: Time | None = None
    """The host's, if the request was stale."""

    def exception(self) -> PinfoldError:
        return _ERRORS.get(self.kind, Unavailable)(self.error, self.advice)
