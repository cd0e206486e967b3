"""Tags that are not the sender's to choose: the `tags` of `engine.yaml`, and the signatures that vouch for one."""

import unicodedata
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, field_validator

from pinfold.model.base import Digest, Frozen, Label, Name, Names
from pinfold.model.deadlines import Deadline
from pinfold.model.documents import Request
from pinfold.model.lists import ONE_OR_MORE
from pinfold.model.patterns import Pattern


def folded(tag: str) -> str:
    """The same for tags that a careless recipient could take for each other."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", tag).casefold())


def _number(typed: object) -> Decimal:
    try:
        if (number := Decimal(str(typed))).is_finite():
            return number
    except InvalidOperation:
        pass
    raise ValueError(f"{str(typed)[:60]!r} is not a number; write digits and at most a point, as in 100000 or 99.95")


Number = Annotated[Decimal, PlainValidator(_number)]


class TagSource(Frozen):
    """One way for an envelope to have a tag. All that it says must hold."""

    attested_by: Name | None = None
    quorum: int = Field(default=1, ge=1, le=32)
    tagged: Annotated[Names, ONE_OR_MORE] = ()
    after: Deadline | None = None
    field: Label | None = None
    equals: str | None = None
    above: Number | None = None
    at_least: Number | None = None
    below: Number | None = None
    at_most: Number | None = None
    matches: Pattern | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _given(cls, value: Any) -> Any:
        """A key that was left blank must not pass for a condition that always holds."""
        if value is None:
            raise ValueError("has no value")
        return value

    @property
    def reads_content(self) -> bool:
        return self.field is not None or self.matches is not None


TagRules = dict[Name, Annotated[tuple[TagSource, ...], ONE_OR_MORE]]


class Attestation(Request):
    """An agent vouches that a tag is true of exactly this content."""

    type: Literal["pinfold.attestation"] = "pinfold.attestation"
    tag: Name
    payload_digest: Digest
