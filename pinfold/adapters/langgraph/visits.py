"""What takes the place of `Pregel.stream` and `astream`, through which every invocation of a graph goes."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

from langgraph.constants import START

from pinfold.adapters.langgraph.handoffs import enter, passport_of
from pinfold.adapters.langgraph.message_ids import keep_ids, with_ids
from pinfold.adapters.langgraph.places import PLACE, VISIT, Graph, Visit
from pinfold.adapters.langgraph.refusals import check_graph, own_name
from pinfold.adapters.langgraph.values import digest
from pinfold.app.acting import holding
from pinfold.app.stepping import Stepping, stepping
from pinfold.app.threads import blocking

_END = object()


def stream(native: Callable[..., Any], graph: Graph, input: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
    if (now := stepping()) is None:
        yield from native(graph, input, *args, **kwargs)
        return
    inner, visit, input = blocking(_begin(now, graph, input, kwargs))
    with closing(native(graph, input, *args, **kwargs)) as chunks:
        while True:
            with _inside(inner, visit):  # Not across the yield, where the caller's own code runs.
                chunk = next(chunks, _END)
            if chunk is _END:
                return
            yield chunk


async def astream(
    native: Callable[..., Any], graph: Graph, input: Any, *args: Any, **kwargs: Any
) -> AsyncIterator[Any]:
    if (now := stepping()) is None:
        async with aclosing(native(graph, input, *args, **kwargs)) as chunks:
            async for chunk in chunks:
                yield chunk
        return
    inner, visit, input = await _begin(now, graph, input, kwargs)
    async with aclosing(native(graph, input, *args, **kwargs)) as chunks:
        while True:
            with _inside(inner, visit):
                chunk = await anext(chunks, _END)
            if chunk is _END:
                return
            yield chunk


async def _begin(now: Stepping, graph: Graph, input: Any, options: dict[str, Any]) -> tuple[Stepping, Visit, Any]:
    check_graph(graph, options)
    outer = PLACE.get()
    # A node may start several graphs at once, and only their names, nodes and inputs tell them apart.
    is_node = outer is not None and getattr(outer.visit.graph.nodes.get(outer.task.name), "bound", None) is graph
    scope = now.within("graph", graph.name, None if is_node else digest([list(graph.nodes), input]))
    inner = await enter(scope, graph, outer)
    speaker = passport_of(now, graph) or own_name(graph) or (outer.visit.speaker if outer else now.caller.agent)
    if not is_node:
        await keep_ids(inner, input)
    return inner, Visit(graph, speaker, outer), with_ids(inner, graph, START, input)


@contextmanager
def _inside(now: Stepping, visit: Visit) -> Iterator[None]:
    with now.entered(), holding(VISIT, visit):
        yield
