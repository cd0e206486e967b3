"""What waits for a person, and the buttons that answer it."""

from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from pinfold.model.calls import Resolution
from pinfold.model.content import Content
from pinfold.model.errors import Invalid
from pinfold.model.identity import Countersignature, Standing, Tier
from pinfold.model.runs import InputAnswer
from pinfold.model.showing import short
from pinfold.rules.approvals import is_same_name
from pinfold.store import approvals, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm import attention, views
from pinfold.swarm.people import Approval, approval_info
from pinfold.swarm.why.remedies import command
from pinfold.web.console.visits import Visit, Visiting

router = APIRouter(prefix="/waiting")
_PAGE = "/waiting"


@router.get("")
def waiting(visit: Visiting) -> Response:
    def read(tx: Transaction) -> Response:
        shown = [approval_info(tx, row) for row in approvals.awaited.all(tx, now=tx.now)[: attention.MOST_SHOWN]]
        person = approvals.people.find(tx, name=visit.login.person)
        return visit.page(
            "waiting.html",
            needs=attention.needs(tx),
            approvals=[(each, _hindrance(visit, each, person)) for each in shown],
            unknown=views.unknown_outcomes(tx, attention.MOST_SHOWN),
            prompts=[views.prompt(tx, row) for row in tables.open_prompts.all(tx)[: attention.MOST_SHOWN]],
            chains=list(map(views.chain_info, attention.chains(tx))),
            supervisors=supervisors(tx),
        )

    return visit.read(read)


@router.post("/approval")
def answer_approval(visit: Visiting) -> Response:
    person, approval = visit.swarm.person(visit.login.person), visit.field("approval")
    if visit.choice("verdict", "approve", "reject") == "reject":
        after = person.reject(approval, visit.form.get("reason", "").strip() or None)
        return visit.done(f"You rejected {short(after.id)}.", _PAGE)
    after = person.approve(approval)
    outcome = "It needs more people still." if after.missing else "Its run goes on." if after.run else ""
    return visit.done(f"You approved {short(after.id)}. {outcome}", _PAGE)


@router.post("/outcome")
def resolve(visit: Visiting) -> Response:
    happened = visit.choice("happened", "yes", "no") == "yes"
    visit.order(Resolution, call=visit.field("call"), happened=happened)
    return visit.done(f"You recorded that the call {'took' if happened else 'did not take'} effect.", _PAGE)


@router.post("/prompt")
def answer_prompt(visit: Visiting) -> Response:
    answer = Content.of(visit.field("answer"), "the answer")
    visit.order(InputAnswer, answer, prompt=visit.field("prompt"), payload_digest=answer.digest)
    return visit.done("You answered. The run goes on.", _PAGE)


@router.post("/countersign")
def countersign(visit: Visiting) -> Response:
    visit.check_operator()
    supervisor, agent = visit.field("supervisor"), visit.field("agent")
    # A refusal would count against the agent whose name was given.
    if supervisor == agent or supervisor not in visit.read(supervisors):
        raise Invalid(f"{supervisor[:128]} is not another agent of the supervisor tier")
    signed: dict[str, Any] = {"agent": agent, "chain": visit.field("chain"), "by": visit.login.person}
    visit.core.actor(supervisor).submit(Countersignature, None, **signed).or_raise()
    return visit.done(f"{supervisor} countersigned the eviction of {agent}.", _PAGE)


def supervisors(tx: Transaction) -> list[str]:
    found = tables.agents.all(tx, tier=Tier.SUPERVISOR)
    return [each.name for each in found if not each.outside and each.standing(tx.now) is Standing.ACTIVE]


def _hindrance(visit: Visit, approval: Approval, person: approvals.PersonRow | None) -> tuple[str, str | None] | None:
    """Why the visitor cannot answer here, and a command that would help."""
    name, role = visit.login.person, next(iter(approval.missing or approval.needs))
    if is_same_name(name, approval.on_behalf_of):
        return "It was asked on your own behalf, so someone else must answer.", None
    if name in approval.approved_by:
        return "You have approved it.", None
    if not (person and set(person.roles).intersection(approval.needs)):
        roles = (("--role", each) for each in (*(person.roles if person else ()), role))
        return f"You do not have the role {role}. The operator can give it to you:", command("person add", name, *roles)
    try:
        visit.swarm.person(name)
    except Invalid:
        answering = command("approve", short(approval.id), ("--as", name), ("--key", "FILE"))
        return "Your key is not on this machine, so answer where it is:", answering
    return None
