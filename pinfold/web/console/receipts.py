"""The list of receipts, and the story of one."""

from fastapi import APIRouter
from starlette.responses import Response

from pinfold.model.receipt import ReceiptKind
from pinfold.store import cases, search
from pinfold.swarm import views
from pinfold.swarm.listing import receipt_filter
from pinfold.swarm.recorded import placed
from pinfold.web.console.visits import Position, Typed, Visiting
from pinfold.web.console.waiting import supervisors

router = APIRouter()
_PAGE = 50


@router.get("/receipts")
def list_receipts(
    visit: Visiting, kind: Typed = "", agent: Typed = "", run: Typed = "", user: Typed = "", before: Position = None
) -> Response:
    typed = {"kind": kind.strip(), "agent": agent.strip(), "run": run.strip(), "user": user.strip()}
    only = receipt_filter(visit.core, *(value or None for value in typed.values()))
    size = visit.core.sequencer.catch_up()
    entries = visit.read(lambda tx: search.latest(tx, only, size if before is None else before, _PAGE + 1))
    return visit.page(
        "receipts.html",
        receipts=list(map(placed, entries[:_PAGE])),
        typed=typed,
        kinds=sorted(ReceiptKind),
        before=before,
        last=entries[_PAGE - 1].position if len(entries) > _PAGE else None,
    )


@router.get("/why")
def why(visit: Visiting, id: Typed) -> Response:
    story = visit.swarm.why(id)
    chains = visit.read(lambda tx: cases.open_chains(tx, story.agent, story.end_user) if story.agent else [])
    return visit.page(
        "why.html", story=story, chains=list(map(views.chain_info, chains)), supervisors=visit.read(supervisors)
    )
