"""An OpenTelemetry span for each request that the gate decides."""

import os
import re
import time
from functools import cache
from typing import TYPE_CHECKING

from pinfold.gate.observing import Observation, Observer
from pinfold.model.errors import Invalid

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_TRACE_ID = re.compile("[0-9a-f]{32}")


def tracer_of_decisions(swarm_id: str) -> Observer:
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http import trace_exporter  # noqa: F401 - its absence is told now
    except ImportError:
        raise Invalid("PINFOLD_TRACING needs OpenTelemetry", "Install Pinfold with its `otel` extra.") from None

    def observe(seen: Observation) -> None:
        provider, parent, run = trace.get_tracer_provider(), None, seen.request.run or ""
        tracer = _own_tracer() if isinstance(provider, trace.ProxyTracerProvider) else provider.get_tracer("pinfold")
        if not trace.get_current_span().get_span_context().is_valid and _TRACE_ID.fullmatch(run):
            # So a run's decisions make one trace, whichever workers made them, and its id finds that.
            of_run = trace.SpanContext(
                int(run, 16), int(run[:16], 16), True, trace.TraceFlags(trace.TraceFlags.SAMPLED)
            )
            parent = trace.set_span_in_context(trace.NonRecordingSpan(of_run))
        attributes = {f"pinfold.{name}": value for name, value in {"swarm": swarm_id, **seen.fields()}.items()}
        now = time.time_ns()
        span = tracer.start_span(
            f"pinfold.{seen.kind}", parent, attributes=attributes, start_time=now - int(seen.seconds * 1e9)
        )
        if seen.verdict is None:
            span.set_status(trace.StatusCode.ERROR)
        span.end(now)

    return observe


@cache
def _own_tracer() -> "Tracer":
    """For a program that has set up none. The OTEL_ variables say where its spans go."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({SERVICE_NAME: os.environ.get("OTEL_SERVICE_NAME", "pinfold")}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider.get_tracer("pinfold")
