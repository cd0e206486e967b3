"""What is spent of each budget, in the shapes that `Swarm` returns."""

from decimal import Decimal
from typing import TYPE_CHECKING

from pinfold.gate.budgeting import WHOLE_SWARM, meter_of
from pinfold.gate.ledger import ParsedConstitution
from pinfold.model.amounts import left
from pinfold.model.base import Frozen
from pinfold.model.budgets import Budget
from pinfold.model.errors import Invalid, nearest
from pinfold.store import budgets as store
from pinfold.store.transaction import Transaction
from pinfold.swarm import views

if TYPE_CHECKING:
    from pinfold.swarm.core import Core


class Spending(Frozen):
    by: str
    """An agent's name, a run's id, an end user's pseudonym, `swarm`, `no run` or `nobody`."""
    spent: Decimal
    left: Decimal | None
    """None without a limit."""


class BudgetInfo(Budget):
    name: str
    spending: tuple[Spending, ...]
    """The latest to spend comes first."""


def budgets(
    core: "Core", name: str | None, agent: str | None, run: str | None, on_behalf_of: str | None, limit: int
) -> list[BudgetInfo]:
    """Given an agent, a run or an end user, only the budgets that are kept per such a one."""
    named = {"agent": agent and core.agent(agent).name, "end_user": core.end_user(on_behalf_of)}

    def read(tx: Transaction) -> list[BudgetInfo]:
        declared = ParsedConstitution().engine(tx).budgets
        if name is not None and name not in declared:
            advice = nearest(name, declared) if declared else "Declare it under `budgets:` in engine.yaml."
            raise Invalid(f"there is no budget {name[:128]!r}", advice)
        only = {per: holder for per, holder in {**named, "run": run and _run_id(tx, run)}.items() if holder}
        return [
            _info(tx, key, budget, only.get(budget.per), limit)
            for key, budget in declared.items()
            if name in (None, key) and (not only or budget.per in only)
        ]

    return core.database.read(read)


def _run_id(tx: Transaction, reference: str) -> str:
    if found := views.find_run(tx, reference):
        return found.id
    raise views.no_such_run(reference)


def _info(tx: Transaction, name: str, budget: Budget, holder: str | None, limit: int) -> BudgetInfo:
    def spending(by: str) -> Spending:
        spent = store.spent(tx, store.Counter(meter, by), budget.window)
        return Spending(by=by, spent=spent, left=None if budget.limit is None else left(budget.limit, spent))

    meter, holder = meter_of(name, budget), WHOLE_SWARM if budget.per == "swarm" else holder
    holders = [holder] if holder else [row.holder for row in store.latest_counters.all(tx, meter=meter, limit=limit)]
    return BudgetInfo(**dict(budget), name=name, spending=tuple(map(spending, holders)))
