"""Tool calls. A call is decided and claimed in one step, and then becomes done or unknown."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from math import ceil
from typing import Any, TypeVar

from pinfold.gate import budgeting, declassifying, provenance
from pinfold.gate.informing import informed
from pinfold.gate.ledger import Ledger
from pinfold.gate.presenting import Presents, load_chain
from pinfold.gate.procedure import Procedure
from pinfold.model.caching import cached_property
from pinfold.model.calls import (
    CONFIRMED,
    SILENCE,
    CallState,
    Claim,
    OnRetry,
    Outcome,
    Resolution,
    Safety,
    ToolCall,
    ToolRequest,
    ToolResult,
)
from pinfold.model.canonical import sha256
from pinfold.model.capability import CALL, ActionDescriptor
from pinfold.model.constitution import ToolRecord
from pinfold.model.content import Content
from pinfold.model.documents import agent_signer, request_id_of
from pinfold.model.errors import Invalid, Unavailable
from pinfold.model.events import Happening
from pinfold.model.receipt import ReceiptKind
from pinfold.model.retries import SET_ASIDE, next_name
from pinfold.model.times import format_duration
from pinfold.model.verdict import Denial, DenyReason, Verdict, deny
from pinfold.rules.capabilities import check_held
from pinfold.rules.constitution import Question, argument_names, tool_question
from pinfold.store import search, steps, tables
from pinfold.store.records import CallRow
from pinfold.store.transaction import Transaction

R = TypeVar("R", bound=ToolRequest)
_ON_RETRY: dict[Safety | None, OnRetry] = {None: "refuse", "idempotent": "repeat", "read_only": "read_only"}
_SUCCESSES = ("returned", "result_lost")


class AboutTool(Presents[R]):
    """A call of a tool, or an offer of one. Rules see no difference."""

    content_field = ("arguments_digest", "the arguments")

    @cached_property
    def tool(self) -> ToolRecord | None:
        """The record of the tool, if the caller has the same signature for it."""
        rows = tables.tools.all(self.tx, name=self.request.tool)
        row = next((each for each in rows if each.app == self.agent.app), rows[0] if rows else None)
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
    step: str | None = None
    """The caller's name for this call. Without it, a call neither inherits a key nor hands one on."""
    _new: CallRow | None = None
    _repeated: CallRow | None = None
    """An earlier idempotent call with the same arguments, which may have taken effect."""

    @cached_property
    def call_id(self) -> str:
        return provenance.call_id(self)

    @cached_property
    def safety(self) -> Safety | None:
        """The lesser of what the record and the caller's code say. During a deploy they differ."""
        said = (self.tool and self.tool.safety, self.request.safety)
        return None if None in said else "idempotent" if "idempotent" in said else "read_only"

    @cached_property
    def timeout(self) -> timedelta:
        return self.request.timeout or (self.tool and self.tool.timeout) or self.ledger.settings.tool_timeout

    def load(self) -> None:
        super().load()
        declassifying.note_proposal(self, self.request.tool)

    def check_constitution(self) -> Denial | None:
        return self.check_signature() or self._check_earlier_calls() or self.ask_constitution()

    def proposal(self) -> dict[str, Any]:
        return {"action": CALL, "tool": self.request.tool, "content": self.submission.value}

    def _check_earlier_calls(self) -> Denial | None:
        """Refuses a call that may repeat an effect. Raises `Unavailable` while that cannot be told yet."""
        if self.safety == "read_only":
            return None
        unsettled = sorted(self._unsettled_calls(), key=lambda call: call.started_at)
        running = [call for call in unsettled if call.state is CallState.CLAIMED and not _is_overdue(call, self.ledger)]
        for call in (each for each in unsettled if each not in running):
            if self.safety and self.step and call.step and self._has_arguments_of(call):
                self._repeated = self._repeated or call
            elif call.state is not CallState.DONE or (self.safety is None and self._has_arguments_of(call)):
                self.tx.lock([call.agent])
                if mark_unknown(self.ledger, call) or call.state is CallState.UNKNOWN:
                    return _outcome_unknown(call)
        if running:
            # Its worker may be dead, which shows only when its heartbeat is missed.
            raise Unavailable(
                f"another run of the session is calling {self.request.tool}", "This call waits for that one's outcome."
            )
        if self._repeated:
            self.tx.lock([self._repeated.agent])
        return None

    def _unsettled_calls(self) -> list[CallRow]:
        run, session = self.request.run, self.run.session_key if self.run else None
        same = {"tool": self.request.tool, "scope": _scope(session, run, self.agent.name), "now": self.ledger.now}
        if session:
            return tables.unsettled_calls_in_session.all(self.tx, run=run, session=session, **same)
        if run:
            return tables.unsettled_calls_in_run.all(self.tx, run=run, **same)
        # Such an agent serves everybody, so one lost answer must not stop its other calls.
        found = tables.unsettled_calls_outside_runs.all(self.tx, agent=self.agent.name, **same)
        return list(filter(self._has_arguments_of, found))

    def take_effect(self) -> str:
        assert self.tool is not None
        self.charge()
        evidence = {"tool": self.tool.name, "call": self.call_id, "verdict": "allow", **self.judged}
        evidence |= provenance.note_call(self, self.tool.name)
        step = self.step if self.safety == "idempotent" else None
        if (repeated := self._repeated) and self._take_over(repeated):
            step, evidence["repeats"] = repeated.step, repeated.inherited_key or repeated.id
        self._new = call = CallRow(
            id=self.call_id,
            agent=self.agent.name,
            tool=self.tool.name,
            run=self.request.run,
            session=self.run.session_key if self.run else None,
            state=CallState.CLAIMED,
            on_retry="resume" if self.request.resumable else _ON_RETRY[self.safety],
            attempt=self.request.nonce,
            attempts=1,
            capability_id=self.capability_id,
            arguments_digest=self.request.arguments_digest,
            receipt_id=self.settle(ReceiptKind.TOOL_CALL, evidence),
            started_at=self.ledger.now,
            deadline=self.ledger.now + self.timeout,
            step=step,
            inherited_key=evidence.get("repeats"),
        )
        tables.calls.insert(self.tx, call)
        self.tell("tool_call", call.arguments_digest, tool=call.tool, call=call.id)
        return call.id

    def _take_over(self, call: CallRow) -> bool:
        """From here on this call stands for that one. False if another has taken it since it was read."""
        if call.state is CallState.DONE:
            return bool(
                tables.calls.update(self.tx, {"id": call.id, "key_open_in": call.key_open_in}, key_open_in=None)
            )
        words = Content.of(f"{call.tool} was cut off, and has been called again", "the result")
        ended = {"result_status": "failed", "result_digest": self.ledger.keep(words, call.run)}
        return bool(tables.calls.update(self.tx, {"id": call.id, "state": call.state}, state=CallState.DONE, **ended))

    def repeat(self, first: Verdict) -> Verdict:
        """A later attempt at a call that was allowed. The constitution is not asked again, and nothing is charged."""
        if not first.allowed:
            return first
        call = tables.calls.get(self.tx, id=self.call_id)
        provenance.note_call(self, call.tool, is_done=call.state is CallState.DONE)
        if call.state is CallState.DONE or call.result_status == "result_lost":
            return first
        # The same nonce is the same attempt, which lost the gate's first answer and so has not started the tool.
        is_new = call.attempt != self.request.nonce
        was_approved = any("approved_by" in each.evidence for each in first.receipts)
        approved_otherwise = was_approved and not self._has_arguments_of(call)
        if call.state is CallState.UNKNOWN or approved_otherwise or (is_new and not self._may_run_again(call)):
            if "read_only" in (call.on_retry, self.safety):
                mark_read_failed(self.ledger, call)
                return first.model_copy(update={"receipts": (*first.receipts, *self.ledger.receipts)})
            mark_unknown(self.ledger, call)
            return self._refused(first, _outcome_unknown(call))
        if denial := self._recheck(call):
            self.causes.append(call.receipt_id)
            self.refuse(denial)
            return self._refused(first, denial)
        tables.calls.update(
            self.tx,
            {"id": call.id},
            attempt=self.request.nonce,
            attempts=call.attempts + is_new,
            on_retry=_ON_RETRY[self.safety] if call.on_retry == "read_only" else call.on_retry,
            deadline=self.ledger.now + self.timeout,
        )
        return first

    def claim(self, verdict: Verdict) -> Claim:
        claim = partial(Claim, verdict=verdict, request_id=self.request.request_id)
        if verdict.outcome == "pending":
            return claim()
        if verdict.denial:
            return claim(outcome=Outcome.of_error(verdict.denial.error()))
        call = self._new or tables.calls.get(self.tx, id=self.call_id)
        if call.result_status and call.result_digest:
            result = tables.get_content(self.tx, call.result_digest)
            return claim(outcome=Outcome.reported(call.result_status, result.value))
        return claim(
            timeout=self.timeout,
            on_retry=call.on_retry,
            may_repeat=self._has_attempts_left(call),
            key=call.inherited_key or call.id,
            step=call.step,
        )

    def _may_run_again(self, call: CallRow) -> bool:
        return call.on_retry == "resume" or (self._has_attempts_left(call) and self._has_arguments_of(call))

    def _has_attempts_left(self, call: CallRow) -> bool:
        """Only if the code that ran and the code that would run both allow a repeat."""
        both_allow = call.on_retry != "refuse" and self.safety is not None
        return both_allow and call.attempts < self.ledger.settings.tool_attempts

    def _has_arguments_of(self, call: CallRow) -> bool:
        """Another attempt may not, since a default such as the present time makes arguments that were never judged."""
        arguments = tables.find_content(self.tx, call.arguments_digest)
        return arguments is not None and arguments.value == self.submission.value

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
        request = self.request
        call = tables.calls.find(self.tx, id=request.call, agent=self.agent.name)
        if call is None:
            raise Invalid(f"{self.agent.name} made no call {request.call}")
        on_time = call.state is CallState.CLAIMED
        self.causes = [call.receipt_id]
        evidence = {
            "tool": call.tool,
            "call": call.id,
            "status": request.status,
            "doubt": request.doubt,
            "correction": not on_time or None,
        }
        changes: dict[str, Any] = {"receipt_id": self.settle(ReceiptKind.TOOL_RESULT, evidence)}
        self.tell("tool_result", request.result_digest, tool=call.tool, call=call.id, data={"status": request.status})
        if call.state is CallState.DONE:
            return call.id
        if call.result_status not in _SUCCESSES:  # Another attempt's later error does not undo one.
            status = request.doubt if request.status == "outcome_unknown" else request.status
            changes |= {"result_status": status, "result_digest": request.result_digest}
        # A late outcome does not lift the block: the model was told that nobody knows, and may try again.
        if on_time and request.status == "outcome_unknown":
            changes["state"] = CallState.UNKNOWN
        elif on_time:
            changes["state"] = CallState.DONE
            if request.status == "returned":
                declassifying.note_return(self, call)
            elif request.doubt or call.inherited_key or call.attempts > 1:
                changes["key_open_in"] = _key_scope(call)
                if call.step and request.ended_by:
                    self._set_aside(request.ended_by)
        tables.calls.update(self.tx, {"id": call.id}, **changes)
        return call.id

    def _set_aside(self, request_id: str) -> None:
        """The call that inherits the key gets this one's answers again, and would so fail in the same way for good."""
        signer = self.request.signer
        inner = tables.calls.find(self.tx, id=provenance.call_id_of(signer, request_id))
        answer = tables.answers.find(self.tx, signer=signer, request_id=request_id)
        has_failed = inner and inner.state is CallState.DONE and inner.result_status != "returned"
        if has_failed or (answer and answer.verdict.denial):
            tables.answers.update(self.tx, {"signer": signer, "request_id": request_id}, intent=SET_ASIDE)


