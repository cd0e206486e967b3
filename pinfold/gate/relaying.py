"""Envelopes that leave for a host's swarm, or come from one."""

from typing import Any, cast

from pinfold.gate import provenance
from pinfold.gate.attesting import Signatures
from pinfold.gate.procedure import Procedure
from pinfold.gate.sending import Send
from pinfold.gate.tagging import EnvelopeTags
from pinfold.model.canonical import fingerprint
from pinfold.model.envelope import Draft, Envelope, Message, Purpose
from pinfold.model.errors import Invalid
from pinfold.model.identity import Tier
from pinfold.model.receipt import ReceiptKind
from pinfold.model.relay import AT_HOST, HOST, Arrival, Forward, as_at_host
from pinfold.model.verdict import Verdict
from pinfold.store import tables
from pinfold.store.records import AgentRow, DeliveryRow, WakeupRow
from pinfold.store.relay import DebtRow, ForwardRow, ForwardState, debts, forwards


def forward_id(signer: str, request_id: str) -> str:
    return fingerprint("forward", signer, request_id)


class LetOut(Send):
    """Judged as any send is, before anything of it leaves. Nothing is delivered here."""

    request: Forward

    def load(self) -> None:
        if self.request.purpose is Purpose.HANDOFF:
            raise Invalid("a run cannot be handed off to an agent at a host")
        super().load()

    def repeat(self, first: Verdict) -> Verdict:
        """A host can be down, or wait for a person, for days. An agent that was stopped meanwhile tries no more."""
        if not forwards.find(self.tx, id=self._id, state=ForwardState.OPEN):
            return first
        if not (denial := self.check_standing()):
            return first
        self.settle(ReceiptKind.CAPABILITY_DENY, {**self._asked(), "deny_reason": denial.deny_reason.value})
        denial = denial.model_copy(update={"message": f"{denial.message} The host may have an earlier attempt."})
        verdict = Verdict(outcome="deny", denial=denial, receipts=tuple(self.ledger.receipts))
        forwards.update(self.tx, {"id": self._id}, state=ForwardState.REFUSED, approval=None)
        tables.answers.update(
            self.tx, {"signer": self.request.signer, "request_id": self.request.request_id}, verdict=verdict
        )
        return verdict

    def summary(self) -> dict[str, Any]:
        return super().summary() | self._asked()

    def take_effect(self) -> str:
        self.charge()
        self.record(ReceiptKind.CONSTITUTION_PASS, self.judged)
        self.causes.extend(self.tags.attestations)
        self.settle(ReceiptKind.ENVELOPE_FORWARD, self.summary())
        heading, asked = self._for_host(), self.parent and self.parent.heading.purpose is Purpose.QUESTION
        row = ForwardRow(
            id=self._id,
            agent=self.agent.name,
            heading=heading,
            payload_digest=self.request.payload_digest,
            cannot_wait=bool(self.request.cannot_wait),
            labels=self.labels,
            holder=provenance.holder_of(self),
            run=self.request.run,
            answers=heading.in_reply_to if asked and self._goes_to_sender() else None,
            made_at=self.ledger.now,
        )
        forwards.insert(self.tx, row)
        return row.id

    @property
    def _id(self) -> str:
        return forward_id(self.request.signer, self.request.request_id)

    def _asked(self) -> dict[str, Any]:
        request = self.request
        return {"action": "envelope.send", "to": str(request.recipient), "host": request.host}

    def _goes_to_sender(self) -> bool:
        to = self.request.recipient
        return bool(self.parent and to.kind == "agent" and to.name == self.parent.heading.sender)

    def _recipients(self) -> list[AgentRow]:
        """Only the host knows who they are, so one stands for all."""
        to = self.request.recipient
        role = as_at_host(to).name if to.kind == "role" else None
        name = cast(str, to.name) if to.kind == "agent" else AT_HOST
        roles = (HOST, role) if role else (HOST,)
        return [AgentRow(name, "", "", "", HOST, Tier.MINIMAL, roles, None, False, False)]

    def _for_host(self) -> Draft:
        request, parent = self.request, self.parent
        return Draft(
            recipient=as_at_host(request.recipient),
            performative=request.performative,
            payload=None,
            payload_schema_id=request.payload_schema_id,
            tags=request.tags,
            # The host knows nothing of an envelope that was sent at home, nor of the run that answers a question.
            in_reply_to=request.in_reply_to if parent and parent.heading.depth else None,
            purpose=Purpose.MESSAGE if request.purpose is Purpose.ANSWER else request.purpose,
            depth=self.depth - 1 or None,
            lifetime=request.expires_at and request.expires_at - request.time,
            capability=request.host_capability,
            automatic=request.host_automatic,
        )


