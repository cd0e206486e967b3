import pytest
from agents import (
    Agent,
    CodeInterpreterTool,
    FileSearchTool,
    ImageGenerationTool,
    ModelSettings,
    Runner,
    WebSearchTool,
    function_tool,
)
from openai.types.responses import ResponseFunctionWebSearch

import pinfold
from tests.provider import Held, calling
from tests.runs.support import PERMIT, engine, kinds, until

NO_WEB = '@id("no-web") forbid (principal, action == Yutha::Action::"tool:web_search", resource);'
SEARCH = {"type": "web_search_call", "id": "ws", "status": "completed", "action": {"type": "search", "query": "pens"}}


def using(*items):
    content = [{"type": "output_text", "text": "found", "annotations": []}]
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}
    return 200, {"id": "r", "output": [*items, message]}


async def deployed(swarm, *agents, policy=PERMIT):
    await swarm.deploy(pinfold.App("library", agents))
    swarm.govern(policy, engine("evict: {escalate_after: 0s, require_countersign: false}"))


async def test_each_kind_is_offered_as_the_sdk_would_and_each_use_is_recorded(swarm, provider):
    tools = [
        WebSearchTool(filters={"allowed_domains": ["example.org"]}),
        FileSearchTool(["manuals"], include_search_results=True),
        CodeInterpreterTool({"type": "code_interpreter", "container": {"type": "auto"}}),
        ImageGenerationTool({"type": "image_generation"}),
    ]
    agent = Agent(name="reader", tools=tools)
    await deployed(swarm, agent)
    uses = [
        SEARCH,
        {"type": "file_search_call", "id": "fs", "status": "failed", "queries": ["pens"]},
        {"type": "code_interpreter_call", "id": "ci", "status": "completed", "code": "1", "container_id": "c"},
        {"type": "image_generation_call", "id": "ig", "status": "completed", "result": "A" * 1_500_000},
    ]
    provider.script = lambda _: using(*uses)

    result = await swarm.run(agent, "pens")
    plain = await Runner.run(agent, "pens", run_config={"tracing_disabled": True})

    assert [provider.requests[0][key] for key in ("tools", "include")] == [
        provider.requests[1][key] for key in ("tools", "include")
    ]
    assert result.to_input_list() == plain.to_input_list()
    assert isinstance(result.new_items[0].raw_item, ResponseFunctionWebSearch)
    run = swarm.runs()[0].id
    assert kinds(swarm, run=run) == ["run.start", *["tool.offer"] * 4, *["tool.call", "tool.result"] * 4, "run.finish"]
    assert [(each.evidence["tool"], each.evidence["status"]) for each in swarm.receipts(kind="tool.result")] == [
        ("web_search", "returned"),
        ("file_search", "failed"),
        ("code_interpreter", "returned"),
        ("image_generation", "returned"),
    ]
    assert next(swarm.receipts(kind="tool.call")).causes == (next(swarm.receipts(kind="tool.offer")).id,)


async def test_a_denied_tool_is_not_offered_and_that_is_no_offence(swarm, provider):
    settings = ModelSettings(tool_choice="web_search")
    agent = Agent(name="reader", tools=[WebSearchTool(), FileSearchTool(["manuals"])], model_settings=settings)
    await deployed(swarm, agent, policy=NO_WEB + PERMIT)
    provider.script = lambda _: "from memory"

    assert (await swarm.run(agent, "pens")).final_output == "from memory"
    await swarm.settle()

    assert (provider.requests[0].tools, provider.requests[0].get("tool_choice")) == (["file_search"], None)
    (withheld,) = swarm.receipts(kind="tool.withhold")
    assert (withheld.evidence["tool"], withheld.evidence["rule_ids"]) == ("web_search", ["no-web"])
    assert (swarm.agent_info("reader").standing, swarm.agent_info("reader").chains) == ("active", ())


async def test_rules_read_each_agents_own_settings(swarm, provider):
    agents = [Agent(name=store, tools=[FileSearchTool([store])]) for store in ("manuals", "salaries")]
    no_salaries = (
        'forbid (principal, action == Yutha::Action::"tool:file_search", resource) '
        'when { context.args.vector_store_ids.contains("salaries") };'
    )
    await deployed(swarm, *agents, policy=no_salaries + PERMIT)
    provider.script = lambda _: "done"

    for agent in agents:
        await swarm.run(agent, "pens")

    assert [request.tools for request in provider.requests] == [["file_search"], []]


async def test_each_model_call_is_judged_anew(swarm, provider):
    agent = Agent(name="reader", tools=[function_tool(lambda: 1, name_override="one"), WebSearchTool()])
    await deployed(swarm, agent)
    provider.answers += [first := Held(calling("one")), "done"]
    run = await swarm.start(agent, "pens")
    await until(first.arrived.is_set)

    swarm.govern(NO_WEB + PERMIT)
    first.release()
    await run.result()

    assert [request.tools for request in provider.requests] == [["one", "web_search"], ["one"]]


@pytest.mark.parametrize("where", ["a run", "a tool"])
async def test_uses_and_not_offers_count_against_the_required_capability(swarm, provider, where):
    reader = Agent(name="reader", tools=[pinfold.capability_required("rationed")(WebSearchTool())])

    async def consult():
        return (await Runner.run(reader, "pens")).final_output

    async def manager():
        return await pinfold.call(consult)

    agent = reader if where == "a run" else manager
    app = pinfold.App("library", [agent], tools=[consult], helpers=[reader])
    app.grant(agent, "any", pinfold.Scope.for_action("tool.call"))
    app.grant(agent, "rationed", pinfold.Scope.for_action("tool.call", tools=["web_search"]), rate="1/1h")
    await swarm.deploy(app)
    swarm.govern(PERMIT)
    provider.answers += ["no need", using(SEARCH), "cannot"]

    for _ in range(3):
        await swarm.run(agent, "pens" if agent is reader else None)

    assert [request.tools for request in provider.requests] == [["web_search"], ["web_search"], []]
    assert next(swarm.receipts(kind="tool.withhold")).evidence["deny_reason"] == "caveat_unmet"


async def test_any_agents_copy_of_the_tool_can_be_given_tags(swarm, provider):
    agents = [Agent(name=name, tools=[WebSearchTool()]) for name in "ab"]
    app = pinfold.App("library", agents)
    app.tool(agents[0].tools[0], tags=["outside"])
    await swarm.deploy(app)
    swarm.govern('forbid (principal, action, resource) when { context.tags.contains("outside") };' + PERMIT)
    provider.script = lambda _: "done"

    await swarm.run("b", "pens")

    assert provider.requests[0].tools == []
