"""What a page is given: the swarm, the person who asks, and the ways to answer them."""

import hmac
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, cast
from urllib.parse import quote

from fastapi import Depends, Query, Request
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, RedirectResponse, Response

from pinfold.model.content import Content
from pinfold.model.documents import Request as Order
from pinfold.model.documents import request_id_of
from pinfold.model.logins import Login
from pinfold.model.verdict import Verdict
from pinfold.store.transaction import Transaction
from pinfold.swarm import orders
from pinfold.swarm.core import Core
from pinfold.swarm.swarm import Swarm, core_of
from pinfold.web.console.rendering import templates, url

T = TypeVar("T")
Word = TypeVar("Word", bound=str)
# PostgreSQL takes no NUL, and no store a number beyond 64 bits.
Typed = Annotated[str, Query(max_length=1000, pattern=r"^[^\x00]*$")]
Position = Annotated[int | None, Query(ge=0, le=2**53)]
DECIDED_PATH = "/decided"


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

    @property
    def step(self) -> str:
        """Names what the form asks for. The same form, sent twice, is one request, which the gate answers once."""
        return self._seal(json.dumps(["step", self.field("shown"), sorted(self.form.items())]))

    @property
    def may_follow_click(self) -> bool:
        """Whether a click on another page may have led here, and not the address bar or a bookmark."""
        return self.request.headers.get("sec-fetch-site") != "none"

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self.core.database.read(work)

    def field(self, name: str) -> str:
        if not (value := self.form.get(name)) or "\0" in value:
            raise HTTPException(400, f"The form has no valid {name}")
        return value

    def choice(self, name: str, *choices: Word) -> Word:
        if (value := self.field(name)) not in choices:
            raise HTTPException(400, f"The form has no valid {name}")
        return choices[choices.index(value)]

    def check_operator(self) -> None:
        if not self.login.operator:
            raise HTTPException(403, "Only an operator can do this. `pinfold login NAME --operator` logs one in")

    def order(self, kind: type[Order], content: Content | None = None, /, **fields: Any) -> Verdict:
        """Signed with the operator's key, in the visitor's name. Durable on return."""
        self.check_operator()
        fields |= {"request_id": request_id_of(self.step), "by": self.login.person}
        return self.core.gate.submit(orders.order(self.core, kind, **fields), content)

    def page(self, template: str, /, *, status: int = 200, **context: Any) -> Response:
        frame = {"visit": self, "now": self.core.database.local_time()}
        return HTMLResponse(templates.get_template(template).render(frame | context), status)

    def done(self, verdict: Verdict) -> Response:
        """Ends a decision: sends the browser to the page of its receipt. Raises `Denied`."""
        return RedirectResponse(url(DECIDED_PATH, receipt=verdict.or_raise().receipts[0].id), 303)

    def _seal(self, text: str) -> str:
        return hmac.new(self.ticket.encode(), text.encode(), "sha256").hexdigest()


async def visit_of(request: Request) -> Visit:
    return cast(Visit, request.state.visit)


Visiting = Annotated[Visit, Depends(visit_of)]
