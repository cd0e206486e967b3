"""Judges the log's requests again, in its order, as if another constitution had been active. It writes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from pinfold.model.approvals import DEFAULT_ROLE, ApprovalTerms, AskFirst
from pinfold.model.canonical import sha256
from pinfold.model.constitution import Files
from pinfold.model.content import Content
from pinfold.model.engine import Engine
from pinfold.model.receipt import Outcome, ReceiptKind, Stub
from pinfold.model.rehearsal import Change, Finding
from pinfold.model.verdict import DenyReason
from pinfold.rules.budgets import cost
from pinfold.rules.trials import Ruling, try_out
from pinfold.store import log, tables
from pinfold.store.database import Database
from pinfold.store.transaction import Transaction
from pinfold.swarm.recorded import Decision, Parsed, PastConstitutions, Placed, decision_at, placed
from pinfold.swarm.rehearsal.restaging import NotJudged, Restaged, has_only_stand_ins
from pinfold.swarm.rehearsal.spending import Spending

_PAGE = 250
_FOR_NOBODY = b"[]"
"""The questions of a send that had no recipient."""
_CHANGES: dict[Outcome, Change] = {"deny": "newly_denied", "allow": "newly_allowed", "pending": "newly_waiting"}
_EFFECTS = {
    "pinfold.envelope": (ReceiptKind.CONSTITUTION_PASS, ReceiptKind.ENVELOPE_SEND),
    "pinfold.forward": (ReceiptKind.CONSTITUTION_PASS, ReceiptKind.ENVELOPE_FORWARD),
    "pinfold.tool_call": (ReceiptKind.TOOL_CALL,),
}


class Rejudged(NamedTuple):
    at: Placed
    finding: Finding | None = None
    """None for a receipt that is no decision of a constitution's."""
    instead: tuple[Stub, ...] = ()
    """What would have been written in its place."""


class Rejudging:
    """It carries budgets and approvals from one request to the next, so after an error it is of no more use."""

    def __init__(self, database: Database, files: Files, start: int) -> None:
        self.position = start
        self.constitution = Parsed(files)
        self._database = database
        self._past = PastConstitutions()
        self._version = 0
        self._spending = Spending(self.constitution.engine.budgets)
        self._asked_roles: dict[str, dict[str, int] | None] = {}
        """Each open approval's quorums. None if its request would not have waited, and so not have been made again."""

    def pages(self, end: int) -> Iterator[list[Rejudged]]:
        while self.position < end:
            yield self._database.read(partial(self._page, end))

    def _page(self, end: int, tx: Transaction) -> list[Rejudged]:
        near = {entry.id: placed(entry) for entry in log.entries(tx, self.position, end, _PAGE)}
        decisions = [(at, decision_at(tx, at, near)) for at in near.values()]
        digests = (decision.evidence.get("input_digest") for _, decision in decisions if decision)
        inputs = tables.get_contents(tx, filter(None, digests))
        page = [self._rejudge(tx, each, inputs) if each else self._pass_by(tx, at) for at, each in decisions]
        self.position = page[-1].at.position + 1 if page else end
        return page

    def _pass_by(self, tx: Transaction, at: Placed) -> Rejudged:
        """Tokens and the uses of hosted tools are charged without being judged."""
        receipt, budgets = at.receipt, self.constitution.engine.budgets
        if receipt.kind is ReceiptKind.CONSTITUTION_ACTIVATE:
            self._version = receipt.evidence["version"]
        elif budgets and receipt.kind in (ReceiptKind.MODEL_USE, ReceiptKind.TOOL_CALL):
            if tokens := (receipt.request or {}).get("tokens"):
                would = cost(budgets, "tokens", None, None, Decimal(tokens))
            else:
                would = cost(budgets, "calls", receipt.evidence["tool"], None)
            did = {name: Decimal(amount) for name, amount in receipt.evidence.get("charged", {}).items()}
            self._spending.charge(receipt, self._in_force(tx, at).engine.budgets, did, would)
        return Rejudged(at)

    def _in_force(self, tx: Transaction, at: Placed) -> Parsed:
        if not self._version:
            found = log.entries(tx, 0, at.position, 1, kind=ReceiptKind.CONSTITUTION_ACTIVATE, backwards=True)
            self._version = placed(found[0]).receipt.evidence["version"]
        return self._past.get(tx, self._version)

    def _rejudge(self, tx: Transaction, decision: Decision, inputs: Mapping[str, Content]) -> Rejudged:
        evidence, was, at = decision.evidence, decision.outcome, decision.at
        approval = evidence.get("approval")
        roles = self._asked_roles.pop(approval, dict[str, int]()) if approval else None
        found = partial(Finding, receipt=at.id, position=at.position, was=was)
        if "input_digest" not in evidence:
            return Rejudged(at, None if approval else _without_cedar(decision, found))
        if (cedar_input := inputs.get(evidence["input_digest"])) and cedar_input.body == _FOR_NOBODY:
            return Rejudged(at, found(change="unchanged", now=was))
        then = self._past.get(tx, evidence["constitution_version"])
        restaged = Restaged(tx, decision, then, self.constitution)
        if approval and roles is None:
            self._charge(decision, restaged, then, is_allowed=False)
            self._asked_roles |= {approval: None} if was == "pending" else {}
            return Rejudged(at)
        try:
            ruling = self._ruling(tx, decision, restaged, cedar_input)
        except NotJudged as why:
            self._charge(decision, restaged, then, is_allowed=was == "allow")
            return Rejudged(at, found(change="not_judged", grounds=why.args))
        now = _outcome(decision, ruling, roles or {}, self.constitution.engine)
        self._charge(decision, restaged, then, is_allowed=now == "allow")
        if approval and was == "pending":
            quorums = dict(zip(evidence["roles"], evidence["quorums"], strict=True))
            self._asked_roles[approval] = quorums if now == "pending" else None
        refusal = (_refusal(decision, ruling),) if now == "deny" else ()
        if now == was:
            return Rejudged(at, found(change="unchanged", now=now), refusal)
        grounds = _grounds(evidence if now == "allow" else _refusal(decision, ruling).evidence)
        return Rejudged(
            at, found(change=_CHANGES[now], now=now, grounds=grounds), _effects(decision) if now == "allow" else refusal
        )

    def _ruling(self, tx: Transaction, decision: Decision, restaged: Restaged, cedar_input: Content | None) -> Ruling:
        trial, request = restaged.trial(cedar_input, self._spending), decision.request
        ruling = try_out(self.constitution.policy, self.constitution.engine, trial)
        if unmet := restaged.check_caveats(trial.questions[0].context["capability_id"]):
            return Ruling(unmet)
        if ruling.outcome != "deny" and (reason := decision.evidence.get("capability_refused")):
            raise NotJudged(f"it was refused before the constitution ({reason})")
        if ruling.unanswered:
            raise NotJudged(f"a rule needs the fact {min(ruling.unanswered)}, which was not looked up then")
        if ruling.outcome != "deny" and has_only_stand_ins(trial, request):
            raise NotJudged("it is an outsider's send to a name that may not exist")
        if ruling.denial and ruling.denial.deny_reason is DenyReason.EVALUATION_ERROR and "tool" in request:
            tool = tables.tools.find(tx, name=request["tool"])
            if not tool or sha256(tool.record.parameters.encode()) != request["parameters_digest"]:
                raise NotJudged(f"the tool {request['tool']} had another signature then")
        return ruling

    def _charge(self, decision: Decision, restaged: Restaged, then: Parsed, is_allowed: bool) -> None:
        budgets = self.constitution.engine.budgets
        if budgets and decision.request["type"] != "pinfold.tool_offer":
            with suppress(NotJudged):  # An amount that was erased stays in the totals that the gate kept.
                did = restaged.cost(then.engine.budgets) if "charged" in decision.evidence else {}
                would = restaged.cost(budgets) if is_allowed else {}
                self._spending.charge(decision.at.receipt, then.engine.budgets, did, would)


