"""The private names of other libraries that the adapters use, and the check that they are all still there.

If one is renamed, an override or a patch does nothing and a read gets a wrong answer, with no sign of either. So an
adapter refuses to load unless each is found. A test fails if the source uses a private name that is not listed here.
"""

import dis
import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from pinfold.model.errors import Invalid


@dataclass(frozen=True)
class Library:
    name: str
    """As pip knows it."""
    tested: tuple[str, ...]
    """The minor versions that the tests run on, oldest first."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Separated by spaces, under their owner: `module`, `module:Class` or `module:Class.function`."""
    optional: Mapping[str, str] = field(default_factory=dict)
    """The same, for modules that are checked only if the app has imported them."""


OPENAI_AGENTS = (
    Library(
        "openai-agents",
        ("0.20", "0.22"),
        {
            "agents:Agent.as_tool": "on_stream",
            "agents:FunctionTool": "_agent_instance __wrapped__",
            "agents:Handoff": "_agent_ref",
            "agents:RunResult": "_last_agent",
            "agents:handoff": "is_enabled on_handoff",
            "agents.mcp:MCPServer": "_error_name",
            "agents.mcp:MCPUtil": "_extract_static_meta",
            "agents.mcp._compat": "MCP_HTTPX MCP_V2 MCPError mcp_error_code result_is_error",
            "agents.mcp.server": "_create_default_streamable_http_client",
            "agents.mcp.server:_MCPServerWithClientSession": (
                "_apply_dynamic_tool_filter _cleanup_lock _request_lock _serialize_session_requests"
            ),
            "agents.models._retry_runtime": "provider_managed_retries_disabled",
            "agents.run_internal.session_persistence": "_session_get_items",
            "agents.tool:_FailureHandlingFunctionToolInvoker": "_invoke_tool_impl",
            "agents.tracing.provider:DefaultTraceProvider": "_manual_disabled",
            "agents.tracing.spans:SpanImpl": "_processor _span_id _started_at",
            "agents.tracing.traces:TraceImpl": "_processor",
        },
    ),
    Library("openai", ("2.54", "3.66"), {"openai._models": "construct_type"}),
)

LANGGRAPH = (
    Library(
        "langgraph",
        ("1.3",),
        {
            "langgraph._internal._config": "ensure_config patch_configurable",
            "langgraph._internal._constants": (
                "CONF CONFIG_KEY_CACHE CONFIG_KEY_CHECKPOINTER CONFIG_KEY_CHECKPOINT_ID CONFIG_KEY_CHECKPOINT_MAP "
                "CONFIG_KEY_CHECKPOINT_NS CONFIG_KEY_DURABILITY CONFIG_KEY_READ CONFIG_KEY_RESUMING "
                "CONFIG_KEY_RUNTIME CONFIG_KEY_SCRATCHPAD CONFIG_KEY_SEND INTERRUPT NS_END RESERVED RESUME RETURN TASKS"
            ),
            "langgraph._internal._runnable:RunnableCallable": "afunc ainvoke func",
            "langgraph._internal._runnable:RunnableSeq": "steps",
            "langgraph._internal._scratchpad:PregelScratchpad": "call_counter interrupt_counter resume",
            "langgraph.errors": "_mark_invalid_resume",
            "langgraph.pregel:Pregel": "_apply_checkpointer_allowlist",
            "langgraph.pregel._checkpoint": "achannels_from_checkpoint put_writes_accepts_task_path",
            "langgraph.pregel._loop": "create_checkpoint empty_checkpoint",
            "langgraph.pregel._loop:PregelLoop": "_written_task_ids accept_push",
            "langgraph.pregel._messages": "ensure_message_ids",
            "langgraph.pregel._read:PregelNode": "bound",
            "langgraph.pregel._retry": "_checkpoint_ns_for_parent_command _run_timeout_watchdog",
            "langgraph.pregel._retry:_TimedAttemptScope": "_last_progress wait_for_idle_timeout",
            "langgraph.pregel._runner": "arun_with_retry run_with_retry",
            "langgraph.types": "_interrupt_id",
        },
    ),
    Library(
        "langgraph-prebuilt",
        ("1.2",),
        {
            "langgraph.prebuilt:ToolNode": "_afunc _awrap_tool_call _func _handle_tool_errors _messages_key "
            "_parse_input _wrap_tool_call",
            "langgraph.prebuilt.tool_node": "_default_handle_tool_errors",
        },
    ),
    Library(
        "langchain-core",
        ("1.9",),
        {
            "langchain_core.language_models:BaseChatModel": (
                "_achat_model_stream_v3 _agenerate_with_cache _chat_model_stream_v3 _generate_with_cache "
                "_should_stream _streaming_disabled"
            ),
            "langchain_core.tools:BaseTool": "_arun _filter_injected_args _run _to_args_and_kwargs",
            "langchain_core.tools.base": "_get_runnable_config_param _stringify",
        },
    ),
    Library(
        "langchain",
        ("1.7",),
        optional={
            "langchain.agents.factory:create_agent": "awrap_model_call_handler wrap_model_call_handler",
            "langchain.agents.middleware.human_in_the_loop:HumanInTheLoopMiddleware": (
                "_resolve_per_call _reviewer_edit _should_interrupt"
            ),
        },
    ),
    Library(
        "openai",
        ("2.54", "3.66"),
        optional={f"openai._resource:{kind}APIResource": "_client" for kind in ("Sync", "Async")},
    ),
)

