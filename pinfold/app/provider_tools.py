"""Finds what in a request would make a model's provider run a tool by itself, where the gate cannot judge the call."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pinfold.model.errors import Invalid

Offered = Callable[[Mapping[str, Any]], bool]
"""Takes one of a request's `tools`, and says whether the gate has allowed that it be offered."""

# How each API writes a tool that the caller runs. A tool that is written in any other way is refused.
_FUNCTION_TYPES = ("function", "custom")
_FUNCTION_FIELDS = ("name", "parameters", "input_schema", "properties")
_FUNCTION_WRAPPERS = ("function", "functionDeclarations", "function_declarations", "toolSpec", "cachePoint")

# Options that turn tools on, even if they are empty.
_SWITCHES = ("web_search_options", "search_parameters")
_OPTIONS = (
    *("mcp_servers", "container"),  # Anthropic
    *("data_sources", "dataSources"),  # Azure
    *("enable_search", "enable_code_interpreter"),  # Qwen
    *("enable_web_search", "enable_web_scraping", "enable_x_search"),  # Venice
    "connectors",  # Cohere
    "compound_custom",  # Groq
    "vector_store_ids",  # LiteLLM
)
# Options that name something which the provider stores, and which may hold tools.
_STORED = ("prompt_id", "promptVariables", "cachedContent", "cached_content", "preset", "assistant_id", "agent_id")
# Where a request, or a client's settings, keep further options.
_NESTED = ("extra_body", "toolConfig", "additionalModelRequestFields", "google", "venice_parameters")
_PLUGINS_WITHOUT_TOOLS = ("file-parser", "response-healing", "context-compression", "moderation", "auto-router")
_MODELS_WITH_TOOLS = re.compile(
    r"-search-(preview|api)"  # OpenAI
    r"|[:-]online(:|$)|@preset/"  # OpenRouter
    r"|(^|/)sonar(-(pro|reasoning|deep-research|search))*(:|$)"  # Perplexity
    r"|(^|/)compound(-beta)?(-mini)?$"  # Groq
    r"|^arn:[^/]*:prompt/",  # A prompt that Bedrock stores
    re.IGNORECASE,
)


def provider_tool(request: Mapping[str, Any], offered: Offered | None = None) -> str | None:
    """The name of the first tool, option or model in a request that lets the provider run a tool, or None.

    It also takes a model's settings, which its client copies into requests under the same names.
    """
    return next((name[:100] for name in _provider_tools(request, offered)), None)


def refuse_provider_tools(model: str, request: Mapping[str, Any], offered: Offered | None = None) -> None:
    """Raises `Invalid` if `provider_tool` finds one. `model` says whose request it is."""
    if name := provider_tool(request, offered):
        raise Invalid(
            f"{model} is given {name!r}, a tool that the provider runs, or a way to one, out of the gate's reach",
            "Do that work in a `@tool` or a function tool, which may call the provider's own client.",
        )


def _provider_tools(request: Mapping[str, Any], offered: Offered | None) -> Iterator[str]:
    # The Responses API also takes tools in items of the conversation.
    for holder in (request, *_objects(request.get("input"))):
        for tool in _objects(holder.get("tools")):
            if not (offered and offered(tool)):
                yield from _unless_function(tool)
    yield from (name for name in _SWITCHES if not _is_off(request.get(name)))
    yield from (name for name in (*_OPTIONS, *_STORED) if request.get(name) not in (None, False, "off", "", [], ()))
    if isinstance(request.get("prompt"), Mapping):  # As text, it is the question itself.
        yield "prompt"
    if request.get("agent") and "input" in request:  # One of Gemini's own agents.
        yield "agent"
    for plugin in _objects(request.get("plugins")):
        if plugin.get("id") not in _PLUGINS_WITHOUT_TOOLS and plugin.get("enabled") is not False:
            yield f"plugins: {plugin.get('id')}"
    fallbacks = request.get("models")
    for model in (request.get("model"), *(fallbacks if isinstance(fallbacks, list) else ())):
        if isinstance(model, str) and _MODELS_WITH_TOOLS.search(model):
            yield model
    for name in _NESTED:
        if isinstance(nested := request.get(name), Mapping):
            yield from _provider_tools(nested, None)


def _unless_function(tool: Mapping[str, Any]) -> Iterator[str]:
    kind = tool.get("type")
    if kind == "namespace":
        for each in _objects(tool.get("tools")):
            yield from _unless_function(each)
    elif kind not in (None, "object"):
        if kind not in _FUNCTION_TYPES:
            yield str(kind)
    elif not any(field in tool for field in _FUNCTION_FIELDS):
        # Gemini and Bedrock name a tool's kind by a key, and one entry may have several.
        yield from (str(key) for key, value in tool.items() if value is not None and key not in _FUNCTION_WRAPPERS)


def _is_off(switch: Any) -> bool:
    return switch is None or (isinstance(switch, Mapping) and switch.get("mode") == "off")


def _objects(value: Any) -> list[Mapping[str, Any]]:
    """Google's APIs take one object in place of a list of them."""
    return [each for each in (value if isinstance(value, list | tuple) else [value]) if isinstance(each, Mapping)]
