"""The SDK traces to OpenAI unless it is told not to. An agent under Pinfold is traced only if the user says so."""

import os
from typing import Any

from agents import Trace, set_trace_provider
from agents.tracing import get_trace_provider
from agents.tracing.provider import TraceProvider
from temporalio.openai_agents._temporal_trace_provider import TemporalTraceProvider

from pinfold.app.acting import acting_or_none


class OptInTracing(TemporalTraceProvider):
    """Like its parent, it reports nothing during a replay."""

    def __init__(self, users: TraceProvider) -> None:
        set_trace_provider(users)  # The parent takes its processors from the provider that it finds.
        super().__init__()
        self._manual_disabled = getattr(users, "_manual_disabled", None)

    def set_disabled(self, disabled: bool) -> None:
        super().set_disabled(disabled)
        self._original_provider.set_disabled(disabled)  # So that the choice outlasts the worker.

    def create_trace(self, *args: Any, **kwargs: Any) -> Trace:
        if acting_or_none() is None or is_on():
            return super().create_trace(*args, **kwargs)
        return super().create_trace("", disabled=True)


def is_on() -> bool:
    """After `set_tracing_disabled(False)`, or else with OPENAI_AGENTS_DISABLE_TRACING set to false."""
    disabled = getattr(get_trace_provider(), "_manual_disabled", None)
    if disabled is None:
        return os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "").lower() in ("false", "0")
    return not disabled


def trace_id_of(run: str | None) -> str | None:
    """It is the same after a crash, and leads from a trace to the receipts."""
    return f"trace_{run}" if is_on() else None
