"""A compiled graph as an agent. It runs as it is, and the hooks make its nodes, tools and model calls steps."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.tools import BaseTool
from langgraph._internal._constants import INTERRUPT
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from pinfold.adapters.langgraph import tools
from pinfold.adapters.langgraph.actions import Action
from pinfold.adapters.langgraph.hooks import install_for_middleware
from pinfold.adapters.langgraph.inputs import written_input
from pinfold.adapters.langgraph.nodes import is_plain
from pinfold.adapters.langgraph.places import Graph
from pinfold.adapters.langgraph.refusals import check, check_breakpoints, check_channels, check_methods, own_name
from pinfold.adapters.langgraph.survey import reachable
from pinfold.adapters.langgraph.turns import has_checkpointer, take_turn
from pinfold.adapters.langgraph.values import read, shown, written
from pinfold.app.acting import acting
from pinfold.app.adapter import Adapter, Finished
from pinfold.app.catalog import Catalog
from pinfold.app.stand_in import StandIn
from pinfold.app.tools import Tool
from pinfold.model.errors import Invalid, RunFailed
from pinfold.swarm.typed_values import TakesTypes


class LangGraphAdapter(Adapter, TakesTypes):
    framework = "langgraph"

    def __init__(
        self, members: Mapping[str, Any], helpers: Sequence[Any], passports: Sequence[str], model: str | StandIn | None
    ) -> None:
        super().__init__(members, helpers, passports, model)
        install_for_middleware()
        for helper in helpers:
            self.name_of(helper)
        reached = list(reachable(*members.values(), *helpers))
        for found in reached:
            check(found)
        self._graphs = {
            name: [each for each in reachable(graph) if Pregel in type(each).__mro__] for name, graph in members.items()
        }
        """Each agent's own, and those that it can reach."""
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

    def check(self, catalog: Catalog) -> None:
        # One that has no checkpointer may get that of another agent, whose subgraph it is.
        saved = [each for name in self.members if self.has_own_history(name, catalog) for each in self._graphs[name]]
        for graph in (each for graphs in self._graphs.values() for each in graphs):
            if graph.checkpointer is False or not any(graph is each for each in saved):
                check_breakpoints(graph, {}, "it has no checkpointer")
            else:
                check_channels(graph)

    def context_type(self, name: str) -> type[Any] | None:
        schema: type[Any] | None = self.members[name].context_schema
        return schema

    def has_own_history(self, name: str, catalog: Catalog) -> bool:
        return has_checkpointer(self.members[name], catalog)

    def written_input(self, name: str, input: Any) -> Any:
        return written_input(input)

    async def run(self, name: str, input: Any) -> Finished:
        if acting().caller.session is None:  # Before any node has had its effect.
            for graph in self._graphs[name]:
                check_breakpoints(graph, {}, "the run has no session")
        try:
            state = await take_turn(name, self.members[name], input)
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
            if graph.cache:
                notes.append(f"{name}: its cache is not used.")
            if isinstance(graph.checkpointer, InMemorySaver):
                notes.append(
                    f"{name}: its checkpointer is in memory, so each worker has threads of its own, until it stops."
                )
        return notes


def _plain_nodes(catalog: Catalog, graph: Graph, listed: list[Graph]) -> Iterator[str]:
    for name, node in graph.nodes.items():
        if is_plain(catalog, name, node):
            yield name
        for inner in reachable(node.bound, through=lambda each: Pregel not in type(each).__mro__):
            if Pregel in type(inner).__mro__ and all(inner.nodes != each.nodes for each in listed):
                listed.append(inner)
                yield from (f"{name}/{each}" for each in _plain_nodes(catalog, inner, listed))


def _output_of(state: Any) -> Any:
    if isinstance(state, dict) and INTERRUPT in state:
        return {INTERRUPT: [{"id": each.id, "value": shown(each.value)} for each in state[INTERRUPT]]}
    if isinstance(state, dict) and state.get("structured_response") is not None:
        return shown(state["structured_response"])
    messages = state.get("messages") if isinstance(state, dict) else state
    if isinstance(messages, list) and messages and isinstance(messages[-1], BaseMessage):
        return str(messages[-1].text)
    return shown(state)
