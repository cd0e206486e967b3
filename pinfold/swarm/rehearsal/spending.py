"""Budgets as they would have stood under other verdicts, or under another engine."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from pinfold.gate.budgeting import counter_of, meter_of
from pinfold.model.amounts import EXACT, ZERO
from pinfold.model.budgets import Budget, Budgets
from pinfold.model.receipt import Receipt
from pinfold.store.budgets import Counter

Cost = Mapping[str, Decimal | None]


@dataclass
class _Running:
    would: Decimal = ZERO
    """What the replayed requests would have been charged."""
    did: Decimal = ZERO
    """What they were."""
    charges: deque[tuple[datetime, Decimal, Decimal]] = field(default_factory=deque)

    def add(self, would: Decimal, did: Decimal) -> None:
        self.would, self.did = EXACT.add(self.would, would), EXACT.add(self.did, did)

    def forget(self, now: datetime, window: timedelta | None) -> None:
        while window and self.charges and self.charges[0][0] <= now - window:
            _, would, did = self.charges.popleft()
            self.add(would.copy_negate(), did.copy_negate())


class Spending:
    """A budget that the gate kept is taken as it stood, less what is now refused and with what is now allowed.

    Any other starts from nothing.
    """

    def __init__(self, budgets: Budgets) -> None:
        self._budgets = budgets
        self._running: dict[Counter, _Running] = {}

    def totals(
        self, receipt: Receipt, then: Budgets, stood: Mapping[str, Any], cost_then: Cost, cost: Cost
    ) -> dict[str, Decimal | None]:
        """With the request. `stood` has the totals that Cedar was given, which hold `cost_then`."""
        totals: dict[str, Decimal | None] = {}
        for name, budget in self._budgets.items():
            running = self._running.get(self._counter(name, receipt)) or _Running()
            running.forget(receipt.time, budget.window)
            spent = running.would
            if name in stood and self._is_kept(name, then) and then[name].window == budget.window:
                counted = EXACT.add(running.did, cost_then.get(name) or ZERO)
                spent = EXACT.add(spent, max(ZERO, EXACT.subtract(_number(stood[name]), counted)))
            amount = cost.get(name, ZERO)
            totals[name] = None if amount is None else EXACT.add(spent, amount)
        return totals

    def charge(self, receipt: Receipt, then: Budgets, did: Cost, would: Cost) -> None:
        for name, budget in self._budgets.items():
            amounts = would.get(name) or ZERO, (did.get(name) or ZERO) if self._is_kept(name, then) else ZERO
            if any(amounts):
                running = self._running.setdefault(self._counter(name, receipt), _Running())
                running.forget(receipt.time, budget.window)
                running.add(*amounts)
                if budget.window:
                    running.charges.append((receipt.time, *amounts))

    def _is_kept(self, name: str, then: Budgets) -> bool:
        return name in then and meter_of(name, then[name]) == meter_of(name, self._budgets[name])

    def _counter(self, name: str, receipt: Receipt) -> Counter:
        budget: Budget = self._budgets[name]
        return counter_of(name, budget, receipt.agent or "", receipt.run, receipt.end_user)


def _number(in_cedar: Any) -> Decimal:
    return Decimal(in_cedar["__extn"]["arg"] if isinstance(in_cedar, dict) else in_cedar)
