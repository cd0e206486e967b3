"""How an agent stands as it acts for one end user. Nothing here reads another end user's rows."""

from pinfold.model.chain import Chain
from pinfold.model.end_users import ANYONE, NOBODY
from pinfold.model.identity import Standing
from pinfold.store import tables
from pinfold.store.records import AgentRow, CaseRow, DeliveryRow
from pinfold.store.transaction import Transaction


def standing(tx: Transaction, agent: AgentRow, end_user: str | None) -> Standing:
    """The worse of the agent's own standing and that of its case."""
    own = agent.standing(tx.now)
    if not agent.cases or own not in (Standing.ACTIVE, Standing.QUARANTINED):
        return own
    case = tables.cases.find(tx, agent=agent.name, acting_for=end_user or NOBODY)
    return case.standing if case and case.standing is not Standing.ACTIVE else own


def open_chains(tx: Transaction, agent: str, end_user: str | None) -> list[Chain]:
    """All that bind the agent as it acts for the end user: its own, and then its case's."""
    return [
        chain
        for acting_for in (ANYONE, end_user or NOBODY)
        for chain in tables.open_chains_for.all(tx, agent=agent, acting_for=acting_for)
    ]


def may_start_run(tx: Transaction, delivery: DeliveryRow) -> bool:
    """Mail waits while its recipient is in quarantine or it is held, and is woken again on the release."""
    recipient = tables.agents.get(tx, name=delivery.agent)
    return not delivery.held and standing(tx, recipient, delivery.end_user) is Standing.ACTIVE


def chains_that_need_workflows(tx: Transaction) -> list[Chain]:
    """End users' chains can be many, so one of those is listed only once it is late."""
    late = [chain for chain in tables.late_chains.all(tx, now=tx.now) if chain.acting_for != ANYONE]
    return [*tables.open_chains_for_anyone.all(tx), *late]


def review(tx: Transaction, name: str, acting_for: str, evicted_by: str | None = None) -> None:
    """Makes a pair's case agree with its open chains and its eviction, if any. The caller holds the agent's lock."""
    pair = {"agent": name, "acting_for": acting_for}
    chains, existed = tables.open_chains_for.all(tx, **pair), bool(tables.cases.find(tx, **pair))
    tables.cases.delete(tx, **pair)
    if exists := bool(chains or evicted_by):
        held = Standing.QUARANTINED if any(chain.quarantined_at for chain in chains) else Standing.ACTIVE
        tables.cases.insert(tx, CaseRow(name, acting_for, Standing.EVICTED if evicted_by else held, tx.now, evicted_by))
    if exists != existed:
        tables.agents.update(tx, {"name": name}, cases=tables.agents.get(tx, name=name).cases + exists - existed)
