"""Admitting agents, and ending their passports."""

from pinfold.gate.ledger import Ledger
from pinfold.gate.procedure import Procedure
from pinfold.model.documents import agent_signer
from pinfold.model.end_users import ANYONE
from pinfold.model.errors import Invalid, NotAuthentic
from pinfold.model.guests import host_execution
from pinfold.model.identity import Admission, AdmissionMode, Passport, Revocation, Standing, Tier
from pinfold.model.receipt import ReceiptKind
from pinfold.model.verdict import Denial, DenyReason, deny
from pinfold.store import tables
from pinfold.store.gateway import invitations
from pinfold.store.records import AgentRow, KeyRow, RoleRow, WakeupRow


class Admit(Procedure[Admission]):
    by_agent = False
    by_operator = True

    def take_effect(self) -> str:
        admission, name = self.request, self.request.agent
        if admission.passport is None:
            agent = self.ledger.lock_agent(name)
            if agent.outside and not admission.require_capability:
                raise Invalid(f"{name} joined from outside, and always needs a capability")
        elif admission.passport.name != name:
            raise Invalid(f"the passport is not {name}'s")
        elif admission.replaces:
            if self.ledger.lock_agent(name).outside:
                # With a key that the operator made, the operator could speak in its name.
                raise Invalid(f"{name} joined from outside, and makes its own key", "Run `pinfold invite` again.")
            readmit(self.ledger, admission.passport, admission.replaces)
        else:
            enrol(self.ledger, admission.passport, self_registered=False)
        set_terms(self.ledger, name, admission.tier, admission.roles, admission.require_capability)
        kind = ReceiptKind.AGENT_REGISTER if admission.passport else ReceiptKind.AGENT_UPDATE
        evidence = {"tier": admission.tier.value, "roles": list(admission.roles), "replaces": admission.replaces}
        self.settle(kind, evidence, about=name)
        return tables.agents.get(self.tx, name=name).passport_id


class Revoke(Procedure[Revocation]):
    by_operator = True

    def check_capability(self) -> Denial | None:
        if self.request.agent == self.agent.name:
            return None
        return deny(DenyReason.SUBJECT_MISMATCH, "An agent can revoke no passport but its own.")

    def take_effect(self) -> str:
        agent = self.ledger.lock_agent(self.request.agent)
        if agent.status is Standing.ACTIVE:
            kind = ReceiptKind.AGENT_REVOKE if self.actor else ReceiptKind.AGENT_OPERATOR_REVOKE
            self.settle(kind, end_passport(self.ledger, agent, Standing.REVOKED), about=agent.name)
        return agent.passport_id


def self_register(ledger: Ledger, passport: Passport) -> None:
    """A stranger is not yet anybody, so a refusal here writes no receipt."""
    if ledger.swarm.admission is not AdmissionMode.OPEN:
        raise deny(DenyReason.ADMISSION_CLOSED, "This swarm is closed: only its operator admits agents.").error()
    known = tables.agents.find(ledger.tx, name=passport.name)
    if known is None or known.passport_id != passport.id:
        if invitations.find(ledger.tx, agent=passport.name):
            raise Invalid(f"the name {passport.name!r} is kept for an invited agent", "Choose another name.")
        enrol(ledger, passport, self_registered=True)
        evidence = {"tier": Tier.MINIMAL.value, "roles": []}
        ledger.record(ReceiptKind.AGENT_REGISTER, passport.name, evidence, request=passport.to_json())


def end_passport(ledger: Ledger, agent: AgentRow, status: Standing) -> dict[str, int]:
    """Stops a locked agent for good. Its cases stay, so that a new passport frees no end user. Returns the evidence."""
    tx = ledger.tx
    tables.agents.update(tx, {"name": agent.name}, status=status, quarantines=0)
    held = tables.live_capabilities.all(tx, subject=agent.name)
    for capability in held:
        tables.capabilities.update(tx, {"id": capability.id}, ended="with_passport")
    return {"capabilities_revoked": len(held), **end_work(ledger, agent.name, ANYONE)}


