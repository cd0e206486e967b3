"""Where a capability is held: in this home's own swarm, or at a host that one of its agents has joined."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import pinfold
from pinfold.cli.joining import joined_here, joined_remotes

if TYPE_CHECKING:
    from pinfold.model.holdings import CapabilityInfo


class AtHome:
    host = None

    def __init__(self, swarm: "pinfold.Swarm", reference: str) -> None:
        self._swarm = swarm
        self.capability = self.look_up(reference)

    def look_up(self, reference: str) -> "CapabilityInfo":
        return self._swarm.capability(reference)

    def holder(self) -> "pinfold.AgentHandle":
        return self._swarm.agent(self.capability.subject)

    def revoke(self, revoker: str | None) -> None:
        if revoker:
            asyncio.run(self._swarm.agent(revoker).revoke(self.capability.id))
        else:
            self._swarm.revoke_capability(self.capability.id)


class AtHost:
    def __init__(self, remote: "pinfold.Remote", capability: "CapabilityInfo") -> None:
        self._remote = remote
        self.host = remote.url
        self.capability = capability

    def look_up(self, reference: str) -> "CapabilityInfo":
        return asyncio.run(self._remote.capability(reference))

    def holder(self) -> "pinfold.Remote":
        return self._remote

    def revoke(self, revoker: str | None) -> None:
        if revoker not in (None, self._remote.name):
            raise pinfold.Invalid(f"at {self.host} it is held by {self._remote.name}", "Leave --as out.")
        asyncio.run(self._remote.revoke(self.capability.id))


@contextmanager
def own_swarm() -> Iterator["pinfold.Swarm | None"]:
    """None in a home that a program has only joined from."""
    from pinfold.cli.founding import has_swarm
    from pinfold.model.settings import Settings

    if joined_here() and not has_swarm(Settings.load().home):
        yield None
    else:
        with pinfold.Swarm.open() as swarm:
            yield swarm


@contextmanager
def find_capability(reference: str) -> Iterator[AtHome | AtHost]:
    """At home first, so that no host can stand in for a capability of ours."""
    failure: Exception = pinfold.Invalid(f"there is no capability {reference[:64]!r}", "`pinfold cap list` shows them.")
    with own_swarm() as swarm:
        try:
            found = AtHome(swarm, reference) if swarm else None
        except pinfold.Invalid as error:
            found, failure = None, error
        if found:
            yield found
            return
    for remote in joined_remotes():
        with remote:
            held = None
            try:
                with suppress(pinfold.Invalid):
                    held = asyncio.run(remote.capability(reference))
            except pinfold.Unavailable as error:  # It may be at the next host.
                failure = error
            if held:
                yield AtHost(remote, held)
                return
    raise failure
