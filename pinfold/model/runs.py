"""Runs: one agent's work on one input, with whoever it hands off to."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import Field

from pinfold.model.base import Digest, Frozen, Label, Name
from pinfold.model.canonical import fingerprint
from pinfold.model.documents import Request
from pinfold.model.errors import Denied, PinfoldError, RunCancelled
from pinfold.model.events import Streaming
from pinfold.model.steps import Divergence


class RunStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    DENIED = "denied"
    CANCELLED = "cancelled"
    LOST = "lost"
    """Its workflow ended without saying how: it was terminated, or its history is gone."""

    @classmethod
    def after(cls, error: PinfoldError) -> "RunStatus":
        return (
            cls.DENIED
            if isinstance(error, Denied)
            else cls.CANCELLED
            if isinstance(error, RunCancelled)
            else cls.FAILED
        )


RETRIABLE = (RunStatus.FAILED, RunStatus.DENIED, RunStatus.LOST)
NO_WORKFLOW = "Temporal has no record of the run's workflow"


class RunInput(Frozen):
    """The input of the `AgentRun` workflow."""

    agent: Name
    input: Any = None
    context: Any = None
    session: Label | None = None
    on_behalf_of: Label | None = None
    stream: Streaming = False
    continue_with_last_agent: bool = False
    is_written: bool = False
    """Set by clients of format 1, whose notation has only a graph's messages and commands."""
    typed: Any = None
    """An input that JSON cannot hold, with its types. Only a stored request may have one."""
    stored: Digest | None = None
    """Set by Pinfold's client, which keeps the rest of the request in the store: see `swarm/run_inputs.py`."""
    context_had_types: bool = False
    """A client without the app was given a context that is not plain JSON."""
    resume: Name | None = None
    """Set by the worker: the workflow goes on with this run, from its journal."""
    worker: Name | None = None
    shown: int = 0
    """Set by a workflow that continues as new: where the run is live, and the last step that its history has."""
    envelope: Digest | None = None
    """Set by the worker: the run answers this envelope in the agent's inbox, and takes its input from the store."""

    def intent(self, execution: str) -> str:
        """Tells whether a run with the same idempotency key was asked the same thing."""
        return fingerprint(execution, self.typed if self.input is None else self.input, self.context, self.session)


class RunOutput(Frozen):
    """The result of the `AgentRun` workflow."""

    run: str
    agent: str
    """The agent that gave the output."""
    output: Any = None
    receipts: dict[str, int] = Field(default_factory=dict)
    """How many of each kind."""
    details: str | None = Field(default=None, exclude=True)
    """Only in format 1: the digest of what the adapter rebuilds its framework's result and the context from."""


class RunOrigin(Frozen):
    """What a run's start keeps out of the receipts."""

    workflow_id: Label
    execution: Label
    """Temporal's id of the first execution, which a reset keeps and a reused workflow id does not."""
    session: Label | None = None
    on_behalf_of: Label | None = None
    intent: Digest | None = None


class RunStart(Request):
    type: Literal["pinfold.run_start"] = "pinfold.run_start"
    app: Name
    envelope: Digest | None = None
    origin_digest: Digest
    content_in_store: Literal[True] | None = None
    """Temporal's history has neither the run's input nor its output."""


class Ending(Frozen):
    """Where the store has what a client needs of an ended run, besides its output. It holds no content itself."""

    agent: str | None = None
    """The agent that gave the output."""
    details: Digest | None = None
    """Of the chunks from which the adapter rebuilds its framework's result and the context."""
    error: Digest | None = None
    """Of the error's class and fields."""
    steps: tuple[Digest, ...] | None = None
    """The step whose error ended it, then those around that step."""
    diverged: Divergence | None = None


class RunFinish(Request):
    type: Literal["pinfold.run_finish"] = "pinfold.run_finish"
    status: RunStatus
    result_digest: Digest
    ending: Ending | None = None


class RunRetry(Request):
    """The operator opens a run again that ended badly."""

    type: Literal["pinfold.run_retry"] = "pinfold.run_retry"
    retried: Name
    resets: Name | None = None
    """Only in format 1, where a retry reset this execution."""
    rerun_tool: Literal[True] | None = None
    """A tool whose error ended it may be called anew, though it is not idempotent."""
    recorded: Literal["use", "skip"] | None = None
    """For a run that diverged: the recorded step answers the changed one, or the run goes on without it."""


class HoldEnd(Request):
    """The operator lets a run or an envelope that is held since a restore go on, or cancels it."""

    type: Literal["pinfold.hold_end"] = "pinfold.hold_end"
    held: Name
    """The run, or the receipt of the envelope's delivery."""
    agent: Name
    envelope: Digest | None = None
    resumed: bool


class GuardrailTrip(Request):
    type: Literal["pinfold.guardrail_trip"] = "pinfold.guardrail_trip"
    guardrail: Name
    stage: Name


class InputRequest(Request):
    """A run puts a question to a person, and waits."""

    type: Literal["pinfold.input_request"] = "pinfold.input_request"
    payload_digest: Digest
    with_schema: Literal[True] | None = None
    """The payload is then an object: the `question`, and the JSON `schema` that an answer must fit."""


class InputAnswer(Request):
    type: Literal["pinfold.input_answer"] = "pinfold.input_answer"
    prompt: Digest
    payload_digest: Digest
    by: Name | None = None
    """The person who ordered it in the console."""


def run_id(execution: str) -> str:
    """The id that receipts hold. It hides the execution id, which salts the ids of the run's requests."""
    return fingerprint("run", execution)[:32]


def session_key(app: str, session: str, on_behalf_of: str | None) -> str:
    """The same name is another session in another app, or for another end user."""
    return fingerprint(app, session, on_behalf_of)