def end_work(ledger: Ledger, name: str, acting_for: str) -> dict[str, int]:
    """Ends a locked agent's counts, chains, waiting mail and runs, for one end user or all. Returns the evidence."""
    tx, pair = ledger.tx, {"agent": name, "acting_for": acting_for}
    tables.offences.delete(tx, **pair)
    for chain in tables.open_chains_for.all(tx, **pair):
        tables.chains.update(tx, {"id": chain.id}, closed_at=ledger.now, due_at=None)
        ledger.wake(WakeupRow("chain", chain.id))
    for delivery in tables.waiting_deliveries_of.all(tx, **pair, now=ledger.now):
        tables.deliveries.update(tx, {"seq": delivery.seq}, waiting_for_app=None)
    # A user's own workflow is not ours to cancel. Its further calls are refused all the same.
    runs = [run for run in tables.open_runs_of.all(tx, **pair) if not host_execution(run.execution)]
    for run in runs:
        ledger.wake(WakeupRow("cancel", run.id, name))
    return {"runs_cancelled": len(runs)}


def set_terms(ledger: Ledger, name: str, tier: Tier, roles: tuple[str, ...], require_capability: bool) -> None:
    tables.agents.update(ledger.tx, {"name": name}, tier=tier, roles=roles, require_capability=require_capability)
    tables.roles.delete(ledger.tx, agent=name)
    for role in roles:
        tables.roles.insert(ledger.tx, RoleRow(role, name))


def readmit(ledger: Ledger, passport: Passport, replaces: str | None) -> None:
    agent = ledger.lock_agent(passport.name)
    standing = agent.standing(ledger.now)
    if standing in (Standing.ACTIVE, Standing.QUARANTINED) or agent.passport_id != replaces:
        advice = "Release it instead." if standing is Standing.QUARANTINED or agent.cases else ""
        raise Invalid(f"{agent.name} is {standing}, and its passport needs no successor", advice)
    _add_key(ledger, passport)
    # Its mandates stay: coming back must not free it from presenting capabilities.
    tables.agents.update(
        ledger.tx,
        {"name": agent.name},
        passport_id=passport.id,
        key_id=passport.key_id,
        expires_at=passport.expires_at,
        self_registered=False,
        status=Standing.ACTIVE,
        reputation_percent=agent.reputation_percent if standing is Standing.EXPIRED else 100,
    )


def enrol(ledger: Ledger, passport: Passport, self_registered: bool) -> None:
    if known := tables.agents.find(ledger.tx, name=passport.name):
        advice = "Choose another name." if known.status is Standing.ACTIVE else "Only the operator can readmit it."
        raise Invalid(f"there is already an agent named {known.name!r}, which is {known.standing(ledger.now)}", advice)
    _add_key(ledger, passport)
    agent = AgentRow(
        name=passport.name,
        agent_id=passport.agent_id,
        passport_id=passport.id,
        key_id=passport.key_id,
        framework=passport.framework,
        tier=Tier.MINIMAL,
        roles=(),
        expires_at=passport.expires_at,
        require_capability=False,
        self_registered=self_registered,
    )
    tables.agents.insert(ledger.tx, agent)


def _add_key(ledger: Ledger, passport: Passport) -> None:
    for_this_agent = passport.swarm == ledger.swarm.id and passport.signer == agent_signer(passport.name)
    if not (for_this_agent and passport.is_signed_by(passport.public_key)):
        raise NotAuthentic(f"the passport of {passport.name} is not signed with its own key, for this swarm")
    if tables.keys.find(ledger.tx, id=passport.key_id):
        raise Invalid(f"the key in the passport of {passport.name} has been used here before", "Make a new one.")
    tables.keys.insert(ledger.tx, KeyRow(passport.key_id, passport.signer, passport.public_key, ledger.now))
