"""Reads and charges the budgets of `engine.yaml`."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from pinfold.gate.ledger import ParsedConstitution
from pinfold.model.amounts import EXACT, ONE, ZERO
from pinfold.model.budgets import Budget, Budgets, Measure
from pinfold.model.caching import cached_property
from pinfold.model.end_users import NOBODY
from pinfold.model.verdict import Denial
from pinfold.rules.budgets import check_limit, cost, exceeded
from pinfold.rules.constitution import Question, action_id, budgets_read, with_totals
from pinfold.store import budgets as store
from pinfold.store import tables
from pinfold.store.budgets import Counter
from pinfold.store.records import AgentRow
from pinfold.store.transaction import Transaction

if TYPE_CHECKING:
    from pinfold.gate.procedure import Procedure

NO_RUN = "no run"
WHOLE_SWARM = "swarm"


def meter_of(name: str, budget: Budget) -> str:
    """What makes a budget the same one under another constitution. Its tools, window and limit do not."""
    return f"budget/{name}/{budget.count or 'sum'}/{budget.per}"


def counter_of(name: str, budget: Budget, agent: str, run: str | None, end_user: str | None) -> Counter:
    """All that is done outside a run shares one counter, and so does all that is done for no end user."""
    holders = {"agent": agent, "run": run or NO_RUN, "end_user": end_user or NOBODY, "swarm": WHOLE_SWARM}
    return Counter(meter_of(name, budget), holders[budget.per])


class Bill:
    """What one request would cost each budget. Making it takes the locks of the counters that decide it."""

    def __init__(
        self,
        procedure: "Procedure[Any]",
        measure: Measure,
        tool: str | None = None,
        arguments: Any = None,
        count: Decimal = ONE,
    ) -> None:
        constitution, self._tx = procedure.ledger.constitution, procedure.tx
        self.budgets: Budgets = constitution.engine.budgets if constitution else {}
        self.amounts = cost(self.budgets, measure, tool, arguments, count)
        whose = procedure.agent.name, procedure.request.run, procedure.end_user
        self._counters = {name: counter_of(name, budget, *whose) for name, budget in self.budgets.items()}
        if constitution and self.budgets:
            # Those that a rule only reads too, or two requests could each miss the other's charge.
            reads = () if measure == "tokens" else constitution.policy.reads(action_id(tool))
            deciding = budgets_read(reads, self.budgets).union(self.amounts)
            self._tx.lock_counters("/".join(self._counters[name]) for name in deciding)

    @cached_property
    def totals(self) -> dict[str, Decimal | None]:
        """Of every budget, as it would stand after the request. None where the amount cannot be read."""
        totals: dict[str, Decimal | None] = {}
        for name, budget in self.budgets.items():
            amount, spent = self.amounts.get(name, ZERO), store.spent(self._tx, self._counters[name], budget.window)
            totals[name] = None if amount is None else EXACT.add(spent, amount)
        return totals

    def pay(self) -> dict[str, int | str]:
        """Returns evidence: for a count how many, and for a sum the argument's name, never its value."""
        charged: dict[str, int | str] = {}
        for name, amount in self.amounts.items():
            assert amount is not None, "such a request is refused"
            store.add(self._tx, self._counters[name], amount)
            charged[name] = self.budgets[name].sum or int(amount)
        return charged


def with_budgets(procedure: "Procedure[Any]", questions: Sequence[Question]) -> Sequence[Question]:
    bill = _bill(procedure)
    return with_totals(questions, bill.budgets, bill.totals) if bill and bill.budgets else questions


def check(procedure: "Procedure[Any]") -> Denial | None:
    if bill := _bill(procedure):
        for name in bill.amounts:
            if denial := check_limit(name, bill.budgets[name], bill.totals[name]):
                procedure.judged["budget"] = name
                return denial
    return None


def _bill(procedure: "Procedure[Any]") -> Bill | None:
    """Only a send or a call has one."""
    return getattr(procedure, "bill", None)


def token_budgets(tx: Transaction, parsed: ParsedConstitution) -> Budgets:
    return {name: budget for name, budget in parsed.engine(tx).budgets.items() if budget.covers("tokens")}


def check_tokens(tx: Transaction, parsed: ParsedConstitution, agent: AgentRow, run: str | None) -> None:
    """Before a model call. Raises `Denied`."""
    if budgets := token_budgets(tx, parsed):
        end_user = tables.runs.get(tx, id=run).end_user if run else None
        for name in used_up(tx, budgets, agent.name, run, end_user):
            raise exceeded(name, budgets[name]).error()


def used_up(tx: Transaction, budgets: Budgets, agent: str, run: str | None, end_user: str | None) -> Iterable[str]:
    for name, budget in budgets.items():
        counter = counter_of(name, budget, agent, run, end_user)
        if budget.limit is not None and store.spent(tx, counter, budget.window) >= budget.limit:
            yield name
