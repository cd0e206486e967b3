"""Which Temporal namespace a swarm is bound to, as its store and that namespace each record it."""

import secrets
from typing import Self

from pinfold.model.base import Frozen
from pinfold.model.errors import Unavailable


class WrongTemporal(Unavailable):
    """This process has reached a Temporal that is not its swarm's, so it does nothing there."""


class Binding(Frozen):
    """The store's side, kept as JSON in `swarm.temporal`."""

    restored: str | None = None
    """Random, and set in a backup or a restored store, which has the id of the swarm that it was copied from."""
    store: str | None = None
    """Random, and set just before the first marker is placed. So a copy that was made earlier lacks it."""
    token: str | None = None
    """That of the namespace's `Marker`. None while the swarm is not bound."""
    namespace_id: str | None = None
    """Temporal's own, if the credentials could read it. It identifies a namespace whose marker was deleted."""
    place: str | None = None
    """Where that Temporal was first reached, in words. Its address may have changed since."""

    @classmethod
    def of(cls, stored: str | None) -> Self:
        return cls.model_validate_json(stored) if stored else cls()


class Marker(Frozen):
    """The namespace's side."""

    swarm: str
    store: str | None = None
    token: str


def binding_of_a_copy() -> str:
    """For `swarm.temporal` in a backup or a restored store: not bound, and never taken for the original."""
    return Binding(restored=secrets.token_hex(16)).model_dump_json()
