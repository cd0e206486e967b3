"""What the store holds, in the shapes that `Swarm` returns."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar, get_args

from pinfold.gate.allowances import left_of
from pinfold.gate.calling import reason_to_doubt
from pinfold.gate.presenting import lineage
from pinfold.model.base import Frozen
from pinfold.model.calls import CallState, OutcomeStatus
from pinfold.model.chain import Chain, Stage
from pinfold.model.end_users import end_user_in
from pinfold.model.errors import Invalid
from pinfold.model.holdings import CapabilityInfo as CapabilityInfo
from pinfold.model.identity import Standing, Tier
from pinfold.model.runs import RunStatus
from pinfold.rules.capabilities import least_left
from pinfold.rules.enforcement import awaits_countersign, next_step
from pinfold.store import cases, tables
from pinfold.store.records import AgentRow, CallRow, CapabilityRow, CaseRow, PromptRow, RunRow
from pinfold.store.statements import Rows
from pinfold.store.transaction import Transaction

R = TypeVar("R")
_ID_PREFIX = re.compile("[0-9a-f]{6,64}")


class ChainInfo(Frozen):
    id: str
    agent: str
    acting_for: str
    """An end user's pseudonym, `anyone` if the chain is the agent's own, or `nobody`."""
    rule: str
    stage: Stage
    since: datetime
    next: str | None
    due: datetime | None
    advice: str | None
    """Its coaching, once that has begun."""
    awaits_countersign: bool
    receipt: str
    """Of its latest stage."""
    workflow_id: str


class AgentInfo(Frozen):
    id: str
    """Of its present passport."""
    name: str
    agent_id: str
    standing: Standing
    framework: str
    tier: Tier
    roles: tuple[str, ...]
    reputation: Decimal
    app: str | None
    listens: bool
    require_capability: bool
    outside: bool
    """It joined by invitation, and its key is on another party's machine."""
    key_id: str
    expires_at: datetime | None
    chains: tuple[ChainInfo, ...]
    """The open ones that bind it as it acts for the end user that was asked about, or else for none."""
    cases: int
    """For how many end users it has an open chain or is evicted. Its work without an end user counts as one."""


class CaseInfo(Frozen):
    """An agent as it acts for one end user, while that pair has an open chain or is evicted."""

    acting_for: str
    """The end user's pseudonym, or `nobody`."""
    on_behalf_of: str | None
    standing: Standing
    changed_at: datetime
    chains: tuple[ChainInfo, ...]


class UnknownOutcome(Frozen):
    """A tool call that waits for `resolve`."""

    id: str
    agent: str
    tool: str
    run: str | None
    started_at: datetime
    arguments: Any
    late_outcome: str | None
    """Returned, failed or denied, if the attempt did report in the end."""
    error: str | None
    """What the tool raised, if it did."""
    doubt: str | None
    """Why "it did not take effect" would be refused now, unless forced."""


class Prompt(Frozen):
    """A question that a run has put to a person."""

    id: str
    run: str
    agent: str
    asked_at: datetime
    question: Any
    answer_schema: dict[str, Any] | None = None
    """The JSON Schema that an answer must fit, if the question has one."""


class RunInfo(Frozen):
    id: str
    workflow_id: str
    app: str
    agent: str
    status: RunStatus
    session: str | None
    on_behalf_of: str | None
    end_user: str | None
    """Its pseudonym, as receipts have it."""
    envelope_id: str | None
    """Of the envelope that started it, if one did."""
    started_at: datetime
    finished_at: datetime | None
    error: str | None
    unknown_calls: tuple[str, ...]
    held: bool
    """It is open, and waits for the operator since a restore."""


def agent_info(tx: Transaction, agent: AgentRow, end_user: str | None = None) -> AgentInfo:
    shared = {name: getattr(agent, name) for name in AgentInfo.model_fields if name in vars(agent)}
    return AgentInfo(
        **shared | {"outside": bool(agent.outside)},
        id=agent.passport_id,
        standing=cases.standing(tx, agent, end_user) if end_user else agent.standing(tx.now),
        reputation=agent.reputation,
        chains=tuple(map(chain_info, cases.open_chains(tx, agent.name, end_user))),
    )


def case_info(tx: Transaction, case: CaseRow) -> CaseInfo:
    runs = tables.latest_runs.all(tx, case.acting_for, limit=1) if end_user_in(case.acting_for) else []
    return CaseInfo(
        acting_for=case.acting_for,
        on_behalf_of=runs[0].on_behalf_of if runs else None,
        standing=case.standing,
        changed_at=case.changed_at,
        chains=tuple(map(chain_info, tables.open_chains_for.all(tx, agent=case.agent, acting_for=case.acting_for))),
    )


