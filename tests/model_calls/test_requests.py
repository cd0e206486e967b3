"""What in a request lets a provider run tools, in each provider's own spelling."""

import pytest

from pinfold.app.provider_tools import provider_tool

SCHEMA = {"type": "object", "properties": {"tools": {"type": "array"}, "mcp_servers": {"type": "string"}}}
FUNCTION = {"type": "function", "name": "pay", "parameters": SCHEMA}
REFUSED = [
    ("web_search", {"tools": [FUNCTION, {"type": "web_search"}]}),
    ("mcp", {"tools": [{"type": "namespace", "name": "all", "tools": [FUNCTION, {"type": "mcp"}]}]}),
    ("mcp", {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]}),
    ("not_invented_yet", {"tools": [{"type": "not_invented_yet", "name": "pay", "parameters": SCHEMA}]}),
    ("web_search_options", {"web_search_options": {}}),
    ("prompt", {"prompt": {"id": "stored"}}),
    ("web_fetch_20250910", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
    ("mcp_servers", {"mcp_servers": [{"type": "url", "name": "bank"}]}),
    ("container", {"container": "c1"}),
    ("googleSearch", {"tools": [{"functionDeclarations": [{"name": "pay"}], "googleSearch": {}}]}),
    ("codeExecution", {"tools": {"codeExecution": {}}}),
    ("url_context", {"extra_body": {"google": {"tools": [{"url_context": {}}]}}}),
    ("cachedContent", {"cachedContent": "cachedContents/1"}),
    ("agent", {"agent": "researcher", "input": "Look."}),
    ("systemTool", {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}}),
    ("mcp_servers", {"additionalModelRequestFields": {"mcp_servers": [{}]}}),
    ("data_sources", {"data_sources": [{"type": "azure_search"}]}),
    ("search_parameters", {"search_parameters": {"mode": "auto"}}),
    ("enable_search", {"enable_search": True}),
    ("plugins: web", {"plugins": [{"id": "file-parser"}, {"id": "web"}]}),
    ("a/b:online", {"model": "a/b", "models": ["a/b:online"]}),
    *(
        (name, {"model": name})
        for name in ("gpt-4o-search-preview", "gpt-5-search-api", "perplexity/sonar-pro", "groq/compound", "@preset/a")
    ),
]
ALLOWED = [
    {"tools": [FUNCTION, {"type": "custom", "name": "sql"}, {"type": "function", "function": FUNCTION}]},
    {"tools": [{"name": "web_search", "input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}]},
    {"tools": [{"functionDeclarations": [FUNCTION], "googleSearch": None}], "toolConfig": {"mode": "AUTO"}},
    {"toolConfig": {"tools": [{"toolSpec": FUNCTION}, {"cachePoint": {"type": "default"}}]}},
    {"messages": [{"role": "user", "content": '{"tools": [{"type": "mcp"}]}'}], "metadata": {"container": "a"}},
    {"prompt": "Once upon a time", "tools": None, "web_search_options": None, "mcp_servers": []},
    {"enable_search": False, "search_parameters": {"mode": "off"}, "plugins": [{"id": "web", "enabled": False}]},
    {"model": "ft:gpt-4o:acme:sonar-search-online-shop", "previous_response_id": "r"},
]


@pytest.mark.parametrize(("name", "sent"), REFUSED)
def test_what_brings_a_tool_of_the_providers_is_found(name, sent):
    assert provider_tool(sent) == name


@pytest.mark.parametrize("sent", ALLOWED)
def test_functions_and_options_that_are_off_pass(sent):
    assert provider_tool(sent) is None
