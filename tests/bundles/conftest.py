from dataclasses import dataclass
from pathlib import Path

import pytest

from pinfold import Recipient
from pinfold.audit.bundle import verify_bundle
from pinfold.audit.records import BadRecord
from tests.bundles.forging import load
from tests.cli.conftest import cli, project  # noqa: F401
from tests.gate.rig import Rig, admission, bare, rig  # noqa: F401


@dataclass
class Tender:
    """Alice and Carol have each sent Bob a bid. Tests only read it."""

    rig: Rig
    key: str
    older: str
    """A checkpoint from between the two bids."""
    whole: Path
    alices: Path

    def lines(self, file=None):
        return load(file or self.whole)

    def fault(self, file, **expected):
        with pytest.raises(BadRecord) as caught:
            verify_bundle(file, self.key, **expected)
        return caught.value


@pytest.fixture(scope="session")
def tender(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tender")
    held = Rig(folder, "").populate()
    held.issue("alice")
    held.send("alice", "bob", {"amount": 41_500}, automatic=True).or_raise()
    held.send("carol", "bob", "a first thought").or_raise()
    older = held.swarm.checkpoint()
    held.send("carol", "bob", {"amount": 39_999}).or_raise()
    held.send("bob", Recipient.for_role("staff"), "thanks").or_raise()
    held.report(held.claim(), "paid \u2028 \x9b é")
    held.quarantine("carol")
    held.swarm.release("carol")
    held.finish(held.run_for("someone@example.com"))
    held.swarm.export(folder / "whole.jsonl")
    held.swarm.export(folder / "alice.jsonl", agent="alice")
    yield Tender(held, held.swarm.verifier_key(), older, folder / "whole.jsonl", folder / "alice.jsonl")
    held.swarm.close()
