"""A witness over HTTP, as c2sp.org/tlog-witness has it."""

import asyncio
import logging

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from pinfold.audit.submissions import ADD_CHECKPOINT, ADD_SUCCESSIONS, SIZE_TYPE, Submission
from pinfold.model.errors import Invalid, NotAuthentic, PinfoldError
from pinfold.model.rotation import Succession
from pinfold.remote.witness import Conflict, NotConsistent, UnknownLog, Witness
from pinfold.web.bodies import bounded_body

logger = logging.getLogger("pinfold")

MAX_CHECKPOINT_BYTES = 64 * 1024
MAX_SUCCESSIONS_BYTES = 1024 * 1024
_STATUSES: dict[type[Exception], int] = {UnknownLog: 404, NotAuthentic: 403, NotConsistent: 422}


def witness_app(witness: Witness) -> ASGIApp:
    async def add_checkpoint(request: Request) -> Response:
        asked = Submission.parse(await bounded_body(request, MAX_CHECKPOINT_BYTES))
        return PlainTextResponse(str(await asyncio.to_thread(witness.add_checkpoint, asked)))

    async def add_successions(request: Request) -> Response:
        body = await bounded_body(request, MAX_SUCCESSIONS_BYTES)
        await asyncio.to_thread(lambda: witness.add_successions(_successions(body)))
        return Response(status_code=204)

    routes = [
        Route(ADD_CHECKPOINT, add_checkpoint, methods=["POST"]),
        Route(ADD_SUCCESSIONS, add_successions, methods=["POST"]),
    ]
    return Starlette(routes=routes, exception_handlers={PinfoldError: _refusal})


def _successions(body: bytes) -> list[Succession]:
    try:
        return [Succession.model_validate_json(line) for line in body.strip().split(b"\n")]
    except ValidationError:
        raise Invalid("the body is not successions, one a line") from None


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, Conflict):
        return Response(f"{error.size}\n", 409, {"content-type": SIZE_TYPE})
    if isinstance(error, Invalid):
        return PlainTextResponse(f"{error.message}\n", _STATUSES.get(type(error), 400))
    logger.error("The witness cosigns nothing: %s", error)
    return PlainTextResponse("the witness cannot use its state\n", 503)
