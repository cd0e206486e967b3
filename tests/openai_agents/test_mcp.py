import asyncio
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from agents import Agent
from agents.mcp import MCPServerStdio, MCPServerStreamableHttp

import pinfold
from pinfold.adapters.openai_agents import mcp_connection
from pinfold.app.acting import acting_or_none
from pinfold.swarm.swarm import core_of
from pinfold.testing import ScriptedModel, calls
from pinfold.worker.workers import app_worker
from tests.openai_agents.test_approvals import approver
from tests.provider import calling
from tests.runs.support import PERMIT, kinds, until

SERVER = str(Path(__file__).with_name("shop_server.py"))
OVER_100 = (
    'forbid (principal, action == Yutha::Action::"tool:refund", resource) '
    'when { context.args.amount.greaterThan(decimal("100.00")) };'
)


@pytest.fixture
def shop(tmp_path):
    def server(**options):
        return MCPServerStdio({"command": sys.executable, "args": [SERVER, str(tmp_path)]}, name="shop", **options)

    return server


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").touch()
    return lambda: [json.loads(line) for line in (tmp_path / "ledger").read_text().splitlines()]


def report(turn):
    return " | ".join(turn.results)


async def answers(swarm, app, *lines, **options):
    await swarm.deploy(app, model=ScriptedModel({"desk": [*lines, report]}))
    swarm.govern(PERMIT)
    return (await swarm.run("desk", "go", **options)).final_output.split(" | ")


async def test_each_tool_is_recorded_and_each_call_is_gated(swarm, provider, shop, ledger):
    server = shop(tool_filter={"allowed_tool_names": ["refund", "pid"]})
    agent = Agent(name="desk", mcp_servers=[server], handoffs=[Agent(name="other", mcp_servers=[server])])
    await swarm.deploy(pinfold.App("shop", [agent]))
    swarm.govern(OVER_100 + PERMIT)  # It would not validate without the tool's recorded signature.
    amounts = {"A": 100, "B": 100.01, "C": "5"}
    provider.answers += [
        [calling("refund", order=order, amount=amount) for order, amount in amounts.items()],
        calling("refund", order="lost", amount=1),
        calling("pid"),
        calling("pid"),
        "done",
    ]

    await swarm.run(agent, "refund")

    allowed, denied, malformed, failed, pid, same_pid = provider.requests[-1].results
    assert provider.requests[0].tools == ["refund", "pid", "transfer_to_other"]
    assert allowed == "refunded 100.0"
    assert denied.startswith("Denied (forbid_rule_matched)")
    assert malformed.startswith("Denied (invalid_arguments)")
    assert "refund" in failed
    assert ledger() == [["refund", "A", 100, "EUR"], ["refund", "lost", 1, "EUR"]]
    statuses = [receipt.evidence["status"] for receipt in swarm.receipts(kind="tool.result")]
    assert statuses == ["returned", "failed", "returned", "returned"]
    assert (pid, server.session) == (same_pid, None)

    swarm.govern(PERMIT)
    await swarm.deploy(pinfold.App("shop", [Agent(name="desk")]))
    assert not psutil.pid_exists(int(pid))


async def test_require_approval_asks_a_person(swarm, shop, ledger):
    server = shop(require_approval={"refund": "always"})
    lines = [calls("pid"), calls("refund", order="A", amount=1), report]
    await swarm.deploy(pinfold.App("shop", [Agent("desk", mcp_servers=[server])]), model=ScriptedModel({"desk": lines}))
    swarm.govern(PERMIT)
    run = await swarm.start("desk", "go")

    (approval,) = await until(swarm.approvals)
    assert (approval.tool, ledger()) == ("refund", [])
    approver(swarm).approve(approval)

    assert (await run.result()).final_output.endswith("| refunded 1.0")
    assert ledger() == [["refund", "A", 1, "EUR"]]


