"""Every way in which the gateway refuses a request, as HTTP."""

import json
import logging
from datetime import datetime

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from pinfold.model.errors import Invalid, LimitExceeded, NotAuthentic, PinfoldError
from pinfold.model.wire import SCHEME, Problem, ProblemKind

logger = logging.getLogger("pinfold")
STATUS: dict[ProblemKind, int] = {
    "not_authentic": 401,
    "stale": 401,
    "replayed": 401,
    "too_large": 413,
    "invalid": 422,
    "too_many": 429,
    "unavailable": 503,
}
_HEADERS = {401: {"WWW-Authenticate": SCHEME}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Refused(Exception):
    def __init__(self, kind: ProblemKind, error: str, advice: str = "", time: datetime | None = None) -> None:
        super().__init__(error)
        self.problem = Problem(kind=kind, error=error, advice=advice, time=time)


class HostFault(PinfoldError):
    """The host's own keys or settings are wrong, which the caller can neither mend nor be told of."""


HANDLED = (Refused, PinfoldError, RequestValidationError, HTTPException)


def response_to(error: Exception) -> Response:
    problem = _problem(error)
    status, headers = STATUS[problem.kind], _HEADERS.get(STATUS[problem.kind])
    if isinstance(error, HTTPException):
        status, headers = error.status_code, dict(error.headers or {})
    # Not pydantic's own JSON, which fails on a lone surrogate that an error quotes.
    body = json.dumps(problem.model_dump(exclude_none=True), default=datetime.isoformat)
    return Response(body, status, headers, "application/json")


async def handle(_: Request, error: Exception) -> Response:
    return response_to(error)


def _problem(error: Exception) -> Problem:
    if isinstance(error, Refused):
        return error.problem
    if isinstance(error, HTTPException):
        return Problem(kind="invalid", error=str(error.detail).lower(), advice="/openapi.json lists the routes.")
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, each['loc']))[:100]}: {each['msg'][:300]}" for each in error.errors()[:5])
        return Problem(kind="invalid", error=f"the request is not valid: {'; '.join(faults)}")
    if isinstance(error, LimitExceeded):
        return Problem(kind="too_large", error=error.message, advice="Reduce it, or ask the host to raise its limit.")
    if isinstance(error, Invalid):
        kind: ProblemKind = "not_authentic" if isinstance(error, NotAuthentic) else "invalid"
        return Problem(kind=kind, error=error.message, advice=error.advice)
    # The cause names the store or a file, so it is for the operator alone.
    logger.warning("The gateway could not answer: %s", error)
    return Problem(kind="unavailable", error="the host cannot answer now", advice="Try again.")
