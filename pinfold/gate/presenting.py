"""The gate's fourth step: find the capability that a request presents, and hold the action against its chain."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

from pinfold.gate import allowances
from pinfold.gate.budgeting import Bill
from pinfold.gate.ledger import Ledger
from pinfold.gate.procedure import Procedure
from pinfold.model.calls import ToolRequest
from pinfold.model.capability import GATED_ACTIONS, ActionDescriptor
from pinfold.model.documents import Presenting
from pinfold.model.envelope import Envelope
from pinfold.model.errors import Invalid
from pinfold.model.identity import Standing
from pinfold.model.receipt import ReceiptKind
from pinfold.model.runs import RunStatus
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules import capabilities
from pinfold.rules.capabilities import Link
from pinfold.rules.constitution import Question
from pinfold.store import cases, tables
from pinfold.store.records import CapabilityRow, UseRow
from pinfold.store.transaction import Transaction

P = TypeVar("P", bound=Presenting)


def find_capability(tx: Transaction, holder: str, reference: str, outside: bool | None = None) -> CapabilityRow | None:
    """By id, or by name among the holder's own."""
    return capability_by_id(tx, holder, reference, outside) or tables.latest_capability_named.first(
        tx, subject=holder, name=reference
    )


def capability_by_id(tx: Transaction, asker: str, id: str, outside: bool | None) -> CapabilityRow | None:
    """Whoever holds it. To an agent from outside, though, another's is as if it did not exist."""
    row = tables.capabilities.find(tx, id=id)
    return None if row and outside and row.subject != asker else row


def unknown_capability(holder: str, reference: str) -> Denial:
    return deny(DenyReason.CAPABILITY_UNKNOWN, f"{holder} holds no capability {reference}. Ask the operator for it.")


def lineage(tx: Transaction, row: CapabilityRow) -> list[CapabilityRow]:
    rows = [row]
    while parent := rows[-1].document.parent:
        rows.append(tables.capabilities.get(tx, id=parent))
    return rows


def load_chain(ledger: Ledger, leaf: CapabilityRow, presenter: str, end_user: str | None) -> list[Link]:
    """The chain as it stands once every holder is locked, so that no revocation or quarantine can slip past.

    The presenter is locked already, and its own standing is the third step's concern. The other holders must be in
    good standing for `end_user` too.
    """
    if leaf.subject != presenter:
        return [Link(leaf.id, leaf.document)]  # It will be refused, and must not make its holders wait.
    tx, rows = ledger.tx, lineage(ledger.tx, leaf)
    if others := tx.lock(row.subject for row in rows if row.subject != presenter):
        rows = lineage(tx, leaf)
    chain = []
    for row in rows:
        rate = row.document.caveats.rate
        uses = tables.count_uses.one(tx, capability_id=row.id, since=ledger.now - rate.per) if rate else 0
        holder = Standing.ACTIVE if row.subject == presenter else cases.standing(tx, others[row.subject], end_user)
        left = allowances.left_of(tx, row.id, row.document.caveats)
        unnamed = holder is not Standing.ACTIVE and bool(tables.agents.get(tx, name=presenter).outside)
        chain.append(Link(row.id, row.document, bool(row.ended), holder, uses, left, unnamed))
    return chain


class Presents(Procedure[P]):
    """A send or a tool call."""

    chain: Sequence[Link] = ()
    """The capability that passed, if one was presented."""
    bill: Bill | None = None

    @property
    def capability_id(self) -> str | None:
        return self.chain[0].id if self.chain else None

    def load(self) -> None:
        super().load()
        if self.run and self.run.status is RunStatus.COMPLETED:
            # A reset asks the model again, which may word the same payment differently.
            raise Invalid(f"the run {self.run.id} has completed, and can do nothing new", "Start another.")
        if not (self.ledger.constitution and self.ledger.constitution.engine.budgets):
            return
        # So early because it takes locks, which must be held before the clock is read.
        if isinstance(self.request, Envelope):
            self.bill = Bill(self, "sends")
        elif isinstance(self.request, ToolRequest):
            self.bill = Bill(self, "calls", self.request.tool, self.submission.value)

    @abstractmethod
    def action(self) -> ActionDescriptor | None:
        """What a capability must cover. None if the next step is to refuse the request anyway."""

    def action_under(self, chain: Sequence[Link], action: ActionDescriptor) -> ActionDescriptor:
        """The action as this chain is to see it."""
        return action

    def check_capability(self) -> Denial | None:
        action = self.action()
        if action is None:
            return None
        if denial := self._choose(action):
            return denial
        if self.chain:
            self.causes.append(self._issued_in)
            self.record(ReceiptKind.CAPABILITY_PASS, {"action": action.action, "capability": self.capability_id})
        return None

    def rehearse(self) -> Sequence[Question]:
        if action := self.action():
            self._choose(action)
        return self.questions()

    def charge(self, hosted: str | None = None) -> None:
        """Charges the budgets and every link of the chain. `hosted` names a tool that a model's provider has run."""
        bill = Bill(self, "calls", hosted) if hosted else self.bill
        if charged := bill and bill.pay():
            self.judged["charged"] = charged
        if counted := allowances.charge(self.tx, self.chain, None if hosted else self.submission.value):
            self.judged["charged_capabilities"] = counted
        for link in self.chain:
            if rate := link.capability.caveats.rate:
                self.tx.execute(tables.forget_uses, {"capability_id": link.id, "since": self.ledger.now - rate.per})
                tables.uses.insert(self.tx, UseRow(link.id, self.ledger.now))

    def _choose(self, action: ActionDescriptor) -> Denial | None:
        name, reference = self.agent.name, self.request.capability
        if reference:
            named = find_capability(self.tx, name, reference, self.agent.outside)
            if named is None:
                return unknown_capability(name, reference)
            covered = set(named.document.scope.actions).intersection(GATED_ACTIONS)
            # `capability_required` on a tool may name the capability for the tool's sends, or the other way round.
            if not self.request.automatic or action.action in covered or not covered:
                return self._try(named, action)

        denials = []
        for row in self._candidates(action) if self.request.automatic else ():
            if not (denial := self._try(row, action)):
                return None
            denials.append(denial)
        if not self.agent.require_capability and not capabilities.is_mandatory(self.agent.mandates, action):
            return None
        what = f"to call {action.tool}" if action.tool else "to send"
        missing = deny(DenyReason.CAPABILITY_REQUIRED, f"{name} needs a capability {what}, and presented none.")
        return capabilities.most_telling(denials or [missing])

    def _candidates(self, action: ActionDescriptor) -> list[CapabilityRow]:
        held = tables.live_capabilities.all(self.tx, subject=self.agent.name)
        return [row for row in held if action.action in row.document.scope.actions]

    def _try(self, row: CapabilityRow, action: ActionDescriptor) -> Denial | None:
        chain = load_chain(self.ledger, row, self.agent.name, self.end_user)
        version = self.ledger.swarm.constitution_version
        action = self.action_under(chain, action)
        if denial := capabilities.check_use(chain, self.agent.name, action, self.ledger.now, version):
            return denial
        self.chain, self._issued_in = chain, row.receipt_id
        return None