async def test_a_tool_that_changes_under_a_worker_is_refused(swarm, shop, ledger):
    agent = Agent(name="desk", mcp_servers=[shop(cache_tools_list=True)])
    refund, changes = calls("refund", order="A", amount=1), ("signature", "wording", "withdrawn")
    lines = [line for what in changes for line in (calls("change", what=what), refund)]

    *results, added = await answers(swarm, pinfold.App("shop", [agent]), *lines, calls("wipe"))

    assert [text[:21] for text in results] == ["changed", "Denied (unknown_tool)"] * 3
    assert "not found" in added
    assert ledger() == []


async def test_a_worker_that_finds_other_tools_than_were_applied_cannot_call_them(swarm, shop, ledger, tmp_path):
    app = pinfold.App("shop", [Agent(name="desk", mcp_servers=[shop()])])
    swarm.apply(app)
    swarm.govern(PERMIT)
    (tmp_path / "change").write_text("wording")
    model = ScriptedModel({"desk": [calls("refund", order="A", amount=1), calls("wipe"), report]})

    async with app_worker(core_of(swarm), swarm.temporal, app.catalog(model)):
        run = {"agent": "desk", "input": "go"}
        result = await swarm.temporal.execute_workflow("AgentRun", run, id="w", task_queue="shop")

    changed, added = result["output"].split(" | ")
    assert changed.startswith("Denied (unknown_tool)")
    assert "not found" in added
    assert ledger() == []


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_call_whose_server_dies_runs_again_only_if_idempotent(swarm, shop, ledger, idempotent):
    server = shop(max_retry_attempts=3)
    app = pinfold.App("shop", [Agent(name="desk", mcp_servers=[server])])
    app.action(server, "crash_once", idempotent=idempotent)

    first, *rest = await answers(swarm, app, *[calls("crash_once")] * (2 - idempotent), calls("pid"))

    assert rest.pop().isdigit()
    if idempotent:
        assert (first, len(ledger())) == ("survived", 2)
    else:
        assert [text.startswith("Denied (outcome_unknown)") for text in (first, *rest)] == [True, True]
        assert len(ledger()) == 1


