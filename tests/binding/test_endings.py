"""How a run ended is the same once Temporal has no history of it.

Temporal takes up to a minute to delete a workflow. So these move the swarm to a new namespace, which has none.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import TypedDict

import agents
import crewai
import pytest
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

import pinfold
from pinfold.model.erasure import Erased
from pinfold.store import tables
from pinfold.swarm.swarm import core_of
from pinfold.testing import ScriptedModel, hands_off
from tests.binding.support import bind
from tests.cli.harness import PERMIT_ALL, write
from tests.erasure.support import tables_with
from tests.operations.retries import reconcile
from tests.runs.support import until

RULES = '@id("no-refunds") forbid (principal, action == Yutha::Action::"tool:refund", resource);' + PERMIT_ALL


class Quote(BaseModel):
    amount: Decimal
    due: date


QUOTE = Quote(amount=Decimal("1.50"), due=date(2030, 1, 2))


@dataclass
class Visit:
    seen: list[date] = field(default_factory=list)


class State(TypedDict, total=False):
    order: str
    quote: Quote


def look() -> None:
    pinfold.current().context.seen.append(QUOTE.due)


def refund() -> None: ...


def jam(order: str) -> None:
    raise ValueError(f"jammed on {order}")


async def plain(order: str) -> Quote:
    await pinfold.call(look)
    return QUOTE


class OwnError(pinfold.ToolFailed):
    pass


async def failing(how: str) -> None:
    if how == "denied":
        await pinfold.call(refund)
    if how.startswith("tool"):
        await pinfold.call(jam, order=how)
    if how in ("no reply", "cancelled", "terminated"):
        await pinfold.ask("plain", how, timeout="50ms" if how == "no reply" else "1h")
    raise {"own": OwnError("no"), "odd": pinfold.Invalid("half \ud800", "Mend it.")}.get(how, KeyError(how))


@agents.input_guardrail
def never(context, agent, input):
    return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)


async def barred(order: str) -> None: ...


def shop():
    quoter = agents.Agent("quoter", output_type=Quote)
    clerk = crewai.Agent(role="clerk", goal="Quote.", backstory="Exact.", llm=crewai.LLM("openai/m", api_key="unused"))
    task = crewai.Task(description="Quote {input}.", expected_output="A quote.", agent=clerk, output_pydantic=Quote)
    graph = StateGraph(State).add_node("price", lambda state: look() or {"quote": QUOTE}).add_edge(START, "price")
    members = [
        *(plain, failing, barred, quoter),
        agents.Agent("triage", handoffs=[quoter]),
        agents.Agent("guarded", input_guardrails=[never]),
        graph.compile(name="graph"),
        crewai.Crew(name="crew", agents=[clerk], tasks=[task]),
    ]
    return pinfold.App("shop", members, tools=[look, refund, jam], context=Visit, constitution=None)


QUOTING = [QUOTE.model_dump_json()]
MODEL = ScriptedModel({"triage": [hands_off("quoter")], "quoter": QUOTING, "clerk": QUOTING, "guarded": ["No."]})
RESULTS = {
    "plain": ("A1", lambda result: result),
    "triage": ("A1", lambda result: (result.last_agent.name, result.to_input_list(), result.final_output)),
    "graph": ({"order": "A1"}, lambda result: (result["order"], result["quote"])),
    "crew": ("A1", lambda result: (result.raw, len(result.tasks_output), result.pydantic)),
}
ERRORS = {
    ("failing", "denied"): (pinfold.ConstitutionDenied, "denied"),
    ("failing", "tool"): (pinfold.ToolFailed, "failed"),
    ("failing", "no reply"): (pinfold.NoReply, "failed"),
    ("failing", "cancelled"): (pinfold.RunCancelled, "cancelled"),
    ("failing", "terminated"): (pinfold.RunFailed, "lost"),
    ("failing", "own"): (pinfold.RunFailed, "failed"),
    ("failing", "odd"): (pinfold.Invalid, "failed"),
    ("failing", "a bug"): (pinfold.RunFailed, "failed"),
    ("guarded", "A1"): (pinfold.GuardrailTripped, "failed"),
    ("barred", "A1"): (pinfold.CapabilityDenied, "denied"),
}


def start(client, agent, input):
    return client.start(agent, input, idempotency_key=str(input), context=Visit([date(2000, 1, 1)]))


async def outcome(work):
    try:
        return await work
    except pinfold.PinfoldError as error:
        return type(error), str(error), vars(error)


async def seen(run, agent):
    """All that a client can learn of a run."""
    result, (*_, last) = await outcome(run.result()), [event async for event in run.events()]
    return {
        "id": run.run_id,
        "result": RESULTS[agent][1](result) if agent in RESULTS else result,
        "context": await outcome(run.context()),
        "status": await run.status(),
        "last event": (last.id, last.kind, last.agent, last.text, last.data),
    }


async def test_results_and_errors_are_the_same_without_a_history(elsewhere, database_url):
    app, asked = shop(), [*((agent, input) for agent, (input, _) in RESULTS.items()), *ERRORS]
    await elsewhere()
    with pinfold.Swarm.create(database_url=database_url) as swarm:
        async with pinfold.up(app, swarm=swarm, model=MODEL) as client:
            swarm.activate(write("rules.cedar", RULES))
            swarm.revoke_agent("barred")
            runs = [await start(client, *each) for each in asked]
            await until(lambda: len(swarm.inbox("plain")) == 3)
            await runs[asked.index(("failing", "cancelled"))].cancel()
            await (lost := runs[asked.index(("failing", "terminated"))])._workflow().terminate(reason="by hand")
            unreconciled = await outcome(lost.result())
            await reconcile(client)
            before = [await seen(run, agent) for run, (agent, _) in zip(runs, asked, strict=True)]
        await elsewhere()
        await bind(swarm)

        client, counts = await pinfold.connect(app, swarm=swarm), swarm.receipt_counts()
        for run, (agent, input), first in zip(runs, asked, before, strict=True):
            for again in (
                await start(client, agent, input),
                await client.attach(run.id),
                await client.attach(run.run_id),
            ):
                assert await seen(again, agent) == first
        with pytest.raises(pinfold.Invalid, match="already used for a different run"):
            await client.start("barred", "another", idempotency_key="A1")
        assert swarm.receipt_counts() == counts

    plainly, triaged, graphed, crewed, *errors = before
    assert [plainly["result"], triaged["result"][-1], graphed["result"][-1], crewed["result"][-1]] == [QUOTE] * 4
    assert triaged["result"][0] == triaged["last event"][2] == "quoter"
    assert plainly["context"] == graphed["context"] == Visit([date(2000, 1, 1), QUOTE.due])
    assert [(each["result"][0], each["status"]["status"]) for each in errors] == list(ERRORS.values())
    assert errors[0]["result"][2]["rule_ids"] == ("no-refunds",)
    assert errors[4]["result"] == unreconciled
    assert errors[6]["result"][1] == "half ?. Mend it."
    assert errors[-1]["result"][2]["deny_reason"] == "subject_revoked"


def test_the_command_line_says_the_same_without_a_history(elsewhere, cli):
    def runs():
        return [
            cli("run", "assistant", text, "--idempotency-key", text, "--json", code=code).json
            for text, code in (("hello", 0), ("my password is plum", 3))
        ]

    cli("init")
    asyncio.run(elsewhere())
    before = runs()
    asyncio.run(elsewhere())
    cli("bind")

    assert runs() == before
    assert before[1]["rule_ids"] == ["no-passwords-in-notes"]


async def test_erasing_removes_what_is_kept_of_an_ending(swarm):
    await swarm.deploy(pinfold.App("shop", [failing, barred], tools=[jam], constitution=None))
    swarm.govern(PERMIT_ALL)
    swarm.revoke_agent("barred")
    whose = {"on_behalf_of": "zqgone", "idempotency_key": "k"}
    runs = [await swarm.start(agent, "tool zqgone", **whose) for agent in (failing, barred)]
    assert [(await outcome(run.result()))[0] for run in runs] == [pinfold.ToolFailed, pinfold.CapabilityDenied]
    assert "contents" in tables_with(core_of(swarm), "jammed on tool zqgone")

    swarm.erase(on_behalf_of="zqgone")

    assert tables_with(core_of(swarm), "zqgone") == set()
    for run, agent in zip(runs, (failing, barred), strict=True):
        for attempt in run.result(), swarm.start(agent, "tool zqgone", **whose):
            with pytest.raises(Erased):
                await attempt


async def test_a_denial_that_was_kept_only_as_text_gets_its_reason_and_rules_back(elsewhere):
    app = pinfold.App("shop", [failing], tools=[refund], constitution=None)
    await elsewhere()
    with pinfold.Swarm.create() as swarm:
        async with pinfold.up(app, swarm=swarm) as client:
            swarm.activate(write("rules.cedar", RULES))
            before = await outcome((run := await client.start(failing, "denied")).result())
        core_of(swarm).database.write(lambda tx: tables.runs.update(tx, {"id": run.run_id}, ending=None))
        await elsewhere()
        await bind(swarm)

        assert await outcome((await (await pinfold.connect(swarm=swarm)).attach(run.id)).result()) == before
    assert before[2]["rule_ids"] == ("no-refunds",)
