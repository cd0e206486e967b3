"""Agents and their standing."""

from fastapi import APIRouter
from sqlalchemy import Integer, bindparam, or_
from starlette.responses import Response

from pinfold.model.end_users import end_user_in
from pinfold.model.holdings import in_words
from pinfold.model.identity import Release, Standing
from pinfold.store import log, search, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm import views
from pinfold.swarm.recorded import placed
from pinfold.web.console.visits import Typed, Visiting
from pinfold.web.console.waiting import supervisors

router = APIRouter()
_PAGE = 100
_SHOWN = 20
_rows, _limit = tables.agents, bindparam("limit", type_=Integer)
_after = _rows.select(_rows.c.name > bindparam("after")).order_by(_rows.c.name).limit(_limit)
_all = _rows.query(_after)
_stopped = _rows.query(
    _after.where(
        or_(
            _rows.c.status != Standing.ACTIVE,
            _rows.c.quarantines > 0,
            _rows.c.cases > 0,
            _rows.c.expires_at <= bindparam("now"),
        )
    )
)
_held = tables.capabilities
_latest_held = _held.query(
    _held.select(_held.c.subject == bindparam("subject")).order_by(_held.c.seq.desc()).limit(_limit)
)


@router.get("/agents")
def list_agents(visit: Visiting, after: Typed = "", stopped: bool = False) -> Response:
    def read(tx: Transaction) -> Response:
        rows = (_stopped if stopped else _all).all(tx, after=after, now=tx.now, limit=_PAGE + 1)
        agents = [(row, row.standing(tx.now)) for row in rows[:_PAGE]]
        last = rows[_PAGE - 1].name if len(rows) > _PAGE else None
        return visit.page("agents.html", agents=agents, stopped=stopped, after=after, last=last)

    return visit.read(read)


@router.get("/agent")
def show_agent(visit: Visiting, name: Typed) -> Response:
    agent = visit.core.agent(name)
    visit.core.sequencer.catch_up()

    def read(tx: Transaction) -> Response:
        held = [views.capability_info(tx, row) for row in _latest_held.all(tx, subject=name, limit=_SHOWN)]
        cases = tables.latest_cases.all(tx, agent=name, limit=_SHOWN)
        return visit.page(
            "agent.html",
            agent=views.agent_info(tx, agent),
            cases=[(views.case_info(tx, row), row.evicted_by) for row in cases],
            capabilities=[(each, in_words(each)) for each in held],
            receipts=list(map(placed, search.latest(tx, search.ReceiptFilter(agent=name), log.size(tx), _SHOWN // 2))),
            supervisors=supervisors(tx),
        )

    return visit.read(read)


@router.post("/agent/release")
def release(visit: Visiting) -> Response:
    name, end_user = visit.field("agent"), end_user_in(visit.field("acting_for"))
    return visit.done(visit.order(Release, agent=name, end_user=end_user, chains=visit.field("chains").split()))
