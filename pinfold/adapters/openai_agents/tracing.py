"""The SDK traces to OpenAI unless it is told not to. An agent under Pinfold is traced only if the user says so."""

import os
from typing import Any

from agents import Trace, set_trace_provider
from agents.tracing import get_trace_provider
from agents.tracing.provider import DefaultTraceProvider, TraceProvider
from temporalio.openai_agents._temporal_trace_provider import TemporalTraceProvider

from pinfold.app.acting import acting_or_none


class OptInTracing(TemporalTraceProvider):
    """Like its parent, it reports nothing during a replay."""

    def __init__(self, users: TraceProvider) -> None:
        set_trace_provider(users)  # The parent takes its processors from the provider that it finds.
        super().__init__()
        self._manual_disabled = _users_choice(users)

    def set_disabled(self, disabled: bool) -> None:
        super().set_disabled(disabled)
        self._original_provider.set_disabled(disabled)  # So that the choice outlasts the worker.

    def create_trace(self, *args: Any, **kwargs: Any) -> Trace:
        if acting_or_none() is None or is_on():
            return super().create_trace(*args, **kwargs)
        return super().create_trace("", disabled=True)


def is_on() -> bool:
    """After `set_tracing_disabled(False)`, or else with OPENAI_AGENTS_DISABLE_TRACING set to false."""
    disabled = _users_choice(get_trace_provider())
    if disabled is None:
        return os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "").lower() in ("false", "0")
    return not disabled


def _users_choice(provider: TraceProvider) -> bool | None:
    """What `set_tracing_disabled` was last given. A provider of the user's own class does not tell."""
    return provider._manual_disabled if isinstance(provider, DefaultTraceProvider) else None


def trace_id_of(run: str | None) -> str | None:
    """It is the same after a crash, and leads from a trace to the receipts."""
    return f"trace_{run}" if is_on() else None
