"""Following a run's record under code that has changed since.

The names of a graph's steps derive from its list of nodes, and that of a model call from its model, prompt and tools.
The run notes each of these, and a replay takes the noted one in place of what the code has now.

A finished node's route is on record. So a replay goes past a new node, such as a guardrail, until the record ends.
"""

from collections.abc import Callable
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import TASKS
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels import EphemeralValue
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel._read import PregelNode
from langgraph.types import PregelExecutableTask

from pinfold.adapters.langgraph.places import PLACE, Graph, Invocation, in_graph
from pinfold.app.acting import Steps
from pinfold.app.stepping import Stepping
from pinfold.model.errors import RunDiverged

_TO, _JOIN = "branch:to:", "join:"


class Series:
    """The values that a run has noted under one name, oldest first."""

    def __init__(self, now: Stepping, name: str) -> None:
        self.values: list[Any] = []
        self._name = name
        while (value := now.noted(f"{name} {len(self.values)}")) is not None:
            self.values.append(value)

    def add(self, now: Stepping, value: Any) -> None:
        now.note(f"{self._name} {len(self.values)}", value)
        self.values.append(value)


class Matches:
    """Pairs what the code asks for with what is on record under the same key."""

    def __init__(self) -> None:
        self._pairs: list[tuple[Any, Any]] = []

    def match(self, own: Any, recorded: list[Any], fits: Callable[[Any], bool] = lambda _: True) -> Any:
        """`own` if that is on record. Otherwise the first that fits and has no partner yet, or else `own`."""
        if paired := [theirs for ours, theirs in self._pairs if ours == own]:
            return paired[0]
        taken = [theirs for _, theirs in self._pairs]
        found = own if own in recorded else next((each for each in recorded if each not in taken and fits(each)), own)
        self._pairs.append((own, found))
        return found


_matching: WeakKeyDictionary[Steps, dict[str, tuple[Series, Matches]]] = WeakKeyDictionary()


def as_recorded(now: Stepping, key: str, own: Any, fits: Callable[[Any], bool]) -> Any:
    """What stands for `own`, which a deploy may change, among the things with this `key` in the present scope."""
    by_key = _matching.setdefault(now.steps, {})
    if key not in by_key:
        by_key[key] = Series(now, now.steps.name("versions", key)), Matches()
    series, matches = by_key[key]
    if (found := matches.match(own, series.values, fits)) not in series.values:
        series.add(now, found)
    return found


def first_nodes(now: Stepping, graph: Graph, key: str) -> list[str]:
    """The nodes that a graph had when it was first invoked here. One that shares none is another graph."""
    own = graph.nodes.keys() - {START}
    nodes: list[str] = as_recorded(now, key, list(graph.nodes), lambda each: not own.isdisjoint(each))
    return nodes


def with_removed_nodes(now: Stepping, graph: Graph) -> Graph:
    """With a placeholder for each node that a deploy has removed, whose finished steps the journal then answers."""
    if not isinstance(graph, CompiledStateGraph):
        return graph
    series = Series(now, now.steps.name("nodes"))
    if list(graph.nodes) not in series.values:
        series.add(now, list(graph.nodes))
    if not (removed := {name for nodes in series.values for name in nodes} - graph.nodes.keys()):
        return graph
    body = RunnableCallable(_go_past, trace=False)
    nodes = {name: PregelNode(triggers=[_TO + name], channels=[], bound=body) for name in removed}
    channels: dict[str, Any] = {_TO + name: EphemeralValue(Any, guard=False) for name in removed}
    return graph.copy({"nodes": {**graph.nodes, **nodes}, "channels": {**graph.channels, **channels}}).validate()


def is_route(channel: str) -> bool:
    return channel == TASKS or channel.startswith(_TO)


def follow_route(now: Stepping, invocation: Invocation, task: PregelExecutableTask) -> None:
    """After each task. It halts the run where LangGraph would drop a recorded write, and end the graph too soon."""
    graph, targets = invocation.graph, [channel for channel, _ in task.writes if is_route(channel)]
    for channel, _ in task.writes:
        if channel.startswith(_JOIN) and channel not in graph.channels:
            _halt(now, f"its node {task.name} led to the edge {channel}, which the graph no longer has")
    source = invocation.led_from.pop(task.name, None) if _is_removed(graph, task.name) else task.name
    for name in (target.removeprefix(_TO) for target in targets):
        if _is_removed(graph, name):
            invocation.led_from[name] = source if len(targets) == 1 else None


def _is_removed(graph: Graph, name: str) -> bool:
    return name in graph.nodes and getattr(graph.nodes[name].bound, "func", None) is _go_past


def _go_past(_: Any, config: RunnableConfig) -> None:
    """For a removed node that had not finished: the run goes where the node before it leads now."""
    place = PLACE.get()
    assert place is not None
    source = place.invocation.led_from.get(place.task.name)
    if not (edges := place.invocation.graph.nodes[source].writers[1:] if source else ()):
        _halt(in_graph(), f"it stands at the node {place.task.name}, which the graph no longer has")
    for edge in edges:
        edge.invoke(None, config)


def _halt(now: Stepping, what: str) -> NoReturn:
    advice = "Nothing was repeated. Roll back the code, and run `pinfold retry`."
    now.halt(RunDiverged(f"the run no longer follows its record: {what}", advice))
