"""Enforcement chains in the store: detection, each stage, and the ways out."""

from dataclasses import replace
from typing import Any

from pinfold.gate.ledger import Ledger
from pinfold.gate.membership import end_passport
from pinfold.gate.procedure import Procedure
from pinfold.model.chain import Chain, ChainProgress, Stage
from pinfold.model.content import Content
from pinfold.model.documents import fresh_id
from pinfold.model.engine import EnforcementRule
from pinfold.model.envelope import Message, Performative
from pinfold.model.errors import Invalid
from pinfold.model.identity import Countersignature, Release, Standing, Tier
from pinfold.model.receipt import ReceiptKind, Stub
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules import enforcement
from pinfold.rules.enforcement import Step, awaits_countersign, next_step
from pinfold.store import tables
from pinfold.store.records import DeliveryRow, OffenceRow, WakeupRow

# A detection cites its latest offences. Citing all of them could outgrow a receipt.
_MAX_CAUSES = 32


def detect(ledger: Ledger) -> None:
    """Matches the enforcement rules against the receipts of this transaction, those that it adds included."""
    rules = ledger.constitution.engine.enforcement_rules if ledger.receipts and ledger.constitution else ()
    matched = 0
    while fresh := ledger.receipts[matched:]:
        matched += len(fresh)
        offences = [
            (rule, receipt.agent, receipt)
            for receipt in fresh
            for rule in rules
            if receipt.agent and enforcement.is_offence(rule.detect.trigger, receipt)
        ]
        # All at once, since each lock that comes late starts the transaction again.
        ledger.tx.lock(name for _, name, _ in offences)
        for offence in offences:
            _count_offence(ledger, *offence)


def note_relapse(procedure: Procedure[Any]) -> None:
    """Restarts the compliance period of a quarantined agent that tried the forbidden thing again.

    Its requests stop before the constitution sees them, so without this every agent would seem to comply.
    """
    ledger = procedure.ledger
    for chain in tables.open_chains_of.all(ledger.tx, agent=procedure.agent.name):
        check = chain.rule.quarantine and chain.rule.quarantine.compliance_check
        if check and chain.quarantined_at and ledger.constitution:
            denials = filter(None, map(ledger.constitution.policy.judge, procedure.rehearse()))
            if any(d.deny_reason is DenyReason.FORBID_RULE_MATCHED and check.no_more_of in d.rule_ids for d in denials):
                tables.chains.update(ledger.tx, {"id": chain.id}, relapsed_at=ledger.now)
                procedure.judged["relapse"] = check.no_more_of


def advance(ledger: Ledger, chain_id: str) -> ChainProgress:
    """Takes the chain's next step if it is due, and otherwise changes nothing."""
    chain = _locked_chain(ledger, chain_id)
    if (step := next_step(chain)) and step.due <= ledger.now:
        _take(ledger, chain, step)
        chain = tables.chains.get(ledger.tx, id=chain_id)
        step = next_step(chain)
    return ChainProgress(
        agent=chain.agent,
        rule=chain.rule_name,
        stage=chain.stage,
        open=chain.closed_at is None,
        next=step and str(step),
        due_in=step and max(step.due, ledger.now) - ledger.now,
        receipts=tuple(ledger.receipts),
    )


