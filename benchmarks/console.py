"""The console's pages and `why` over a long log, beside the same over ten thousand receipts. Also a replay of it."""

import asyncio
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from starlette.testclient import TestClient

import pinfold
from benchmarks.bundles import peak_mb, rates
from benchmarks.filling import BUYER, RECEIPTS_PER_SEND, VENDORS, fill
from benchmarks.timing import Row, Stream, compare, milliseconds
from pinfold.audit.bundle import Progress
from pinfold.swarm import logins
from pinfold.swarm.swarm import core_of
from pinfold.web.console.app import console_app
from pinfold.web.console.visits import Site

TARGET_RATIO, MOST_MB = 2, 200
SAMPLES, QUICK_SAMPLES = 1_000_000, 30_000
FEW, TURNS, WARM_UP = 10_000, 30, 3
POLICY = '@id("no-leaks") forbid (principal, action, resource) when { context.tags.contains("leak") };\n'
POLICY += "permit (principal, action, resource);"
ENGINE = """\
enforcement_rules:
  - name: leaks
    detect: {trigger: {receipt_kind: constitution.evaluate.deny}, count_threshold: 1, time_window: 1m}
    quarantine: {escalate_after: 0s}
"""


async def clerk(text: str) -> None:
    with suppress(pinfold.Denied):
        await pinfold.send("clerk", text, tags=["leak"])


def measure(folder: Path, samples: int) -> list[Row | Stream]:
    with ExitStack() as stack:
        short, long = (
            _Desk(stack, folder / name, size) for name, size in (("short", min(FEW, samples)), ("long", samples))
        )
        rows: list[Row | Stream] = [
            compare(name, partial(long.time, name), partial(short.time, name), TURNS, WARM_UP, TARGET_RATIO)
            for name in [*long.paths, "why"]
        ]

        def replay(progress: Progress) -> int:
            assert long.swarm.replay(long.policy, progress=progress).unchanged > samples // (RECEIPTS_PER_SEND + 1)
            return long.size

        memory = peak_mb(long.swarm.home, "constitution", "replay", str(long.policy))
        return [*rows, Stream("replay", long.size, *rates(long.size, replay), memory, 0, MOST_MB)]


class _Desk:
    """A swarm whose one run and quarantine come first, so that all the rest of the log lies after them."""

    def __init__(self, stack: ExitStack, home: Path, receipts: int) -> None:
        self.swarm, self.policy = stack.enter_context(pinfold.Swarm.create(home)), home / "rules.cedar"
        self.policy.write_text(POLICY)
        (home / "engine.yaml").write_text(ENGINE)
        run = asyncio.run(
            self._offend(pinfold.App("desk", [clerk], constitution=self.policy, engine=home / "engine.yaml"))
        )
        self.size = fill(self.swarm, receipts)
        self._client = stack.enter_context(TestClient(console_app(Site(self.swarm)), base_url="http://127.0.0.1"))
        self._client.get("/login", params={"token": logins.new_link(core_of(self.swarm), "operator", operator=True)[1]})
        sent = next(self.swarm.receipts(kind="envelope.send")).id
        self.paths = {
            **{page: f"/{page}" for page in ("waiting", "agents", "runs", "receipts", "constitution", "log")},
            "overview": "/",
            "agent": f"/agent?name={VENDORS[0]}",
            "run": f"/runs/{run}",
            "receipts, filtered": f"/receipts?agent={BUYER}&kind=envelope.send",
            "receipts, older": f"/receipts?before={self.size // 2}",
            "why, a receipt": f"/why?id={sent[:12]}",
            "why, a run": f"/why?id={run[:12]}",
        }

    def time(self, name: str) -> float:
        if name == "why":
            return milliseconds(lambda: self.swarm.why("clerk"))
        return milliseconds(lambda: self._client.get(self.paths[name]).raise_for_status())

    async def _offend(self, app: pinfold.App) -> str:
        async with pinfold.up(app, swarm=self.swarm) as client:
            with suppress(pinfold.Denied):
                await client.run(clerk, "a secret")
            while self.swarm.agent_info("clerk").standing != "quarantined":
                await asyncio.sleep(0.05)
        return self.swarm.runs()[0].id
