"""One send through the gate, on default settings."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from cedarpy import Entities, PolicySet, is_authorized
from nacl.signing import SigningKey

from benchmarks.timing import Row, compare, milliseconds
from pinfold import Recipient, Scope, Swarm
from pinfold.app.verbs import draft
from pinfold.model.settings import Settings
from pinfold.swarm.swarm import core_of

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
        return compare("send", lambda: milliseconds(send), lambda: milliseconds(floor), samples, WARM_UP, TARGET_RATIO)


def _send(swarm: Swarm, folder: Path) -> Callable[[], None]:
    (folder / "constitution.cedar").write_text(POLICY)
    (folder / "engine.yaml").write_text(ENGINE)
    swarm.activate(folder / "constitution.cedar", folder / "engine.yaml")
    swarm.add_agent("sender")
    swarm.add_agent("recipient")
    capability = swarm.issue("sender", Scope.for_action("envelope.send", recipients=["recipient"]))
    sender, settings = core_of(swarm).actor("sender"), Settings()

    def send() -> None:
        envelope = draft(Recipient.for_agent("recipient"), PAYLOAD, {"tags": TAGS, "capability": capability}, settings)
        verdict = sender.send(envelope, None, None)
        assert verdict.allowed
        assert len(verdict.receipts) == RECEIPTS

    return send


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
