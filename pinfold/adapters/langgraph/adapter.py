"""A compiled graph as an agent. It runs as it is, and the hooks make its nodes, tools and model calls steps."""

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph._internal._constants import CONFIG_KEY_CACHE, CONFIG_KEY_CHECKPOINTER
from langgraph.errors import GraphRecursionError
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from pinfold.adapters.langgraph import tools
from pinfold.adapters.langgraph.actions import Action
from pinfold.adapters.langgraph.nodes import is_plain
from pinfold.adapters.langgraph.places import Graph
from pinfold.adapters.langgraph.refusals import check, check_methods, own_name
from pinfold.adapters.langgraph.survey import reachable
from pinfold.adapters.langgraph.values import read, shown, written
from pinfold.app.acting import acting
from pinfold.app.adapter import Finished
from pinfold.app.catalog import Catalog
from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.errors import Invalid, RunFailed
from pinfold.workflows.paced import PacedAdapter

_ROOT = "__root__"


class LangGraphAdapter(PacedAdapter):
    framework = "langgraph"

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        super().__init__(members, helpers, passports, model)
        for helper in helpers:
            self.name_of(helper)
        reached = list(reachable(*members.values(), *helpers))
        for found in reached:
            check(found)
        found_tools = [found for found in reached if BaseTool in type(found).__mro__]
        check_methods(reached, found_tools)
        # One with no function is only a schema, for structured output.
        self.tools = [
            tools.tool_of(each) for each in found_tools if tools.function_of(each) or not hasattr(each, "func")
        ]

    @staticmethod
    def name_of(agent: Any) -> str | None:
        if isinstance(agent, Pregel):
            return own_name(agent)
        check(agent)
        advice = "Give the result of its `compile()`." if isinstance(agent, StateGraph) else "Give a compiled graph."
        raise Invalid(f"a {type(agent).__name__} cannot be an agent", advice)

    @staticmethod
    def tool_of(source: Any) -> Tool:
        if isinstance(source, Action):
            return source.tool()
        if isinstance(source, BaseTool):
            return tools.tool_of(source)
        raise Invalid(f"a {type(source).__name__} cannot be a tool", "Wrap the work in `@tool`, or use `app.action`.")

    @staticmethod
    def identity_of(tool: Any) -> Hashable:
        return tools.identity_of(tool)

    @staticmethod
    def part_of(source: Any, name: str) -> Action:
        return Action.of(source, name)

    async def body(self, name: str, input: Any) -> Finished:
        graph, now = self.members[name], acting()
        # The journal takes the place of both. What they hold could be gone, or be different, on a replay.
        unused = {CONFIG_KEY_CHECKPOINTER: None, CONFIG_KEY_CACHE: None}
        config = RunnableConfig(configurable={"thread_id": now.caller.session or now.caller.run, **unused})
        try:
            state = await graph.ainvoke(_input_for(name, graph, input), config, context=now.caller.context)
        except GraphRecursionError as error:
            limit = str(error).partition(" reached")[0].removeprefix("Recursion limit of ")
            raise RunFailed(
                f"{name} took {limit} steps, its recursion limit, and did not reach an end",
                "Check its edges for a loop, or give the app `graph.with_config(recursion_limit=N)`.",
            ) from None
        return Finished(name, _output_of(state), written(state, f"the final state of {name}"))

    def restore(self, name: str, finished: Finished) -> Any:
        return read(finished.details)

    def notes(self, catalog: Catalog) -> list[str]:
        notes = []
        for name, graph in self.members.items():
            if nodes := list(_plain_nodes(catalog, graph, list(self.members.values()))):
                notes.append(
                    f"{name}: these nodes are not gated, and may run again after a crash: {', '.join(nodes)}. "
                    "Declare any that has an effect of its own with `app.action`."
                )
            for part in ("checkpointer", "cache"):
                if getattr(graph, part):
                    notes.append(f"{name}: its {part} is not used. Each run starts from its input alone.")
        return notes


def _plain_nodes(catalog: Catalog, graph: Graph, listed: list[Graph]) -> Iterator[str]:
    for name, node in graph.nodes.items():
        if is_plain(catalog, name, node):
            yield name
        for inner in reachable(node.bound, through=lambda each: Pregel not in type(each).__mro__):
            if Pregel in type(inner).__mro__ and all(inner.nodes != each.nodes for each in listed):
                listed.append(inner)
                yield from (f"{name}/{each}" for each in _plain_nodes(catalog, inner, listed))


def _input_for(name: str, graph: Graph, input: Any) -> Any:
    if not isinstance(graph, CompiledStateGraph):
        return {} if input is None else input
    fields = list(graph.builder.schemas[graph.builder.input_schema])
    if fields == [_ROOT]:
        return {} if input is None else input
    if not fields:  # The graph takes nothing from its caller, and may read `current().message`.
        return {}
    if isinstance(input, str):
        if "messages" in fields:
            return {"messages": [HumanMessage(input)]}
        with suppress(ValueError, RecursionError):  # The command line gives every input as text.
            input = parsed if isinstance(parsed := json.loads(input), dict) else input
    if input is None or (isinstance(input, dict) and (not input or input.keys() & fields)):
        return input or {}
    if len(fields) == 1 and not isinstance(input, dict):
        return {fields[0]: input}
    raise Invalid(f"the input does not fit {name}", f"Give a JSON object with some of the keys {', '.join(fields)}.")


def _output_of(state: Any) -> Any:
    if isinstance(state, dict) and state.get("structured_response") is not None:
        return shown(state["structured_response"])
    messages = state.get("messages") if isinstance(state, dict) else state
    if isinstance(messages, list) and messages and isinstance(messages[-1], BaseMessage):
        return str(messages[-1].text)
    return shown(state)
