"""Runs, and one run as a sequence diagram."""

from datetime import timedelta

from fastapi import APIRouter
from sqlalchemy import Integer, bindparam
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from pinfold.model.times import EPOCH
from pinfold.store import search, tables
from pinfold.store.columns import Instant
from pinfold.store.transaction import Transaction
from pinfold.swarm import views
from pinfold.swarm.recorded import placed
from pinfold.web.console.diagram import diagram
from pinfold.web.console.rendering import url
from pinfold.web.console.visits import Position, Typed, Visiting

router = APIRouter(prefix="/runs")
_PAGE = 50
_RECEIPTS_IN_A_DIAGRAM = 400
_FAR_OFF = EPOCH + timedelta(days=1_000_000)
_rows = tables.runs
_started, _before = _rows.c.started_at, bindparam("started_at", type_=Instant)
_earlier = (
    _rows.select(_started <= _before, (_started < _before) | (_rows.c.id < bindparam("id")))
    .order_by(_started.desc(), _rows.c.id.desc())
    .limit(bindparam("limit", type_=Integer))
)
_all = _rows.query(_earlier)
# As a subquery, so that the few open runs are found first, and not looked for among all.
_open = _rows.select(_rows.c.finished_at.is_(None)).with_only_columns(_rows.c.id).correlate(None)
_under_way = _rows.query(_earlier.where(_rows.c.id.in_(_open)))


@router.get("")
def list_runs(visit: Visiting, after: Typed = "", running: bool = False) -> Response:
    def read(tx: Transaction) -> Response:
        last = _rows.find(tx, id=after)
        rows = (_under_way if running else _all).all(
            tx, started_at=last.started_at if last else _FAR_OFF, id=after, limit=_PAGE + 1
        )
        more = rows[_PAGE - 1].id if len(rows) > _PAGE else None
        return visit.page("runs.html", runs=rows[:_PAGE], running=running, after=after, last=more)

    return visit.read(read)


@router.get("/{reference}")
def show_run(visit: Visiting, reference: str, before: Position = None) -> Response:
    size = visit.core.sequencer.catch_up()

    def read(tx: Transaction) -> Response:
        if (run := views.find_run(tx, reference)) is None:
            # One whose start was refused has only that receipt.
            if reference.isalnum() and search.runs_starting_with(tx, reference):
                return RedirectResponse(url("/why", id=reference))
            raise HTTPException(404, "There is no such run")
        only = search.ReceiptFilter(run=run.id)
        entries = search.latest(tx, only, size if before is None else before, _RECEIPTS_IN_A_DIAGRAM + 1)
        receipts = list(map(placed, entries[:_RECEIPTS_IN_A_DIAGRAM]))[::-1]
        return visit.page(
            "run.html",
            run=views.run_info(tx, run),
            diagram=diagram(tx, receipts),
            before=before,
            earlier=receipts[0].position if len(entries) > len(receipts) else None,
            temporal=visit.site.workflow_url(run.workflow_id),
        )

    return visit.read(read)
