"""For each button that decides something, a swarm in which several cards have that button."""

from collections.abc import Callable
from dataclasses import dataclass

from pinfold.model.content import Content
from pinfold.model.runs import InputRequest
from tests.console.scene import SUPERVISED
from tests.gate.rig import PER_END_USER, POLICY
from tests.rehearsal.support import ask, govern, pay


def approvals(rig, count, quorum=1):
    govern(rig, ask("dear", "true") + POLICY, f"approvals: {{clerk: {{quorum: {quorum}}}}}")
    for each in range(count):
        run = rig.run_for("ann")
        pay(rig, 100 + each, step=run, run=run)


def running_calls(rig, count):
    """Their outcomes are unknown, and their first attempts may still be at work."""
    for each in range(count):
        run = rig.run_for("ann")
        for _ in range(2):
            pay(rig, 100 + each, step=run, run=run)


def silent_calls(rig, count):
    running_calls(rig, count)
    rig.wait("2h")


def put_question(rig, question="Pay?", schema=None):
    content = Content.of(question if schema is None else {"question": question, "schema": schema}, "the question")
    fields = {"run": rig.run_for("ann"), "payload_digest": content.digest} | ({"with_schema": True} if schema else {})
    return rig.core.actor("alice").submit(InputRequest, None, content, **fields).or_raise().id


def questions(rig, count, schema=None):
    for _ in range(count):
        put_question(rig, schema=schema)


def yes_no_questions(rig, count):
    questions(rig, count, {"type": "boolean"})


def offenders(rig, count, tag="leak"):
    for each in range(count):
        rig.swarm.add_agent(name := f"agent-{each:02}")
        rig.gate.advance(rig.offend(name, tag))


def evictions(rig, count):
    rig.govern(POLICY, SUPERVISED)
    rig.swarm.add_agent("warden", tier="supervisor")
    offenders(rig, count, "spam")


def end_users(rig, count):
    rig.govern(POLICY, PER_END_USER)
    for each in range(count):
        rig.evict(run=rig.run_for(f"user-{each:02}"))


def type_reason(page):
    page.get_by_label("Reason").first.fill("Too dear.")


def type_answer(page):
    page.get_by_label("Answer").first.fill("no")
    if page.get_by_label("Yes or no").count():
        page.get_by_label("Yes or no").first.check()


def tick(page):
    page.get_by_role("checkbox").first.check()


@dataclass(frozen=True)
class Button:
    label: str
    fill: Callable
    receipt: str
    notice: str
    prepare: Callable = lambda page: None
    path: str = "/waiting"


BUTTONS = {
    "approve": Button("Approve", approvals, "approval.grant", "You approved"),
    "approve, as one of two": Button("Approve", lambda *at: approvals(*at, 2), "approval.grant", "You approved"),
    "reject": Button("Reject", approvals, "approval.reject", "You rejected", type_reason),
    "happened": Button("It happened", silent_calls, "tool.resolve", "took effect"),
    "did not": Button("It did not", silent_calls, "tool.resolve", "did not take effect"),
    "force": Button("Force: it did not", running_calls, "tool.resolve", "did not take effect", tick),
    "answer": Button("Answer", questions, "input.answer", "You answered", type_answer),
    "yes": Button("Yes", yes_no_questions, "input.answer", "with yes"),
    "no": Button("No", yes_no_questions, "input.answer", "with no"),
    "release": Button("Release", offenders, "enforcement.reverse", "You released"),
    "release an end user": Button(
        "Release", end_users, "enforcement.reverse", "You released", path="/agent?name=alice"
    ),
    "countersign": Button("Countersign eviction", evictions, "enforcement.countersign", "countersigned"),
}
