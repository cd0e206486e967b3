"""What a page is given: the swarm, the person who asks, and the ways to answer them."""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, cast
from urllib.parse import quote, unquote

from fastapi import Depends, Query, Request
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, RedirectResponse, Response

from pinfold.model.content import Content
from pinfold.model.documents import Request as Order
from pinfold.model.logins import Login
from pinfold.store.transaction import Transaction
from pinfold.swarm import orders
from pinfold.swarm.core import Core
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.web.console.rendering import templates

T = TypeVar("T")
# PostgreSQL takes no NUL, and no store a number beyond 64 bits.
Typed = Annotated[str, Query(max_length=1000, pattern=r"^[^\x00]*$")]
Position = Annotated[int | None, Query(ge=0, le=2**53)]
_NOTICE = "pinfold-notice"
_NOTICE_SECONDS = 60
_LONGEST_NOTICE = 300


@dataclass(frozen=True)
class Site:
    swarm: Swarm
    temporal_ui: str | None = None
    """The address of Temporal's UI, if it is known."""
    namespace: str = "default"

    def workflow_url(self, workflow_id: str) -> str | None:
        path = f"namespaces/{quote(self.namespace, safe='')}/workflows/{quote(workflow_id, safe='')}"
        return self.temporal_ui and f"{self.temporal_ui.rstrip('/')}/{path}"


@dataclass(frozen=True)
class Visit:
    site: Site
    request: Request
    login: Login
    ticket: str = field(repr=False)
    form: Mapping[str, str]

    @property
    def swarm(self) -> Swarm:
        return self.site.swarm

    @property
    def core(self) -> Core:
        return core_of(self.site.swarm)

    @property
    def form_token(self) -> str:
        """Every form carries it. Another site cannot read it, and so cannot forge one."""
        return self._seal("form")

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self.core.database.read(work)

    def field(self, name: str) -> str:
        if not (value := self.form.get(name)) or "\0" in value:
            raise HTTPException(400, f"The form has no valid {name}")
        return value

    def choice(self, name: str, *choices: str) -> str:
        if (value := self.field(name)) not in choices:
            raise HTTPException(400, f"The form has no valid {name}")
        return value

    def check_operator(self) -> None:
        if not self.login.operator:
            raise HTTPException(403, "Only an operator can do this. `pinfold login NAME --operator` logs one in")

    def order(self, kind: type[Order], content: Content | None = None, /, **fields: Any) -> None:
        """Signed with the operator's key, in the visitor's name. Durable on return."""
        self.check_operator()
        self.core.gate.submit(orders.order(self.core, kind, **fields, by=self.login.person), content)

    def page(self, template: str, /, *, status: int = 200, **context: Any) -> Response:
        seal, _, notice = self.request.cookies.get(_NOTICE, "").partition(".")
        # Any port of this host can set a cookie, and must not be able to put words on a page.
        is_ours = hmac.compare_digest(seal.encode(), self._seal(f"notice {notice}").encode())
        frame = {"visit": self, "notice": unquote(notice) if is_ours else None}
        now = self.core.database.local_time()
        response = HTMLResponse(templates.get_template(template).render({**frame, "now": now, **context}), status)
        if is_ours:
            response.delete_cookie(_NOTICE)
        return response

    def done(self, notice: str, then: str) -> Response:
        """Ends an action: sends the browser to the page `then`, which shows `notice` once."""
        response, text = RedirectResponse(then, 303), quote(notice[:_LONGEST_NOTICE], safe="")
        response.set_cookie(_NOTICE, f"{self._seal(f'notice {text}')}.{text}", _NOTICE_SECONDS, httponly=True)
        return response

    def _seal(self, text: str) -> str:
        return hmac.new(self.ticket.encode(), text.encode(), "sha256").hexdigest()


async def visit_of(request: Request) -> Visit:
    return cast(Visit, request.state.visit)


Visiting = Annotated[Visit, Depends(visit_of)]
