"""Holds an app's MCP tools to the definitions that the operator has accepted.

- The tools of a server that is new to the app are accepted as they are, when the app is applied.
- A changed tool is offered as it was accepted, and its calls are denied. So a run that has used it can still resume.
- A tool that is new on a known server is not offered.
- A withdrawn tool is dropped. Its pin stays.
- Where a changed or new tool cannot be kept from the models, the app is neither applied nor served.
"""

import logging
from collections.abc import Collection, Sequence

from pinfold.app.catalog import Catalog
from pinfold.model.base import Frozen
from pinfold.model.canonical import fingerprint
from pinfold.model.constitution import Manifest
from pinfold.model.errors import Invalid
from pinfold.model.pins import Definition, Listing, Pins
from pinfold.model.showing import counted, exactly
from pinfold.store import tables
from pinfold.swarm.core import Core

logger = logging.getLogger("pinfold")
# Longer than other ids, since the server writes both sides, and could search for two definitions with one short id.
_ID_LENGTH = 32
_KINDS = {
    "new": ("is new", "It is not offered"),
    "changed": ("has changed", "Its calls are denied"),
    "hints": ("has hints that were never pinned", "They are ignored"),
}


class ToolChange(Frozen):
    """A difference between what an MCP server lists and what was accepted."""

    id: str
    """Accepts this very definition, and none that the server may give later."""
    server: str
    tool: str
    kind: str
    """`new`, `changed`, or `hints` for a tool that is as it was accepted, but whose hints never were."""
    differences: tuple[str, ...]

    def lines(self, stops_app: bool) -> list[str]:
        what, meanwhile = _KINDS[self.kind]
        what += f". {'The app does not start' if stops_app else meanwhile}"
        tool = exactly(self.tool)
        return [
            f"the tool {tool} of the MCP server {exactly(self.server)} {what} until you accept {self.id}",
            *(f"  {tool}: {difference}" for difference in self.differences),
        ]


