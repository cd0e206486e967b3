"""The swarm's rules, and the record of an app that they are checked against."""

from dataclasses import dataclass
from typing import Literal

from pinfold.model.base import Digest, Frozen, Label, Name, Names, Tags
from pinfold.model.calls import Safety
from pinfold.model.documents import Request
from pinfold.model.facts import FactRecord
from pinfold.model.pins import Pins
from pinfold.model.times import Duration


@dataclass(frozen=True)
class Source:
    """A user's file: its name for error messages, and its text with plain line ends and no byte-order mark."""

    name: str
    text: str


class Files(Frozen):
    policy: str
    policy_file: Label
    engine: str
    engine_file: Label

    @property
    def sources(self) -> tuple[Source, Source]:
        return Source(self.policy_file, self.policy), Source(self.engine_file, self.engine)


class Constitution(Request, Files):
    type: Literal["pinfold.constitution"] = "pinfold.constitution"
    cedar_schema: str


class Shadow(Request):
    """Puts a constitution beside the active one, in place of any other. Without one, it ends that."""

    type: Literal["pinfold.shadow"] = "pinfold.shadow"
    files: Files | None = None
    ends: Digest | None = None
    """The shadow that is to end. The request is refused if there is another by now."""


class ToolRecord(Frozen):
    name: Name
    parameters: str
    """The JSON Schema of the arguments, as text, since it may hold numbers that a signed document cannot."""
    idempotent: bool = False
    timeout: Duration | None = None
    tags: Tags = ()
    read_only: Literal[True] | None = None

    @property
    def safety(self) -> Safety | None:
        return "read_only" if self.read_only else "idempotent" if self.idempotent else None

    def is_judged_like(self, other: "ToolRecord") -> bool:
        return (self.name, self.parameters, self.tags) == (other.name, other.parameters, other.tags)


class Manifest(Frozen):
    """What the swarm knows of an app."""

    app: Name
    agents: Names
    listeners: Names
    tools: tuple[ToolRecord, ...]
    facts: tuple[FactRecord, ...] = ()
    constitution_files: Digest | None = None
    """A fingerprint of the files as last applied. An unchanged pair is not activated again."""
    pins: Pins | None = None


class Deployment(Request):
    type: Literal["pinfold.deployment"] = "pinfold.deployment"
    manifest: Manifest
