"""The log's checkpoint and witnesses."""

from fastapi import APIRouter
from starlette.responses import Response

from pinfold.audit.checkpoints import Checkpoint
from pinfold.swarm import cosigning, logged
from pinfold.web.console.visits import Visiting

router = APIRouter()


@router.get("/log")
def show(visit: Visiting) -> Response:
    note = cosigning.leading_to(visit.core, logged.checkpoint(visit.core))[-1]
    return visit.page(
        "log.html",
        note=str(note),
        size=Checkpoint.of(note).size,
        key=visit.swarm.verifier_key(),
        witnesses=visit.swarm.witnesses(),
    )
