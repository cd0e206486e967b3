"""The run's context, in each of the ways in which LangGraph hands one to a user's code."""

import asyncio
from dataclasses import dataclass, field

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt, wrap_tool_call
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import RetryPolicy, Send, interrupt
from pydantic import BaseModel

import pinfold
from pinfold.testing import ScriptedModel, calls
from tests.graphs.support import Log, answer, chain, deployed, restart, said


@dataclass
class Customer:
    name: str
    notes: list[str] = field(default_factory=list)
    refunds: int = 0
    db: object = None


async def test_changes_by_nodes_edges_actions_and_subgraphs_are_made_once_whoever_reruns_the_loop(swarm, forgetful):
    def noting(name):
        def node(state, runtime: Runtime[Customer]):
            runtime.context.notes.append(name)

        return node

    def route(state):
        get_runtime(Customer).context.refunds += 1
        return "inner"

    def report(state, config: RunnableConfig):
        return {"log": [config["configurable"][key] for key in ("notes", "refunds")]}

    invoked = chain(Log, ("c", noting("invoked")))
    builder = StateGraph(Log, context_schema=Customer).add_node("a", noting("node")).add_edge(START, "a")
    builder.add_conditional_edges("a", route)
    builder.add_sequence(
        [("inner", chain(Log, ("b", noting("subgraph")))), ("c", lambda _: invoked.invoke({})), ("d", noting("action"))]
    )
    app = pinfold.App("desk", [graph := builder.add_node(report).add_edge("d", "report").compile()])
    app.action(graph, "d")
    await deployed(swarm, app)
    run = await swarm.start("desk", context=Customer("Ann"))

    notes = ["node", "subgraph", "invoked", "action"]
    assert await swarm.result(run) == {"log": [notes, 1]}
    assert await run.context() == Customer("Ann", notes, 1)


async def test_tools_and_middleware_share_the_context_and_its_resources(swarm, forgetful, llm):
    seen = []

    @tool
    def note(text: str, runtime: ToolRuntime[Customer], config: RunnableConfig) -> str:
        """Takes a note."""
        seen.append([runtime.context.db, config["configurable"]["db"], runtime.config["configurable"]["db"]])
        runtime.context.notes.append(text)
        get_runtime(Customer).context.refunds += 1
        return "noted"

    @dynamic_prompt
    def prompt(request):
        return f"{request.runtime.context.name}: {request.runtime.context.notes}"

    @wrap_tool_call
    def after(request, handler):
        result = handler(request)
        return result.model_copy(update={"content": f"{request.runtime.context.refunds}"})

    agent = create_agent(llm, [note], middleware=[prompt, after], context_schema=Customer)
    lines = [calls("note", text="a"), calls("note", text="b"), lambda turn: f"{turn.instructions} {turn.results}"]
    app = pinfold.App("desk", [agent], model=ScriptedModel({"desk": lines}), resources={"db": lambda: "pool"})
    await deployed(swarm, app)

    assert said(await swarm.run("desk", "Go.", context={"name": "Ann"})) == "Ann: ['a', 'b'] ('1', '2')"
    assert seen == [["pool"] * 3] * 2


async def test_fields_replace_defaults_but_not_langgraphs_keys_and_stay_out_of_checkpoints(swarm):
    def look(state, config: RunnableConfig):
        settings = config["configurable"]
        return {"log": [settings[key] for key in ("plan", "db", "thread_id", "checkpoint_id")]}

    graph = chain(Log, ("inner", chain(Log, look)), checkpointer=(saver := InMemorySaver()))
    graph = graph.with_config(configurable={"plan": "free"})
    await deployed(swarm, pinfold.App("desk", [graph], resources={"db": lambda: "secret"}))
    context = {"plan": "gold", "thread_id": "other", "checkpoint_id": "1", "__pregel_checkpointer": None}

    assert await swarm.run("desk", session="t1", context=context) == {"log": ["gold", "secret", "t1", None]}
    assert {key for each in saver.list(None) for key in each.metadata} == {"source", "step", "parents"}


async def test_a_graph_that_is_invoked_with_a_context_or_settings_of_its_own_keeps_them(swarm):
    class Plan(BaseModel):
        plan: str

    def look(state, runtime, config: RunnableConfig):
        return {"log": [runtime.context.plan, config["configurable"]["plan"]]}

    inner = chain(Log, look)

    def both(state):
        own = inner.invoke({}, {"configurable": {"plan": "trial"}}, context=Plan(plan="other"))
        return {"log": [own["log"], inner.invoke({})["log"]]}

    await deployed(swarm, pinfold.App("desk", [chain(Log, both)], context=Plan))

    assert await swarm.run("desk", context=Plan(plan="gold")) == {"log": [["other", "trial"], ["gold", "gold"]]}


@pytest.mark.parametrize("at_once", ["nodes", "tools"])
async def test_steps_that_run_at_once_share_the_context_also_after_a_restart(swarm, llm, at_once):
    async def spend(_=None):
        await asyncio.sleep(0)
        get_runtime(Customer).context.refunds += 100

    @tool
    async def refund() -> None:
        """Spends."""
        await spend()

    fan = (
        StateGraph(MessagesState)
        .add_node("spend", spend)
        .add_conditional_edges(START, lambda _: [Send("spend", 1)] * 5)
    )
    inner = fan.compile() if at_once == "nodes" else create_agent(llm, [refund])
    graph = chain(MessagesState, ("first", inner), ("ask", lambda _: interrupt("Go on?")), ("last", spend))
    model = ScriptedModel({"desk": [[calls("refund")] * 5, "Done."]})
    app = await deployed(swarm, pinfold.App("desk", [graph], model=model, context=Customer), restartable=True)
    run = await swarm.start("desk", "Go.", context=Customer("Ann"))
    await restart(swarm, app)
    await answer(swarm, run, None)
    await swarm.result(run)

    assert (await run.context()).refunds == 600


@pytest.mark.parametrize("inside", ["a task", "a graph", "a subgraph"])
async def test_a_change_inside_a_node_that_is_retried_counts_once(swarm, inside):
    failures = [ConnectionError()]

    def spend(_=None):
        pinfold.current().context["spent"] += 100

    def flaky(state):
        if failures:
            raise failures.pop()

    def work(state):
        task(spend)().result() if inside == "a task" else chain(Log, spend).invoke({})
        flaky(state)

    node = chain(Log, spend, flaky) if inside == "a subgraph" else work
    await deployed(swarm, chain(Log, ("work", node), retry_policy=RetryPolicy(initial_interval=0, jitter=False)))
    await swarm.result(run := await swarm.start("desk", {"log": []}, context={"spent": 0}))

    assert await run.context() == {"spent": 100}