def _without_cedar(decision: Decision, found: partial[Finding]) -> Finding | None:
    evidence = decision.evidence
    if "explicit" in evidence or decision.request.get("type") in ("pinfold.attestation", "pinfold.run_start"):
        return None
    if decision.at.receipt.kind is ReceiptKind.CAPABILITY_DENY:
        return found(
            change="not_judged", grounds=[f"it was refused before the constitution ({evidence['deny_reason']})"]
        )
    if evidence.get("deny_reason") in (DenyReason.NO_CONSTITUTION, DenyReason.EVALUATION_ERROR):
        return found(change="not_judged", grounds=[f"Cedar was not asked ({evidence['deny_reason']})"])
    # Such as an unknown tool or recipient, which no constitution would let pass.
    return found(change="unchanged", now=decision.outcome)


def _outcome(decision: Decision, ruling: Ruling, asked: Mapping[str, int], engine: Engine) -> Outcome:
    """With what people answered, if they were asked."""
    request, asks = decision.request, ruling.denial if isinstance(ruling.denial, AskFirst) else None
    if ruling.outcome == "deny" or not (asks or request.get("needs_approval")):
        return ruling.outcome
    can_wait = request["type"] in ("pinfold.tool_call", "pinfold.envelope", "pinfold.forward")
    refused_for_that = decision.evidence.get("deny_reason") == DenyReason.APPROVAL_CANNOT_WAIT
    if not can_wait or request.get("cannot_wait") or refused_for_that:
        return "deny"
    roles = [*(asks.roles if asks else ()), *([DEFAULT_ROLE] if request.get("needs_approval") else ())]
    same_people = not asked or all(asked.get(r, 0) >= engine.approvals.get(r, ApprovalTerms()).quorum for r in roles)
    return "allow" if "approved_by" in decision.evidence and same_people else "pending"


def _refusal(decision: Decision, ruling: Ruling) -> Stub:
    reason = ruling.denial.deny_reason if ruling.denial else DenyReason.APPROVAL_CANNOT_WAIT
    evidence: dict[str, Any] = {
        name: decision.evidence[name] for name in ("purpose", "unchosen", "approval") if name in decision.evidence
    }
    if decision.outcome == "pending":
        del evidence["approval"]  # It would have been refused before it waited.
    evidence |= {"deny_reason": reason, "rule_ids": ruling.denial.rule_ids if ruling.denial else ()}
    evidence |= {"budget": ruling.budget} if ruling.budget else {}
    kind = ReceiptKind.CAPABILITY_DENY if reason is DenyReason.CAVEAT_UNMET else ReceiptKind.CONSTITUTION_DENY
    is_offer = decision.request["type"] == "pinfold.tool_offer"
    return replace(decision.at.stub, kind=ReceiptKind.TOOL_WITHHOLD if is_offer else kind, evidence=evidence)


def _effects(decision: Decision) -> tuple[Stub, ...]:
    evidence = {name: part for name, part in decision.evidence.items() if name not in ("deny_reason", "rule_ids")}
    kinds = _EFFECTS.get(decision.request["type"], ())
    return tuple(replace(decision.at.stub, kind=kind, evidence=evidence) for kind in kinds)


def _grounds(refusal: Mapping[str, Any]) -> tuple[str, ...]:
    if "budget" in refusal:
        return (f"budget {refusal['budget']}",)
    return tuple(refusal.get("rule_ids") or [str(refusal.get("deny_reason", "the tool's own flag"))])
