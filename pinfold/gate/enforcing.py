"""Enforcement chains in the store: detection, each stage, and the ways out."""

from dataclasses import replace
from typing import Any

from pinfold.gate.ledger import Ledger
from pinfold.gate.membership import end_passport, end_work
from pinfold.gate.procedure import Procedure
from pinfold.model.chain import Chain, ChainProgress, Stage
from pinfold.model.content import Content
from pinfold.model.documents import fresh_id
from pinfold.model.end_users import ANYONE, NOBODY, end_user_in, in_words
from pinfold.model.engine import EnforcementRule
from pinfold.model.envelope import Message, Performative
from pinfold.model.errors import Invalid
from pinfold.model.identity import Countersignature, Release, Standing, Tier
from pinfold.model.receipt import ReceiptKind, Stub
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.rules import enforcement
from pinfold.rules.enforcement import Step, awaits_countersign, next_step
from pinfold.store import cases, tables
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
    for chain in cases.open_chains(ledger.tx, procedure.agent.name, procedure.end_user):
        check = chain.rule.quarantine and chain.rule.quarantine.compliance_check
        if check and chain.quarantined_at and ledger.constitution:
            denials = filter(None, map(ledger.constitution.policy.judge, procedure.rehearse()))
            if any(d.deny_reason is DenyReason.FORBID_RULE_MATCHED and check.no_more_of in d.rule_ids for d in denials):
                _change(ledger, chain, relapsed_at=ledger.now)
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
        acting_for=chain.acting_for,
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
        agent, rule, end_user = self.ledger.lock_agent(self.request.agent), self.request.rule, self.request.end_user
        chains = []
        for acting_for in [end_user] if end_user else [ANYONE, NOBODY]:
            chains += tables.open_chains_for.all(self.tx, agent=agent.name, acting_for=acting_for)
            if evicted_by := _evicted_by(self.ledger, agent.name, acting_for):
                chains.append(tables.chains.get(self.tx, id=evicted_by))
        if (shown := self.request.chains) is not None and not (chains := [each for each in chains if each.id in shown]):
            raise Invalid(f"the enforcement chain of {agent.name} has ended already", "Look at how it stands now.")
        if not (chains := [chain for chain in chains if rule in (None, chain.rule_name)]):
            advice = "For an end user's, give --on-behalf-of." if agent.cases and not end_user else ""
            advice = advice if agent.status is Standing.ACTIVE else f"It is {agent.status}: readmit it instead."
            who = in_words(agent.name, end_user or ANYONE)
            raise Invalid(f"{who} has no open enforcement chain{f' for {rule}' if rule else ''}", advice)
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
        signed = {"supervisor": self.agent.name}
        receipt_id = _record(self.ledger, ReceiptKind.COUNTERSIGN, chain, signed, self.causes, self.submission.json)
        _change(self.ledger, chain, countersigned_at=self.ledger.now, countersign_receipt_id=receipt_id)
        advance(self.ledger, chain.id)
        self.ledger.wake(WakeupRow("chain", chain.id))
        return chain.id


def _locked_chain(ledger: Ledger, chain_id: str) -> Chain:
    chain = tables.chains.find(ledger.tx, id=chain_id)
    if chain is None:
        raise Invalid(f"there is no enforcement chain {chain_id[:64]!r}")
    ledger.tx.lock([chain.agent])
    return tables.chains.get(ledger.tx, id=chain_id)


def _evicted_by(ledger: Ledger, name: str, acting_for: str) -> str | None:
    case = tables.cases.find(ledger.tx, agent=name, acting_for=acting_for)
    return case.evicted_by if case else None


def _count_offence(ledger: Ledger, rule: EnforcementRule, name: str, receipt: Stub) -> None:
    tx, agent = ledger.tx, ledger.lock_agent(name)
    acting_for = enforcement.counts_for(rule, receipt, agent.standing(ledger.now))
    if acting_for is None or agent.status is not Standing.ACTIVE or _evicted_by(ledger, name, acting_for):
        return
    if any(each.rule_name == rule.name for each in tables.open_chains_for.all(tx, agent=name, acting_for=acting_for)):
        return
    offender = {"agent": name, "acting_for": acting_for, "rule_name": rule.name}
    tx.execute(tables.forget_offences, {**offender, "since": ledger.now - rule.detect.time_window})
    tables.offences.insert(tx, OffenceRow(**offender, at=ledger.now, receipt_id=receipt.id))
    if (count := tables.count_offences.one(tx, **offender)) < rule.detect.count_threshold:
        return
    causes = [offence.receipt_id for offence in tables.offences.all(tx, **offender)[-_MAX_CAUSES:]]
    tables.offences.delete(tx, **offender)
    chain = Chain(fresh_id()[:32], name, acting_for, rule.name, rule, Stage.DETECT, ledger.now, receipt.id)
    tables.chains.insert(tx, chain)
    receipt_id = _record(ledger, ReceiptKind.DETECT, chain, {"severity": rule.severity, "offences": count}, causes)
    _change(ledger, chain, receipt_id=receipt_id)
    _adjust(ledger, chain, reputation=-enforcement.DETECT_PENALTY)
    ledger.wake(WakeupRow("chain", chain.id))