class ReleaseAgent(Procedure[Release]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> None:
        agent, rule = self.ledger.lock_agent(self.request.agent), self.request.rule
        chains = [c for c in tables.open_chains_of.all(self.tx, agent=agent.name) if rule in (None, c.rule_name)]
        if not chains:
            advice = "" if agent.status is Standing.ACTIVE else f"It is {agent.status}: readmit it instead."
            raise Invalid(f"{agent.name} has no open enforcement chain{f' for {rule}' if rule else ''}", advice)
        for chain in chains:
            _take(self.ledger, chain, Step(Stage.REVERSE, self.ledger.now, "release"), self.submission.json)
            self.ledger.wake(WakeupRow("chain", chain.id))


class Countersign(Procedure[Countersignature]):
    def check_capability(self) -> Denial | None:
        if self.agent.tier is Tier.SUPERVISOR and self.agent.name != self.request.agent:
            return None
        return deny(DenyReason.NOT_SUPERVISOR, "An eviction is countersigned by another agent, of the supervisor tier.")

    def take_effect(self) -> str:
        chain = _locked_chain(self.ledger, self.request.chain)
        step = next_step(chain)
        # The hour is over when the clock says so, whether or not a worker has noticed.
        too_late = step and step.stage in (Stage.EVICT_TIMEOUT, Stage.REVERSE) and step.due <= self.ledger.now
        if chain.agent != self.request.agent or chain.closed_at or not awaits_countersign(chain) or too_late:
            raise Invalid(f"no eviction of {self.request.agent} is waiting for a countersignature")
        self.causes.append(chain.receipt_id)
        evidence = {"chain": chain.id, "rule": chain.rule_name, "supervisor": self.agent.name}
        receipt_id = self.settle(ReceiptKind.COUNTERSIGN, evidence, about=chain.agent)
        signed = {"countersigned_at": self.ledger.now, "countersign_receipt_id": receipt_id}
        tables.chains.update(self.tx, {"id": chain.id}, **signed)
        advance(self.ledger, chain.id)
        self.ledger.wake(WakeupRow("chain", chain.id))
        return chain.id


def _locked_chain(ledger: Ledger, chain_id: str) -> Chain:
    chain = tables.chains.find(ledger.tx, id=chain_id)
    if chain is None:
        raise Invalid(f"there is no enforcement chain {chain_id[:64]!r}")
    ledger.tx.lock([chain.agent])
    return tables.chains.get(ledger.tx, id=chain_id)


def _count_offence(ledger: Ledger, rule: EnforcementRule, name: str, receipt: Stub) -> None:
    tx, offender = ledger.tx, {"agent": name, "rule_name": rule.name}
    if ledger.lock_agent(name).status is not Standing.ACTIVE:
        return
    if any(chain.rule_name == rule.name for chain in tables.open_chains_of.all(tx, agent=name)):
        return
    tx.execute(tables.forget_offences, {**offender, "since": ledger.now - rule.detect.time_window})
    tables.offences.insert(tx, OffenceRow(name, rule.name, ledger.now, receipt.id))
    if (count := tables.count_offences.one(tx, **offender)) < rule.detect.count_threshold:
        return
    causes = [offence.receipt_id for offence in tables.offences.all(tx, **offender)[-_MAX_CAUSES:]]
    tables.offences.delete(tx, **offender)
    chain_id = fresh_id()[:32]
    evidence = {"chain": chain_id, "rule": rule.name, "severity": rule.severity, "offences": count}
    receipt_id = ledger.record(ReceiptKind.DETECT, name, evidence, causes=causes)
    tables.chains.insert(tx, Chain(chain_id, name, rule.name, rule, Stage.DETECT, ledger.now, receipt_id))
    _adjust(ledger, name, reputation=-enforcement.DETECT_PENALTY)
    ledger.wake(WakeupRow("chain", chain_id))


def _take(ledger: Ledger, chain: Chain, step: Step, request: dict[str, Any] | None = None) -> None:
    name, now = chain.agent, ledger.now
    evidence: dict[str, Any] = {"chain": chain.id, "rule": chain.rule_name, "why": step.why}
    causes = [chain.receipt_id]
    if step.stage is Stage.COACH:
        chain = replace(chain, advice=enforcement.guidance(chain.rule, name))
        evidence["advice_digest"] = ledger.keep(Content.of(chain.advice, "the advice"))
    elif step.stage is Stage.QUARANTINE:
        chain = replace(chain, quarantined_at=now)
        _adjust(ledger, name, reputation=-enforcement.QUARANTINE_PENALTY, quarantines=1)
    elif step.stage is Stage.EVICT:
        chain = replace(chain, closed_at=now)
        causes += filter(None, [chain.countersign_receipt_id])
        evidence |= end_passport(ledger, ledger.lock_agent(name), Standing.EVICTED)
        _adjust(ledger, name, reputation=-100)
    elif step.stage is Stage.REVERSE:
        chain = replace(chain, closed_at=now)
        if chain.quarantined_at:
            _adjust(ledger, name, reputation=enforcement.RELEASE_CREDIT, quarantines=-1)
            for held in tables.waiting_deliveries_of.all(ledger.tx, agent=name, now=now):
                ledger.wake(WakeupRow("delivery", held.envelope_id, name))

    receipt_id = ledger.record(ReceiptKind(f"enforcement.{step.stage}"), name, evidence, causes=causes, request=request)
    if step.stage is Stage.COACH:
        heading = Message(
            id=receipt_id, sender=None, recipient=name, time=now, performative=Performative.ADVISE, payload=None
        )
        tables.deliveries.insert(
            ledger.tx, DeliveryRow(receipt_id, name, heading, evidence["advice_digest"], receipt_id)
        )
    tables.chains.update(
        ledger.tx,
        {"id": chain.id},
        stage=step.stage,
        stage_at=now,
        receipt_id=receipt_id,
        advice=chain.advice,
        quarantined_at=chain.quarantined_at,
        closed_at=chain.closed_at,
    )


def _adjust(ledger: Ledger, name: str, reputation: int, quarantines: int = 0) -> None:
    agent = ledger.lock_agent(name)
    tables.agents.update(
        ledger.tx,
        {"name": name},
        reputation_percent=min(100, max(0, agent.reputation_percent + reputation)),
        quarantines=agent.quarantines + quarantines,
    )
