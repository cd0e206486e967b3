"""The calls that a task of a `ToolNode` is to make."""

from langgraph.prebuilt import ToolNode

from pinfold.adapters.langgraph.places import Place
from pinfold.adapters.langgraph.survey import unwrapped


def tool_node_at(place: Place) -> ToolNode | None:
    node = None if place.is_step else place.visit.graph.nodes.get(place.task.name)
    return body if node and isinstance(body := unwrapped(node.bound), ToolNode) else None


def call_ids(place: Place) -> list[str | None]:
    node = tool_node_at(place)
    return [call["id"] for call in node._parse_input(place.task.input)[0]] if node else []