CREWAI = (
    Library(
        "crewai",
        ("1.15",),
        {
            # With the public fields that a governed copy replaces. To set one that is gone would raise no error.
            "crewai:Agent": (
                "_check_execution_error _execute_and_build_output _execute_with_timeout _execute_without_timeout "
                "_guard_kickoff_output _last_messages _original_role _rpm_controller _times_executed _token_process "
                "_tool_failures cache cache_handler tools_handler use_better_compaction"
            ),
            "crewai:BaseLLM": "_token_usage _track_token_usage_internal",
            "crewai:Crew": (
                "_create_manager_agent _task_output_handler before_kickoff_callbacks cache stream task_callback"
            ),
            "crewai:Task": (
                "_execute_task_async _guardrail _guardrail_retry_counts _guardrails _invoke_guardrail_function "
                "_post_agent_execution"
            ),
            "crewai.agents.agent_executor:AgentExecutor": "_format_feedback_message _invoke_loop",
            "crewai.core.providers.human_input:SyncHumanInputProvider": "_get_output_string handle_feedback",
            "crewai.tools:BaseTool": "_arun _claim_usage _run",
            "crewai.tools.agent_tools.base_agent_tools:BaseAgentTool": "_execute",
            "crewai.tools.structured_tool:CrewStructuredTool": "_original_tool _parse_args",
            "crewai.utilities.converter:Converter": "_build_messages _coerce_response_to_pydantic _create_instructor",
        },
        optional={
            f"crewai.llms.providers.{provider.lower()}.completion:{provider}Completion": "_client _get_sync_client"
            for provider in ("Anthropic", "Azure", "Bedrock", "Gemini", "OpenAI")
        },
    ),
)

TEMPORAL = (
    Library(
        "temporalio", ("1.38",), {"temporalio.activity:_Definition.from_callable": "__temporal_activity_definition"}
    ),
)


@contextmanager
def checked(libraries: Sequence[Library]) -> Iterator[None]:
    """Runs `check` before an adapter's imports, and raises `Invalid` too if those miss a public name."""
    check(libraries)
    with _blaming(libraries):
        yield


def check(libraries: Sequence[Library]) -> None:
    """Raises `Invalid`, with the installed and the tested versions, if a listed name is gone."""
    for library in libraries:
        in_use = {owner: names for owner, names in library.optional.items() if owner.partition(":")[0] in sys.modules}
        with _blaming([library]):
            for owner, names in {**library.names, **in_use}.items():
                require(pkgutil.resolve_name(owner), *names.split())


def require(owner: Any, *names: str) -> None:
    """Raises `AttributeError` unless the module, class or function has them all."""
    for name in names:
        if not has(owner, name):
            raise AttributeError(f"{owner.__name__} has no `{name}`")


def has(owner: Any, name: str) -> bool:
    """A class also has what its instances get. A function has its closure's variables and its literals."""
    if inspect.isfunction(owner):
        return name in (*owner.__code__.co_cellvars, *owner.__code__.co_consts)
    return hasattr(owner, name) or (isinstance(owner, type) and any(name in _fields(kind) for kind in owner.__mro__))


def _fields(kind: type) -> set[str]:
    """Those that the class itself defines, annotates, or sets in `__init__`."""
    init = inspect.unwrap(vars(kind).get("__init__", object.__init__))
    steps = dis.get_instructions(init) if inspect.isfunction(init) else ()
    assigned = (step.argval for step in steps if step.opname == "STORE_ATTR")
    return {*vars(kind), *inspect.get_annotations(kind), *assigned}


@contextmanager
def _blaming(libraries: Sequence[Library]) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        installed = {each.name: version for each in libraries if (version := _version(each.name))}
        if not installed or (isinstance(error, ModuleNotFoundError) and "." not in str(error.name)):
            raise  # An extra is missing, which whoever loads the adapter says.
        tested = (f"{each.name} {' to '.join(each.tested)}" for each in libraries if each.name in installed)
        raise Invalid(
            f"Pinfold cannot govern {', '.join(map(' '.join, installed.items()))}: {error}",
            f"Upgrade Pinfold, or install what it is tested with: {', '.join(tested)}.",
        ) from error


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
