"""What users keep: a store with its keys, and bundles. `python -m tests.released.recorded` records today's format.

That replaces today's folder, so run it only while the format is unreleased. Each folder is named after its store's
format. If one stops opening, write a migration, and leave the files alone.
"""

import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from pinfold.store.schema import REVISION
from pinfold.swarm import backups
from pinfold.swarm.core import STORE
from tests.console.scene import fill
from tests.gate.rig import CALLING, Rig

KEPT = Path(__file__).with_name("formats")


def record(folder):
    rig = Rig(Path.cwd(), "").populate()
    with rig.swarm as swarm:
        (folder / "older.checkpoint").write_text(swarm.checkpoint())
        (folder / "verifier.txt").write_text(swarm.verifier_key())
        rig.send("alice", "carol", {"order": "Zoë's"})
        rig.send("bob", "alice", "forget me", run=(left := rig.run_for("leaver", "bob")))
        rig.finish(left, "bob")
        rig.narrow(rig.issue("carol", CALLING, delegable=True), "carol", "bob", CALLING)
        swarm.rotate_agent_key("alice")
        swarm.rotate_operator_key()
        swarm.rotate_log_key()
        swarm.invite("vendor")
        swarm.erase(on_behalf_of="leaver")
        fill(rig)
        swarm.export(folder / "log.jsonl")
        swarm.export(folder / "alice.jsonl", agent="alice")
        backups.back_up(rig.core, Path("backup"), True, None)
    with closing(sqlite3.connect(Path("backup", STORE))) as store:
        (folder / "store.sql").write_text("\n".join(store.iterdump()) + "\n", encoding="utf-8")
    for secrets in ("keys", "people"):
        shutil.copytree(Path("backup", secrets), folder / secrets)


if __name__ == "__main__":
    shutil.rmtree(KEPT / REVISION, ignore_errors=True)
    (KEPT / REVISION).mkdir(parents=True)
    # Relative paths, since a constitution keeps the names of its files.
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        record(KEPT / REVISION)
