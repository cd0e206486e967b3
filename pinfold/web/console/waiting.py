"""What waits for a person, and the buttons that answer it."""

from typing import Any, Literal

from fastapi import APIRouter
from starlette.responses import Response

from pinfold.model.calls import Resolution
from pinfold.model.canonical import fingerprint
from pinfold.model.content import Content
from pinfold.model.errors import Invalid, LimitExceeded
from pinfold.model.identity import Countersignature, Standing, Tier
from pinfold.model.prompting import AnswerType, Misfit, read_answer
from pinfold.model.runs import InputAnswer
from pinfold.model.showing import short
from pinfold.rules.approvals import is_same_name
from pinfold.store import approvals, tables
from pinfold.store.transaction import Transaction
from pinfold.swarm import attention, views
from pinfold.swarm.people import Approval, approval_info
from pinfold.swarm.why.commands import command
from pinfold.web.console.visits import Visit, Visiting

router = APIRouter(prefix="/waiting")


@router.get("")
def waiting(visit: Visiting) -> Response:
    def read(tx: Transaction) -> Response:
        shown = [approval_info(tx, row) for row in approvals.awaited.all(tx, now=tx.now)[: attention.MOST_SHOWN]]
        person = approvals.people.find(tx, name=visit.login.person)
        return visit.page(
            "waiting.html",
            needs=attention.needs(tx),
            approvals=[(each, _hindrance(visit, each, person)) for each in shown],
            unknown=[(each, _doubt_shown(each)) for each in views.unknown_outcomes(tx, attention.MOST_SHOWN)],
            prompts=[views.prompt(tx, row) for row in tables.open_prompts.all(tx)[: attention.MOST_SHOWN]],
            chains=list(map(views.chain_info, attention.chains(tx))),
            supervisors=supervisors(tx),
        )

    return visit.read(read)


@router.post("/approval")
def answer_approval(visit: Visiting) -> Response:
    person, approval = visit.swarm.person(visit.login.person), visit.field("approval")
    verdict: Literal["approve", "reject"] = visit.choice("verdict", "approve", "reject")
    reason = visit.form.get("reason", "").strip() if verdict == "reject" else None
    return visit.done(person.answer(approval, verdict, reason, step=visit.step))


@router.post("/outcome")
def resolve(visit: Visiting) -> Response:
    happened = visit.choice("happened", "yes", "no") == "yes"
    return visit.done(visit.order(Resolution, call=visit.field("call"), happened=happened))


@router.post("/outcome/force")
def force_did_not(visit: Visiting) -> Response:
    """Overrules only the doubt that the card showed, and not a report that has come since."""
    visit.check_operator()
    call = visit.field("call")
    if "sure" not in visit.form:
        raise Invalid("the box was not ticked", "Tick it if you are sure that the call did not take effect.")
    unknown = next((each for each in visit.swarm.unknown_outcomes() if each.id == call), None)
    if unknown and _doubt_shown(unknown) != visit.field("doubt"):
        raise Invalid("the call has reported its outcome since you loaded the page", "Look at it again.")
    return visit.done(visit.order(Resolution, call=call, happened=False, force=True))


@router.post("/prompt")
def answer_prompt(visit: Visiting) -> Response:
    visit.check_operator()
    prompt, typed = visit.field("prompt"), visit.form.get("answer", "").replace("\r\n", "\n").rstrip("\n")
    try:
        if "type" not in visit.form:
            raise Misfit("the answer has no type", "Choose how to send it.")
        answer = Content.of(read_answer(typed, visit.choice("type", *AnswerType)), "the answer")
        return visit.done(visit.order(InputAnswer, answer, prompt=prompt, payload_digest=answer.digest))
    except (Misfit, LimitExceeded) as refusal:
        shown = visit.read(lambda tx: (row := tables.prompts.find(tx, id=prompt)) and views.prompt(tx, row))
        if shown is None:
            raise
        return visit.page("misfit.html", status=400, prompt=shown, refusal=refusal, typed=typed)


@router.post("/countersign")
def countersign(visit: Visiting) -> Response:
    visit.check_operator()
    supervisor, agent = visit.field("supervisor"), visit.field("agent")
    # A refusal would count against the agent whose name was given.
    if supervisor == agent or supervisor not in visit.read(supervisors):
        raise Invalid(f"{supervisor[:128]} is not another agent of the supervisor tier")
    signed: dict[str, Any] = {"agent": agent, "chain": visit.field("chain"), "by": visit.login.person}
    return visit.done(visit.core.actor(supervisor).submit(Countersignature, visit.step, **signed))


def _doubt_shown(call: views.UnknownOutcome) -> str:
    """Changes when the call reports. `doubt` itself will not do, since it counts down."""
    return fingerprint(call.late_outcome, call.error)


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
