"""What takes the place of `Pregel.stream` and `astream`, through which every invocation of a graph goes."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config, patch_configurable
from langgraph._internal._constants import CONF, CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_DURABILITY

from pinfold.adapters.langgraph.deploys import first_nodes, with_removed_nodes
from pinfold.adapters.langgraph.handoffs import enter, passport_of
from pinfold.adapters.langgraph.message_ids import input_with_ids, keep_ids
from pinfold.adapters.langgraph.places import INVOCATION, PLACE, Graph, Invocation
from pinfold.adapters.langgraph.refusals import check_breakpoints, check_channels, check_graph, own_name
from pinfold.adapters.langgraph.saver import TurnSaver
from pinfold.adapters.langgraph.steps import for_graph
from pinfold.adapters.langgraph.values import essence
from pinfold.app.acting import holding
from pinfold.app.stepping import Stepping, stepping
from pinfold.app.threads import blocking
from pinfold.model.canonical import fingerprint
from pinfold.swarm.in_run import InRun

INPUT_NAME = "__pinfold_input"
"""In the config of a run's own graph: what stands for its input in the names of steps."""
_END = object()


def stream(native: Callable[..., Any], graph: Graph, input: Any, config: Any = None, **kwargs: Any) -> Iterator[Any]:
    if (now := stepping()) is None:
        yield from native(graph, input, config, **kwargs)
        return
    config = _checked(graph, config, kwargs)
    inner, invocation, input = blocking(_begin(now, graph, input, config))
    with closing(native(invocation.graph, input, config, **kwargs)) as chunks:
        while True:
            with _inside(inner, invocation):  # Not across the yield, where the caller's own code runs.
                chunk = next(chunks, _END)
            if chunk is _END:
                return
            yield chunk


async def astream(
    native: Callable[..., Any], graph: Graph, input: Any, config: Any = None, **kwargs: Any
) -> AsyncIterator[Any]:
    if (now := stepping()) is None:
        async with aclosing(native(graph, input, config, **kwargs)) as chunks:
            async for chunk in chunks:
                yield chunk
        return
    config = _checked(graph, config, kwargs)
    inner, invocation, input = await _begin(now, graph, input, config)
    async with aclosing(native(invocation.graph, input, config, **kwargs)) as chunks:
        while True:
            with _inside(inner, invocation):
                chunk = await anext(chunks, _END)
            if chunk is _END:
                return
            yield chunk


def _checked(graph: Graph, config: RunnableConfig | None, options: dict[str, Any]) -> RunnableConfig | None:
    check_graph(graph)
    saver = ensure_config(graph.config, config)[CONF].get(CONFIG_KEY_CHECKPOINTER)
    if not isinstance(saver, TurnSaver):
        check_breakpoints(graph, options, "it runs outside a session's thread")
    elif graph.checkpointer is False:
        check_breakpoints(graph, options, "it has `checkpointer=False`")
        # Told to wait for each checkpoint, LangGraph fails where there are none.
        return patch_configurable(config, {CONFIG_KEY_DURABILITY: "async"})
    else:
        check_channels(graph)
    return config


async def _begin(now: Stepping, graph: Graph, input: Any, config: Any) -> tuple[Stepping, Invocation, Any]:
    now, outer = for_graph(now), PLACE.get()
    is_node = outer is not None and getattr(outer.invocation.graph.nodes.get(outer.task.name), "bound", None) is graph
    name = (config or {}).get(CONF, {}).get(INPUT_NAME) if outer is None else None
    if not (is_node or name):
        # A node may start several graphs at once, and only their names, nodes and inputs tell them apart.
        given = essence(input)
        name = fingerprint([first_nodes(now, graph, fingerprint(graph.name, given)), given])
    known_as = outer.deeds.come_to_graph(graph.name) if outer and outer.deeds and isinstance(now, InRun) else ""
    inner = await enter(now.within("graph", graph.name, name), graph, outer)
    speaker = passport_of(now, graph) or own_name(graph) or (outer.invocation.speaker if outer else now.caller.agent)
    if not is_node:
        await keep_ids(inner, input)
    invocation = Invocation(with_removed_nodes(inner, graph), speaker, outer, known_as)
    return inner, invocation, input_with_ids(inner, graph, input)


@contextmanager
def _inside(now: Stepping, invocation: Invocation) -> Iterator[None]:
    with now.entered(), holding(INVOCATION, invocation):
        yield
