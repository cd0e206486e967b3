"""An OpenTelemetry span for each request that the gate decides."""

import copy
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
        from opentelemetry.sdk import trace as sdk
        from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
    except ImportError:
        raise Invalid("PINFOLD_TRACING needs OpenTelemetry", "Install Pinfold with its `otel` extra.") from None

    class OfRun(RandomIdGenerator):
        def __init__(self, trace_id: int) -> None:
            self._trace_id = trace_id

        def generate_trace_id(self) -> int:
            return self._trace_id

    def observe(seen: Observation) -> None:
        provider, run = trace.get_tracer_provider(), seen.request.run or ""
        tracer = _own_tracer() if isinstance(provider, trace.ProxyTracerProvider) else provider.get_tracer("pinfold")
        if isinstance(tracer, sdk.Tracer) and _TRACE_ID.fullmatch(run):
            # A span without a parent takes the run's id as its trace's, so a run is one trace across workers. It stays
            # a root, so that the user's sampler decides, and one that goes by the id keeps or drops the whole run.
            tracer = copy.copy(tracer)
            tracer.id_generator = OfRun(int(run, 16))
        attributes = {f"pinfold.{name}": value for name, value in {"swarm": swarm_id, **seen.fields()}.items()}
        now = time.time_ns()
        span = tracer.start_span(
            f"pinfold.{seen.kind}", attributes=attributes, start_time=now - int(seen.seconds * 1e9)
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
