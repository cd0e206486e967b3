"""The state of one enforcement chain: one rule against one agent, perhaps only as it acts for one end user."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from pinfold.model.base import Frozen
from pinfold.model.end_users import ANYONE
from pinfold.model.engine import EnforcementRule
from pinfold.model.receipt import Stub
from pinfold.model.times import Duration


class Stage(StrEnum):
    DETECT = "detect"
    COACH = "coach"
    QUARANTINE = "quarantine"
    EVICT = "evict"
    EVICT_TIMEOUT = "evict_timeout"
    REVERSE = "reverse"


@dataclass(frozen=True)
class Chain:
    id: str
    agent: str
    acting_for: str
    """An end user's pseudonym, `ANYONE` or `NOBODY`."""
    rule_name: str
    rule: EnforcementRule
    """As it stood at detection. A new constitution does not change a chain that is under way."""
    stage: Stage
    stage_at: datetime
    receipt_id: str
    """The receipt of the latest stage."""
    advice: str | None = None
    quarantined_at: datetime | None = None
    relapsed_at: datetime | None = None
    countersigned_at: datetime | None = None
    countersign_receipt_id: str | None = None
    closed_at: datetime | None = None
    due_at: datetime | None = None
    """Of its next step, so that late chains can be found without reading the rest."""

    @property
    def workflow_id(self) -> str:
        return f"chain-{self.agent}-{self.rule_name}-{self.id[:12]}"


class ChainProgress(Frozen):
    """Where a chain stands, and what it waits for."""

    agent: str
    acting_for: str = ANYONE
    rule: str
    stage: Stage
    open: bool
    next: str | None = None
    """What will happen next unless someone steps in, in words."""
    due_in: Duration | None = None
    receipts: tuple[Stub, ...] = ()
