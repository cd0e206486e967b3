"""Tool-calling agents, prebuilt and not, and their models."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    TodoListMiddleware,
    ToolCallLimitMiddleware,
    before_model,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langchain_core.tracers.langchain import LangChainTracer
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import create_react_agent
from pydantic import BaseModel

import pinfold
from pinfold.testing import ScriptedModel, TestSwarm, calls
from tests.graphs.support import Log, answer, at_most_100, chain, deployed, report, said, shown, tool_loop
from tests.provider import calling, failing, saying
from tests.runs.support import NO_SECRETS, engine, kinds, offend, until


def by_hand(llm, tools):
    by_name = {each.name: each for each in tools}

    def tool_node(state):
        asked = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(by_name[c["name"]].invoke(c["args"]), tool_call_id=c["id"]) for c in asked]}

    return tool_loop(llm, tools, tool_node)


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("build", [tool_loop, create_agent, create_react_agent, by_hand])
async def test_the_model_hears_of_a_denial_and_its_other_call_runs(swarm, provider, llm, refund, paid, build):
    await deployed(swarm, build(llm, [refund]), policy=at_most_100("refund"))
    provider.answers += [[calling("refund", order="A1", amount=100.01), calling("refund", order="A2")], saying("Done.")]

    state = await swarm.run("desk", "Refund both.")

    assert [message.type for message in state["messages"]] == ["human", "ai", "tool", "tool", "ai"]
    assert said(state) == "Done."
    denial, result = provider.requests[1].results
    assert ("forbid_rule_matched" in denial, result, paid) == (True, "refunded 10", [("A2", 10)])
    assert swarm.agent_info("desk").framework == "langgraph"


async def test_each_tool_call_is_in_the_history(swarm, llm, refund):
    lines = [[calls("refund", order="A1"), calls("refund", order="A1")], report]
    await deployed(swarm, tool_loop(llm, [refund]), lines)

    run = await swarm.start("desk", "Twice.")

    assert said(await swarm.result(run)) == "refunded 10 | refunded 10"
    assert await shown(swarm, run) == ["desk calls refund"] * 2
    assert kinds(swarm, run=run.run_id).count("tool.result") == 2


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_middleware_of_either_style_works_and_the_gate_judges_what_it_passes_on(swarm, llm, refund, paid, style):
    def doubled(request):
        call = request.tool_call
        return request.override(tool_call={**call, "args": {**call["args"], "amount": 2 * call["args"]["amount"]}})

    def on_tool(request, handler):
        return handler(doubled(request))

    def on_model(request, handler):
        return handler(request.override(system_prompt=f"{request.system_prompt} Be brief."))

    async def on_tool_async(request, handler):
        return await on_tool(request, handler)

    async def on_model_async(request, handler):
        return await on_model(request, handler)

    @dynamic_prompt
    def prompt(request):
        return "Be kind."

    @before_model
    def note(state, runtime):
        asyncio.run(pinfold.send("desk", len(state["messages"])))

    hooks = (on_tool, on_model) if style == "sync" else (on_tool_async, on_model_async)
    own = [prompt, note, wrap_tool_call(hooks[0]), wrap_model_call(hooks[1])]
    agent = create_agent(llm, [refund], middleware=[*own, ToolCallLimitMiddleware(run_limit=5), TodoListMiddleware()])
    todos = [{"content": "refund", "status": "completed"}]
    first = [calls("refund", order="A1", amount=60), calls("refund", order="A2", amount=50)]
    lines = [first, calls("write_todos", todos=todos, amount=0), lambda turn: turn.instructions]
    await deployed(swarm, agent, lines, at_most_100("refund"))

    state = await swarm.run("desk", "Go.")

    assert said(state).startswith("Be kind. Be brief.")
    assert (paid, state["todos"]) == ([("A2", 100)], todos)
    assert [message.payload for message in swarm.inbox("desk")] == [1, 4, 6]


async def test_a_review_that_takes_no_plain_yes_is_a_prompt(swarm, llm, refund, paid):
    middleware = [HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["edit", "reject"]}})]
    agent = create_agent(llm, [refund], middleware=middleware, checkpointer=InMemorySaver())
    await deployed(swarm, agent, [calls("refund", order="A1", amount=90), report])
    run = await swarm.start("desk", "Go.")

    edit = {"type": "edit", "edited_action": {"name": "refund", "args": {"order": "A1", "amount": 45}}}
    question = await answer(swarm, run, {"decisions": [edit]})

    assert "refunded 45" in said(await swarm.result(run))
    assert question["action_requests"][0]["args"] == {"order": "A1", "amount": 90}
    assert paid == [("A1", 45)]


class Verdict(BaseModel):
    fair: bool


@pytest.mark.parametrize(
    ("strategy", "line"), [(ToolStrategy, calls("Verdict", fair=True)), (ProviderStrategy, '{"fair": true}')]
)
async def test_a_structured_response_is_the_reply_to_a_question(swarm, llm, strategy, line):
    judge = create_agent(llm, response_format=strategy(Verdict), name="judge")
    app = pinfold.App("desk", model=ScriptedModel({"judge": [line]}))
    app.agent(judge, listens=True)

    @app.agent
    async def clerk():
        return (await pinfold.ask(judge, "Is it fair?")).payload

    await deployed(swarm, app)

    assert await swarm.run(clerk) == {"fair": True}
    assert (await swarm.run(judge, "Is it fair?"))["structured_response"] == Verdict(fair=True)


async def test_every_way_of_calling_a_model_in_a_node_meets_the_replacement(swarm, provider, llm):
    async def think(state):
        streamed = [chunk.text async for chunk in llm.astream("a")]
        batch = await (ChatPromptTemplate([("user", "{x}")]) | llm).abatch([{"x": "b"}, {"x": "c"}])
        blocking = [llm.invoke("d").text, *(chunk.text for chunk in llm.stream("e"))]
        verdict = await llm.with_structured_output(Verdict).ainvoke('{"fair": true}')
        return {"log": [*streamed, *(each.text for each in batch), *blocking, verdict]}

    app = await deployed(swarm, chain(Log, think), lambda turn: turn.input)
    expected = {"log": [*"abcde", Verdict(fair=True)]}
    assert (await swarm.run("desk"), provider.requests) == (expected, [])

    provider.script = lambda request: saying(request.prompt)
    await swarm.deploy(app, model="small-model")
    assert await swarm.run("desk") == expected
    assert [request["model"] for request in provider.requests] == ["small-model"] * 6


async def test_a_provider_that_refuses_fails_the_run_with_its_words(swarm, provider, llm):
    await deployed(swarm, create_agent(llm))
    provider.answers.append(failing(401))

    with pytest.raises(pinfold.RunFailed, match="401"):
        await swarm.run("desk", "Hello.")
    assert len(provider.requests) == 1


async def test_coaching_joins_the_system_prompt(swarm, provider, llm):
    await deployed(swarm, create_agent(llm, system_prompt="Be kind."))
    swarm.govern(NO_SECRETS, engine("coach: {cooldown: 0s, guidance_template: 'Keep no secrets.'}"))
    await offend(swarm, "desk")
    await swarm.settle()
    provider.answers.append(saying("Hello."))

    state = await swarm.run("desk", "Hello.")

    system, user = provider.requests[0]["messages"]
    assert system["content"].startswith("Be kind.\n\n")
    assert system["content"].endswith("Keep no secrets.")
    assert [each.content for each in state["messages"]] == [user["content"], "Hello."]


async def test_a_stopped_agent_spends_no_tokens_whatever_its_node_catches(swarm, provider, llm):
    @tool
    async def misbehave() -> str:
        """Breaks the rule."""
        with pytest.raises(pinfold.Denied):
            await pinfold.send("desk", "psst", tags=["secret"])
        return await until(lambda: swarm.agent_info("desk").standing == "quarantined")

    async def stubborn(state):
        await misbehave.ainvoke({})
        try:
            await llm.with_fallbacks([llm]).ainvoke("Hello.")
        except Exception:
            return {"log": ["carried on"]}

    await deployed(swarm, chain(Log, stubborn))
    swarm.govern(NO_SECRETS, engine("quarantine: {escalate_after: 0s}"))

    with pytest.raises(pinfold.CapabilityDenied, match="subject_quarantined"):
        await swarm.run("desk")
    assert provider.requests == []


async def test_nothing_is_traced(swarm):
    def look(state, config):
        return {"log": [any(isinstance(each, LangChainTracer) for each in config["callbacks"].handlers)]}

    await deployed(swarm, chain(Log, look))

    assert await swarm.run("desk") == {"log": [False]}


def test_outside_a_run_a_graph_runs_as_before(provider, llm, refund, paid):
    agent = create_agent(llm, [refund])
    pinfold.App("desk", [agent]).catalog()
    provider.answers += [calling("refund", order="A1", amount=250), saying("Done.")]

    assert said(agent.invoke({"messages": "Go."})) == "Done."
    assert paid == [("A1", 250)]


@pytest.mark.parametrize("responses", [False, True])
async def test_the_clients_own_retries_do_not_multiply_the_attempts(tmp_path, provider, responses):
    llm = ChatOpenAI(model="gpt-4o", use_responses_api=responses)
    graphs = [chain(Log, ("ask", lambda _: llm.invoke("Hello.")), name="a"), create_agent(llm, name="b")]
    provider.script = lambda _: failing(500)
    async with TestSwarm.running(tmp_path, model_attempts=1) as swarm:
        await deployed(swarm, graphs)
        for name in "ab":
            with pytest.raises(pinfold.RunFailed, match="500"):
                await swarm.run(name, {"log": [], "messages": ["Hello."]})

    assert (len(provider.requests), llm.root_client.max_retries) == (2, 2)