def capability_info(tx: Transaction, row: CapabilityRow) -> CapabilityInfo:
    chain, document = lineage(tx, row), row.document
    expires_at = min(filter(None, (link.document.expires_at for link in chain)), default=None)
    expired = expires_at is not None and expires_at <= tx.now
    revoked = any(link.ended for link in chain)
    left = least_left([left_of(tx, link.id, link.document.caveats) for link in chain])
    return CapabilityInfo(
        **{name: getattr(document, name) for name in ("subject", "name", "scope", "caveats", "delegable", "parent")},
        id=row.id,
        issuer=document.signing_agent or document.signer,
        status="revoked" if revoked else "expired" if expired else "spent" if left.uses == 0 else "active",
        not_before=document.not_before,
        expires_at=expires_at,
        uses_left=left.uses,
        total_left=dict(left.total),
    )


def capability(tx: Transaction, reference: str, holder: str | None = None) -> CapabilityInfo:
    row = _capability(tx, reference, holder)
    if row is None:
        raise Invalid(f"there is no capability {reference[:64]!r}", "`pinfold cap list` shows them.")
    return capability_info(tx, row)


def expand(tx: Transaction, reference: str, holder: str) -> str:
    """A name stays a name, so that a retry means the same after the capability is superseded."""
    row = _capability(tx, reference, holder)
    return row.id if row and row.name != reference else reference


def run_info(tx: Transaction, run: RunRow) -> RunInfo:
    failure = run.result_digest if run.status is not RunStatus.COMPLETED else None
    return RunInfo(
        **{name: getattr(run, name) for name in RunInfo.model_fields if name in vars(run)} | {"held": bool(run.held)},
        error=failure and tables.get_content(tx, failure).value,
        unknown_calls=tuple(call.id for call in tables.calls.all(tx, state=CallState.UNKNOWN, run=run.id)),
    )


def no_such_run(reference: str) -> Invalid:
    return Invalid(f"there is no run {reference[:200]!r}", "`pinfold runs` lists them.")


def find_run(tx: Transaction, reference: str) -> RunRow | None:
    """By its id, the start of its id, or its workflow's id."""
    of_workflow = tables.runs.all(tx, workflow_id=reference) if reference.isprintable() else []
    return max(of_workflow, key=lambda run: run.started_at, default=None) or by_prefix(tx, tables.runs, reference)


def unknown_outcomes(tx: Transaction, limit: int | None = None) -> list[UnknownOutcome]:
    calls = sorted(tables.calls.all(tx, state=CallState.UNKNOWN), key=lambda call: call.started_at)
    return [_unknown_outcome(tx, call) for call in calls[:limit]]


def _unknown_outcome(tx: Transaction, call: CallRow) -> UnknownOutcome:
    has_error = call.result_status not in (None, "returned", "denied")
    doubt = reason_to_doubt(call, tx.now)
    return UnknownOutcome(
        **{name: getattr(call, name) for name in ("id", "agent", "tool", "run", "started_at")},
        arguments=tables.get_content(tx, call.arguments_digest).value,
        late_outcome=call.result_status if call.result_status in get_args(OutcomeStatus) else None,
        error=tables.get_content(tx, call.result_digest or "").value if has_error else None,
        doubt=doubt and f"The call {doubt}.",
    )


def prompt(tx: Transaction, row: PromptRow) -> Prompt:
    question = tables.get_content(tx, row.question_digest).value
    schema = tables.get_content(tx, row.schema_digest).value if row.schema_digest else None
    return Prompt(
        id=row.id, run=row.run, agent=row.agent, asked_at=row.asked_at, question=question, answer_schema=schema
    )


def by_prefix(tx: Transaction, rows: Rows[R], reference: str) -> R | None:
    prefix = reference.strip().lower()
    found: list[R] = tables.starting_with(tx, rows, prefix) if _ID_PREFIX.fullmatch(prefix) else []
    if len(found) > 1:
        raise Invalid(f"more than one id starts with {prefix}", "Give more of it.")
    return next(iter(found), None)


def _capability(tx: Transaction, reference: str, holder: str | None) -> CapabilityRow | None:
    named = (
        holder and reference.isprintable() and tables.latest_capability_named.first(tx, subject=holder, name=reference)
    )
    return named or by_prefix(tx, tables.capabilities, reference)


def chain_info(chain: Chain) -> ChainInfo:
    step = next_step(chain)
    return ChainInfo(
        id=chain.id,
        agent=chain.agent,
        receipt=chain.receipt_id,
        acting_for=chain.acting_for,
        rule=chain.rule_name,
        stage=chain.stage,
        since=chain.stage_at,
        next=step and str(step),
        due=step and step.due,
        advice=chain.advice,
        awaits_countersign=awaits_countersign(chain),
        workflow_id=chain.workflow_id,
    )
