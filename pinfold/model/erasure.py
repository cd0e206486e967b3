"""The operator's order to erase content, and what is left in its place."""

from typing import Literal, Self

from pydantic import field_validator, model_validator

from pinfold.model.base import Digest
from pinfold.model.documents import Request
from pinfold.model.end_users import is_pseudonym
from pinfold.model.errors import Invalid
from pinfold.model.times import Time

ERASED = "erased"
"""Takes the place of a run's or a request's intent, which is a hash that a guess could be tested against."""


class Erased(Invalid):
    """What is needed was erased by the operator. Whatever had been done stays done, so do not ask for it again."""

    @classmethod
    def of(cls, what: str) -> "Erased":
        return cls(f"{what} has been erased", "Its receipts remain, and say what was done. Do not repeat it.")


class ErasureOrder(Request):
    type: Literal["pinfold.erasure"] = "pinfold.erasure"
    receipt: Digest | None = None
    end_user: str | None = None
    before: Time | None = None

    @field_validator("end_user")
    @classmethod
    def _names_nobody(cls, end_user: str | None) -> str | None:
        if end_user is not None and not is_pseudonym(end_user):
            raise ValueError("must be a pseudonym, since the order stays in the log")
        return end_user

    @model_validator(mode="after")
    def _chooses_in_one_way(self) -> Self:
        if [self.receipt, self.end_user, self.before].count(None) != 2:
            raise ValueError("must have exactly one of receipt, end_user and before")
        return self
