"""Sends and handoffs."""

from collections.abc import Sequence
from typing import Any

from pinfold.gate import budgeting, outsiders, provenance
from pinfold.gate.attesting import Signatures
from pinfold.gate.informing import informed
from pinfold.gate.presenting import Presents
from pinfold.gate.procedure import agent_facts
from pinfold.gate.tagging import EnvelopeTags
from pinfold.model.capability import SEND, ActionDescriptor
from pinfold.model.envelope import Envelope, Message, Purpose
from pinfold.model.errors import Invalid
from pinfold.model.identity import Standing
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules.capabilities import Link
from pinfold.rules.constitution import Question, send_question
from pinfold.store import cases, gateway, tables
from pinfold.store.records import AgentRow, DeliveryRow, RunAgentRow, WakeupRow


class Send(Presents[Envelope]):
    content_field = ("payload_digest", "the payload")

    def load(self) -> None:
        signatures = Signatures(self)  # First, since agents are locked before anything else.
        super().load()
        envelope = self.request
        if envelope.purpose is Purpose.HANDOFF and not (self.run and envelope.recipient.kind == "agent"):
            raise Invalid("a handoff goes to one agent, and only within a run")
        if envelope.purpose is Purpose.HANDOFF and envelope.in_reply_to:
            # Its labels go to the run that it is made in, and would miss the run that asked.
            raise Invalid("a handoff is no reply")
        self.parent = None
        if envelope.in_reply_to:
            self.parent = tables.deliveries.find(self.tx, envelope_id=envelope.in_reply_to, agent=self.agent.name)
            if self.parent is None:
                raise Invalid(f"{self.agent.name} received no envelope {envelope.in_reply_to} to reply to")
            self.causes.append(self.parent.receipt_id)
        if envelope.purpose is Purpose.ANSWER and not self._is_answer():
            raise Invalid("only the run that a question started can send its answer, and only to whoever asked")
        self.depth = 1 + max(
            self.run.depth if self.run else 0, self.parent.depth if self.parent else 0, envelope.depth or 0
        )
        self.recipients = self._judged_for = self._recipients()
        self._stand_ins = [outsiders.stand_in(str(envelope.recipient))] if self._is_to_stranger() else []
        if self._stand_ins:
            self._judged_for = self._stand_ins
        self.tags = EnvelopeTags(self, signatures)

    def summary(self) -> dict[str, Any]:
        envelope = self.request
        asked = {"action": SEND, "to": str(envelope.recipient), "purpose": envelope.purpose.value}
        unchosen = {"unchosen": True} if envelope.unchosen and envelope.purpose is Purpose.HANDOFF else {}
        return asked | unchosen | self.tags.evidence()

    def action(self) -> ActionDescriptor:
        to, payload = self.request.recipient, self.submission.value
        names = [to.name] if to.kind == "agent" else [agent.name for agent in self.recipients or self._stand_ins]
        values = payload if isinstance(payload, dict) else {}
        return ActionDescriptor(action=SEND, tags=self.tags.held, recipients=names, values=values)

    def action_under(self, chain: Sequence[Link], action: ActionDescriptor) -> ActionDescriptor:
        return self.tags.under(chain, action)

    def check_capability(self) -> Denial | None:
        denial = super().check_capability()
        # A false tag is the same offence whether or not a caveat missed it first.
        if denial and (false_tag := self.tags.check_claims()):
            self.judged["capability_refused"] = denial.deny_reason.value
            return false_tag
        return denial and self.tags.explained(denial)

    def check_constitution(self) -> Denial | None:
        if not self._stand_ins:
            return self._judge()
        # A refusal must be the same whether or not a guessed recipient exists, so it is the stand-in's.
        before, everyone = dict(self.judged), [*self.recipients, *self._stand_ins]
        self._judged_for = everyone
        self.questions()  # Asks for all facts at once, since each round of answers replaces the last.
        self._judged_for = self.recipients
        if self._judge() is None:
            return None
        self.judged, self._judged_for = dict(before), self._stand_ins
        if denial := self._judge():
            return denial
        # For the operator, who can read the questions that are kept.
        self._judged_for = everyone
        self.ask_constitution()
        self.judged = before | {name: self.judged[name] for name in ("constitution_version", "input_digest")}
        message = f"No agent can receive this as {self.request.recipient}: there is none, or the rules do not allow it."
        return deny(DenyReason.NO_RECIPIENT, message)

    def keep_questions(self, questions: Sequence[Question]) -> None:
        super().keep_questions(questions)
        if self.agent.outside:
            del self.judged["labels"]  # Those of the mail that it answers say what its sender had read.

    def _judge(self) -> Denial | None:
        envelope, limit = self.request, self.ledger.settings.max_envelope_depth
        if denial := self.tags.check_claims():
            return denial
        if not self._judged_for:
            return deny(DenyReason.NO_RECIPIENT, self._why_no_recipient())
        if envelope.expires_at and envelope.expires_at <= self.ledger.now:
            return deny(DenyReason.ENVELOPE_EXPIRED, "The envelope expired before it reached the gate.")
        if self.depth > limit:
            return deny(
                DenyReason.ENVELOPE_CHAIN_TOO_DEEP,
                f"{limit} envelopes have led one to the next, the limit (PINFOLD_MAX_ENVELOPE_DEPTH). Stop replying.",
            )
        denial = self.tags.check_decidable() or self.ask_constitution()
        return denial and self.tags.explained(denial)

    def questions(self) -> Sequence[Question]:
        envelope = self.request
        situation = self.situation(self.tags.held, self.capability_id)
        questions = [
            send_question(situation, agent_facts(agent), envelope.performative.value, envelope.payload_schema_id)
            for agent in self._judged_for
        ]
        return informed(self, budgeting.with_budgets(self, self.tags.each_way(questions)), (), {})

    def take_effect(self) -> str:
        self.charge()
        if self.agent.outside:
            self.judged.pop("approved_by", None)  # The receipt's causes still lead the operator to them.
        self.record(ReceiptKind.CONSTITUTION_PASS, self.judged)
        self.causes.extend(self.tags.attestations)
        sent = self.settle(ReceiptKind.ENVELOPE_SEND, {**self.summary(), "envelope": self.submission.id})
        for recipient in self.recipients:
            self._deliver(recipient, sent)
        if self.run:
            self._tell_run()
        return self.submission.id

    def _tell_run(self) -> None:
        purpose, about = self.request.purpose, {"to": str(self.request.recipient), "envelope": self.submission.id}
        self.tell("handoff" if purpose is Purpose.HANDOFF else "send", data=about)
        if purpose is Purpose.QUESTION:
            self.tell("wait", data={"for": "reply", **about})

    def _is_answer(self) -> bool:
        """A refused answer is no offence, so nothing else may pass for one."""
        asked, to = self.parent, self.request.recipient
        if not (asked and self.run and asked.run == self.run.id):
            return False
        return asked.heading.purpose is Purpose.QUESTION and to.kind == "agent" and to.name == asked.heading.sender

    def _is_to_stranger(self) -> bool:
        """Whether an outsider may only be guessing that the recipient exists."""
        to, parent = self.request.recipient, self.parent
        if not self.agent.outside:
            return False
        wrote_to_it = parent and parent.heading.sender == to.name
        return to.kind != "agent" or not (wrote_to_it or outsiders.is_introduced(self.tx, self.agent.name, to.name))

    def _why_no_recipient(self) -> str:
        to = self.request.recipient
        if self.request.purpose is Purpose.HANDOFF and (agent := tables.agents.find(self.tx, name=to.name)):
            why = "is an outside party" if agent.outside else "is stopped"
            return f"{to} {why}, and cannot take over this run. Carry on without it."
        return f"No agent can receive this as {to}. Check the name."

    def _recipients(self) -> list[AgentRow]:
        to = self.request.recipient
        if to.kind == "agent":
            found = tables.agents.all(self.tx, name=to.name)
        else:
            found = tables.agents_with_role.all(self.tx, role=to.name) if to.name else tables.agents.all(self.tx)
            found = [agent for agent in found if agent.name != self.agent.name]
        if self.request.purpose is Purpose.HANDOFF:
            found = [agent for agent in found if not agent.outside]
        # A quarantined agent still receives mail, but cannot take over a run.
        able = {Standing.ACTIVE} if self.request.purpose is Purpose.HANDOFF else {Standing.ACTIVE, Standing.QUARANTINED}
        return [agent for agent in found if cases.standing(self.tx, agent, self.end_user) in able]

    def _deliver(self, recipient: AgentRow, sent: str) -> None:
        envelope, envelope_id, parent = self.request, self.submission.id, self.parent
        evidence = {"envelope": envelope_id, "from": self.agent.name}
        receipt_id = self.ledger.record(
            ReceiptKind.ENVELOPE_DELIVER, recipient.name, evidence, causes=[sent], run=envelope.run
        )
        awaited = bool(
            parent and parent.heading.purpose is Purpose.QUESTION and parent.heading.sender == recipient.name
        )
        starts_run = recipient.listens and not awaited and envelope.purpose is not Purpose.HANDOFF
        heading = Message(
            id=envelope_id,
            sender=self.agent.name,
            recipient=recipient.name,
            time=self.ledger.now,
            performative=envelope.performative,
            payload=None,
            payload_schema_id=envelope.payload_schema_id,
            tags=self.tags.held,
            labels=self.labels,
            in_reply_to=envelope.in_reply_to,
            purpose=envelope.purpose,
            depth=self.depth if recipient.outside else None,
        )
        delivery = DeliveryRow(
            envelope_id,
            recipient.name,
            heading,
            envelope.payload_digest,
            receipt_id,
            depth=self.depth,
            expires_at=envelope.expires_at,
            sender_run=envelope.run,
            end_user=self.end_user,
            answers=envelope.in_reply_to if awaited else None,
            waiting_for_app=recipient.app if starts_run else None,
        )
        tables.deliveries.insert(self.tx, delivery)
        if recipient.outside:
            gateway.note_unread(self.tx, delivery)
        provenance.note_delivery(self, delivery, parent)
        if self.run and envelope.purpose is Purpose.HANDOFF:
            tables.run_agents.insert(self.tx, RunAgentRow(self.run.id, recipient.name))
        elif awaited and parent and parent.sender_run:
            self.ledger.wake(WakeupRow("reply", parent.sender_run))
        elif starts_run:
            self.ledger.wake(WakeupRow("delivery", envelope_id, recipient.name))
