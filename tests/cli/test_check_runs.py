"""`pinfold apply --check-runs` replays open runs against new code, and changes nothing."""

import asyncio
from pathlib import Path

import pytest
from agents import Agent, GuardrailFunctionOutput, SQLiteSession, function_tool, input_guardrail
from crewai import Agent as Member
from crewai import Crew, Task
from crewai.tools import tool as crew_tool
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from sqlalchemy import text

import pinfold
from pinfold.store import log, tables
from pinfold.store.everything import metadata
from pinfold.swarm.swarm import core_of
from pinfold.testing import ScriptedModel, calls
from tests.cli.harness import write
from tests.graphs.support import Log, chain
from tests.runs.support import PERMIT

ASK_BEFORE_SHIPPING = (
    f'@id("ask") @approval("boss") forbid (principal, action == Yutha::Action::"tool:ship", resource);{PERMIT}'
)
LOG_TABLES = {each.table.name for each in (log.leaves, log.holes, log.checkpoints)} | {"tallies"}
SHOP = """\
import pinfold

def pay(amount: int):
    with open("paid", "a") as paid:
        paid.write(f"{{amount}} ")

async def clerk(amount: int):
    {before}
    await pinfold.call(pay, amount={amount})
    {after}
    await pinfold.sleep("1d")

async def {other}(_): await pinfold.sleep("1d")

app = pinfold.App("shop", [clerk, {other}], tools=[pay])
"""


@pytest.fixture
def swarm_settings():
    return {"resume_timeout": "0.5s"}


def shop(before="pass", amount="amount", after="pass", other="porter"):
    return SHOP.format(before=before, amount=amount, after=after, other=other)


def rows(swarm):
    """But for the log's tree and counts, which a worker builds behind the receipts."""
    with core_of(swarm).database.engine.connect() as connection:
        names = [name for name in metadata.tables if name not in LOG_TABLES]
        return {name: connection.execute(text(f"SELECT * FROM {name}")).all() for name in names}


def changed_tables(swarm, before):
    return [name for name, now in rows(swarm).items() if now != before[name]]


@pytest.fixture
async def apply(swarm, cli, monkeypatch):
    """Applies a version of the shop, in which `clerk` has paid 5 and 50 in two runs and `porter` sleeps."""
    monkeypatch.setenv("PINFOLD_HOME", str(swarm.home))
    monkeypatch.setenv("PINFOLD_RESUME_TIMEOUT", "0.5s")
    exec(shop(), first := {"__name__": "first"})
    await swarm.deploy(first["app"])
    swarm.govern(PERMIT)
    runs = [await swarm.start(*each) for each in [("clerk", 5), ("clerk", 50), ("porter", 0)]]
    await swarm.settle()

    async def run(source, *options, code=0):
        return await asyncio.to_thread(cli, "apply", write("new.py", source), *options, code=code)

    run.small, run.large, run.porter = (each.run_id for each in runs)
    return run


async def test_the_runs_that_would_stop_are_named_and_nothing_is_applied(swarm, apply):
    before, paid = rows(swarm), Path("paid").read_text()
    changed = shop(amount="min(amount, 10)", other="courier")

    result = await apply(changed, "--check-runs", code=1)

    assert sorted(result.out.splitlines()) == sorted(
        [
            f"shop: run {apply.large[:12]} of clerk would stop: the run no longer follows its record: "
            "the step 'clerk calls pay' has changed: amount was 50, and is 10",
            f"shop: run {apply.porter[:12]} of porter would stop: the app no longer has the agent porter",
            "shop: 1 open run would go on",
        ]
    )
    assert result.err.startswith("error: 2 open runs would stop, so nothing was applied\n")
    told = (await apply(changed, "--check-runs", "--json", code=1)).json
    assert {run["id"] for run in told["runs"]["stopping"]} == {apply.large, apply.porter}
    assert (changed_tables(swarm, before), Path("paid").read_text()) == ([], paid)


async def test_code_that_would_raise_after_its_last_effect_stops_its_runs(apply):
    told = (await apply(shop(after="1 / (amount - 5)"), "--check-runs", "--json", code=1)).json

    (stopping,) = told["runs"]["stopping"]
    assert (stopping["id"], told["runs"]["going_on"]) == (apply.small, 2)
    assert "ZeroDivisionError" in stopping["why"]


