"""What a file of cases is held against: an app as it is declared, or a swarm as it stands."""

from datetime import UTC, datetime
from pathlib import Path

from pinfold.app.catalog import Catalog
from pinfold.gate.governing import signatures
from pinfold.gate.informing import recorded_facts
from pinfold.model.case_file import CaseAgent, CaseReport
from pinfold.model.constitution import Source
from pinfold.model.settings import Settings
from pinfold.rules.cases import World, run_cases
from pinfold.rules.constitution import Policy, check_constitution, check_rules_apply
from pinfold.store import tables
from pinfold.store.gateway import invitations
from pinfold.store.transaction import Transaction
from pinfold.swarm.orders import read_source


def of_app(catalog: Catalog) -> World:
    agents = {
        name: CaseAgent(
            framework=catalog.adapter(name).framework, **member.model_dump(include={"tier", "roles"}, exclude_none=True)
        )
        for name, member in catalog.members.items()
    }
    return World(agents, catalog.records(), [provider.record for provider in catalog.facts.values()])


def of_swarm(tx: Transaction) -> World:
    """Without reputations, which would make a case pass one day and fail the next."""
    invited = {row.agent: CaseAgent(roles=row.document.roles, tier=row.document.tier) for row in invitations.all(tx)}
    agents = {a.name: CaseAgent(roles=a.roles, tier=a.tier, framework=a.framework) for a in tables.agents.all(tx)}
    return World(invited | agents, [row.record for row in tables.tools.all(tx)], recorded_facts(tx))


def try_cases(
    file: Path, policy: Source, engine: Source, world: World, settings: Settings, *, is_active: bool = False
) -> CaseReport:
    checked = check_constitution(policy, engine, signatures(world.tools), settings, world.facts)
    check_rules_apply(checked, world.tools, None, lambda: is_active)
    return run_cases(read_source(file, settings), Policy(policy.text), checked.engine, world, datetime.now(UTC))
