"""Tools that the model's provider runs. No call can be stopped, so the gate judges each offer of the tool instead."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

from agents import CodeInterpreterTool, FileSearchTool, ImageGenerationTool, ModelResponse, ModelSettings, WebSearchTool
from pydantic import BaseModel

from pinfold.app.tools import BadArguments, BoundCall, Tool, as_received
from pinfold.app.verbs import chosen_capability
from pinfold.model.calls import HostedUse, ToolOffer
from pinfold.model.canonical import sha256
from pinfold.model.content import Content
from pinfold.swarm.direct import Direct


class _WebSearch(BaseModel):
    search_context_size: str
    allowed_domains: list[str] | None
    external_web_access: bool | None


class _FileSearch(BaseModel):
    vector_store_ids: list[str]


class _Nothing(BaseModel):
    pass


def _web_search(tool: WebSearchTool) -> _WebSearch:
    return _WebSearch(
        search_context_size=tool.search_context_size,
        allowed_domains=getattr(tool.filters, "allowed_domains", None),
        external_web_access=tool.external_web_access,
    )


# What rules can read of each kind's settings, as its arguments.
_ARGUMENTS: dict[type, Callable[[Any], BaseModel]] = {
    WebSearchTool: _web_search,
    FileSearchTool: lambda tool: _FileSearch(vector_store_ids=tool.vector_store_ids),
    CodeInterpreterTool: lambda _: _Nothing(),
    ImageGenerationTool: lambda _: _Nothing(),
}


def is_hosted(tool: object) -> bool:
    return type(tool) in _ARGUMENTS


def hosted_tool(source: Any) -> Tool:
    """Its source is the kind, since agents that each set it up their own way still have the same tool."""
    schema = _ARGUMENTS[type(source)](source).model_json_schema()
    return Tool(source.name, type(source), schema, _not_callable, chosen_capability(source), is_run_by_worker=False)


@dataclass(frozen=True)
class Offer:
    """The hosted tools of one attempt at a model call."""

    acting: Direct
    allowed: dict[str, tuple[Any, str]]
    """By name: the tool, and the gate's id of its offer."""
    withheld: set[str]

    @classmethod
    async def judged(cls, acting: Direct, sources: Iterable[Any]) -> "Offer":
        offer, sources = cls(acting, {}, set()), list(sources)
        for source in sources:
            tool = hosted_tool(source)
            arguments = Content.of(as_received(_ARGUMENTS[type(source)](source)), f"the settings of {tool.name}")
            capability = tool.capability or acting.chosen
            verdict = await acting.submit(
                ToolOffer,
                arguments,
                tool=tool.name,
                beside=[other.name for other in sources if other is not source],
                parameters_digest=sha256(tool.parameters.encode()),
                arguments_digest=arguments.digest,
                capability=capability,
                automatic=acting.automatic or capability is not None,
            )
            if verdict.allowed:
                offer.allowed[tool.name] = source, cast(str, verdict.id)
            else:
                offer.withheld.add(tool.name)
        return offer

    def applied_to(self, settings: ModelSettings, tools: list[Any]) -> tuple[ModelSettings, list[Any]]:
        tools = [*tools, *(source for source, _ in self.allowed.values())]
        choice = str(settings.tool_choice).removesuffix("_preview")
        if choice in self.withheld or (self.withheld and not tools):  # The provider would refuse the request.
            settings = replace(settings, tool_choice=None)
        return settings, tools

    def covers(self, sent: Mapping[str, Any]) -> bool:
        """Whether one of a request's `tools` was allowed, with the very settings that the gate judged."""
        if (offered := self.allowed.get(str(sent.get("type")))) is None:
            return False
        source, filters = offered[0], sent.get("filters")
        settings = {**sent, "allowed_domains": filters.get("allowed_domains") if isinstance(filters, Mapping) else None}
        return all(settings.get(name) == value for name, value in _ARGUMENTS[type(source)](source))

    async def record_uses(self, response: ModelResponse) -> None:
        for item in response.output:
            if offered := self.allowed.get(item.type.removesuffix("_call")):
                use = Content.of(item.model_dump(mode="json", exclude_none=True, warnings=False), "the tool's use")
                if len(use.body) > self.acting.settings.max_content_bytes:  # An image, say.
                    use = Content.of({"type": item.type, "sha256": sha256(use.body)}, "the tool's use")
                status = "returned" if getattr(item, "status", None) == "completed" else "failed"
                fields = {"offer": offered[1], "status": status, "result_digest": use.digest}
                await self.acting.submit(HostedUse, use, after_effect=True, **fields)


def _not_callable(_: str) -> BoundCall:
    raise BadArguments("only a model's provider can run it")
