"""Hosted tools, which a model's provider runs. Each is judged before it is offered, and its uses are recorded after."""

from collections.abc import Sequence

from pinfold.gate import provenance
from pinfold.gate.calling import AboutTool
from pinfold.gate.presenting import Presents, load_chain
from pinfold.model.caching import cached_property
from pinfold.model.calls import HostedUse, ToolOffer
from pinfold.model.errors import Invalid
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import Denial
from pinfold.rules.constitution import Question
from pinfold.store import tables


class OfferTool(AboutTool[ToolOffer]):
    """The model has not asked for the tool, so a refusal is no offence and no relapse, and nothing is charged yet."""

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """As if every tool on offer had been used: the provider goes from one to the next without asking the gate."""
        givers, on_offer = provenance.givers(self.ledger), (self.request.tool, *self.request.beside)
        return provenance.within_limit(
            self.ledger, set(provenance.labels_of(self)).union(*map(givers.of_tool, on_offer))
        )

    def check_constitution(self) -> Denial | None:
        return self.check_signature() or self.ask_constitution()

    def rehearse(self) -> Sequence[Question]:
        return ()

    def take_effect(self) -> str:
        given = sorted(provenance.givers(self.ledger).of_tool(self.request.tool))
        evidence = {"tool": self.request.tool, "capability": self.capability_id, "would_add_labels": given or None}
        self.settle(ReceiptKind.TOOL_OFFER, {**evidence, **self.judged})
        return self.request.request_id

    def refuse(self, denial: Denial) -> None:
        evidence = {"deny_reason": denial.deny_reason.value, "rule_ids": list(denial.rule_ids) or None}
        self.settle(ReceiptKind.TOOL_WITHHOLD, {"tool": self.request.tool, **evidence, **self.judged})


class RecordHostedUse(Presents[HostedUse]):
    """It has happened already, so nothing is judged. It counts against the capability that the offer presented."""

    needs_standing = False
    content_field = ("result_digest", "the tool's use")

    def action(self) -> None:
        return None

    def take_effect(self) -> str:
        answer = tables.answers.find(self.tx, signer=self.request.signer, request_id=self.request.offer)
        receipts = answer.verdict.receipts if answer else ()
        offer = next((receipt for receipt in receipts if receipt.kind is ReceiptKind.TOOL_OFFER), None)
        if offer is None:
            raise Invalid(f"{self.agent.name} was allowed no offer {self.request.offer[:12]}")
        if capability := offer.evidence.get("capability"):
            row = tables.capabilities.get(self.tx, id=capability)
            self.chain = load_chain(self.ledger, row, self.agent.name, self.end_user)
        self.charge(hosted=offer.evidence["tool"])
        call = provenance.call_id(self)
        evidence = {"tool": offer.evidence["tool"], "call": call, "hosted": True}
        given = provenance.givers(self.ledger).of_tool(evidence["tool"])
        added = provenance.note_read(self, given.union(offer.evidence.get("would_add_labels", ())))
        self.causes = [offer.id]
        self.record(ReceiptKind.TOOL_CALL, {**evidence, "verdict": "allow", **self.judged, **added})
        self.settle(ReceiptKind.TOOL_RESULT, {**evidence, "status": self.request.status})
        return call
