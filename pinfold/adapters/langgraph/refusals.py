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
from pinfold.app.strays import stepping_for
from pinfold.model.errors import Invalid

_UNNAMED = "LangGraph"
# How providers' clients write a tool that the caller runs. Whatever is written otherwise, the provider runs.
_FUNCTION_TYPES = ("function", "custom")
_FUNCTION_KEYS = {"function", "parameters", "input_schema", "properties", "function_declarations", "toolSpec"}
_HOSTED_OPTIONS = ("web_search_options", "mcp_servers", "search_parameters")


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
    settings = [vars(model), *(vars(model).get(each) or {} for each in ("model_kwargs", "extra_body"))]
    for each in (options, options.get("extra_body") or {}, *settings):
        hosted = [option for option in _HOSTED_OPTIONS if each.get(option) is not None]
        hosted += [_label(tool) for tool in each.get("tools") or () if isinstance(tool, dict) and _is_hosted(tool)]
        if hosted:
            raise Invalid(
                f"{type(model).__name__} is given {hosted[0]!r}, a tool that the provider runs out of the gate's reach",
                "Do that work in a `@tool`, which may call the provider's own client.",
            )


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


def _is_hosted(tool: dict[str, Any]) -> bool:
    if tool.get("type") == "namespace":
        return any(map(_is_hosted, tool.get("tools", ())))
    if tool.get("type") not in (None, "object"):
        return tool["type"] not in _FUNCTION_TYPES
    return not (_FUNCTION_KEYS & tool.keys() or "name" in tool)


def _label(tool: dict[str, Any]) -> str:
    return str(tool.get("type") or next(iter(tool), "{}"))
