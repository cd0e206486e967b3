"""How things stand now, and the commands that would change that."""

from collections.abc import Iterator
from datetime import timedelta

from pinfold.model.approvals import ApprovalState
from pinfold.model.calls import CallState
from pinfold.model.capability import GATED_ACTIONS
from pinfold.model.chain import Chain
from pinfold.model.end_users import NOBODY, end_user_in, in_words
from pinfold.model.identity import Standing
from pinfold.model.showing import short, when
from pinfold.model.story import Remedy
from pinfold.model.times import format_duration
from pinfold.model.verdict import DenyReason as Reason
from pinfold.rules.enforcement import awaits_countersign, next_step
from pinfold.store import approvals, cases, tables
from pinfold.store.records import AgentRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.recorded import Decision, Parsed
from pinfold.swarm.why.commands import command
from pinfold.swarm.why.one_use import one_use

_WANT_A_CAPABILITY = {
    Reason.CAPABILITY_REQUIRED,
    Reason.CAPABILITY_UNKNOWN,
    Reason.CAPABILITY_REVOKED,
    Reason.CAPABILITY_EXPIRED,
    Reason.CAPABILITY_SPENT,
    Reason.OUT_OF_SCOPE,
    Reason.CAVEAT_UNMET,
}
_WANT_ANOTHER_RULE = {Reason.FORBID_RULE_MATCHED, Reason.NO_PERMIT, Reason.EVALUATION_ERROR, Reason.BUDGET_EXCEEDED}


def standing(tx: Transaction, agent: AgentRow, end_user: str | None) -> tuple[list[str], list[Remedy]]:
    name, own, for_them = agent.name, agent.standing(tx.now), cases.standing(tx, agent, end_user)
    now = [
        f"{name} is {own}." if own is for_them else f"{name} is {for_them} for {end_user or 'work with no end user'}."
    ]
    if own not in (Standing.ACTIVE, Standing.QUARANTINED):
        return now, [_new_passport(tx, agent)]
    remedies = []
    if for_them is Standing.EVICTED:
        case = tables.cases.get(tx, agent=name, acting_for=end_user or NOBODY)
        only = ("--rule", tables.chains.get(tx, id=case.evicted_by).rule_name), ("--on-behalf-of", end_user)
        remedies.append(Remedy(words="Lift that", command=command("agent release", name, *only)))
    for chain in cases.open_chains(tx, name, end_user):
        step = next_step(chain)
        coming = f"{step} at {when(step.due)}" if step else "nothing, until it is released"
        now.append(
            f"{in_words(name, chain.acting_for)} is at the stage {chain.stage} of {chain.rule_name}. Next: {coming}."
        )
        remedies += _of_chain(chain)
    return now, remedies


def _new_passport(tx: Transaction, agent: AgentRow) -> Remedy:
    """On the terms of the last one."""
    if agent.outside:
        terms = ("--tier", agent.tier.value), *(("--role", role) for role in agent.roles)
        return Remedy(words="Let it join again", command=command("invite", agent.name, *terms))
    lifetime = None
    if agent.expires_at:
        seconds = (agent.expires_at - tables.keys.get(tx, id=agent.key_id).added_at).total_seconds()
        lifetime = format_duration(timedelta(seconds=max(1, round(seconds))))
    readmit = command("agent readmit", agent.name, ("--expires", lifetime))
    return Remedy(words="Give it a new passport. It will need new capabilities", command=readmit)


def _of_chain(chain: Chain) -> Iterator[Remedy]:
    for_whom = "--on-behalf-of", end_user_in(chain.acting_for)
    words = "Release it" if chain.quarantined_at else "End the chain before it goes further"
    yield Remedy(words=words, command=command("agent release", chain.agent, ("--rule", chain.rule_name), for_whom))
    if awaits_countersign(chain):
        yield Remedy(
            words="Or agree to its eviction",
            command=command("countersign", chain.agent, ("--as", "SUPERVISOR"), for_whom),
        )


def approval_now(tx: Transaction, decision: Decision) -> Iterator[str]:
    if decision.outcome == "pending" and (row := approvals.approvals.find(tx, id=decision.evidence["approval"])):
        if approvals.is_awaited(tx, row.id):
            yield f"The approval {short(row.id)} is open until {when(row.expires_at)}."
        else:
            state = "has lapsed" if row.state is ApprovalState.PENDING else f"is {row.state}"
            yield f"The approval {short(row.id)} {state}."


def for_decision(tx: Transaction, decision: Decision, parsed: Parsed | None) -> Iterator[Remedy]:
    evidence, agent = decision.evidence, decision.at.receipt.agent
    reason = evidence.get("deny_reason")
    if (approval := evidence.get("approval")) and approvals.is_awaited(tx, approval):
        for verb in ("approve", "reject"):
            yield Remedy(words=f"{verb.capitalize()} it", command=command(verb, short(approval), ("--as", "PERSON")))
    if "tool" in evidence:
        run = tables.runs.find(tx, id=decision.at.receipt.run)
        for call in tables.calls.all(tx, state=CallState.UNKNOWN, tool=evidence["tool"]):
            # Another run's call blocks nothing here, and may be for someone else.
            blocks = (call.session or call.run or call.agent) == (run.session_key or run.id if run else agent)
            if (reason == Reason.OUTCOME_UNKNOWN and blocks) or call.id == evidence.get("call"):
                for flag, words in (("--happened", "If the call took effect"), ("--did-not", "If it did not")):
                    yield Remedy(words=words, command=f"{command('resolve', short(call.id))} {flag}")
    if reason in _WANT_A_CAPABILITY and evidence.get("action") in GATED_ACTIONS:
        if "explicit" not in evidence:  # A check only asked, and needs nothing.
            yield one_use(tx, decision)
    elif reason in (Reason.NO_CONSTITUTION, Reason.UNKNOWN_TOOL):
        yield Remedy(words="Apply the app, and restart workers that have older code", command=command("apply"))
    elif reason == Reason.FACT_UNAVAILABLE:
        yield Remedy(words="Mend the fact's provider. The worker's log has its error")
    elif reason in _WANT_ANOTHER_RULE and parsed:
        files, version = parsed.files, evidence["constitution_version"]
        if version != tables.swarm.get(tx).constitution_version:
            yield Remedy(words="See how the rules have changed since", command=f"pinfold constitution diff {version}")
            return
        engine = ("--engine", files.engine_file if reason == Reason.BUDGET_EXCEEDED else None)
        trying = (
            f"If the rule is wrong, change {engine[1] or files.policy_file} and see from its folder what that would do"
        )
        yield Remedy(words=trying, command=command("constitution replay", files.policy_file, engine))
        yield Remedy(words="Then put it in force", command=command("constitution activate", files.policy_file, engine))