class Resolve(Procedure[Resolution]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        call = tables.calls.find(self.tx, id=self.request.call)
        if call:
            if call.run:
                note_restored_calls(self.ledger, call.run)
            self.tx.lock([call.agent])
            call = tables.calls.find(self.tx, id=call.id, state=CallState.UNKNOWN)
        if call is None:
            raise Invalid(
                f"no call {self.request.call[:12]} has an unknown outcome", "`pinfold runs` lists those that do."
            )
        happened = self.request.happened
        doubt = None if happened else reason_to_doubt(call, self.ledger.now)
        if doubt and not self.request.force:
            raise Invalid(
                f"the call {call.id[:12]} of {call.tool} {doubt}",
                "If you are sure that it did not take effect, and never will, add `--force` (in Python, `force=True`).",
            )
        if not (happened and call.result_status == "returned"):
            words = CONFIRMED if happened else "The operator confirmed that this call did not take effect"
            digest = self.ledger.keep(Content.of(words, "the result"), call.run)
            status = "returned" if happened else "failed"
            tables.calls.update(self.tx, {"id": call.id}, result_status=status, result_digest=digest)
        evidence = {"tool": call.tool, "call": call.id, "happened": happened, "by": self.request.by}
        receipt_id = self.ledger.record(
            ReceiptKind.TOOL_RESOLVE,
            call.agent,
            {**evidence, "forced": bool(doubt) or None},
            causes=[call.receipt_id],
            run=call.run,
            request=self.submission.json,
        )
        settled = {"state": CallState.DONE, "receipt_id": receipt_id, "key_open_in": _key_scope(call)}
        tables.calls.update(self.tx, {"id": call.id}, **settled)
        if call.run and not happened:
            steps.excuse(self.tx, call.run, [call.id])
        return call.id


def reason_to_doubt(call: CallRow, now: datetime) -> str | None:
    """Why nobody can say yet, or at all, that a call with an unknown outcome did not take effect."""
    if call.result_status in _SUCCESSES:
        return "has reported success"
    # Until the deadline, a silent worker may only be frozen. After it, one that still runs the tool says so.
    wait = max(filter(None, (call.started_at, call.deadline, call.seen_at))) + SILENCE - now
    if call.result_status is None and wait > timedelta(0):
        whole_seconds = timedelta(seconds=ceil(wait.total_seconds()))
        return f"may still be running, and counts as ended after {format_duration(whole_seconds)} more of silence"
    return None


def give_up(ledger: Ledger, call: CallRow) -> None:
    """For a claimed call that no attempt will come back to. The caller holds its agent's lock."""
    (mark_read_failed if call.on_retry == "read_only" else mark_unknown)(ledger, call)


def latest_request(tx: Transaction, signer: str, step: str) -> str:
    """The id of the request that a step makes now, after any whose answers were set aside."""
    while tables.answers.find(tx, signer=signer, request_id=request_id_of(step), intent=SET_ASIDE):
        step = next_name(step)
    return request_id_of(step)


def block_abandoned(ledger: Ledger, agent: str, step: str) -> None:
    """Its caller never heard how it ended. So unless it plainly failed, the call counts as an unknown outcome."""
    tx, signer = ledger.tx, agent_signer(agent)
    tx.lock([agent])
    call = tables.calls.find(tx, id=provenance.call_id_of(signer, latest_request(tx, signer, step)))
    if call is None or call.on_retry == "read_only":
        return
    is_resolved = (latest := search.by_id(tx, call.receipt_id)) and latest.kind == ReceiptKind.TOOL_RESOLVE
    if call.state is CallState.CLAIMED or (call.result_status == "returned" and not is_resolved):
        mark_unknown(ledger, call)


def mark_unknown(ledger: Ledger, call: CallRow) -> bool:
    """Blocks the call's tool, unless the call has changed since it was read. The caller holds its agent's lock."""
    unchanged = {"id": call.id, "state": call.state}
    if call.state is CallState.UNKNOWN or not tables.calls.update(ledger.tx, unchanged, state=CallState.UNKNOWN):
        return False
    _note_end(ledger, call, {"status": DenyReason.OUTCOME_UNKNOWN.value})
    return True


def note_restored_calls(ledger: Ledger, run: str) -> None:
    """Gives a receipt to each unknown outcome that a restore has marked, since a restore writes none."""
    tx = ledger.tx
    tx.lock(call.agent for call in tables.calls.all(tx, run=run, state=CallState.UNKNOWN))
    for call in tables.calls.all(tx, run=run, state=CallState.UNKNOWN):
        if (latest := search.by_id(tx, call.receipt_id)) and latest.kind == ReceiptKind.TOOL_CALL:
            _note_end(ledger, call, {"status": DenyReason.OUTCOME_UNKNOWN.value})


def mark_read_failed(ledger: Ledger, call: CallRow) -> None:
    """Ends a read-only call that was cut off as a plain failure. The caller holds its agent's lock."""
    if tables.calls.update(ledger.tx, {"id": call.id, "state": call.state}, state=CallState.DONE):
        words = Content.of(f"{call.tool} timed out or was cut off. It only reads, so it can be called again.", "it")
        result = {"result_status": "failed", "result_digest": ledger.keep(words, call.run), "on_retry": "read_only"}
        _note_end(ledger, call, {"status": "failed", "read_only": True}, **result)


def lift_blocks(ledger: Ledger, tool: str) -> None:
    """For a tool that is now declared read-only."""
    blocking = tables.calls.all(ledger.tx, state=CallState.UNKNOWN, tool=tool)
    ledger.tx.lock(call.agent for call in blocking)
    for call in blocking:
        mark_read_failed(ledger, call)


def _note_end(ledger: Ledger, call: CallRow, evidence: dict[str, Any], **changes: Any) -> None:
    about = {"tool": call.tool, "call": call.id}
    receipt_id = ledger.record(
        ReceiptKind.TOOL_RESULT, call.agent, about | evidence, causes=[call.receipt_id], run=call.run
    )
    tables.calls.update(ledger.tx, {"id": call.id}, receipt_id=receipt_id, key_open_in=None, **changes)
    ledger.tell(call.run, Happening(kind="tool_result", agent=call.agent, data={"status": evidence["status"]}, **about))


def _is_overdue(call: CallRow, ledger: Ledger) -> bool:
    return call.deadline is not None and call.deadline < ledger.now


def _scope(session: str | None, run: str | None, agent: str) -> str:
    return session or run or agent_signer(agent)


def _key_scope(call: CallRow) -> str | None:
    return _scope(call.session, call.run, call.agent) if call.step else None


def _outcome_unknown(call: CallRow) -> Denial:
    what = f"A call of {call.tool} was cut off, and may or may not have taken effect"
    if call.result_status == "result_lost":
        what = f"A call of {call.tool} took effect, and its result could not be kept"
    return deny(
        DenyReason.OUTCOME_UNKNOWN,
        f"{what}. Do not try it again. The operator must find out, and run `pinfold resolve {call.id[:12]}`, "
        f"or declare `read_only=True` if {call.tool} only reads.",
    )
