"""Acting straight on the gate: inside a tool, or in a program outside any run. Tools themselves run here."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal, NoReturn, TypeVar, cast

from pinfold.app.acting import Caller, Steps, ToolUse
from pinfold.app.catalog import Catalog, safety_of
from pinfold.app.model_attempts import Briefing
from pinfold.app.stepping import Say, Stepping
from pinfold.app.strays import patch_threads_if_needed
from pinfold.app.tools import BadArguments, BoundCall, Tool
from pinfold.gate.calling import latest_request
from pinfold.model.approvals import ProposedBefore
from pinfold.model.calls import Claim, InnerOutcome, Outcome, ToolCall, ToolResult
from pinfold.model.canonical import fingerprint, sha256
from pinfold.model.content import Content
from pinfold.model.deferring import without_stalling
from pinfold.model.documents import Request, agent_signer, fresh_id
from pinfold.model.envelope import Draft, Message
from pinfold.model.errors import Invalid, PinfoldError, ToolFailed, Unavailable, error_text
from pinfold.model.outcomes import OutcomeUnknown, ResultLost
from pinfold.model.receipt import Stub
from pinfold.model.retries import SetAside, next_name
from pinfold.model.runs import GuardrailTrip
from pinfold.model.steps import Entry
from pinfold.model.tags import Attestation
from pinfold.model.verdict import Verdict
from pinfold.swarm import metering
from pinfold.swarm.actor import Actor
from pinfold.swarm.attempts import ToolEnd, attempted, reporting_overdue, run_to_end
from pinfold.swarm.core import Core
from pinfold.swarm.forwarding import HostUnavailable
from pinfold.swarm.inquiry import with_facts
from pinfold.swarm.journal import Cargo, Dropped, Journal
from pinfold.swarm.patience import patiently
from pinfold.swarm.recalling import as_proposed
from pinfold.swarm.replies import look_for_reply
from pinfold.swarm.speech import speech

T = TypeVar("T")
_Asking = Callable[[Actor, Content | None], T]
"""Puts a request to the gate, with the facts that it has asked for, if any."""

# How long to wait for a store that is down: briefly before anything has happened, long once a tool has run.
_BEFORE_EFFECT_SECONDS = 5
_AFTER_EFFECT_SECONDS = 300
_POLL_SECONDS = 0.1
# A tool stops waiting for a reply in time to say so, rather than be left with an unknown outcome.
_SHARE_OF_TIMEOUT_FOR_REPLIES = 0.9


@dataclass(frozen=True)
class Direct(Stepping):
    core: Core
    receipts: dict[str, Stub]
    """Collects the receipts of everything done here, however deeply nested."""
    patience: float = _BEFORE_EFFECT_SECONDS
    replies_until: float = math.inf
    journal: Journal | None = None
    """Inside a tool that may run again, whose graph or crew must then get the same answers from its model."""
    cannot_wait: Literal[True] | None = None
    """In a tool, a guardrail or a call without a key, where nothing could make a request again once it is approved."""
    outermost: str | None = None
    """Inside a tool and outside a run: the call that began it all."""
    setbacks: list[InnerOutcome] | None = None
    """Inside a tool: those of its calls that failed or were denied."""
    abandoned: dict[tuple[str, str], str] = field(default_factory=dict)
    """The tools of the calls that their callers stopped waiting for, by agent and step. A whole run shares it."""
    cargo: Cargo | None = None
    """For a run's own step: what the transaction of its request is to write to the journal."""
    keep: Callable[[], Awaitable[Cargo | None]] | None = None
    """For a run's own call: journals the context once the tool has ended."""

    @classmethod
    def of(cls, core: Core, caller: Caller, root: str, catalog: Catalog | None = None) -> "Direct":
        """Takes a caller whose context is JSON."""
        patch_threads_if_needed()
        return cls(caller, Steps(root), core.settings, catalog, None, core, {}).unpacked()

    async def step(
        self,
        what: str,
        intent: tuple[Any, ...],
        work: Callable[[], Awaitable[Any]],
        *,
        is_model: bool = False,
        is_durable: bool = True,
    ) -> Any:
        step = self.steps.name(self.caller.agent, "step", *intent)

        async def entered() -> Any:
            with replace(self, steps=Steps(step)).entered():
                return await work()

        return await (self.journal.once(step, self, entered) if self.journal else entered())

    async def remember(self, name: str, value: Any) -> Any:
        return await self.journal.remember(name, value) if self.journal else value

    async def ask_person(self, question: Any, schema: dict[str, Any] | None = None) -> Any:
        raise Invalid("a tool cannot wait for a person", "Ask in the graph or crew of an agent, before the tool.")

    def halt(self, error: Exception) -> NoReturn:
        raise error

    async def count_tokens(self, tokens: int, estimated: bool = False) -> None:
        await metering.count_tokens(self, tokens, estimated)

    def metering(self, call: str, estimate: Callable[[], int]) -> AbstractAsyncContextManager[Briefing]:
        return metering.metering(self, call, estimate)

    def speaking(self, speaker: str, call: str, guarded: bool) -> AbstractAsyncContextManager[Say | None]:
        run, wanted = self.caller.run, self.caller.stream
        if run and (wanted == "unchecked" if guarded else wanted):
            return speech(self.core.database, run, speaker, call)
        return nullcontext()

    async def reply_to(self, question: str, timeout: timedelta) -> Message:
        seconds = max(0, min(timeout.total_seconds(), self.replies_until - time.monotonic()))
        deadline = time.monotonic() + seconds
        look = partial(self.core.database.read, partial(look_for_reply, agent=self.caller.agent, question=question))
        while True:
            late = time.monotonic() >= deadline
            found = await patiently(look, deadline - time.monotonic())
            if reply := found.settled(timedelta(seconds=round(seconds, 1)) if late else None):
                return reply
            await asyncio.sleep(_POLL_SECONDS)

    async def run_tool(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]] | None = None) -> Outcome:
        """Asks the gate, runs the tool, records the outcome. After a timeout the gate says whether to try again.

        Raises `ApprovalPending`.
        """
        was_cut_off = False
        while True:
            claim, bound = await self.claim(tool, use)
            if claim.outcome:
                if claim.verdict.allowed:
                    await self._adopt_from(cast(str, claim.verdict.id))
                return self._told(claim, claim.outcome, was_cut_off)
            call, timeout = cast(str, claim.verdict.or_raise().id), cast(timedelta, claim.timeout)
            inside = replace(
                self.with_caller(idempotency_key=claim.key, stream=False),
                steps=Steps(claim.step or use.step),
                chosen=use.capability,
                cannot_wait=True,
                setbacks=[],
                cargo=None,
                keep=None,
                outermost=None if self.caller.run else self.outermost or call,
                patience=_BEFORE_EFFECT_SECONDS,
                journal=self._journal_for(tool),
                replies_until=min(
                    self.replies_until, time.monotonic() + _SHARE_OF_TIMEOUT_FOR_REPLIES * timeout.total_seconds()
                ),
            )
            attempt = inside._attempt(tool, use, claim, body or cast(BoundCall, bound).invoke, self.keep)
            if end := await attempted(self.core, self.caller.run, tool.name, attempt, timeout):
                return self._told(claim, end.outcome, end.doubt is not None)
            was_cut_off = True

    def _told(self, claim: Claim, outcome: Outcome, is_in_doubt: bool) -> Outcome:
        if self.setbacks is None or outcome.status == "returned":
            return outcome
        self.setbacks.append(InnerOutcome(**vars(outcome), request_id=claim.request_id, is_in_doubt=is_in_doubt))
        return self.setbacks[-1]

    async def claim(
        self, tool: Tool, use: ToolUse, resumable: bool = False, timeout: timedelta | None = None
    ) -> tuple[Claim, BoundCall | None]:
        """With a `timeout`, the caller runs the tool in its own way, and keeps its idempotency key itself."""
        await self.block_abandoned(tool.name, but=use.step)
        # The steps inside the tool keep their names after a retry, so what it had sent or called is not repeated.
        claim = partial(self._claim, tool, resumable=resumable, timeout=timeout, step=None if timeout else use.step)
        while True:
            try:
                return await claim(use, recall=True)
            except SetAside:
                use = use.model_copy(update={"step": next_name(use.step)})
            except ProposedBefore as before:
                proposed = partial(as_proposed, tool, use, before.arguments, self.settings)
                return await claim(await without_stalling(proposed, self.caller.agent), recall=False)

    async def _claim(
        self, tool: Tool, use: ToolUse, *, resumable: bool, timeout: timedelta | None, step: str | None, recall: bool
    ) -> tuple[Claim, BoundCall | None]:
        bound = None
        try:
            bound = await without_stalling(partial(tool.bind, use.arguments, self.settings), self.caller.agent)
            content = Content.of(bound.arguments, "the arguments")
        except PinfoldError:
            raise
        except Exception as fault:  # A validator of the user's may raise anything.
            content = Content.of(error_text(fault).removeprefix(f"{BadArguments.__name__}: "), "the fault")

        signed: dict[str, ToolCall] = {}

        def sign_and_claim(actor: Actor, facts: Content | None) -> Claim:
            request = actor.sign(
                ToolCall,
                use.step,
                run=use.caller.run,
                tool=tool.name,
                parameters_digest=sha256(tool.parameters.encode()),
                arguments_digest=content.digest,
                malformed=bound is None,
                resumable=resumable,
                safety=safety_of(tool, self.catalog),
                timeout=timeout,
                capability=use.capability,
                automatic=use.automatic,
                needs_approval=use.needs_approval or None,
                cannot_wait=self.cannot_wait,
                within=self.outermost,
            )
            # The very same request on each try, so the gate can tell that this attempt has not started the tool.
            same = actor.informed(signed.setdefault(request.key_id, request), facts)
            return self.core.gate.call(same, content, facts, recall=recall, step=step, last=self.cargo)

        claim = await self._patiently(
            lambda actor, facts: actor.with_current_key(partial(sign_and_claim, actor, facts))
        )
        self._collect(claim.verdict)
        return claim, bound

    async def record(self, call: str, end: ToolEnd, *, repeatable: bool, step: str | None = None) -> bool:
        """Returns whether the outcome is unknown. A lost result blocks the tool too, but its caller is told of it."""
        blocks = end.doubt is not None and not repeatable
        result = Content.of(end.for_operator() if blocks else end.outcome.value, "the result")
        status = "outcome_unknown" if blocks else end.outcome.status
        fields = {"run": self.caller.run, "call": call, "status": status, "result_digest": result.digest}
        fields["ended_by"] = next((each.request_id for each in self.setbacks or () if each.led_to(end.error)), None)
        step = step or fingerprint(call, fresh_id())
        after_effect = math.inf if self.caller.run else _AFTER_EFFECT_SECONDS
        await self._ask(
            lambda actor, _: actor.submit(ToolResult, step, result, last=self.cargo, doubt=end.doubt, **fields),
            after_effect,
        )
        return blocks and end.doubt == "outcome_unknown"

    async def submit(
        self,
        kind: type[Request],
        content: Content | None,
        *,
        after_effect: bool = False,
        step: str | None = None,
        **fields: Any,
    ) -> Verdict:
        """Without a `step`, the request is new each time that this is called."""
        step, seconds = step or fresh_id(), _AFTER_EFFECT_SECONDS if after_effect else 0
        return await self._ask(
            lambda actor, facts: actor.submit(kind, step, content, facts, run=self.caller.run, **fields), seconds
        )

    @contextmanager
    def noting_abandonment(self, use: ToolUse) -> Iterator[None]:
        """Around a call. `asyncio.wait_for` only stops listening, and the tool goes on."""
        try:
            yield
        except asyncio.CancelledError:
            self.abandoned[use.caller.agent, use.step] = use.tool
            raise

    async def block_abandoned(self, tool: str | None = None, but: str | None = None) -> None:
        """Has the gate count the abandoned calls of this tool, or of any, as unknown outcomes."""
        for (agent, step), name in list(self.abandoned.items()):
            if tool in (None, name) and step != but:
                await patiently(
                    partial(self.core.gate.block_abandoned, agent, step), self.patience, self.core.lane(agent)
                )
                self.abandoned.pop((agent, step), None)

    def _journal_for(self, tool: Tool) -> Journal | None:
        if self.caller.run and self.catalog and self.catalog.is_idempotent(tool):
            return Journal(self.core, self.caller.run)
        return None

    async def _attempt(
        self,
        tool: Tool,
        use: ToolUse,
        claim: Claim,
        invoke: Callable[[], Awaitable[Any]],
        keep: Callable[[], Awaitable[Cargo | None]] | None,
    ) -> ToolEnd | None:
        """None where the gate is to say what follows: another attempt, or an unknown outcome."""
        call, before = cast(str, claim.verdict.id), None if keep else self.snapshot()
        with self.entered(), reporting_overdue(self.core, call, cast(timedelta, claim.timeout)):
            end = await run_to_end(tool.name, invoke, self.settings)
        if claim.may_repeat and isinstance(end.error, OutcomeUnknown):
            return None
        try:
            # Ahead of the outcome, so that whoever is given that one finds these too.
            if not keep and self.caller.run and (changes := self.changes_since(before)):
                await Journal(self.core, self.caller.run).keep(fingerprint("changes", call), Entry(changes=changes))
        except Invalid as error:
            if end.outcome.status == "returned":
                end = ToolEnd.of_error(ResultLost.of(tool.name, error))
        if end.doubt == "result_lost" and claim.on_retry == "refuse":
            words = f"{end.outcome.value} It is blocked until the operator runs `pinfold resolve {call[:12]}`."
            end = replace(end, outcome=Outcome(status="failed", value=words))
        repeatable = claim.on_retry != "refuse"
        try:
            is_unknown = await replace(self, cargo=await keep() if keep else None).record(
                call, end, repeatable=repeatable
            )
        except Dropped:
            # Another worker has the run, and must not get this outcome without the changes. To it the call was cut off.
            if not repeatable:
                await patiently(partial(self.core.gate.block_abandoned, use.caller.agent, use.step))
                await self.record(call, end, repeatable=False)
            raise
        except Unavailable as error:
            raise ToolFailed(f"{tool.name} ran, so do not call it again, but {error.message}") from error
        return None if is_unknown else end

    async def _adopt_from(self, call: str) -> None:
        if self.caller.run and self.caller.context is not None and not self.keep:
            entry = await Journal(self.core, self.caller.run).find(fingerprint("changes", call))
            self.adopt((entry and entry.changes) or ())

    async def _call(self, tool: Tool, use: ToolUse, body: Callable[[], Awaitable[Any]] | None) -> Outcome:
        with self.noting_abandonment(use):
            return await self.run_tool(tool, use, body)

    async def _send(self, draft: Draft, step: str) -> Verdict:
        def send(actor: Actor, facts: Content | None) -> Verdict:
            more = {"cannot_wait": self.cannot_wait, "within": self.outermost, "last": self.cargo}
            return actor.send(draft, step, self.caller.run, facts, **more)

        try:
            verdict = await self._ask(send, may_leave=True)
        except HostUnavailable:
            # A tool waits for as long as it may. Its model would try again with another envelope, and so send two.
            if (seconds := self.replies_until - time.monotonic()) < self.patience or math.isinf(seconds):
                raise
            verdict = await self._ask(send, seconds, may_leave=True)
        if verdict.denial and self.setbacks is not None and self.caller.run:
            # So that a retry can have the send judged anew, if the tool passes the refusal on.
            read = partial(latest_request, signer=agent_signer(self.caller.agent), step=step)
            request_id = await patiently(partial(self.core.database.read, read), self.patience)
            refusal = Outcome.of_error(error := verdict.denial.error())
            self.setbacks.append(InnerOutcome(**vars(refusal), request_id=request_id, is_in_doubt=False))
            raise self.setbacks[-1].raised_as(error)
        return verdict

    async def _attest(self, payload: Any, tag: str, step: str) -> Verdict:
        content = Content.of(payload, "the content")
        fields: dict[str, Any] = {"run": self.caller.run, "tag": tag, "payload_digest": content.digest}
        return await self._ask(lambda actor, _: actor.submit(Attestation, step, content, **fields))

    async def _trip(self, guardrail: str, stage: str, step: str) -> None:
        fields: dict[str, Any] = {"run": self.caller.run, "guardrail": guardrail, "stage": stage}
        await self._ask(lambda actor, _: actor.submit(GuardrailTrip, step, **fields))

    async def _ask(self, request: _Asking[Verdict], seconds: float = 0, may_leave: bool = False) -> Verdict:
        verdict = await self._patiently(request, seconds, may_leave)
        self._collect(verdict)
        return verdict

    async def _patiently(self, request: _Asking[T], seconds: float = 0, may_leave: bool = False) -> T:
        def submit(facts: Content | None) -> T:
            if self.cargo:
                self.cargo.begin_try()
            return request(self.core.actor(self.caller.agent), facts)

        lane = self.core.lane(self.caller.agent, may_leave)
        answer = await with_facts(submit, self.catalog, self.settings, lane, max(seconds, self.patience))
        if self.cargo:
            self.cargo.delivered()
        return answer

    def _collect(self, verdict: Verdict) -> None:
        self.receipts.update((receipt.id, receipt) for receipt in verdict.receipts)