async def test_runs_that_cannot_be_checked_are_named_and_do_not_hold_up_the_rest(swarm, apply):
    core_of(swarm).database.write(lambda tx: tables.runs.update(tx, {"id": apply.porter}, resume="format_1", held=True))
    looks_up_first = shop(before="amount > 10 and await pinfold.once(open, 'looked', 'w')")

    told = (await apply(looks_up_first, "--check-runs", "--json")).json

    reasons = {run["id"]: run["why"] for run in told["runs"]["unchecked"]}
    assert "before it came again to 'clerk calls pay'" in reasons.pop(apply.large)
    assert "carried it over" in reasons.pop(apply.porter)
    assert (reasons, told["runs"]["going_on"], told["open_runs"], Path("looked").exists()) == ({}, 1, 3, False)


async def test_a_plain_apply_points_to_the_check_while_runs_are_open(swarm, apply, cli):
    assert "shop has 3 open runs" in (said := (await apply(shop())).err)
    assert "pinfold apply --check-runs" in said
    await swarm.advance("2d")
    assert "--check-runs" not in (await apply(shop())).err
    assert "I/O outside steps is repeated" in " ".join(cli("apply", "--help").out.replace("│", "").split())


def pay(amount: int) -> str:
    """Pays."""
    return "Paid."


def ship() -> str:
    """Ships."""
    return "Shipped."


def pay_in_euros(amount: int) -> str:
    """Pays."""
    return "Paid."


def model():
    return ScriptedModel({"desk": [calls("pay", amount=5), calls("ship"), "Done."]})


class OpenAIDesk:
    input = "Pay and ship."

    def __init__(self):
        self._session = SQLiteSession("chat")

    def app(self, version):
        trips = input_guardrail(lambda *_: GuardrailFunctionOutput(None, tripwire_triggered=True))
        changes = {"instructions": "Be brief.", "input_guardrails": [trips]} if version == "harmless" else {}
        tools = [function_tool(pay_in_euros if version == "breaking" else pay), function_tool(ship)]
        return pinfold.App(
            "desk", [Agent("desk", tools=tools, **changes)], model=model(), sessions=lambda _: self._session
        )

    async def own_store(self):
        return await self._session.get_items()


class GraphDesk:
    input = {"log": []}  # noqa: RUF012

    def __init__(self):
        self._saver = InMemorySaver()

    def app(self, version):
        paying, shipping = tool(pay), tool(ship)

        def greet(state):
            return {"log": ["Hello." if version == "harmless" else "Hi."]}

        def work(state):
            return {"log": [paying.invoke({"amount": 6 if version == "breaking" else 5}), shipping.invoke({})]}

        return pinfold.App("desk", [chain(Log, greet, work, checkpointer=self._saver)], tools=[paying, shipping])

    async def own_store(self):
        return repr([self._saver.storage, self._saver.writes, self._saver.blobs])


class CrewDesk:
    input = "Pay and ship."

    def app(self, version):
        tools = [crew_tool(pay_in_euros if version == "breaking" else pay), crew_tool(ship)]
        story = "You are brief." if version == "harmless" else "You help."
        member = Member(role="desk", goal="Serve.", backstory=story, llm="gpt-4.1", tools=tools)
        app = pinfold.App("desk", model=model())
        app.agent(
            Crew(agents=[member], tasks=[Task(description="{input}", expected_output="Done.", agent=member)]),
            name="desk",
        )
        return app

    async def own_store(self):
        return None


@pytest.mark.parametrize("desk", [OpenAIDesk, GraphDesk, CrewDesk])
async def test_each_framework_is_checked_without_a_write(swarm, provider, desk):
    desk = desk()
    await swarm.deploy(desk.app("first"))
    swarm.add_person("dana", ["boss"])
    swarm.govern(ASK_BEFORE_SHIPPING)
    run = await swarm.start("desk", desk.input, session="chat")
    await swarm.settle()
    (approval,) = swarm.approvals()
    before, own = rows(swarm), await desk.own_store()

    harmless, breaking = [await swarm.check_runs(desk.app(version)) for version in ("harmless", "breaking")]

    assert (harmless.going_on, harmless.stopping, harmless.unchecked) == (1, (), ())
    (flagged,) = (*breaking.stopping, *breaking.unchecked)
    assert (flagged.id, "'desk calls pay'" in flagged.why, breaking.going_on) == (run.run_id, True, 0)
    assert (changed_tables(swarm, before), await desk.own_store()) == ([], own)
    swarm.person("dana").approve(approval)
    await swarm.result(run)
    assert [receipt.evidence["tool"] for receipt in swarm.receipts(kind="tool.call")] == ["pay", "ship"]
