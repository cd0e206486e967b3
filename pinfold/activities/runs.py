"""The activities of a run. Each takes one object, so that fields can be added without breaking a history."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from temporalio import activity

from pinfold.activities.failures import failing_clearly
from pinfold.activities.heartbeat import heartbeating
from pinfold.app.acting import Caller, ToolUse
from pinfold.app.catalog import Catalog
from pinfold.model.base import Frozen
from pinfold.model.calls import Doubt, Outcome
from pinfold.model.changes import Changes
from pinfold.model.content import Content
from pinfold.model.documents import Request
from pinfold.model.envelope import Draft, Message, Purpose
from pinfold.model.errors import ApprovalPending
from pinfold.model.events import Happening
from pinfold.model.prompting import request_content
from pinfold.model.receipt import Stub
from pinfold.model.runs import GuardrailTrip, InputRequest
from pinfold.model.settings import Settings
from pinfold.model.tags import Attestation
from pinfold.model.verdict import Verdict
from pinfold.store import approvals, streams, tables
from pinfold.store.relay import forwards
from pinfold.store.transaction import Transaction
from pinfold.swarm.attempts import ToolEnd
from pinfold.swarm.core import Core
from pinfold.swarm.direct import Direct
from pinfold.swarm.inquiry import with_facts
from pinfold.swarm.replies import Awaited, look_for_reply, reply_of_run


class Step(Frozen):
    caller: Caller
    step: str


class Send(Step):
    draft: Draft


class Question(Frozen):
    agent: str
    envelope: str
    step: str


class AskPerson(Step):
    question: Any
    answer_schema: dict[str, Any] | None = None


class Prompt(Frozen):
    id: str
    step: str


class Answered(Frozen):
    answer: Any


class Called(Frozen):
    call: str | None = None
    outcome: Outcome | None = None
    """Absent while a call that the workflow runs by itself is still open."""
    receipts: tuple[Stub, ...] = ()
    changes: Changes = ()
    pending: Verdict | None = None
    """Nothing has run. The call is to be made again once that approval is answered."""
    step: str | None = None
    """As in `Claim`."""


class CloseCall(Step):
    call: str
    outcome: Outcome
    doubt: Doubt | None = None
    use: ToolUse | None = None
    """With a `doubt`: the call as it was opened."""


class Attest(Step):
    payload: Any
    tag: str


class Tell(Step):
    happening: Happening


class Trip(Step):
    guardrail: str
    stage: str


class RunActivities:
    """Also the `Host` that adapters' own activities use."""

    def __init__(self, core: Core, catalog: Catalog) -> None:
        self._core = core
        self._catalog = catalog

    @property
    def settings(self) -> Settings:
        return self._core.settings

    def all(self) -> list[Callable[..., Any]]:
        return [
            self.send,
            self.hand_off,
            self.read_reply,
            self.ask_person,
            self.read_answer,
            self.call,
            self.open_call,
            self.close_call,
            self.is_awaited,
            self.attest,
            self.trip,
            self.tell,
        ]

    async def acting(self, caller: Caller, step: str) -> Direct:
        return replace(await self.waited_for(caller, step), cannot_wait=True)

    async def waited_for(self, caller: Caller, step: str) -> Direct:
        """For a request that the workflow makes again once it is approved."""
        if heading := caller.message:

            def whole(tx: Transaction) -> Message:
                return tables.message(tx, tables.deliveries.get(tx, envelope_id=heading.id, agent=heading.recipient))

            caller = caller.model_copy(update={"message": await self._core.database.aread(whole)})
        return Direct.of(self._core, caller, step, self._catalog)

    async def advice(self, agent: str, run: str | None = None) -> list[str]:
        return await Direct.of(self._core, Caller(agent=agent, run=run), "").advice()

    @activity.defn(name="send")
    @failing_clearly
    async def send(self, send: Send) -> Verdict:
        if send.draft.purpose is Purpose.ANSWER:
            replied = partial(reply_of_run, question=send.draft.in_reply_to, run=send.caller.run)
            if reply := await self._core.database.aread(replied):  # By itself, from its body or from a tool.
                return Verdict(outcome="allow", id=reply)
        return await with_facts(
            lambda facts: self._core.actor(send.caller.agent).send(send.draft, send.step, send.caller.run, facts),
            self._catalog,
            self.settings,
            self._core.lane(send.caller.agent, may_leave=True),
        )

    # A name of its own, since the UI's timeline labels a local activity by its name alone.
    @activity.defn(name="hand_off")
    async def hand_off(self, send: Send) -> Verdict:
        return await self.send(send)

    @activity.defn(name="read_reply")
    @failing_clearly
    async def read_reply(self, question: Question) -> Awaited:
        return await self._core.database.aread(lambda tx: look_for_reply(tx, question.agent, question.envelope))

    @activity.defn(name="ask_person")
    @failing_clearly
    async def ask_person(self, ask: AskPerson) -> Verdict:
        question, fields = request_content(ask.question, ask.answer_schema)
        return await self._submit(ask.caller.agent, InputRequest, ask.step, question, {"run": ask.caller.run, **fields})

    @activity.defn(name="read_answer")
    @failing_clearly
    async def read_answer(self, prompt: Prompt) -> Answered | None:
        def read(tx: Transaction) -> Answered | None:
            digest = tables.prompts.get(tx, id=prompt.id).answer_digest
            return Answered(answer=tables.get_content(tx, digest).value) if digest else None

        return await self._core.database.aread(read)

    @activity.defn(name="call_tool")
    @failing_clearly
    async def call(self, use: ToolUse) -> Called:
        direct = await self.waited_for(use.caller, use.step)
        before = direct.snapshot()
        with heartbeating():
            try:
                outcome = await direct.run_tool(self._catalog.tool(use.tool), use)
            except ApprovalPending as waits:
                pending = Verdict(outcome="pending", id=waits.approval, expires_in=waits.expires_in)
                return Called(pending=pending, receipts=tuple(direct.receipts.values()))
        return Called(outcome=outcome, receipts=tuple(direct.receipts.values()), changes=direct.changes_since(before))

    @activity.defn(name="open_call")
    @failing_clearly
    async def open_call(self, use: ToolUse) -> Called:
        direct = await self.waited_for(use.caller, use.step)
        claim, _ = await direct.claim(self._catalog.tool(use.tool), use, resumable=True)
        if claim.verdict.outcome == "pending":
            return Called(pending=claim.verdict)
        return Called(call=claim.verdict.id, outcome=claim.outcome, receipts=claim.verdict.receipts, step=claim.step)

    @activity.defn(name="close_call")
    @failing_clearly
    async def close_call(self, close: CloseCall) -> Called:
        """Gives an outcome only if that is unknown, and so not the one that the workflow has."""
        direct, refusal = await self.acting(close.caller, close.step), None
        repeatable = close.use is None or self._catalog.is_idempotent(self._catalog.tool(close.use.tool))
        end = ToolEnd(close.outcome, close.doubt)
        if await direct.record(close.call, end, repeatable=repeatable, step=close.step) and close.use:
            refusal = (await self.open_call(close.use)).outcome
        return Called(call=close.call, outcome=refusal, receipts=tuple(direct.receipts.values()))

    @activity.defn(name="look_at_approval")
    @failing_clearly
    async def is_awaited(self, approval: Prompt) -> bool:
        def here_or_at_host(tx: Transaction) -> bool:
            return approvals.is_awaited(tx, approval.id) or bool(forwards.find(tx, approval=approval.id))

        return await self._core.database.aread(here_or_at_host)

    @activity.defn(name="attest")
    @failing_clearly
    async def attest(self, attest: Attest) -> Verdict:
        content = Content.of(attest.payload, "the content")
        fields = {"run": attest.caller.run, "tag": attest.tag, "payload_digest": content.digest}
        return await self._submit(attest.caller.agent, Attestation, attest.step, content, fields)

    @activity.defn(name="trip_guardrail")
    @failing_clearly
    async def trip(self, trip: Trip) -> Verdict:
        fields = {"run": trip.caller.run, "guardrail": trip.guardrail, "stage": trip.stage}
        return await self._submit(trip.caller.agent, GuardrailTrip, trip.step, None, fields)

    @activity.defn(name="tell")
    @failing_clearly
    async def tell(self, tell: Tell) -> None:
        run, news = cast(str, tell.caller.run), [streams.Told(tell.happening)]
        await self._core.database.awrite(lambda tx: streams.append(tx, run, news))

    async def _submit(
        self, agent: str, kind: type[Request], step: str, content: Content | None, fields: dict[str, Any]
    ) -> Verdict:
        return await self._core.lanes.run(agent, lambda: self._core.actor(agent).submit(kind, step, content, **fields))
