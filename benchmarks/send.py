"""One send through the gate, on default settings."""

import asyncio
import os
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from cedarpy import Entities, PolicySet, is_authorized
from nacl.signing import SigningKey

from benchmarks.timing import Row, awaited_milliseconds, milliseconds
from pinfold import Scope, Swarm

TARGET_RATIO = 2
SAMPLES, QUICK_SAMPLES, WARM_UP = 5000, 300, 50
POLICY = """
@id("no-unverified-claims")
forbid (principal, action == Yutha::Action::"SendEnvelope", resource)
when { context.tags.contains("claim") && !context.tags.contains("verified") };

permit (principal, action, resource);
"""
ENGINE = """
enforcement_rules:
  - name: repeated_claims
    detect: {trigger: {receipt_kind: constitution.evaluate.deny}, count_threshold: 2, time_window: 60s}
    quarantine: {escalate_after: 1s}
"""
TAGS = ["claim", "verified"]
PAYLOAD = "x" * 256
RECEIPTS = 4
DOCUMENT_BYTES = 700


def measure(folder: Path, samples: int) -> Row:
    with Swarm.create(folder / "swarm") as swarm, closing(sqlite3.connect(folder / "floor.db")) as connection:
        send, floor = _send(swarm, folder), _floor(connection)

        async def in_turns() -> list[tuple[float, float]]:
            return [(await awaited_milliseconds(send()), milliseconds(floor)) for _ in range(WARM_UP + samples)]

        before = sum(swarm.receipt_counts().values())
        pairs = asyncio.run(in_turns())
        assert sum(swarm.receipt_counts().values()) - before == RECEIPTS * len(pairs)
        return Row.of("send", pairs[WARM_UP:], TARGET_RATIO)


def _send(swarm: Swarm, folder: Path) -> Callable[[], Awaitable[str]]:
    (folder / "constitution.cedar").write_text(POLICY)
    (folder / "engine.yaml").write_text(ENGINE)
    swarm.activate(folder / "constitution.cedar", folder / "engine.yaml")
    sender = swarm.add_agent("sender")
    swarm.add_agent("recipient")
    capability = swarm.issue("sender", Scope.for_action("envelope.send", recipients=["recipient"]))
    return partial(sender.send, "recipient", PAYLOAD, tags=TAGS, capability=capability)


def _floor(connection: sqlite3.Connection) -> Callable[[], None]:
    """One signature made and checked, one Cedar decision, four receipt signatures and one synced commit."""
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON"):
        connection.execute(f"PRAGMA {pragma}")
    connection.execute("CREATE TABLE receipts (body BLOB)")
    sender, log, document = SigningKey.generate(), SigningKey.generate(), os.urandom(DOCUMENT_BYTES)
    policies, entities = PolicySet.from_str(POLICY), Entities.from_json_str("[]")
    request = {
        "principal": {"type": "Yutha::Agent", "id": "sender"},
        "action": {"type": "Yutha::Action", "id": "SendEnvelope"},
        "resource": {"type": "Yutha::Agent", "id": "recipient"},
        "context": {"tags": TAGS},
    }

    def floor() -> None:
        sender.verify_key.verify(sender.sign(document))
        decision = is_authorized(request, policies, entities)
        assert decision.allowed
        with connection:
            connection.executemany("INSERT INTO receipts VALUES (?)", [(log.sign(document),) for _ in range(RECEIPTS)])

    return floor
