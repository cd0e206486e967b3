"""The kinds of node, and what runs in the place of each."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from types import FunctionType, MethodType
from typing import Any, cast
from weakref import WeakKeyDictionary

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._runnable import RunnableCallable, RunnableSeq
from langgraph.constants import START
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel._read import PregelNode
from langgraph.types import PregelExecutableTask

from pinfold.adapters.langgraph.actions import Action, action_at
from pinfold.adapters.langgraph.places import PLACE, Graph, Place
from pinfold.adapters.langgraph.survey import reachable, unwrapped
from pinfold.adapters.langgraph.tool_nodes import PREBUILT_MODEL_NODES
from pinfold.app.catalog import Catalog
from pinfold.app.stepping import Stepping
from pinfold.app.threads import invoke, without_exit

_is_blocking: WeakKeyDictionary[RunnableCallable, bool] = WeakKeyDictionary()


def is_plain_task(now: Stepping, graph: Graph, task: PregelExecutableTask) -> bool:
    node = _node_of(graph, task)
    return node is None or is_plain(now.catalog, task.name, node)


def is_entry_or_subgraph(graph: Graph, task: PregelExecutableTask) -> bool:
    node = _node_of(graph, task)
    return node is not None and (task.name == START or isinstance(unwrapped(node.bound), Pregel))


def is_plain(catalog: Catalog | None, name: str, node: PregelNode) -> bool:
    """Whether the node is the user's own code, with no gate before it."""
    body = unwrapped(node.bound)
    # A subclass that has its own way to run may do anything between the calls.
    is_tool_node = isinstance(body, ToolNode) and all(
        getattr(type(body), method) is getattr(ToolNode, method) for method in ("invoke", "ainvoke", "_func", "_afunc")
    )
    return not (name == START or is_tool_node or isinstance(body, Pregel) or action_at(catalog, name, node))


def has_own_code(graph: Graph, task: PregelExecutableTask) -> bool:
    """False for the model node of a prebuilt agent, whose work is in its steps."""
    node = _node_of(graph, task)
    function = getattr(node and node.bound, "func", None)
    return (getattr(function, "__module__", None), getattr(function, "__name__", None)) not in PREBUILT_MODEL_NODES


def runnable_for(now: Stepping, place: Place) -> Runnable[Any, Any]:
    task = place.task
    if (node := _node_of(place.invocation.graph, task)) is None:
        return task.proc
    body: Runnable[Any, Any]
    if tool := action_at(now.catalog, task.name, node):
        action = cast(Action, tool.source)
        body = RunnableCallable(partial(action.call, tool), partial(action.acall, tool), name=task.name, trace=False)
    elif _needs_a_thread(node.bound):
        body = _OnThread(node.bound)
    else:
        return task.proc
    return RunnableSeq(body, *task.writers, trace_policy=node.trace_policy) if task.writers else body


async def ainvoke(native: Callable[..., Awaitable[Any]], /, *args: Any, **kwargs: Any) -> Any:
    """Around a node's function, to which LangGraph gives a task of its own."""
    with without_exit() if PLACE.get() else nullcontext():
        return await native(*args, **kwargs)


def _node_of(graph: Graph, task: PregelExecutableTask) -> PregelNode | None:
    """None for a `@task` of the functional API."""
    node = graph.nodes.get(task.name)
    return node if node and node.node is task.proc else None


def _needs_a_thread(body: object) -> bool:
    """A graph written for `invoke` may have middleware that fails under `ainvoke`, or that would block the loop."""
    if not isinstance(body, RunnableCallable) or body.func is None:
        return False
    if body not in _is_blocking:
        if isinstance(body, ToolNode):
            wrapper = body._awrap_tool_call
            verdict = _lacks(wrapper, "awrap_tool_call") if wrapper else body._wrap_tool_call is not None
        else:
            is_prebuilt = getattr(body.afunc, "__module__", None) == "langchain.agents.factory"
            verdict = body.afunc is None or (is_prebuilt and _lacks(body.afunc, "awrap_model_call"))
        _is_blocking[body] = verdict
    return _is_blocking[body]


def _lacks(function: object, hook: str) -> bool:
    """Whether it leads to LangChain's placeholder for this hook of a middleware."""
    captured = reachable(function, through=lambda each: type(each) in (FunctionType, list, tuple))
    return any(type(each) is MethodType and each.__qualname__ == f"AgentMiddleware.{hook}" for each in captured)


class _OnThread(Runnable[Any, Any]):
    def __init__(self, body: Runnable[Any, Any]) -> None:
        self._body = body

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return self._body.invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return await invoke(self._body.invoke, input, config, **kwargs)
