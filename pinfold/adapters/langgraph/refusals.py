"""What cannot be governed or made durable. Each is refused when the app loads, or else when it is used."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels.transcript import TranscriptChannel
from langgraph.pregel import Pregel
from langgraph.pregel.protocol import PregelProtocol

from pinfold.adapters.langgraph.places import Graph
from pinfold.adapters.langgraph.tools import function_of
from pinfold.app.provider_tools import refuse_provider_tools
from pinfold.app.strays import stepping_for
from pinfold.model.errors import Invalid

_UNNAMED = "LangGraph"
# The fields of a chat model that its client copies into requests. A user's class may have others of any name.
_SENT_FIELDS = ("tools", "web_search_options", "mcp_servers", "search_parameters", "cached_content", "extra_body")


def own_name(graph: Graph) -> str | None:
    if graph.name != _UNNAMED:
        return graph.name
    is_entrypoint = type(graph) is Pregel and len(graph.nodes) == 1
    return next(iter(graph.nodes)) if is_entrypoint else None


def check(found: object) -> None:
    kinds: tuple[type[Any], ...] = type(found).__mro__
    source: Any = found
    if Pregel in kinds:
        check_graph(source)
    elif PregelProtocol in kinds or BaseLLM in kinds:
        raise ungovernable(found)
    elif BaseChatModel in kinds:
        check_model(source, {})
    elif RunnableBinding in kinds and isinstance(source.bound, BaseChatModel):
        check_model(source.bound, source.kwargs)
    elif RunnableCallable in kinds and getattr(source.func, "__module__", None) == "langchain.agents.factory":
        captured = inspect.getclosurevars(source.func).nonlocals
        if isinstance(captured.get("model"), BaseChatModel):
            check_model(captured["model"], {"tools": captured.get("default_tools")})


def check_methods(reached: Sequence[object], tools: Sequence[BaseTool]) -> None:
    """A method that was looked up before the hooks went in is the original. As a tool's function it is still gated."""
    gated = {id(function_of(tool)) for tool in tools}
    for method in (each for each in reached if type(each) is MethodType and id(each) not in gated):
        owner, name = method.__self__, getattr(method, "__name__", "")
        if isinstance(owner, BaseTool | Pregel) and getattr(owner, name, method) != method:
            raise Invalid(
                f"`{owner.name}.{name}` is kept in a variable, and so would pass by the gate",
                "Keep its `invoke`, or the object itself.",
            )


def check_breakpoints(graph: Graph, options: Mapping[str, Any], why: str) -> None:
    """For a graph that has no thread to stop in. A prompt would not do, since any answer to it would mean yes."""
    for option in ("interrupt_before", "interrupt_after"):
        if options.get(option) or getattr(graph, f"{option}_nodes"):
            raise Invalid(
                f"{_title(graph)} has `{option}`, which nothing could resume, since {why}",
                "Give the agent a checkpointer and the run a `session`, or call `interrupt()` in the node.",
            )


def check_channels(graph: Graph) -> None:
    """For a graph whose state goes to a checkpointer."""
    for key, channel in graph.channels.items():
        if isinstance(channel, TranscriptChannel):
            raise Invalid(
                f"{_title(graph)} keeps `{key}` in a `TranscriptChannel`, which a resumed run could not write again",
                "Use `add_messages`, or a `DeltaChannel`.",
            )


def check_graph(graph: Graph) -> None:
    if graph.step_timeout:
        raise Invalid(
            f"{_title(graph)} has a `step_timeout`, which would also count the time that a step waits for a worker "
            "or a person",
            "Give its nodes a `timeout`, or its tools one with `app.tool`.",
        )


def check_model(model: BaseChatModel, options: Mapping[str, Any]) -> None:
    """Refuses on loading what would be refused on its way out. It is the only check of a client that uses gRPC."""
    fields = vars(model)
    own = {
        "model": fields.get("model_name") or fields.get("model"),
        **{name: fields.get(name) for name in _SENT_FIELDS},
    }
    for settings in (options, own, fields.get("model_kwargs") or {}):
        refuse_provider_tools(type(model).__name__, settings)


def ungovernable(found: object) -> Invalid:
    if isinstance(found, PregelProtocol):
        return Invalid(
            f"the {type(found).__name__} {getattr(found, 'name', '')} runs elsewhere, out of the gate's reach",
            "Make that graph an agent and `pinfold.ask` it, or call it with `langgraph_sdk` in a `@tool`.",
        )
    if isinstance(found, BaseChatModel):
        return Invalid(f"{type(found).__name__} cannot stream its events in a run", "Use `invoke` or `stream`.")
    return Invalid(f"{type(found).__name__} is a text-completion model, which is not governed", "Use a chat model.")


def refuse(native: Callable[..., Any], found: object, *args: Any, **kwargs: Any) -> Any:
    """Takes the place of a method that no agent may call."""
    if stepping_for(type(found).__name__):
        raise ungovernable(found)
    return native(found, *args, **kwargs)


def _title(graph: Graph) -> str:
    return f"the graph {graph.name}" if own_name(graph) else "a graph"