def _take(ledger: Ledger, chain: Chain, step: Step, request: dict[str, Any] | None = None) -> None:
    name, now, is_own = chain.agent, ledger.now, chain.acting_for == ANYONE
    evidence: dict[str, Any] = {"why": step.why}
    changes: dict[str, Any] = {"stage": step.stage, "stage_at": now}
    causes, reputation, quarantines = [chain.receipt_id], 0, 0
    if step.stage is Stage.COACH:
        changes["advice"] = enforcement.guidance(chain.rule, name)
        evidence["advice_digest"] = ledger.keep(Content.of(changes["advice"], "the advice"))
    elif step.stage is Stage.QUARANTINE:
        changes["quarantined_at"], reputation, quarantines = now, -enforcement.QUARANTINE_PENALTY, 1
    elif step.stage is Stage.EVICT:
        changes["closed_at"], reputation = now, -100
        causes += filter(None, [chain.countersign_receipt_id])
        if is_own:
            evidence |= end_passport(ledger, ledger.lock_agent(name), Standing.EVICTED)
        else:
            evidence |= end_work(ledger, name, chain.acting_for)
    elif step.stage is Stage.REVERSE:
        changes["closed_at"] = now
        if chain.quarantined_at:
            reputation, quarantines = enforcement.RELEASE_CREDIT, -1
            for held in tables.waiting_deliveries_of.all(ledger.tx, chain.acting_for, agent=name, now=now):
                ledger.wake(WakeupRow("delivery", held.envelope_id, name))

    receipt_id = _record(ledger, ReceiptKind(f"enforcement.{step.stage}"), chain, evidence, causes, request)
    # The inbox is read in every end user's runs, so advice for one of them stays out of it.
    if step.stage is Stage.COACH and is_own:
        heading = Message(
            id=receipt_id, sender=None, recipient=name, time=now, performative=Performative.ADVISE, payload=None
        )
        tables.deliveries.insert(
            ledger.tx, DeliveryRow(receipt_id, name, heading, evidence["advice_digest"], receipt_id)
        )
    _adjust(ledger, _change(ledger, chain, **changes, receipt_id=receipt_id), reputation, quarantines)


def _record(
    ledger: Ledger,
    kind: ReceiptKind,
    chain: Chain,
    evidence: dict[str, Any],
    causes: list[str],
    request: dict[str, Any] | None = None,
) -> str:
    group_by = None if chain.acting_for == ANYONE else chain.rule.detect.group_by
    evidence = {"chain": chain.id, "rule": chain.rule_name, "group_by": group_by, **evidence}
    evidence["by"] = request and request.get("by")
    end_user = end_user_in(chain.acting_for)
    return ledger.record(kind, chain.agent, evidence, causes=causes, end_user=end_user, request=request)


def _change(ledger: Ledger, chain: Chain, **changes: Any) -> Chain:
    chain = replace(chain, **changes)
    step = next_step(chain)
    tables.chains.update(ledger.tx, {"id": chain.id}, **changes, due_at=step and step.due)
    return chain


def _adjust(ledger: Ledger, chain: Chain, reputation: int, quarantines: int = 0) -> None:
    """Lets a chain's new stage tell on the agent or, if the chain is not the agent's own, only on its case."""
    if chain.acting_for != ANYONE:
        cases.review(ledger.tx, chain.agent, chain.acting_for, chain.id if chain.stage is Stage.EVICT else None)
        return
    agent = ledger.lock_agent(chain.agent)
    tables.agents.update(
        ledger.tx,
        {"name": agent.name},
        reputation_percent=min(100, max(0, agent.reputation_percent + reputation)),
        quarantines=agent.quarantines + quarantines,
    )
