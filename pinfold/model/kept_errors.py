"""Pinfold's errors as JSON, for the store and for Temporal's failures."""

from typing import Any, Self

from pinfold.model import errors
from pinfold.model.base import Frozen
from pinfold.model.content import Content
from pinfold.model.errors import ApprovalPending, Denied, PinfoldError, message_of

KINDS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, PinfoldError)}
"""By the names under which they are stored."""


class KeptError(Frozen):
    kind: str
    """The name of its class."""
    fields: dict[str, Any]
    """What that class is called with."""

    @classmethod
    def of(cls, error: PinfoldError) -> Self:
        fields: dict[str, Any] = {"message": _text(error.message)}
        if isinstance(error, ApprovalPending):
            fields = {"approval": error.approval}
        elif isinstance(error, Denied):
            fields |= {"deny_reason": _text(error.deny_reason), "rule_ids": list(map(_text, error.rule_ids))}
        else:
            fields["advice"] = _text(error.advice)
        return cls(kind=type(error).__name__, fields=fields)

    def error(self) -> PinfoldError:
        """Only for one of `KINDS`."""
        return KINDS[self.kind](**self.fields)

    def content(self) -> Content:
        return Content.of(self.model_dump(), "the run's error")


def _text(given: object) -> str:
    """An agent's own code may raise one of these errors with anything in it."""
    return given.encode(errors="replace").decode() if isinstance(given, str) else message_of(Exception(given))
