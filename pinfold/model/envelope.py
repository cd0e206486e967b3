"""Messages between agents."""

from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import model_validator

from pinfold.model.base import Count, Digest, Frozen, Label, Name, Tags
from pinfold.model.facts import Informed
from pinfold.model.times import Duration, Time


class Performative(StrEnum):
    PROPOSE = "propose"
    COUNTER = "counter"
    COMMIT = "commit"
    ABORT = "abort"
    RELEASE = "release"
    QUERY = "query"
    INFORM = "inform"
    ERROR = "error"
    REQUEST_ACTION = "request_action"
    CONFIRM = "confirm"
    DECLINE = "decline"
    ADVISE = "advise"


class Purpose(StrEnum):
    MESSAGE = "message"
    QUESTION = "question"
    """The sender waits for a reply."""
    ANSWER = "answer"
    """What a run that a question started sends back by itself when it ends."""
    HANDOFF = "handoff"
    """The recipient joins the sender's run."""

    @property
    def verb(self) -> str:
        return {"message": "sends to", "question": "asks", "answer": "answers", "handoff": "hands off to"}[self]


class Recipient(Frozen):
    kind: Literal["agent", "role", "swarm"]
    name: Name | None = None

    @model_validator(mode="after")
    def _named_unless_swarm(self) -> Self:
        if (self.kind == "swarm") != (self.name is None):
            raise ValueError("an agent or a role needs a name, and the swarm takes none")
        return self

    @classmethod
    def for_agent(cls, name: str) -> Self:
        return cls.checked("the recipient", kind="agent", name=name)

    @classmethod
    def for_role(cls, role: str) -> Self:
        """Every agent with the role, except the sender."""
        return cls.checked("the recipient", kind="role", name=role)

    @classmethod
    def for_swarm(cls) -> Self:
        """Every agent, except the sender."""
        return cls(kind="swarm")

    def __str__(self) -> str:
        return {"agent": f"{self.name}", "role": f"the role {self.name}", "swarm": "the swarm"}[self.kind]


class Heading(Frozen):
    """What a sender says about a payload."""

    recipient: Recipient
    performative: Performative = Performative.INFORM
    payload_schema_id: Label | None = None
    tags: Tags = ()
    in_reply_to: Digest | None = None
    purpose: Purpose = Purpose.MESSAGE
    unchosen: Literal[True] | None = None
    """A handoff that the run's caller asked for, and no model. To be refused it is no offence."""
    depth: Count | None = None
    """How many envelopes led to this one in another swarm. It can only add to what the gate counts."""


class Draft(Heading):
    """An envelope before it is signed. It holds no time or salt, so it is the same on every retry."""

    payload: Any
    lifetime: Duration | None = None
    capability: Name | None = None
    automatic: bool = False


class Envelope(Informed, Heading):
    type: Literal["pinfold.envelope"] = "pinfold.envelope"
    payload_digest: Digest
    expires_at: Time | None = None


class Message(Frozen):
    """An envelope as its recipient reads it. The sender is the one who signed it; None is the swarm's own advice."""

    id: str
    sender: str | None
    recipient: str
    time: Time
    performative: Performative
    payload: Any
    payload_schema_id: str | None = None
    tags: tuple[str, ...] = ()
    """Those that the sender claimed, and those that the gate derived."""
    labels: tuple[str, ...] = ()
    """Of its sender, and of all that the sender's run had read."""
    in_reply_to: str | None = None
    purpose: Purpose = Purpose.MESSAGE
    depth: Count | None = None
    """For a reader outside the swarm: how many envelopes have led one to the next, with this one."""
