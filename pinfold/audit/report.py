"""What a verification found."""

from typing import Literal

from pinfold.model.base import Frozen
from pinfold.model.times import Time


class KeySeen(Frozen):
    signer: str
    public_key: str
    position: int | None = None
    """Of the receipt that brought it in. None for the first keys of the log and the operator."""
    by: Literal["founding", "admission", "rotation"]
    """Only a rotation has the consent of the key before it."""


class Report(Frozen):
    swarm: str
    party: str | None
    """None for the whole log."""
    size: int
    """Of the log."""
    checkpoint: str | None
    """A bundle always has one. For the live store, it is the last that was handed out."""
    receipts: int
    latest: str | None
    """The time of the last receipt."""
    requests: dict[str, int]
    """How many requests were checked against each signer's own key."""
    contents: int
    keys: tuple[KeySeen, ...]
    extends: tuple[int, ...]
    """The sizes of the older checkpoints that it was held against."""
    sealed_by: str | None = None
    """None for the live store."""
    witnesses: tuple[str, ...] = ()
    witnessed_size: int | None = None
    witnessed_at: Time | None = None
    """When those witnesses knew of no longer log, by the earliest of their clocks."""
    warnings: tuple[str, ...] = ()