class LetIn(Procedure[Arrival]):
    """The host has judged it. As with any mail, a quarantined agent still receives it."""

    needs_standing = False
    content_field = ("payload_digest", "the payload")

    def load(self) -> None:
        as_send = cast(Procedure[Envelope], self)
        # A tag that is reserved here counts only if this gate gives it.
        self.tags = EnvelopeTags(as_send, Signatures(as_send))

    def take_effect(self) -> str:
        arrival, tx, agent = self.request, self.tx, self.agent
        if tables.deliveries.find(tx, envelope_id=arrival.envelope, agent=agent.name):
            return arrival.envelope
        parent = forwards.find(tx, envelope_id=arrival.in_reply_to, agent=agent.name) if arrival.in_reply_to else None
        awaited = parent if parent and parent.heading.purpose is Purpose.QUESTION else None
        starts_run = agent.listens and arrival.sender and not awaited and arrival.purpose is not Purpose.HANDOFF
        heading = self._heading(parent)
        evidence = {"envelope": arrival.envelope, "from": heading.sender, "host": arrival.host, **self.tags.evidence()}
        delivery = DeliveryRow(
            arrival.envelope,
            agent.name,
            heading,
            arrival.payload_digest,
            self.settle(ReceiptKind.ENVELOPE_RECEIVE, evidence),
            depth=cast(int, heading.depth),
            # A round trip through the host must not shed the end user's limits.
            sender_run=parent.run if parent else None,
            end_user=self.ledger.end_user_of(parent.run) if parent and parent.run else None,
            answers=arrival.in_reply_to if awaited else None,
            waiting_for_app=agent.app if starts_run else None,
        )
        tables.deliveries.insert(tx, delivery)
        if awaited:
            provenance.gain(self.ledger, awaited.holder, heading.labels)
            if awaited.run:
                self.ledger.wake(WakeupRow("reply", awaited.run))
        elif starts_run:
            self.ledger.wake(WakeupRow("delivery", arrival.envelope, agent.name))
            if arrival.purpose is Purpose.QUESTION:
                debts.insert(tx, DebtRow(agent.name, arrival.envelope))
        return arrival.envelope

    def _heading(self, parent: ForwardRow | None) -> Message:
        arrival, sender = self.request, self._sender()
        # A reply may repeat what it was told.
        labels = provenance.givers(self.ledger).of_agent(sender, [HOST]).union(parent.labels if parent else ())
        return Message(
            id=arrival.envelope,
            sender=sender,
            recipient=self.agent.name,
            time=self.ledger.now,
            performative=arrival.performative,
            payload=None,
            payload_schema_id=arrival.payload_schema_id,
            tags=self.tags.held,
            labels=provenance.within_limit(self.ledger, labels),
            in_reply_to=arrival.in_reply_to,
            purpose=arrival.purpose,
            depth=max(arrival.depth or 1, (parent.heading.depth or 0) + 2 if parent else 1),
        )

    def _sender(self) -> str:
        """Nobody at a host can pass for an agent at home, or for the swarm itself."""
        name = self.request.sender or ""
        is_ambiguous = not name or name.endswith(AT_HOST) or tables.agents.find(self.tx, name=name)
        return name + AT_HOST if is_ambiguous else name
