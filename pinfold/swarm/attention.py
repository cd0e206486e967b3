"""What needs a person now."""

from dataclasses import dataclass

from sqlalchemy import Integer, bindparam, func, select

from pinfold.model.calls import CallState
from pinfold.model.chain import Chain
from pinfold.rules.enforcement import awaits_countersign
from pinfold.store import approvals, holds, tables
from pinfold.store.statements import Query
from pinfold.store.transaction import Transaction

MOST_SHOWN = 50
_chains, _calls = tables.chains, tables.calls
_is_open = _chains.c.closed_at.is_(None)
_open = _chains.query(
    _chains.select(_is_open)
    .order_by(_chains.c.quarantined_at.is_(None), _chains.c.stage_at.desc())
    .limit(bindparam("limit", type_=Integer))
)
_quarantines = Query(int, select(func.count()).where(_is_open, _chains.c.quarantined_at.is_not(None)))
_unknown = Query(int, select(func.count()).where(_calls.c.state == CallState.UNKNOWN))


@dataclass(frozen=True)
class Needs:
    approvals: int
    unknown_outcomes: int
    prompts: int
    quarantines: int
    held: int
    """Runs and envelopes, since a restore."""

    @property
    def total(self) -> int:
        return sum(vars(self).values())


def needs(tx: Transaction) -> Needs:
    return Needs(
        approvals=approvals.count_awaited.one(tx, now=tx.now),
        unknown_outcomes=_unknown.one(tx),
        prompts=len(tables.open_prompts.all(tx)),
        quarantines=_quarantines.one(tx),
        held=sum(holds.count(tx)),
    )


def chains(tx: Transaction) -> list[Chain]:
    """The latest that hold an agent in quarantine, or wait for a countersignature."""
    return [chain for chain in _open.all(tx, limit=MOST_SHOWN) if chain.quarantined_at or awaits_countersign(chain)]
