"""A swarm whose agents ask to call one tool, by the path that a tool's activity takes."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import pinfold
from benchmarks.timing import Row, compare
from pinfold.adapters.plain import PlainAdapter
from pinfold.app.acting import Caller, ToolUse
from pinfold.model.documents import fresh_id
from pinfold.swarm.direct import Direct
from pinfold.swarm.swarm import core_of

ENGINE = """
enforcement_rules:
  - name: repeated_denials
    detect: {trigger: {receipt_kind: constitution.evaluate.deny}, count_threshold: 2, time_window: 60s}
    quarantine: {escalate_after: 1s}
"""
REFUSED = 1_000_000_000
CLERKS = [f"clerk-{number}" for number in range(64)]


def pay(amount: int) -> None:
    pass


def look(amount: int) -> None:
    pass


def open_shop(swarm: pinfold.Swarm, other_rules: int = 0) -> None:
    """Five rules concern `pay`: four limits and a permit."""
    limits = [("pay", limit) for limit in range(1, 5)] + [("look", limit) for limit in range(other_rules)]
    policy, engine = Path(swarm.home, "shop.cedar"), Path(swarm.home, "engine.yaml")
    policy.write_text(
        "".join(
            f'@id("{tool}-{limit}") forbid (principal, action == Yutha::Action::"tool:{tool}", resource) '
            f"when {{ context.args.amount > {REFUSED + limit - 1} }};\n"
            for tool, limit in limits
        )
        + "permit (principal, action, resource);"
    )
    engine.write_text(ENGINE)
    app = pinfold.App("shop", constitution=policy, engine=engine)
    app.tool(pay)
    app.tool(look)
    for name in CLERKS:
        swarm.add_agent(name)
    swarm.apply(app)


class Till:
    def __init__(self, swarm: pinfold.Swarm) -> None:
        self._core = core_of(swarm)
        self._tool = PlainAdapter.tool_of(pay)
        self._amounts = itertools.count(1)

    async def decide(self, agent: str, count: int, is_refused: bool = False) -> None:
        """Checks the arguments, signs, and has the gate decide and commit. The tool is not run."""
        caller = Caller(agent=agent)
        direct = Direct.of(self._core, caller, "")
        for _ in range(count):
            # Never the same twice, so that Cedar is asked each time.
            arguments = f'{{"amount": {next(self._amounts) + (REFUSED if is_refused else 0)}}}'
            claim, _ = await direct.claim(
                self._tool, ToolUse(tool="pay", arguments=arguments, caller=caller, step=fresh_id())
            )
            assert claim.verdict.allowed != is_refused
            direct.receipts.clear()

    async def milliseconds_each(self, agents: Sequence[str], count: int) -> float:
        """Each agent is one caller, and asks `count` times."""
        start = time.perf_counter()
        await asyncio.gather(*(self.decide(agent, count) for agent in agents))
        return (time.perf_counter() - start) * 1000 / (len(agents) * count)


def beside(name: str, swarm: pinfold.Swarm, plain_home: Path, samples: int, target_ratio: float) -> Row:
    """One caller's decisions in this swarm, and in a new one with five rules."""
    with pinfold.Swarm.create(plain_home) as plain, asyncio.Runner() as loop:
        open_shop(plain)
        ours, theirs = Till(swarm), Till(plain)
        return compare(
            name,
            lambda: loop.run(ours.milliseconds_each(CLERKS[:1], 200)),
            lambda: loop.run(theirs.milliseconds_each(CLERKS[:1], 200)),
            samples,
            2,
            target_ratio,
        )