class Review:
    """Compares what an app's servers list with the swarm's pins. It changes nothing."""

    def __init__(
        self, app: str, listings: Sequence[Listing], manifests: Sequence[Manifest], accept: Collection[str] = ()
    ) -> None:
        """`accept` has ids of changes.

        Raises `Invalid` for one that fits nothing that is listed now, and for a change that cannot be withheld.
        """
        self.offered: dict[str, Definition] = {}
        """Each tool that the app may have, as it is to be recorded and shown to models."""
        self.first_seen: list[str] = []
        """Those of `offered` whose server is new to the app."""
        self.accepted: list[str] = []
        self.unaccepted: list[ToolChange] = []
        listed = {name: definition for listing in listings for name, definition in listing.tools.items()}
        ids = {name: _id(name, each.digest, each.annotations) for name, each in listed.items()}
        self._id_of_all = _id(*sorted(ids.values()))
        self._own = next((manifest for manifest in manifests if manifest.app == app), None)
        self._listings = listings
        self._exposed = {name for listing in listings if not listing.can_withhold for name in listing.tools}
        # A tool's name means one thing in a swarm. So another app's pin counts too, as after an app is renamed.
        pinned = {name: pin for each in (*manifests, self._own) for name, pin in _pins_of(each).tools.items()}

        for listing, is_new in zip(listings, self._are_new(pinned, listed), strict=True):
            for name, now in listing.tools.items():
                pin = pinned.get(name)
                if is_new:
                    self.offered[name] = now
                    self.first_seen.append(name)
                elif pin and pin.digest == now.digest and (pin.annotations or "{}") == now.annotations:
                    self.offered[name] = now if pin.annotations is None else pin
                elif ids[name] in accept or self._id_of_all in accept:
                    self.offered[name] = now
                    self.accepted.append(name)
                else:
                    self._withhold(listing.server, name, ids[name], pin, now)

        if stale := min({*accept} - {*ids.values(), self._id_of_all}, default=None):
            raise Invalid(
                f"no MCP tool of the app {app} is now as {stale[:80]!r} describes, so nothing was applied",
                "Its server may have changed it again. `pinfold apply` shows what there is to accept.",
            )
        if any(change.tool in self._exposed for change in self.unaccepted):
            raise Invalid(f"the app {app} has MCP tools that are not accepted", self.advice())

    def _are_new(self, pinned: Collection[str], listed: Collection[str]) -> list[bool]:
        """A server's name may differ between machines, and it may rename every tool. Neither makes it a new one."""
        own = _pins_of(self._own)
        in_use = own.tools.keys() & {tool.name for tool in self._own.tools} if self._own else set()
        may_be_renamed = any(name not in listed for name in in_use)
        return [
            not (may_be_renamed or each.server_digest in own.servers or any(name in pinned for name in each.tools))
            for each in self._listings
        ]

    def _withhold(self, server: str, name: str, id: str, pin: Definition | None, now: Definition) -> None:
        kind = "new" if pin is None else "hints" if pin.covers(now) else "changed"
        if pin:
            self.offered[name] = now.without_annotations() if kind == "hints" else pin
        differences = tuple(now.differences(pin))
        self.unaccepted.append(ToolChange(id=id, server=server, tool=name, kind=kind, differences=differences))

    def pins(self) -> Pins | None:
        """For the app's manifest. None if it has never had a server."""
        own = _pins_of(self._own)
        servers = {*own.servers, *(listing.server_digest for listing in self._listings)}
        pins = Pins(servers=tuple(sorted(servers)), tools=own.tools | self.offered)
        return None if pins == Pins() else pins

    def changes(self) -> list[str]:
        """What applying `pins` does. It names each hint that is trusted from now on."""
        lines = [f"pinned {counted(len(self.first_seen), 'MCP tool')}"] if self.first_seen else []
        lines += [f"accepted the MCP tool {name}" for name in self.accepted]
        for hint in ("readOnlyHint", "idempotentHint"):
            if names := [name for name in (*self.first_seen, *self.accepted) if self.offered[name].hint(hint)]:
                lines.append(f"pinned the {hint} of {', '.join(names)}")
        return lines

    def warnings(self) -> list[str]:
        """Each unaccepted difference, and the command that accepts them."""
        if not self.unaccepted:
            return []
        return [
            *(line for change in self.unaccepted for line in change.lines(change.tool in self._exposed)),
            f"to accept all of that, run `pinfold apply --accept {self._id_of_all}`, and restart the workers.",
        ]

    def advice(self) -> str:
        """The warnings on one line, for an error."""
        return f"Note that {'; '.join(map(str.strip, self.warnings()))}"


def review(core: Core, catalog: Catalog, accept: Collection[str] = ()) -> Review:
    """Asks the app's servers for their tools, and compares. It blocks."""
    listings = catalog.listings
    manifests = [row.manifest for row in core.database.read(tables.apps.all)]
    return Review(catalog.app, listings, manifests, accept)


def hold_to_pins(core: Core, catalog: Catalog) -> None:
    """For a worker, which accepts nothing. A catalog that has just been applied is left as it is."""
    if catalog.pinned is not None or not catalog.listings:
        return
    found = review(core, catalog)
    # A worker may start before the apply that first pins its server. The gate denies its calls until then.
    catalog.pin(found.offered | {name: found.offered[name].without_annotations() for name in found.first_seen})
    for warning in found.warnings():
        logger.warning("%s", warning)


def _pins_of(manifest: Manifest | None) -> Pins:
    if manifest is None:
        return Pins()
    if manifest.pins:
        return manifest.pins
    # A manifest from before there were pins has each tool's digest in its signature.
    recorded = {tool.name: Definition.recorded(tool.parameters) for tool in manifest.tools}
    return Pins(tools={name: definition for name, definition in recorded.items() if definition})


def _id(*parts: str | None) -> str:
    return fingerprint("accept", *parts)[:_ID_LENGTH]
