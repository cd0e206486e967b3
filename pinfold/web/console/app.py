"""Puts the console together. A page is a module with a `router`, listed here."""

import logging
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.base import RequestResponseEndpoint
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles

from pinfold.model.errors import Denied, PinfoldError, Unavailable
from pinfold.swarm import logins
from pinfold.web.console import agents, constitution, decided, log, overview, receipts, runs, waiting
from pinfold.web.console.guard import Guard, cookie_name, door
from pinfold.web.console.visits import Site, Visit, Visiting
from pinfold.web.server import NO_TELEMETRY

logger = logging.getLogger("pinfold")
PAGES = (overview, waiting, decided, agents, runs, receipts, constitution, log)


def console_app(site: Site) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False, **NO_TELEMETRY)
    for page in PAGES:
        app.include_router(page.router)
    app.post("/logout")(_log_out)
    app.get("/favicon.ico")(lambda: RedirectResponse("/static/icon.svg"))
    app.mount("/static", StaticFiles(packages=[(__package__, "static")]))
    for kind in (PinfoldError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.middleware("http")(_own_up)
    app.middleware("http")(Guard(site))  # The last to be added is the first to run.
    return app


def _log_out(visit: Visiting) -> Response:
    logins.end(visit.core, visit.login)
    response = door("left", 200)
    response.delete_cookie(cookie_name(visit.site))
    return response


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Unavailable):
        raise error  # The frame reads the store too, so the guard answers.
    if isinstance(error, PinfoldError):
        status, message, advice = 403 if isinstance(error, Denied) else 400, error.message, error.advice
    elif isinstance(error, HTTPException):
        is_bare = error.detail == HTTPStatus.NOT_FOUND.phrase
        status, message, advice = error.status_code, "There is no such page" if is_bare else error.detail, ""
    else:
        assert isinstance(error, RequestValidationError)
        fault = error.errors()[0]
        status, message, advice = 400, f"The address has no valid `{fault['loc'][-1]}`", f"{fault['msg']}."
    visit: Visit = request.state.visit
    return visit.page("problem.html", status=status, message=message, advice=advice)


async def _own_up(request: Request, serve: RequestResponseEndpoint) -> Response:
    """Inside the guard, so that this answer has its headers too."""
    try:
        return await serve(request)
    except Unavailable:
        raise
    except Exception:
        logger.exception("the console failed at %s", request.scope["path"])
        return door("refused", 500, "The console failed. Its log has the cause.")
