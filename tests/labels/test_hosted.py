"""A provider runs hosted tools without asking, so their labels count from the offer."""

import pytest

import pinfold
from tests.gate.rig import PERMIT, forbid
from tests.labels.support import NO_PAYING

ENGINE = "labels: {untrusted: {tools: [web_search]}}"
SEARCH = {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": "search", "query": "pens"}}
PAY = {"type": "function_call", "id": "fc", "call_id": "call", "name": "pay", "arguments": "{}"}


async def test_a_search_binds_the_calls_and_the_other_hosted_tools_of_its_own_answer(swarm, provider):
    agents, paid = pytest.importorskip("agents"), []

    @agents.function_tool
    def pay() -> None:
        paid.append(pinfold.current().run)

    reader = agents.Agent("reader", tools=[agents.FileSearchTool(["payroll"]), agents.WebSearchTool(), pay])
    await swarm.deploy(pinfold.App("library", [reader]))
    no_files = forbid("no-files", 'context.labels.contains("untrusted")', '== Yutha::Action::"tool:file_search"')
    swarm.govern(NO_PAYING + no_files + PERMIT, ENGINE)

    for output, payments in (([SEARCH, PAY], 0), ([PAY], 1)):
        provider.answers += [(200, {"id": "r", "output": output}), "Done."]
        await swarm.run(reader, "pens")
        assert len(paid) == payments

    assert "no-paying" in provider.requests[1].results[0]
    assert sorted(provider.requests[0].tools) == ["pay", "web_search"]
    search = next(swarm.receipts(kind="tool.call"))
    assert (search.evidence["tool"], search.evidence["adds_labels"]) == ("web_search", ["untrusted"])
