"""Stands before every route, known or not: checks the host, the request's origin, the login and the form's token."""

import base64
import hashlib
import hmac
import ipaddress
from functools import partial
from urllib.parse import parse_qsl

from markupsafe import Markup
from starlette.datastructures import URL
from starlette.exceptions import HTTPException
from starlette.middleware.base import RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from pinfold.model.errors import Unavailable
from pinfold.store.stalls import on_thread
from pinfold.swarm import logins
from pinfold.swarm.swarm import core_of
from pinfold.web.bodies import bounded_body
from pinfold.web.console.rendering import templates
from pinfold.web.console.visits import Site, Visit

LOGIN_PATH = "/login"
_LARGEST_FORM = 64 * 1024
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
# Inside its page, since even the stylesheet needs the login.
_DOOR_STYLE = templates.get_template("door.css").render()
_DOOR_DIGEST = base64.b64encode(hashlib.sha256(_DOOR_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'self' 'sha256-{_DOOR_DIGEST}'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Not `no-referrer`, under which a browser posts the console's own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def cookie_name(site: Site) -> str:
    """Ports share their cookies, so each swarm has its own."""
    return f"pinfold-{site.swarm.id[:8]}"


def door(state: str, status: int, detail: str = "") -> Response:
    """The one page for those who are not let in. It says nothing of the swarm."""
    page = templates.get_template("door.html").render(state=state, detail=detail, style=Markup(_DOOR_STYLE))
    return HTMLResponse(page, status)


class Guard:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._core = core_of(site.swarm)
        public = URL((self._core.settings.console_url or "").lower().rstrip("/"))
        self._public_host = public.hostname
        self._public_origin = str(public).removesuffix(_DEFAULT_PORTS.get(public.scheme, ""))

    async def __call__(self, request: Request, serve: RequestResponseEndpoint) -> Response:
        try:
            response = await self._admit(request, serve)
        except HTTPException as error:
            response = door("refused", error.status_code, error.detail)
        except Unavailable:
            response = door("refused", 503, "The store cannot be reached. Try again in a moment.")
        response.headers.update(_HEADERS)
        return response

    async def _admit(self, request: Request, serve: RequestResponseEndpoint) -> Response:
        if not self._is_our_host(request.headers.get("host", "")):
            raise HTTPException(421, "The console does not answer to this name. PINFOLD_CONSOLE_URL gives it one.")
        if self._is_from_elsewhere(request):
            raise HTTPException(403, "Another site made this request.")
        ticket = request.cookies.get(cookie_name(self._site), "")
        login = await on_thread(partial(logins.login_of, self._core, ticket)) if ticket else None
        if (request.method, request.scope["path"]) == ("GET", LOGIN_PATH):
            return await self._log_in(request, is_logged_in=login is not None)
        if login is None:
            return door("closed", 401)
        reads = request.method in ("GET", "HEAD")
        body = b"" if reads else await bounded_body(request, _LARGEST_FORM)
        visit = Visit(self._site, request, login, ticket, dict(parse_qsl(body.decode(errors="replace"))))
        if not (reads or hmac.compare_digest(visit.form.get("token", "").encode(), visit.form_token.encode())):
            raise HTTPException(403, "This form belongs to another login. Load its page again.")
        request.state.visit = visit
        return await serve(request)

    async def _log_in(self, request: Request, is_logged_in: bool) -> Response:
        """It redirects, so that the link is never a page's address, nor any request's Referer."""
        ticket = await on_thread(partial(logins.use_link, self._core, request.query_params.get("token", "")))
        if not (ticket or is_logged_in):
            return door("spent", 401)
        response = RedirectResponse("/", 303)
        if ticket:
            lifetime = int(self._core.settings.login_lifetime.total_seconds())
            secure = request.scope["scheme"] == "https" or self._public_origin.startswith("https:")
            response.set_cookie(cookie_name(self._site), ticket, lifetime, secure=secure, httponly=True, samesite="lax")
        return response

    def _is_our_host(self, header: str) -> bool:
        """DNS rebinding needs a name that the attacker owns, so an address is always safe."""
        try:
            name = URL(f"//{header}").hostname or ""
            return name in ("localhost", self._public_host) or bool(ipaddress.ip_address(name))
        except ValueError:
            return False

    def _is_from_elsewhere(self, request: Request) -> bool:
        """By origin, since for cookies another port is the same site. Others may only link to a page."""
        headers = request.headers
        ours = (None, f"{request.scope['scheme']}://{headers['host']}", self._public_origin or None)
        follows_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        return headers.get("origin") not in ours or (is_foreign and not follows_link)
