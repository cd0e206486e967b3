"""A run's context fills a crew's inputs, and its tools and callbacks share it."""

from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from typing import Any

import pytest
from crewai.tools import tool
from pydantic import BaseModel

import pinfold
from pinfold.testing import calls
from tests.crews.support import agent, crew_of, deploy, echo, task


@dataclass
class Visit:
    customer: str
    limit: Decimal = Decimal("9.50")
    notes: list[str] = field(default_factory=list)
    till: Any = None


class VisitModel(BaseModel):
    customer: str
    limit: Decimal = Decimal("9.50")
    till: Any = None


@pytest.mark.parametrize(
    "context", [Visit("ann"), VisitModel(customer="ann"), {"customer": "ann", "limit": "9.50"}], ids=type
)
async def test_the_context_joins_the_inputs_and_the_input_cannot_override_it(swarm, context):
    seen = []
    settling = task(agent("Clerk for {customer}"), "Settle {order} for {customer}, up to {limit}.")
    crew = crew_of(settling, before_kickoff_callbacks=[lambda inputs: seen.append(inputs) or inputs])
    kind = None if isinstance(context, dict) else type(context)
    app = pinfold.App("desk", [crew], context=kind, resources={"till": list})
    model = await deploy(swarm, app, {"Clerk for {customer}": ["Done."]})

    await swarm.run(crew, '{"order": "A1", "customer": "bob", "limit": 1000}', context=context)

    assert "Settle A1 for ann, up to 9.50." in model.turns[0].input
    assert "You are Clerk for ann" in model.turns[0].instructions
    assert (seen[0]["customer"], "till" in seen[0]) == ("ann", False)


async def test_changes_by_tools_and_callbacks_survive_a_restart_and_count_once(swarm):
    till, tickets = [], count(1)

    def note(text):
        pinfold.current().context.notes.append(text)

    def number(inputs):
        note(f"ticket {next(tickets)}")
        return inputs

    @tool
    def pay() -> str:
        """Pays the customer."""
        visit = pinfold.current().context
        assert visit.till is pinfold.resource("till")
        visit.till.append((visit.customer, [*visit.notes]))
        visit.limit -= 1
        note("paid")
        return "Paid."

    first = task(
        agent("Clerk", pay), guardrail=lambda out: (True, note("checked") or out), callback=lambda _: note("done")
    )
    crew = crew_of(
        first,
        task(agent("Reviewer"), human_input=True),
        task(agent("Cashier", pay)),
        before_kickoff_callbacks=[number],
        after_kickoff_callbacks=[lambda result: note("closed") or result],
    )
    app = pinfold.App("desk", [crew], context=Visit, resources={"till": lambda: till})
    scripts = {"Clerk": [calls("pay"), echo], "Reviewer": ["Fine."], "Cashier": [calls("pay"), echo]}
    await deploy(swarm, app, scripts, restartable=True)
    handle = await swarm.start(crew, "A1", context=Visit("ann"))
    prompt = await handle.prompt()

    await deploy(swarm, app, scripts)
    swarm.answer(prompt.id, "")

    assert (await handle.result()).raw == "Paid."
    notes = ["ticket 1", "paid", "checked", "done"]
    assert (till, next(tickets)) == ([("ann", notes[:1]), ("ann", notes)], 3)
    visit = await handle.context()
    assert (visit.notes, visit.limit) == ([*notes, "paid", "closed"], Decimal("7.50"))
