"""A decision in a swarm with a long past: a million receipts, and an agent for each hundred."""

from functools import partial
from pathlib import Path

import pinfold
from benchmarks.filling import RECEIPTS_PER_SEND, fill
from benchmarks.shop import CLERKS, beside, open_shop
from benchmarks.timing import Row
from pinfold.model.calls import CallState
from pinfold.model.content import Content
from pinfold.model.documents import agent_signer, fresh_id
from pinfold.model.verdict import Verdict
from pinfold.store import tables
from pinfold.store.records import AnswerRow, CallRow
from pinfold.store.transaction import Transaction
from pinfold.swarm.swarm import core_of

SAMPLES, QUICK_SAMPLES = 1_000_000, 20_000
TURNS, CALLS_PER_COMMIT = 40, 5000


def measure(folder: Path, samples: int) -> Row:
    with pinfold.Swarm.create(folder / "aged") as swarm:
        for number in range(samples // 100):
            swarm.add_agent(f"agent-{number}")
        fill(swarm, samples)
        for _ in range(0, samples // RECEIPTS_PER_SEND, CALLS_PER_COMMIT):
            core_of(swarm).database.write(partial(_past_calls, CLERKS[0]))
        open_shop(swarm)
        return beside("aged", swarm, folder / "new", TURNS, 1.3)


def _past_calls(agent: str, tx: Transaction) -> None:
    """So that every index that a decision writes to is a large one."""
    for _ in range(CALLS_PER_COMMIT):
        call, digest = fresh_id(), tables.put_content(tx, Content.of("x" * 1000, "the question"), None, tx.now)
        tables.answers.insert(tx, AnswerRow(agent_signer(agent), call, call, Verdict(outcome="allow", id=call)))
        done = CallRow(call, agent, "pay", None, None, CallState.DONE, "refuse", call, 1, None, digest, call, tx.now)
        tables.calls.insert(tx, done)
