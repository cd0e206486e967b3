"""The first page: decisions over time, and what needs a person now."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from fastapi import APIRouter
from starlette.responses import Response

from pinfold.model.receipt import Outcome, ReceiptKind
from pinfold.model.times import EPOCH
from pinfold.store import log, pressure, tables, tallies
from pinfold.store.transaction import Transaction
from pinfold.swarm import attention
from pinfold.swarm.recorded import placed
from pinfold.web.console.visits import Visiting

router = APIRouter()
Span = Literal["hour", "day", "week"]
_SPANS: dict[Span, tuple[str, int]] = {"hour": ("minute", 60), "day": ("hour", 24), "week": ("hour", 168)}
_REFUSALS_SHOWN = 6


@dataclass(frozen=True)
class Bar:
    start: datetime
    counts: dict[str, int]

    @property
    def total(self) -> int:
        return sum(self.counts.values())


@router.get("/")
def overview(visit: Visiting, span: Span | None = None) -> Response:
    size = visit.core.sequencer.catch_up()

    def read(tx: Transaction) -> Response:
        # Unless one is chosen, the shortest span that has something to show.
        charts = ((each, _bars(tx, *_SPANS[each])) for each in ([span] if span else _SPANS))
        shown, bars = next(charts)
        if not any(bar.total for bar in bars):
            shown, bars = next((chart for chart in charts if any(bar.total for bar in chart[1])), (shown, bars))
        kinds = ReceiptKind.CAPABILITY_DENY, ReceiptKind.CONSTITUTION_DENY
        refusals = [
            each for kind in kinds for each in log.entries(tx, 0, size, _REFUSALS_SHOWN, kind=kind, backwards=True)
        ]
        return visit.page(
            "overview.html",
            span=shown,
            unit=_SPANS[shown][0],
            bars=bars,
            totals={outcome: sum(bar.counts[outcome] for bar in bars) for outcome in get_args(Outcome)},
            needs=attention.needs(tx),
            chains=attention.chains(tx)[:_REFUSALS_SHOWN],
            open_runs=pressure.open_runs.one(tx),
            version=tables.swarm.get(tx).constitution_version,
            refusals=list(map(placed, sorted(refusals, reverse=True)[:_REFUSALS_SHOWN])),
        )

    return visit.read(read)


def _bars(tx: Transaction, series: str, count: int) -> list[Bar]:
    first = tallies.bucket_of(series, tx.now) - count + 1
    found = {(each.bucket, each.name): each.count for each in tallies.since.all(tx, series=series, first=first)}
    return [
        Bar(EPOCH + bucket * tallies.SPANS[series], {name: found.get((bucket, name), 0) for name in get_args(Outcome)})
        for bucket in range(first, first + count)
    ]
