"""Tool calls and how they ended."""

from datetime import timedelta
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import Field

from pinfold.model.base import Digest, Frozen, Name, Names
from pinfold.model.documents import Presenting, Request
from pinfold.model.errors import Denied, ToolFailed, error_text
from pinfold.model.facts import Informed
from pinfold.model.outcomes import OutcomeUnknown
from pinfold.model.raised import blame
from pinfold.model.times import Duration
from pinfold.model.verdict import Denial, Verdict

SILENCE = timedelta(seconds=15)
"""An attempt that is past its deadline counts as ended once its worker has not spoken for this long."""


class CallState(StrEnum):
    CLAIMED = "claimed"
    DONE = "done"
    UNKNOWN = "unknown"
    """It may have taken effect. The tool is refused in that run or session until the operator resolves it."""


Safety = Literal["read_only", "idempotent"]
"""Why a tool may be called again. A tool without either may not."""
OnRetry = Literal["refuse", "repeat", "read_only", "resume"]
"""What becomes of a call that was cut off: of a tool with effects, an idempotent one, a read-only one, a sub-agent."""


class ToolRequest(Informed):
    tool: Name
    parameters_digest: Digest
    """Of the signature that the caller validated against. It must be the recorded one."""
    arguments_digest: Digest
    malformed: bool = False
    """The arguments did not fit the signature. The content is then the fault, and the call is refused."""


class ToolCall(ToolRequest):
    """Asks to run a tool, and claims the call for one attempt: the one that signed this nonce."""

    type: Literal["pinfold.tool_call"] = "pinfold.tool_call"
    resumable: bool = False
    """The tool's steps are the run's own (a sub-agent), so a second claim continues the first."""
    needs_approval: Literal[True] | None = None
    """The framework's own flag asks for one, whatever the rules say."""
    safety: Safety | None = None
    """As the code that will run declares it. The tool's record may be of another release."""
    timeout: Duration | None = None
    """In place of the tool's own, where it is Temporal that applies one."""


OutcomeStatus = Literal["returned", "failed", "denied"]
Doubt = Literal["outcome_unknown", "result_lost"]
"""Why a call that failed may have taken effect: its answer never came, or its result could not be kept."""
Report = OutcomeStatus | Doubt
ONLY_ASKED = "$only_asked"
"""A key in the result of a tool that stopped to ask a question, and is to be called anew with the answer."""
CONFIRMED = "The operator confirmed that this call took effect"
"""In place of the result of a call that was resolved so, and that has none."""


class Outcome(Frozen):
    """How a tool ended. The value is its result, the text of its error, or the denial of something that it tried."""

    status: OutcomeStatus
    value: Any = None

    @classmethod
    def of_error(cls, error: BaseException) -> Self:
        if isinstance(error, Denied):
            return cls(status="denied", value=Denial.of(error).model_dump(mode="json"))
        return cls(status="failed", value=error_text(error))

    @classmethod
    def reported(cls, status: Report, value: Any) -> Self:
        """To its caller, a call that is in doubt has failed."""
        return cls(status="failed" if status == "outcome_unknown" or status == "result_lost" else status, value=value)

    @property
    def setback(self) -> str | None:
        """The words of the refusal or the error."""
        if self.status == "returned":
            return None
        return str(self.value["message"] if self.status == "denied" else self.value)

    def result(self) -> Any:
        if self.status == "denied":
            raise Denial(**self.value).error()
        if self.status == "failed":
            raise ToolFailed(self.value)
        return self.value

    def raised_as(self, error: Exception) -> Exception:
        """For an adapter that raises the tool's own error in place of `ToolFailed`."""
        return error


class StepOutcome(Outcome):
    """How a call ended, for a run's own code. Its error names its step."""

    step: str = Field(exclude=True)
    inner: tuple[str, ...] = Field((), exclude=True)
    """The steps of a sub-agent whose error it passed on."""

    def result(self) -> Any:
        try:
            return super().result()
        except (Denied, ToolFailed) as error:
            raise self.raised_as(error) from None

    def raised_as(self, error: Exception) -> Exception:
        for step in (*self.inner, self.step):
            blame(error, step)
        return error


class InnerOutcome(Outcome):
    """How a call ended badly, for the tool that made it. It knows more than an error's text can tell."""

    request_id: str | None = Field(exclude=True)
    is_in_doubt: bool = Field(exclude=True)
    errors: list[Any] = Field(default_factory=list, exclude=True)

    def result(self) -> Any:
        try:
            return super().result()
        except (Denied, ToolFailed) as error:
            # Who passes this on is then in doubt too, as after a timeout of their own.
            raise self.raised_as(error) from (OutcomeUnknown(error.message) if self.is_in_doubt else None)

    def raised_as(self, error: Exception) -> Exception:
        self.errors.append(error)
        return error

    def led_to(self, error: BaseException | None) -> bool:
        """Whether that is this call's error, or was raised from it. One that only came while handling it is not."""
        causes = set[int]()
        while error is not None and id(error) not in causes:
            causes.add(id(error))
            error = error.__cause__
        return any(id(each) in causes for each in self.errors)


class Claim(Frozen):
    """The gate's answer to a tool call. The caller runs the tool only if it is allowed, and has no outcome yet."""

    verdict: Verdict
    outcome: Outcome | None = None
    timeout: Duration | None = None
    on_retry: OnRetry = "refuse"
    may_repeat: bool = False
    """Another attempt would follow this one, if it were cut off."""
    key: str | None = None
    """The tool's idempotency key."""
    step: str | None = None
    """Under which the tool's own sends and calls are named, for an idempotent one."""
    request_id: str | None = None


class ToolResult(Request):
    type: Literal["pinfold.tool_result"] = "pinfold.tool_result"
    call: Digest
    status: OutcomeStatus | Literal["outcome_unknown"]
    result_digest: Digest
    doubt: Doubt | None = None
    ended_by: Digest | None = None
    """The request id of the tool's own call or send whose error it passed on."""


class ToolOffer(ToolRequest):
    """Asks to offer a model a tool that its provider runs. The arguments are the tool's settings."""

    type: Literal["pinfold.tool_offer"] = "pinfold.tool_offer"
    beside: Names = ()
    """The hosted tools that may be on offer with it. The provider can use them all within one answer."""


class HostedUse(Presenting):
    """Reports that the provider ran a tool that was on offer."""

    type: Literal["pinfold.hosted_use"] = "pinfold.hosted_use"
    offer: Digest
    status: OutcomeStatus
    result_digest: Digest


class Resolution(Request):
    """The operator says what became of a call whose outcome was unknown."""

    type: Literal["pinfold.resolution"] = "pinfold.resolution"
    call: Digest
    happened: bool
    force: Literal[True] | None = None
    """It did not happen, though the attempt may still be running or has reported success."""
    by: Name | None = None
    """The person who ordered it in the console."""
