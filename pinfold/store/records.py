"""Rows as the rest of Pinfold sees them. Each field is a column of the same name."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Literal

from pinfold.model.calls import CallState, OnRetry, Report
from pinfold.model.capability import Capability
from pinfold.model.constitution import Constitution, Manifest, ToolRecord
from pinfold.model.envelope import Message
from pinfold.model.events import Happening
from pinfold.model.identity import AdmissionMode, Standing, Tier
from pinfold.model.receipt import Receipt
from pinfold.model.runs import Ending, RunStatus, session_key
from pinfold.model.verdict import Verdict

ResumeReason = Literal["retried", "restored", "format_1"]
"""Why an open run waits for a new workflow. With `format_1` it gets none until its journal has been carried over."""


@dataclass(frozen=True)
class SwarmRow:
    id: str
    admission: AdmissionMode
    constitution_version: int
    """0 until the first activation."""
    constitution_id: str | None
    created_at: datetime
    pseudonym_key: str = field(repr=False)
    """A secret. Here, since every gate needs it and it must outlast every signing key."""
    labelled: Literal[True] | None = None
    """A constitution has declared a label. Until then no request looks for one."""
    log_key_id: str | None = None
    """None until the first is replaced, like `operator_key_id`."""
    operator_key_id: str | None = None
    upgraded_to: str | None = None
    """The format that a migration left. It is here since every decision reads this row."""
    temporal: str | None = None
    """The Temporal namespace that it is bound to. None until a process first connects."""


@dataclass(frozen=True)
class KeyRow:
    id: str
    signer: str
    public_key: str
    added_at: datetime


@dataclass(frozen=True)
class AgentRow:
    name: str
    agent_id: str
    passport_id: str
    key_id: str
    framework: str
    tier: Tier
    roles: tuple[str, ...]
    expires_at: datetime | None
    require_capability: bool
    self_registered: bool
    status: Standing = Standing.ACTIVE
    """Active, evicted or revoked. `standing` adds what chains and the clock say."""
    quarantines: int = 0
    """How many of its own open chains hold it in quarantine."""
    cases: int = 0
    """How many it has. While there are none, no request needs to look for one."""
    reputation_percent: int = 100
    mandates: tuple[str, ...] = ()
    """The actions and tools for which it must present a capability."""
    app: str | None = None
    listens: bool = False
    outside: Literal[True] | None = None
    """It joined by invitation, and its key is on another party's machine."""

    @property
    def reputation(self) -> Decimal:
        return Decimal(self.reputation_percent).scaleb(-2)

    def standing(self, now: datetime) -> Standing:
        if self.status is not Standing.ACTIVE:
            return self.status
        if self.expires_at is not None and self.expires_at <= now:
            return Standing.EXPIRED
        return Standing.QUARANTINED if self.quarantines else Standing.ACTIVE


@dataclass(frozen=True)
class RoleRow:
    role: str
    agent: str


@dataclass(frozen=True)
class AppRow:
    name: str
    manifest: Manifest


@dataclass(frozen=True)
class ToolRow:
    name: str
    app: str
    record: ToolRecord


@dataclass(frozen=True)
class ConstitutionRow:
    version: int
    id: str
    document: Constitution
    receipt_id: str


@dataclass(frozen=True)
class CapabilityRow:
    id: str
    subject: str
    name: str | None
    document: Capability
    receipt_id: str
    ended: Literal["revoked", "superseded", "with_passport"] | None = None


@dataclass(frozen=True)
class UseRow:
    capability_id: str
    at: datetime


@dataclass(frozen=True)
class AnswerRow:
    signer: str
    request_id: str
    intent: str | None
    verdict: Verdict


@dataclass(frozen=True)
class ContentRow:
    digest: str
    encoding: Literal["text", "json", "bytes"]
    salt: str
    body: bytes
    owner: str | None
    """The run or workflow that it belongs to."""
    stored_at: datetime


@dataclass(frozen=True)
class ReceiptRow:
    id: str
    kind: str
    agent: str | None
    run: str | None
    time: datetime
    document: Receipt
    end_user: str | None = None
    seq: int | None = None


@dataclass(frozen=True)
class DeliveryRow:
    envelope_id: str
    agent: str
    heading: Message
    """The message without its payload."""
    payload_digest: str
    receipt_id: str
    depth: int = 0
    expires_at: datetime | None = None
    sender_run: str | None = None
    end_user: str | None = None
    """Of the sender's run."""
    answers: str | None = None
    """The question that this is an awaited reply to."""
    waiting_for_app: str | None = None
    """Set until a run of that app claims the delivery."""
    run: str | None = None
    held: Literal[True] | None = None
    """It was waiting in a backup, and starts no run until the operator says so."""
    seq: int | None = None


