"""The worker is killed with SIGKILL. A restart is slow, so one kill catches several runs, each at another point.

The next worker has other prompts and another model.
"""

import asyncio
import signal
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

import pytest_asyncio

from tests.conformance.frameworks import TASK
from tests.conformance.rig import speaker
from tests.provider import Held, calling

JOBS = ("in-model", "in-tool", "in-idempotent-tool", "in-parallel", "in-delegate", "asked-first")


@dataclass
class Aftermath:
    output: str
    effects: Counter
    turns: list[int]
    """For each request to the model, how many results it held."""
    speakers: Counter
    versions: list[tuple[str, str]]
    """For each request to the model, its instructions and the model's name."""
    results: list[str]
    unknown: list[str]
    receipts: Counter
    """By kind."""
    estimates: list[bool]
    """For each charge of tokens, whether it is an estimate."""


def refund(order):
    return calling("refund", order=order, amount=5)


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def after_kill(shared_rig):
    rig, held, delegate_held = shared_rig, Held(refund("in-model:never")), Held(refund("in-delegate:never"))
    # By job, and then by the number of results so far. A tool is killed on an order that ends in `held`.
    plans = {
        "in-model": {0: refund("in-model:1"), 1: refund("in-model:2")},
        "in-tool": {0: refund("in-tool:1"), 1: refund("in-tool:held"), 2: refund("in-tool:held")},
        "in-idempotent-tool": {
            0: refund("in-idempotent-tool:1"),
            1: calling("restock", order="in-idempotent-tool:held"),
        },
        "in-parallel": {0: [refund("in-parallel:1"), calling("restock", order="in-parallel:held")]},
        "in-delegate": {0: rig.framework.delegating("specialist")},
        "asked-first": {0: refund("asked-first:1")},
    }

    def job_of(request):
        return "in-delegate" if TASK in request.prompt else next(job for job in JOBS if job in request.prompt)

    def delegate(request):
        if not any("Refunded" in result for result in request.results):
            return refund("in-delegate:1")
        return "Done." if delegate_held.arrived.is_set() else delegate_held

    def script(request):
        if speaker(request) == "specialist":
            return delegate(request)
        job, turn = job_of(request), len(request.results)
        return held if (job, turn) == ("in-model", 1) and not held.arrived.is_set() else plans[job].get(turn, "Done.")

    await rig.begin()
    counting = ExitStack()
    try:
        counting.enter_context(rig.governed(engine="budgets: {tokens: {count: tokens, per: run}}"))
        rig.provider.script = script
        holds = [rig.hold(f"{job}:held") for job in JOBS]
        runs = {job: await rig.start(job) for job in JOBS}
        await rig.until(lambda: held.arrived.is_set() and delegate_held.arrived.is_set())
        await rig.until(lambda: len(rig.effects) == 8 and len(rig.outcomes("refund")) == 5)
        (approval,) = await rig.until(rig.swarm.approvals)
        assert rig.worker.stop(signal.SIGKILL).code == -signal.SIGKILL
        rig.approver.approve(approval)
        for hold in holds:
            hold.unlink()
        await asyncio.to_thread(rig.start_worker)

        async def aftermath(job, run):
            output = await rig.result(run)
            requests = [request for request in rig.requests if job_of(request) == job]
            return Aftermath(
                output,
                Counter(order.partition(":")[2] for _, order, _ in rig.effects if order.startswith(f"{job}:")),
                [len(request.results) for request in requests],
                Counter(map(speaker, requests)),
                [(request.instructions, request["model"]) for request in requests],
                requests[-1].results,
                [call.tool for call in rig.swarm.unknown_outcomes() if call.run == run.run_id],
                Counter(receipt.kind.value for receipt in rig.swarm.receipts(run=run.run_id)),
                ["estimated" in use.evidence for use in rig.swarm.receipts(kind="model.use", run=run.run_id)],
            )

        return {job: await aftermath(job, run) for job, run in runs.items()}
    finally:
        counting.close()
        await rig.end()
