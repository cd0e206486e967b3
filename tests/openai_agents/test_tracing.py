import asyncio
import gc
import sys

import agents
import pytest
from agents import Agent, Runner, TracingProcessor, function_tool, trace
from agents.tracing import get_trace_provider
from agents.tracing.provider import DefaultTraceProvider

import pinfold
from pinfold.swarm.swarm import core_of
from pinfold.worker.workers import app_worker
from tests.openai_agents.test_approvals import approver
from tests.provider import calling
from tests.runs.support import PERMIT, until


class Collector(TracingProcessor):
    def __init__(self):
        self.traces, self.spans = [], []

    def on_trace_start(self, trace):
        self.traces.append(trace)

    def on_span_end(self, span):
        self.spans.append(span)

    on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None


@pytest.fixture
def exported():
    """In the place of the SDK's exporter. Asked for before the swarm, it is undone after it."""
    before, collector = get_trace_provider(), Collector()
    agents.set_trace_provider(DefaultTraceProvider())
    agents.add_trace_processor(collector)
    yield collector
    agents.set_trace_provider(before)


HELPER = Agent(name="helper")


@function_tool
async def consult() -> str:
    with trace("a library's own") if not agents.get_current_trace() else agents.custom_span("inside"):
        return (await Runner.run(HELPER, "well?")).final_output


AGENT = Agent(name="desk", tools=[consult, function_tool(lambda: "paid", name_override="pay", needs_approval=True)])


async def script():
    with trace("the script's own"):
        return (await Runner.run(HELPER, "well?")).final_output


APP = pinfold.App("shop", [AGENT, script], helpers=[HELPER])


async def finished_run(swarm, provider):
    await swarm.deploy(APP)
    swarm.govern(PERMIT)
    provider.answers += [calling("consult"), "fine", "done"]
    run = await swarm.start(AGENT, "hello")
    return run, await run.result()


@pytest.mark.parametrize("how", ["by default", "by a call, whatever the environment says"])
async def test_nothing_is_exported_while_tracing_is_off(exported, swarm, provider, monkeypatch, how):
    if how != "by default":
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "false")
        agents.set_tracing_disabled(True)

    _, result = await finished_run(swarm, provider)
    provider.answers.append("fine")
    await swarm.run(script)

    assert (result.trace_id, exported.traces, exported.spans) == (None, [], [])


@pytest.mark.parametrize("how", ["by a call", "by the environment"])
async def test_a_run_is_one_trace_across_a_restart_and_the_client_reads_its_id(
    exported, swarm, provider, monkeypatch, how
):
    if how == "by a call":
        agents.set_tracing_disabled(False)
    else:
        monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "false")

    await swarm.deploy(APP, restartable=True)
    swarm.govern(PERMIT)
    provider.answers += [calling("consult"), "fine", calling("pay"), "done"]
    dana, run = approver(swarm), await swarm.start(AGENT, "hello")
    approvals = await until(swarm.approvals)
    await swarm.deploy(APP)  # The next worker replays the run.
    dana.approve(*approvals)
    result, spans = await swarm.result(run), exported.spans

    assert [each.trace_id for each in exported.traces] == [result.trace_id] == [f"trace_{run.run_id}"]
    assert len({span.span_id for span in spans}) == len(spans)
    assert spans[-1].started_at == min(span.started_at for span in spans)
    assert {span.trace_id for span in spans} == {result.trace_id}
    assert {span.parent_id for span in spans} <= {None, *(span.span_id for span in spans)}
    kinds = [span.span_data.type for span in spans]
    assert [kinds.count(kind) for kind in ("agent", "function", "response")] == [2, 2, 4]


@pytest.mark.parametrize("traced", [False, True])
async def test_a_stopped_workers_run_is_unwound_quietly(exported, swarm, monkeypatch, traced):
    async def waiter():
        await Runner.run(HELPER, "well?", hooks=Waiting())

    class Waiting(agents.RunHooks):
        async def on_agent_start(self, *_):
            try:
                events.append("waiting")
                await asyncio.Event().wait()
            finally:
                events.append("unwound")

    events, app = [], pinfold.App("shop", [waiter], helpers=[HELPER])
    agents.set_tracing_disabled(not traced)
    swarm.apply(app)
    async with app_worker(core_of(swarm), swarm.temporal, app.catalog()):
        await swarm.temporal.start_workflow("AgentRun", {"agent": "waiter"}, id="w", task_queue="shop")
        await until(lambda: events)
        monkeypatch.setattr(sys, "unraisablehook", events.append)
    await until(lambda: "unwound" in events)
    gc.collect()

    assert (events, exported.spans) == (["waiting", "unwound"], [])


async def test_the_programs_other_agents_are_traced_as_before(exported, swarm, provider):
    await swarm.deploy(APP)
    provider.answers.append("fine")

    await Runner.run(HELPER, "not governed")

    assert len(exported.traces) == 1
