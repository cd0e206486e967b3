"""The base of every value that Pinfold signs, stores or passes through Temporal, and its field types."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from pinfold.model.errors import Invalid, describe


class Frozen(BaseModel):
    # Not `defer_build`: with it, pydantic 2.12 cannot write out an instance that a `TypeAdapter` made.
    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def checked(cls, what: str, /, **fields: Any) -> Self:
        """Builds one from a caller's input, which `what` names in the error."""
        try:
            return cls(**fields)
        except ValidationError as error:
            raise Invalid(f"{what} is not valid: {describe(error)}") from None


def _printable(text: str) -> str:
    if not text or text != text.strip() or not text.isprintable():
        raise ValueError("must be printable text, not empty, with no space at either end")
    return text


def _sorted_set(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(items)))


Tag = Annotated[str, AfterValidator(_printable)]
Name = Annotated[str, Field(max_length=128), AfterValidator(_printable)]
Label = Annotated[str, Field(max_length=1000), AfterValidator(_printable)]
Tags = Annotated[tuple[Tag, ...], AfterValidator(_sorted_set)]
Names = Annotated[tuple[Name, ...], AfterValidator(_sorted_set)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# Far below 2**53, where RFC 8785 stops holding integers.
Count = Annotated[int, Field(ge=1, le=1_000_000_000)]
