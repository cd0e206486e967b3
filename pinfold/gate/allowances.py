"""A capability's use count and totals. Its holder's lock guards their counters."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from pinfold.model.amounts import ONE, ZERO, amount_at, left
from pinfold.model.capability import Caveats
from pinfold.rules.capabilities import UNLIMITED, Left, Link
from pinfold.store import budgets as store
from pinfold.store.budgets import Counter
from pinfold.store.transaction import Transaction


def left_of(tx: Transaction, capability: str, caveats: Caveats) -> Left:
    if not (caveats.uses or caveats.total):
        return UNLIMITED

    def rest(limit: Decimal | int, field: str | None = None) -> Decimal:
        return left(limit, store.spent(tx, _counter(capability, field)))

    uses = int(rest(caveats.uses)) if caveats.uses else None
    return Left(uses, {total.field: rest(total.max, total.field) for total in caveats.total or ()})


def charge(tx: Transaction, chain: Sequence[Link], values: Any) -> list[str]:
    """Every link pays, which is how all that derives from one shares it. Returns the links that keep count."""
    for link in chain:
        caveats = link.capability.caveats
        if caveats.uses:
            store.add(tx, _counter(link.id), ONE)
        for total in caveats.total or ():
            store.add(tx, _counter(link.id, total.field), amount_at(values, total.field) or ZERO)
    return [link.id for link in chain if link.capability.caveats.uses or link.capability.caveats.total]


def _counter(capability: str, field: str | None = None) -> Counter:
    return Counter("capability/uses" if field is None else f"capability/total/{field}", capability)
