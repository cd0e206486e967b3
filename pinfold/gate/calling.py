"""Tool calls. A call is decided and claimed in one step, and then becomes done or unknown."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from pinfold.gate import budgeting, declassifying, provenance
from pinfold.gate.informing import informed
from pinfold.gate.ledger import Ledger
from pinfold.gate.presenting import Presents, load_chain
from pinfold.gate.procedure import Procedure
from pinfold.model.caching import cached_property
from pinfold.model.calls import CallState, Claim, Outcome, Resolution, ToolCall, ToolRequest, ToolResult
from pinfold.model.canonical import sha256
from pinfold.model.capability import CALL, ActionDescriptor
from pinfold.model.constitution import ToolRecord
from pinfold.model.content import Content
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.events import Happening
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import Denial, DenyReason, Verdict, deny
from pinfold.rules.capabilities import check_held
from pinfold.rules.constitution import Question, argument_names, tool_question
from pinfold.store import tables
from pinfold.store.records import CallRow

R = TypeVar("R", bound=ToolRequest)


class AboutTool(Presents[R]):
    """A call of a tool, or an offer of one. Rules see no difference."""

    content_field = ("arguments_digest", "the arguments")

    @cached_property
    def tool(self) -> ToolRecord | None:
        """The record of the tool, if the caller has the same signature for it."""
        row = tables.tools.find(self.tx, name=self.request.tool)
        return row.record if row and sha256(row.record.parameters.encode()) == self.request.parameters_digest else None

    def load(self) -> None:
        super().load()
        if not self.request.malformed and not isinstance(self.submission.value, dict):
            raise Invalid(f"the arguments of {self.request.tool} are not a JSON object")

    def summary(self) -> dict[str, Any]:
        return {"action": CALL, "tool": self.request.tool}

    def action(self) -> ActionDescriptor | None:
        if self.tool is None:
            return None  # Its tags are unknown too, so only the next step's refusal would be fair.
        values = None if self.request.malformed else self.submission.value
        return ActionDescriptor(action=CALL, tags=self.tool.tags, tool=self.tool.name, values=values)

    def check_signature(self) -> Denial | None:
        name = self.request.tool
        if self.tool is None:
            return deny(
                DenyReason.UNKNOWN_TOOL,
                f"The swarm has no record of {name} with this signature. The operator must run `pinfold apply`, "
                "and restart workers that have older code.",
            )
        if self.request.malformed:
            return deny(DenyReason.INVALID_ARGUMENTS, f"{name} was not called: {self.submission.value}.")
        return None

    def questions(self) -> Sequence[Question]:
        if self.tool is None or self.request.malformed:
            return ()
        situation = self.situation(self.tool.tags, self.capability_id)
        question = tool_question(situation, self.tool.name, self.tool.parameters, self.submission.value)
        return informed(
            self, budgeting.with_budgets(self, [question]), argument_names(self.tool), self.submission.value
        )


class CallTool(AboutTool[ToolCall]):
    _is_new = False

    @cached_property
    def call_id(self) -> str:
        return provenance.call_id(self)

    def load(self) -> None:
        super().load()
        declassifying.note_proposal(self, self.request.tool)

    def check_constitution(self) -> Denial | None:
        return self.check_signature() or self._check_open_calls() or self.ask_constitution()

    def proposal(self) -> dict[str, Any]:
        return {"action": CALL, "tool": self.request.tool, "content": self.submission.value}

    def _check_open_calls(self) -> Denial | None:
        if self.run is None:
            return None
        same = {"tool": self.request.tool, "run": self.run.id, "session": self.run.session_key}
        if unsettled := tables.blocking_call.first(self.tx, **same):
            return _outcome_unknown(unsettled)
        if tables.rival_call.first(self.tx, **same):
            # Its worker may be dead, which shows only when its heartbeat is missed.
            raise Unavailable(
                f"another run of the session is calling {self.request.tool}", "This call waits for that one's outcome."
            )
        return None

    def take_effect(self) -> str:
        assert self.tool is not None
        self.charge()
        evidence = {"tool": self.tool.name, "call": self.call_id, "verdict": "allow", **self.judged}
        evidence |= provenance.note_call(self, self.tool.name)
        on_retry: Literal["refuse", "repeat", "resume"] = "repeat" if self.tool.idempotent else "refuse"
        call = CallRow(
            id=self.call_id,
            agent=self.agent.name,
            tool=self.tool.name,
            run=self.request.run,
            session=self.run.session_key if self.run else None,
            state=CallState.CLAIMED,
            on_retry="resume" if self.request.resumable else on_retry,
            attempt=self.request.nonce,
            attempts=1,
            capability_id=self.capability_id,
            arguments_digest=self.request.arguments_digest,
            receipt_id=self.settle(ReceiptKind.TOOL_CALL, evidence),
            started_at=self.ledger.now,
        )
        tables.calls.insert(self.tx, call)
        self._is_new = True
        self.tell("tool_call", call.arguments_digest, tool=call.tool, call=call.id)
        return call.id

    def repeat(self, first: Verdict) -> Verdict:
        """A later attempt at a call that was allowed. The constitution is not asked again, and nothing is charged."""
        if not first.allowed:
            return first
        call = tables.calls.get(self.tx, id=self.call_id)
        provenance.note_call(self, call.tool)
        if call.state is CallState.DONE:
            return first
        # The same nonce is the same attempt, which lost the gate's first answer and so has not started the tool.
        is_new = call.attempt != self.request.nonce
        approved_otherwise = any("approved_by" in each.evidence for each in first.receipts) and not self._as_judged(
            call
        )
        if call.state is CallState.UNKNOWN or approved_otherwise or (is_new and not self._may_run_again(call)):
            mark_unknown(self.ledger, call)
            return self._refused(first, _outcome_unknown(call))
        if denial := self._recheck(call):
            self.causes.append(call.receipt_id)
            self.refuse(denial)
            return self._refused(first, denial)
        tables.calls.update(self.tx, {"id": call.id}, attempt=self.request.nonce, attempts=call.attempts + is_new)
        return first

    def claim(self, verdict: Verdict) -> Claim:
        if verdict.outcome == "pending":
            return Claim(verdict=verdict)
        if verdict.denial:
            return Claim(verdict=verdict, outcome=Outcome.of_error(verdict.denial.error()))
        call = None if self._is_new else tables.calls.get(self.tx, id=self.call_id)
        if call and call.result_status and call.result_digest:
            result = tables.get_content(self.tx, call.result_digest)
            return Claim(verdict=verdict, outcome=Outcome(status=call.result_status, value=result.value))
        return Claim(verdict=verdict, timeout=(self.tool and self.tool.timeout) or self.ledger.settings.tool_timeout)

    def _may_run_again(self, call: CallRow) -> bool:
        if call.on_retry != "repeat":
            return call.on_retry == "resume"
        return self._as_judged(call) and call.attempts < self.ledger.settings.tool_attempts

    def _as_judged(self, call: CallRow) -> bool:
        """A default such as the present time makes arguments that were never judged."""
        return bool(tables.get_content(self.tx, call.arguments_digest).value == self.submission.value)

    def _recheck(self, call: CallRow) -> Denial | None:
        denial = self.check_standing()
        if denial or call.capability_id is None:
            return denial
        held = tables.capabilities.get(self.tx, id=call.capability_id)
        return check_held(load_chain(self.ledger, held, self.agent.name, self.end_user), self.agent.name)

    def _refused(self, first: Verdict, denial: Denial) -> Verdict:
        return Verdict(outcome="deny", id=first.id, denial=denial, receipts=(*first.receipts, *self.ledger.receipts))


class RecordResult(Procedure[ToolResult]):
    needs_standing = False
    content_field = ("result_digest", "the result")

    def take_effect(self) -> str:
        call = tables.calls.find(self.tx, id=self.request.call, agent=self.agent.name)
        if call is None:
            raise Invalid(f"{self.agent.name} made no call {self.request.call}")
        on_time = call.state is CallState.CLAIMED
        self.causes = [call.receipt_id]
        evidence = {
            "tool": call.tool,
            "call": call.id,
            "status": self.request.status,
            "correction": not on_time or None,
        }
        receipt_id = self.settle(ReceiptKind.TOOL_RESULT, evidence)
        status = {"status": self.request.status}
        self.tell("tool_result", self.request.result_digest, tool=call.tool, call=call.id, data=status)
        if on_time and self.request.status == "returned":
            declassifying.note_return(self, call)
        # A late outcome does not lift the block: the model was told that nobody knows, and may try again.
        if call.state is not CallState.DONE:
            state = CallState.DONE if on_time else call.state
            result = {"result_status": self.request.status, "result_digest": self.request.result_digest}
            tables.calls.update(self.tx, {"id": call.id}, state=state, receipt_id=receipt_id, **result)
        return call.id


class Resolve(Procedure[Resolution]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        call = tables.calls.find(self.tx, id=self.request.call)
        if call:
            self.tx.lock([call.agent])
            call = tables.calls.find(self.tx, id=call.id, state=CallState.UNKNOWN)
        if call is None:
            raise Invalid(
                f"no call {self.request.call[:12]} has an unknown outcome", "`pinfold runs` lists those that do."
            )
        happened = self.request.happened
        if not (happened and call.result_status == "returned"):
            words = f"The operator confirmed that this call {'took' if happened else 'did not take'} effect"
            digest = self.ledger.keep(Content.of(words, "the result"), call.run)
            status = "returned" if happened else "failed"
            tables.calls.update(self.tx, {"id": call.id}, result_status=status, result_digest=digest)
        receipt_id = self.ledger.record(
            ReceiptKind.TOOL_RESOLVE,
            call.agent,
            {"tool": call.tool, "call": call.id, "happened": happened, "by": self.request.by},
            causes=[call.receipt_id],
            run=call.run,
            request=self.submission.json,
        )
        tables.calls.update(self.tx, {"id": call.id}, state=CallState.DONE, receipt_id=receipt_id)
        return call.id


def mark_unknown(ledger: Ledger, call: CallRow) -> None:
    """Gives up on a claimed call. The caller holds its agent's lock."""
    if tables.calls.update(ledger.tx, {"id": call.id, "state": CallState.CLAIMED}, state=CallState.UNKNOWN):
        evidence = {"tool": call.tool, "call": call.id, "status": DenyReason.OUTCOME_UNKNOWN.value}
        receipt_id = ledger.record(
            ReceiptKind.TOOL_RESULT, call.agent, evidence, causes=[call.receipt_id], run=call.run
        )
        tables.calls.update(ledger.tx, {"id": call.id}, receipt_id=receipt_id)
        status = {"status": evidence["status"]}
        ledger.tell(
            call.run, Happening(kind="tool_result", agent=call.agent, tool=call.tool, call=call.id, data=status)
        )


def _outcome_unknown(call: CallRow) -> Denial:
    return deny(
        DenyReason.OUTCOME_UNKNOWN,
        f"A call of {call.tool} was cut off, and may or may not have taken effect. Do not try it again. "
        f"The operator must find out, and run `pinfold resolve {call.id[:12]}`.",
    )