async def test_a_server_over_http_works_and_its_death_in_a_call_is_an_unknown_outcome(swarm, ledger, tmp_path):
    with subprocess.Popen([sys.executable, SERVER, tmp_path, "http"], stdout=subprocess.PIPE, text=True) as process:
        try:
            connecting_as = []

            class Watched(MCPServerStreamableHttp):
                async def connect(self):
                    connecting_as.append(acting_or_none())
                    await super().connect()

            server = Watched({"url": f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"})
            app = pinfold.App("shop", [Agent(name="desk", mcp_servers=[server])])
            app.action(server, "crash_once", timeout="2s")  # Version 1 of the MCP client misses a broken stream.
            refund = calls("refund", order="A", amount=1)

            async def once_dead(_):
                await until(lambda: process.poll() is not None)
                return refund

            refunded, cut_off, unreachable = await answers(swarm, app, refund, calls("crash_once"), once_dead)
        finally:
            process.kill()

    assert refunded == "refunded 1.0"
    assert connecting_as == [None] * 3  # On loading, for the first call, and for the last.
    assert cut_off.startswith("Denied (outcome_unknown)")
    assert unreachable.startswith("An error occurred")
    assert [entry[0] for entry in ledger()] == ["refund", "crash_once"]


async def test_a_call_that_times_out_has_an_unknown_outcome_until_it_ends(swarm, shop, ledger, tmp_path):
    server = shop(client_session_timeout_seconds=0.01, max_retry_attempts=3)
    app = pinfold.App("shop", [Agent(name="desk", mcp_servers=[server])])
    app.action(server, "slow", timeout="2s")

    assert (await answers(swarm, app, calls("pid"), calls("slow")))[1].startswith("Denied (outcome_unknown)")
    await swarm.deploy(pinfold.App("shop", [Agent(name="desk")]))  # Its worker leaves, and that cuts nothing off.
    (tmp_path / "release").touch()

    await until(lambda: kinds(swarm).count("tool.result") == 3)
    assert list(swarm.receipts(kind="tool.result"))[-1].evidence["correction"]
    assert ledger() == [["slow"]]


async def test_a_frozen_server_is_replaced_and_no_call_starts_after_its_timeout(swarm, shop, ledger, monkeypatch):
    server = shop()
    app = pinfold.App("shop", [Agent(name="desk", mcp_servers=[server])])
    app.action(server, "freeze", timeout="2s")
    app.action(server, "refund", timeout="1s")

    def impatiently(_):
        monkeypatch.setattr(mcp_connection, "SILENT_SECONDS", 0.1, raising=False)
        return calls("pid")

    lines = [calls("pid"), calls("freeze"), calls("refund", order="A", amount=1), impatiently]
    first, frozen, _, second = await answers(swarm, app, *lines)

    assert frozen.startswith("Denied (outcome_unknown)")
    assert (second.isdigit(), psutil.pid_exists(int(first))) == (True, False)
    await until(lambda: ("refund", "failed") in map(tool_and_status, swarm.receipts(kind="tool.result")))
    assert ledger() == []


def tool_and_status(receipt):
    return receipt.evidence["tool"], receipt.evidence["status"]


async def test_the_sdks_filter_and_prefix_apply_and_a_server_can_require_a_capability(swarm, provider, shop):
    @dataclass
    class Offered:
        wanted: list[str]
        left_out: set[str]

    def is_wanted(asked, tool):
        if tool.name not in (offered := asked.run_context.context).wanted:
            offered.left_out.add(tool.name)
        return tool.name in offered.wanted

    server = shop(tool_filter=is_wanted)
    config = {"include_server_in_tool_names": True}
    agent = Agent(name="desk", mcp_servers=[pinfold.capability_required("small")(server)], mcp_config=config)
    app = pinfold.App("shop", [agent], context=Offered)
    pinfold.capability_required("absent")(app.action(server, "mcp_shop__pid"))
    app.grant(agent, "large", pinfold.Scope.for_action("tool.call"))
    app.grant(agent, "small", pinfold.Scope.for_action("tool.call", max={"amount": 10}))
    await swarm.deploy(app)
    swarm.govern(PERMIT)
    provider.answers += [[calling("mcp_shop__refund", order="A", amount=amount) for amount in (10, 11)]]
    provider.answers += [calling("mcp_shop__pid"), "done"]

    result = await swarm.run(agent, "refund", context=Offered(["refund", "pid"], set()))

    assert "crash_once" in result.context_wrapper.context.left_out
    assert provider.requests[0].tools == ["mcp_shop__refund", "mcp_shop__pid"]
    assert [text[:21] for text in provider.requests[1].results] == ["refunded 10.0", "Denied (out_of_scope)"]
    assert provider.requests[2].results[-1].startswith("Denied (capability_unknown)")


async def test_what_a_server_cannot_give_is_refused_when_the_app_loads(shop):
    def load(server, declared=None, **config):
        other = Agent(name="other", mcp_servers=[server], mcp_config=config)
        app = pinfold.App("shop", [Agent(name="desk", mcp_servers=[server]), other])
        if declared:
            app.action(server, declared)
        with pytest.raises(pinfold.Invalid) as refused:
            app.catalog().records()
        return str(refused.value)

    absent, dying, misspelt, shared = await asyncio.gather(
        asyncio.to_thread(load, MCPServerStdio({"command": "no-such-program"}, name="absent")),
        asyncio.to_thread(load, MCPServerStdio({"command": sys.executable, "args": ["-c", ""]}, name="dying")),
        asyncio.to_thread(load, shop(), "refnud"),
        asyncio.to_thread(load, shop(), failure_error_function=lambda *_: "Sorry."),
    )

    assert "the MCP server absent did not list its tools" in absent
    assert "the MCP server dying did not list its tools" in dying
    assert "'refund'" in misspelt
    assert "share the MCP server shop, but not their failure_error_function" in shared
