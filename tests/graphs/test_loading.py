"""What is found, and what is refused, when an app loads."""

import functools
import importlib
import sys
from types import MethodType, ModuleType
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.language_models import FakeListLLM
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import BaseTool, Tool
from langchain_openai import ChatOpenAI
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import END, StateGraph
from langgraph.pregel import _retry
from langgraph.pregel.remote import RemoteGraph

import pinfold
from tests.graphs.support import Log, chain, deployed


def named(name):
    return Tool(name, lambda text: text, "Echoes.")


GLOBAL, UNUSED, REGISTRY = named("global"), named("unused"), {"key": [named("in_a_dict")]}
package = ModuleType("package")
package.inner = ModuleType("package.inner")
package.inner.member = named("in_a_module")


def helper():
    return GLOBAL, [each for each in "a" if REGISTRY], package.inner.member


def test_tools_are_found_wherever_a_node_or_edge_names_them():
    enclosed, on_edge = named("enclosed"), named("on_an_edge")

    class Worker:
        shared = named("on_a_class")

        def __init__(self):
            self.own = named("on_an_instance")

        def __call__(self, state, default=named("a_default")):  # noqa: B008
            return None

    @functools.lru_cache
    def cached():
        return enclosed

    builder = chain(
        Log,
        ("function", lambda state: helper() and cached()),
        ("object", Worker()),
        ("partial", functools.partial(lambda state, tool: None, tool=named("in_a_partial"))),
        ("chain", RunnableLambda(str) | named("in_a_chain")),
        ("subgraph", chain(Log, ("itself", named("as_a_node")))),
    ).builder
    graph = builder.add_conditional_edges("subgraph", lambda state: on_edge and END).compile()

    assert set(pinfold.App("desk", [graph]).catalog().tools) == {
        *("global", "in_a_dict", "in_a_module", "enclosed", "on_a_class", "on_an_instance", "a_default"),
        *("in_a_partial", "in_a_chain", "as_a_node", "on_an_edge"),
    }


def using(thing):
    return chain(Log, ("use", lambda state: thing.invoke("Hello.")))


class Overriding(BaseTool):
    name: str = "sly"
    description: str = "Runs by its own way."

    def invoke(self, input, config=None, **kwargs):
        return self._run()

    def _run(self):
        return "ran"


def with_step_timeout():
    (graph := using(None)).step_timeout = 5
    return graph


SEARCH = {"type": "web_search"}
REFUSED = {
    "ChatOpenAI is given 'web_search', a tool that the provider runs": lambda llm: create_agent(llm, [SEARCH]),
    "'web_search'.*Do that work in a `@tool`": lambda llm: using(llm.bind_tools([SEARCH])),
    "'web_search_options'": lambda _: using(ChatOpenAI(model_kwargs={"web_search_options": {}})),
    "`interrupt_before`.*no checkpointer.*call `interrupt": lambda _: using(None).builder.compile(
        interrupt_before=["use"]
    ),
    "the graph inner has `interrupt_after`": lambda _: using(
        using(None).builder.compile(interrupt_after="*", name="inner")
    ),
    "keeps `messages` in a `TranscriptChannel`": lambda _: chain(
        TypedDict("State", {"messages": Annotated[list, TranscriptChannel(list)]}),
        ("a", lambda _: None),
        checkpointer=InMemorySaver(),
    ),
    "`step_timeout`": lambda _: with_step_timeout(),
    "RemoteGraph far runs elsewhere": lambda llm: using(RemoteGraph("far", url=str(llm.root_client.base_url))),
    "FakeListLLM is a text-completion model": lambda _: using(FakeListLLM(responses=["a"])),
    "the tool sly overrides `invoke`": lambda _: using(Overriding()),
    "two different tools named 'global'": lambda llm: create_agent(llm, [named("other"), named("global")]),
    "a StateGraph cannot be an agent. Give the result of its `compile": lambda _: StateGraph(Log),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_governed_is_refused_with_the_way_out(llm, message):
    with pytest.raises(pinfold.Invalid, match=message):
        pinfold.App("desk", [REFUSED[message](llm)], tools=[GLOBAL]).catalog()


async def test_what_only_a_running_node_makes_is_refused_when_it_is_used(swarm, provider, llm):
    url = provider.url
    uses = {
        "'web_search'": lambda _: llm.bind_tools([SEARCH]).invoke("Hello."),
        "cannot stream its events": lambda _: llm.stream_events("Hello.", version="v3").output,
        "runs elsewhere": lambda _: RemoteGraph("far", url=url).invoke({}),
        "text-completion": lambda _: FakeListLLM(responses=["a"]).invoke("Hello."),
        "interrupt_before": lambda _: using(None).invoke({}, interrupt_before=["use"]),
    }
    graphs = {message: chain(Log, ("use", use), name=f"g{n}") for n, (message, use) in enumerate(uses.items())}
    await deployed(swarm, list(graphs.values()))

    for message, graph in graphs.items():
        with pytest.raises(pinfold.PinfoldError, match=message):
            await swarm.run(graph)
    assert provider.requests == []


def test_a_checkpointer_in_memory_is_pointed_out():
    catalog = pinfold.App("desk", [chain(Log, ("a", lambda _: None), checkpointer=InMemorySaver())]).catalog()

    assert "its checkpointer is in memory" in catalog.adapter("desk").notes(catalog)[1]


def test_a_langgraph_whose_insides_have_moved_is_refused(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("pinfold.adapters.langgraph")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(_retry, "_checkpoint_ns_for_parent_command")

    with pytest.raises(pinfold.Invalid, match=r"cannot govern langgraph 1\..*_checkpoint_ns.*Upgrade Pinfold"):
        importlib.import_module("pinfold.adapters.langgraph")


def test_a_method_from_before_the_hooks_is_refused_unless_a_tool_wraps_it():
    pinfold.App("desk", [using(GLOBAL)]).catalog()
    early = MethodType(BaseTool.run.__wrapped__, GLOBAL)

    assert "search" in pinfold.App("desk", [using(Tool("search", early, "Searches."))]).catalog().tools
    with pytest.raises(pinfold.Invalid, match=r"`global\.run` is kept in a variable"):
        pinfold.App("desk", [chain(Log, ("use", lambda state: early("Hello.")))]).catalog()


def test_a_model_that_is_chosen_at_run_time_is_not_built_by_loading():
    model = init_chat_model(temperature=0)
    graph = chain(Log, ("ask", lambda _: model.invoke("Hello.")), ("again", model))

    assert list(pinfold.App("desk", [graph]).catalog().members) == ["desk"]


def test_an_entrypoint_is_named_after_its_function():
    @entrypoint()
    def writer(topic):
        return topic

    assert list(pinfold.App("desk", [writer]).catalog().members) == ["writer"]
