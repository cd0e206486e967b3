"""What the constitution is told about a request."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from pinfold.model.identity import AdmissionMode, Tier
from pinfold.model.labels import NO_GIVERS, Givers


@dataclass(frozen=True)
class AgentFacts:
    name: str
    agent_id: str
    passport_hash: str
    framework: str
    tier: Tier
    roles: tuple[str, ...]
    reputation: Decimal


@dataclass(frozen=True)
class Situation:
    """The facts that every action has."""

    swarm_id: str
    admission: AdmissionMode
    constitution_version: int
    principal: AgentFacts
    now: datetime
    tags: tuple[str, ...]
    capability_id: str | None
    on_behalf_of: str | None
    labels: tuple[str, ...] = ()
    givers: Givers = NO_GIVERS


@dataclass(frozen=True)
class CapabilityFacts:
    """A capability with all that its ancestors impose. Recipients and tools are None where nothing limits them."""

    id: str
    subject: str
    actions: tuple[str, ...]
    recipients: tuple[str, ...] | None
    tools: tuple[str, ...] | None
    required_tags: tuple[str, ...]