@dataclass(frozen=True)
class RunRow:
    id: str
    app: str
    agent: str
    workflow_id: str
    execution: str
    session: str | None
    on_behalf_of: str | None
    end_user: str | None
    """The pseudonym of `on_behalf_of`."""
    intent: str | None
    envelope_id: str | None
    depth: int
    status: RunStatus
    receipt_id: str
    started_at: datetime
    finished_at: datetime | None = None
    result_digest: str | None = None
    ending: Ending | None = None
    """Of its latest end. None if format 1 ended it."""
    resume: ResumeReason | None = None
    """Set while it waits for a new workflow."""
    resumed_as: str | None = None
    """Temporal's id of the first execution of its latest new workflow. `execution` goes on naming its steps."""
    held: Literal[True] | None = None
    """It was open in a backup, and takes no step until the operator says so."""

    @property
    def first_execution(self) -> str:
        """Of the chain of executions that is now its own. A reset and a continue-as-new both keep it."""
        return self.resumed_as or self.execution

    @property
    def is_due_a_workflow(self) -> bool:
        return self.resume not in (None, "format_1") and not self.held

    @property
    def session_key(self) -> str | None:
        return self.session and session_key(self.app, self.session, self.on_behalf_of)

    @property
    def place(self) -> "PlaceRow | None":
        return PlaceRow(key, self.id, self.workflow_id) if (key := self.session_key) else None


@dataclass(frozen=True)
class RunAgentRow:
    run: str
    agent: str


@dataclass(frozen=True)
class StepRow:
    run: str
    id: str
    entry: bytes


@dataclass(frozen=True)
class PromptRow:
    id: str
    run: str
    agent: str
    question_digest: str
    receipt_id: str
    asked_at: datetime
    answer_digest: str | None = None
    schema_digest: str | None = None


@dataclass(frozen=True)
class TurnRow:
    session_key: str | None
    run: str
    items_digest: str
    seq: int = 0


@dataclass(frozen=True)
class SessionRow:
    key: str
    last: str | None = None


@dataclass(frozen=True)
class SessionNameRow:
    key: str
    session_key: str


@dataclass(frozen=True)
class PlaceRow:
    session_key: str
    run: str
    workflow_id: str
    ended: Literal[True] | None = None
    seq: int = 0


@dataclass(frozen=True)
class StreamRow:
    run: str
    length: int = 0
    ended_at: datetime | None = None


@dataclass(frozen=True)
class EventRow:
    run: str
    number: int
    time: datetime
    happening: Happening
    content_digest: str | None
    call: str | None
    """Only where an attempt at a model call begins, like `attempt`."""
    attempt: str | None


@dataclass(frozen=True)
class CallRow:
    id: str
    agent: str
    tool: str
    run: str | None
    session: str | None
    state: CallState
    on_retry: OnRetry
    attempt: str
    attempts: int
    capability_id: str | None
    arguments_digest: str
    receipt_id: str
    started_at: datetime
    result_status: Report | None = None
    result_digest: str | None = None
    deadline: datetime | None = None
    """When its latest attempt times out. None for a call that was done in format 1."""
    seen_at: datetime | None = None
    """When a worker last said that an attempt is still running past its deadline."""
    step: str | None = None
    """For an idempotent call: the step under which its tool's own sends and calls are named."""
    inherited_key: str | None = None
    """The idempotency key of the call that this one repeats."""
    key_open_in: str | None = None
    """It may have taken effect, so the next equal call in this session, run or agent inherits its key and step."""


@dataclass(frozen=True)
class CaseRow:
    """An agent acting for one end user, or for `NOBODY`, while that pair has an open chain or is evicted."""

    agent: str
    acting_for: str
    standing: Standing
    changed_at: datetime
    evicted_by: str | None = None
    """A chain."""


@dataclass(frozen=True)
class OffenceRow:
    agent: str
    acting_for: str
    rule_name: str
    at: datetime
    receipt_id: str


@dataclass(frozen=True)
class WakeupRow:
    """Something for a worker to tell Temporal. It is deleted only after Temporal has heard it."""

    kind: Literal["chain", "delivery", "turn", "reply", "cancel", "resume"]
    target: str
    """A chain, an envelope, a workflow, or for the last three kinds a run."""
    agent: str | None = None
    seq: int | None = None
