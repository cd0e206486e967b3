"""The SDK traces to OpenAI unless it is told not to. An agent under Pinfold is traced only if the user says so."""

import os
from dataclasses import dataclass
from typing import Any

from agents import Trace, TracingProcessor
from agents.tracing import get_trace_provider
from agents.tracing.provider import DefaultTraceProvider, TraceProvider
from agents.tracing.spans import SpanImpl
from agents.tracing.traces import TraceImpl

from pinfold.app.stepping import Stepping, stepping


class OptInTracing:
    """Around the user's trace provider. A replay gives each trace and span its first id, and reports none again."""

    def __init__(self, users: TraceProvider) -> None:
        self.users = users

    def __getattr__(self, name: str) -> Any:
        return getattr(self.users, name)

    def create_trace(self, name: str, trace_id: str | None = None, **options: Any) -> Trace:
        if (now := stepping()) is None:
            return self.users.create_trace(name, trace_id, **options)
        if not is_on():
            return self.users.create_trace("", disabled=True)
        key = now.steps.name("trace", name)
        trace = self.users.create_trace(name, trace_id or f"trace_{key[:32]}", **options)
        if isinstance(trace, TraceImpl):
            trace._processor = _Once(trace._processor, now, key)  # type: ignore[assignment]
        return trace

    def create_span(self, span_data: Any, span_id: str | None = None, **options: Any) -> Any:
        span = self.users.create_span(span_data, span_id, **options)
        if isinstance(span, SpanImpl) and (now := stepping()):
            key = now.steps.name(
                "span", span.trace_id, span.parent_id, span_data.type, getattr(span_data, "name", None)
            )
            span._span_id = span_id or f"span_{key[:24]}"
            span._processor = _Once(span._processor, now, key)  # type: ignore[assignment]
        return span


@dataclass
class _Once:
    """Passes on what happens to one trace or span, unless the run has done so before."""

    processor: TracingProcessor
    now: Stepping
    key: str

    def on_trace_start(self, trace: Trace) -> None:
        if self._is_news("start"):
            self.processor.on_trace_start(trace)

    def on_trace_end(self, trace: Trace) -> None:
        if self._is_news("end"):
            self.processor.on_trace_end(trace)

    def on_span_start(self, span: SpanImpl[Any]) -> None:
        if self._is_news("start", span.started_at):
            self.processor.on_span_start(span)
        else:
            span._started_at = self.now.noted(f"{self.key} start") or span.started_at

    def on_span_end(self, span: SpanImpl[Any]) -> None:
        if self._is_news("end"):
            self.processor.on_span_end(span)

    def _is_news(self, event: str, value: Any = True) -> bool:
        name = f"{self.key} {event}"
        # A run that is dropped goes on elsewhere, and its spans end there.
        if self.now.is_dropped or self.now.noted(name) is not None:
            return False
        self.now.note(name, value)
        return True


def is_on() -> bool:
    """After `set_tracing_disabled(False)`, or else with OPENAI_AGENTS_DISABLE_TRACING set to false."""
    provider: Any = get_trace_provider()
    provider = provider.users if isinstance(provider, OptInTracing) else provider
    # A provider of the user's own class does not tell what `set_tracing_disabled` was last given.
    disabled = provider._manual_disabled if isinstance(provider, DefaultTraceProvider) else None
    if disabled is None:
        return os.environ.get("OPENAI_AGENTS_DISABLE_TRACING", "").lower() in ("false", "0")
    return not disabled


def trace_id_of(run: str | None) -> str | None:
    """It is the same after a crash, and leads from a trace to the receipts."""
    return f"trace_{run}" if is_on() else None
