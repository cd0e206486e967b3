"""How late a quarantine comes, beside how late a bare timer fires."""

import asyncio
import statistics
from contextlib import suppress
from pathlib import Path

import pinfold
from benchmarks.bare import Lateness, bare_worker
from benchmarks.hosting import found
from benchmarks.timing import Row
from pinfold.worker.up import start

SAMPLES, QUICK_SAMPLES = 100, 20
DELAY_SECONDS, GAP_SECONDS = 2, 0.23
ENGINE = f"""
enforcement_rules:
  - name: any_denial
    detect: {{trigger: {{receipt_kind: constitution.evaluate.deny}}, count_threshold: 1, time_window: 1m}}
    quarantine: {{escalate_after: {DELAY_SECONDS}s}}
"""


def measure(folder: Path, samples: int) -> Row:
    with found(folder, pinfold.App("lateness"), "forbid (principal, action, resource);", ENGINE) as swarm:
        pairs = asyncio.run(_in_turns(swarm, [swarm.add_agent(f"agent-{number}") for number in range(samples)]))
    return Row.of("lateness", pairs, 3, lambda each: statistics.quantiles(each, n=20, method="inclusive")[-1])


async def _in_turns(swarm: pinfold.Swarm, agents: list[pinfold.AgentHandle]) -> list[tuple[float, float]]:
    async with start(swarm, None, "up") as running, bare_worker(running.address) as run:
        timers = []
        for agent in agents:
            with suppress(pinfold.Denied):
                await agent.send(agent.name, "anything")
            await asyncio.sleep(GAP_SECONDS)
            timers.append(asyncio.ensure_future(run(Lateness, DELAY_SECONDS)))
            await asyncio.sleep(GAP_SECONDS)
        bare = await asyncio.gather(*timers)
        while sum(swarm.receipt_counts(kind="enforcement.quarantine").values()) < len(agents):
            await asyncio.sleep(GAP_SECONDS)
    detected = {each.agent: each.time for each in swarm.receipts(kind="enforcement.detect")}
    spans = (
        (each.time - detected[each.agent]).total_seconds() for each in swarm.receipts(kind="enforcement.quarantine")
    )
    return [((span - DELAY_SECONDS) * 1000, late) for span, late in zip(spans, bare, strict=True)]
