"""A plain node as a tool. Its arguments are the fields of the state that it receives."""

import json
import typing
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import typing_extensions
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.pregel._read import PregelNode
from pydantic import BaseModel, Field, PydanticUserError, TypeAdapter, create_model

from pinfold.adapters.langgraph.calls import Call, Prepared
from pinfold.adapters.langgraph.places import in_graph
from pinfold.adapters.langgraph.survey import unwrapped
from pinfold.adapters.langgraph.values import read, written
from pinfold.app.catalog import Catalog
from pinfold.app.threads import blocking, invoke
from pinfold.app.tools import BoundCall, Tool
from pinfold.app.verbs import chosen_capability
from pinfold.model.calls import CONFIRMED
from pinfold.model.errors import Invalid, ToolFailed, nearest
from pinfold.model.outcomes import keeping_result

_actions: dict[tuple[str, int], "Action"] = {}


@dataclass(frozen=True, eq=False)
class Action:
    name: str
    node: PregelNode
    state: type[Any]

    @classmethod
    def of(cls, graph: object, name: str) -> "Action":
        """The same object each time, so that declaring an action again sets its options."""
        if not isinstance(graph, CompiledStateGraph):
            raise Invalid(f"a {type(graph).__name__} has no nodes to declare", "Give a compiled `StateGraph`.")
        if name == START or name not in graph.nodes:
            advice = f"{nearest(name, graph.builder.nodes)} For a subgraph's node, give that subgraph."
            raise Invalid(f"the graph has no node {name!r}", advice)
        node = graph.nodes[name]
        if isinstance(unwrapped(node.bound), ToolNode | Pregel):
            raise Invalid(f"the node {name} is a tool node or a subgraph", "Declare the tools or nodes inside it.")
        return _actions.setdefault((name, id(node.bound)), cls(name, node, graph.builder.nodes[name].input_schema))

    def tool(self) -> Tool:
        def validate(text: str) -> BoundCall:
            given = json.loads(text)
            prepared = self._prepare(self.node.mapper(given) if self.node.mapper else given, on_thread=False)
            return prepared.bound(partial(prepared.run, ensure_config()))

        functions = [getattr(self.node.bound, each, None) for each in ("func", "afunc")]
        return Tool(
            self.name, self, _schema(self.name, self.state), validate, chosen_capability(*functions), restore=read
        )

    def call(self, tool: Tool, state: Any) -> Any:
        return blocking(self.acall(tool, state, on_thread=True))

    async def acall(self, tool: Tool, state: Any, on_thread: bool = False) -> Any:
        call = Call(tool, lambda _: self._prepare(state, on_thread), ensure_config())
        if (update := await call.make(in_graph(), _fields(state), self.name)) == CONFIRMED:
            # Without its update, an edge might well lead to the action again.
            raise ToolFailed(
                f"the action {self.name} took effect, and what it returned is not on record",
                "To have the graph go on without that, give the node an `error_handler`.",
            )
        return update

    def _prepare(self, state: Any, on_thread: bool) -> Prepared:
        async def run(config: RunnableConfig) -> Any:
            body = self.node.bound
            is_async = getattr(body, "func", body) is None or not (on_thread or getattr(body, "func", None))
            result = await invoke(body.ainvoke if is_async else body.invoke, state, config)
            with keeping_result(self.name):
                return written(result, "what it returned")

        return Prepared(_fields(state), run)


def action_at(catalog: Catalog | None, name: str, node: PregelNode) -> Tool | None:
    tool = catalog.tools.get(name) if catalog else None
    return tool if tool and isinstance(tool.source, Action) and tool.source.node.bound is node.bound else None


def _fields(state: Any) -> dict[str, Any]:
    if isinstance(state, dict | BaseModel):
        return dict(state)
    if is_dataclass(state):
        return {field.name: getattr(state, field.name) for field in fields(state)}
    return {"state": state}


def _schema(name: str, state: type[Any]) -> dict[str, Any]:
    """Every field is required. One that the state lacks so denies the call, if a rule reads it."""
    if isinstance(state, type) and issubclass(state, BaseModel):
        hints = {key: field.annotation for key, field in state.model_fields.items()}
    else:
        hints = get_type_hints(state) if isinstance(state, type) else {}
    declared: dict[str, Any] = {
        f"field_{index}": (_describable(key, hint), Field(alias=key)) for index, (key, hint) in enumerate(hints.items())
    }
    model: type[BaseModel] = create_model(name, **declared)
    return model.model_json_schema()


def _describable(key: str, hint: Any) -> Any:
    """A field that has no JSON Schema is still passed to the gate, but rules cannot read it."""
    if "langchain_core.messages" in repr(hint):
        return Any  # Their schema is vast, and changes with LangChain's version.
    try:
        TypeAdapter(hint := _for_pydantic(hint)).json_schema()
    except (PydanticUserError, RecursionError):
        return Any
    return hint


def _for_pydantic(hint: Any) -> Any:
    """Before Python 3.12, pydantic reads only the `TypedDict` of `typing_extensions`."""
    if typing.is_typeddict(hint):
        optional = hint.__optional_keys__
        items = {
            key: typing.NotRequired[_for_pydantic(each)] if key in optional else _for_pydantic(each)
            for key, each in get_type_hints(hint).items()
        }
        return typing_extensions.TypedDict(hint.__name__, items)  # type: ignore[operator]
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (None, Annotated, typing.Literal) or (mapped := tuple(map(_for_pydantic, parts))) == parts:
        return hint
    return (origin if hasattr(origin, "__class_getitem__") else typing.Union)[mapped]
