"""The user's sampler decides which spans are kept."""

from collections import Counter

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON, ParentBased, TraceIdRatioBased

from tests.gate.rig import on_sqlite

pytestmark = on_sqlite
HALF = TraceIdRatioBased(0.5)


@pytest.fixture
def traced(rig, monkeypatch):
    def under(sampler):
        provider, exporter = TracerProvider(sampler, shutdown_on_exit=False), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
        rig.reopen(tracing=True)
        return exporter.get_finished_spans

    return under


@pytest.mark.parametrize("root", [ALWAYS_ON, ALWAYS_OFF, HALF], ids=["on", "off", "half"])
@pytest.mark.parametrize("is_parent_based", [True, False])
def test_a_run_is_one_trace_that_is_kept_or_dropped_whole(rig, traced, root, is_parent_based):
    spans = traced(ParentBased(root) if is_parent_based else root)
    runs = [rig.start().id for _ in range(16)]
    for run in runs:
        rig.finish(run)

    kept = [run for run in runs if root.should_sample(None, int(run, 16), "").decision.is_sampled()]
    assert Counter(f"{span.context.trace_id:032x}" for span in spans()) == dict.fromkeys(kept, 2)
    assert all(span.parent is None for span in spans())


@pytest.mark.parametrize("is_sampled", [True, False])
def test_a_span_follows_its_real_parent(rig, traced, is_sampled):
    spans = traced(ParentBased(ALWAYS_OFF if is_sampled else ALWAYS_ON))
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(7, 8, True, trace.TraceFlags(is_sampled)))):
        rig.start()
    assert [(span.context.trace_id, span.parent.span_id) for span in spans()] == [(7, 8)] * is_sampled
