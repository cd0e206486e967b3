"""Positions are gapless and permanent, and follow their causes, whoever writes, sequences or crashes."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest

from pinfold import Invalid
from pinfold.audit.checkpoints import Checkpoint, ProofFile
from pinfold.audit.notes import Note, VerifierKey
from pinfold.audit.proofs import is_consistent
from pinfold.audit.tree import CompactRange, receipt_leaf
from pinfold.model.documents import fresh_id
from pinfold.store import backlog, log, search, tables
from pinfold.swarm import logged, sequencer
from pinfold.swarm.listing import listing, receipt_filter
from tests.gate.rig import on_postgresql, together, wait_until

EVERYTHING = search.ReceiptFilter()


def assert_sound(rig, *older):
    checkpoint = Checkpoint.of(logged.checkpoint(rig.core))
    entries = rig.read(lambda tx: log.entries(tx, 0, checkpoint.size, checkpoint.size))
    stored = {row.id: row.document for row in rig.read(tables.receipts.all)}
    assert [entry.position for entry in entries] == list(range(len(stored)))
    tree, seen = CompactRange(), set()
    for entry in entries:
        assert seen.issuperset(stored[entry.id].causes)
        tree.append(receipt_leaf(stored[entry.id].to_json()))
        seen.add(entry.id)
    assert (seen, tree.root) == (set(stored), checkpoint.root)
    for old in map(Checkpoint.of, older):
        assert is_consistent(
            old.size, old.root, tree.size, tree.root, logged.consistency(rig.core, old.size, tree.size)
        )


@contextmanager
def stalled(rig, receipts=1, commits=True):
    """A transaction that has drawn its receipts' numbers, and ends with the block."""
    receipt, ids = rig.read(tables.receipts.all)[0].document, [fresh_id() for _ in range(receipts)]
    inserted, may_end = threading.Event(), threading.Event()

    def slow(tx):
        for each in ids:
            row = {"id": each, "kind": "copy", "time": tx.now, "document": json.dumps(receipt.to_json())}
            tx.execute(tables.append_receipt, row | dict.fromkeys(["agent", "end_user", "run"]))
        inserted.set()
        may_end.wait()
        if not commits:
            raise InterruptedError

    with ThreadPoolExecutor(1) as thread:
        thread.submit(rig.core.database.write, slow)
        try:
            assert inserted.wait(60)
            yield ids
        finally:
            may_end.set()


def test_a_commit_reaches_the_log_unasked_and_at_the_latest_on_closing(rig, monkeypatch):
    rig.send()
    wait_until(lambda: rig.read(log.size) == len(rig.read(tables.receipts.all)))
    monkeypatch.setattr(sequencer, "DELAY_SECONDS", 3600)
    rig.send()
    rig.reopen()
    assert rig.read(log.size) == len(rig.read(tables.receipts.all))


def test_concurrent_writers_and_sequencers_agree_on_one_log(rig, monkeypatch):
    monkeypatch.setattr(sequencer, "BATCH", 4)
    others = [rig.another() for _ in range(3)]

    def write(name):
        return [rig.send(name).or_raise() for _ in range(12)] and []

    def sign(core):
        with closing(core.database):
            return [logged.checkpoint(core) for _ in range(12)]

    jobs = [partial(write, name) for name in ("alice", "bob", "carol")] + [partial(sign, core) for core in others]

    assert_sound(rig, *(note for notes in together(*jobs) for note in notes))


def test_a_sequencer_that_comes_second_writes_nothing(rig, monkeypatch):
    monkeypatch.setattr(sequencer, "DELAY_SECONDS", 3600)
    rig.reopen()
    rig.send()
    in_order = rig.core.database.is_sqlite
    batch = rig.read(lambda tx: backlog.next_batch(tx, 10, in_order))
    rig.core.sequencer.catch_up()

    assert not rig.core.database.write(lambda tx: backlog.append(tx, batch, [bytes(32)] * 3, in_order))
    assert_sound(rig)


@on_postgresql
@pytest.mark.parametrize("commits", [True, False])
def test_a_stalled_writer_stalls_nobody_and_is_not_lost(rig, monkeypatch, commits):
    monkeypatch.setattr(sequencer, "BATCH", 2)
    with stalled(rig, 5, commits) as late:
        for _ in range(3):
            sent = rig.send()
            before = logged.checkpoint(rig.core)
            assert logged.find(rig.core, sent.receipts[-1].id).position == Checkpoint.of(before).size - 1
        assert rig.read(log.holes.all) != []
    rig.send()

    assert_sound(rig, before)
    after = rig.read(lambda tx: log.entries(tx, Checkpoint.of(before).size, 1000, 1000, kind="copy"))
    assert [entry.id for entry in after] == (late if commits else [])
    monkeypatch.setattr(sequencer, "BATCH", 100)  # Only a batch that is not full closes a hole.
    rig.send("bob")
    rig.core.sequencer.catch_up()
    assert rig.read(log.holes.all) == []


KILLED_IN_MID_BATCH = """
import os, signal
import pinfold
from pinfold.store import backlog

def append_and_die(*given, append=backlog.append, **named):
    append(*given, **named)
    os.kill(os.getpid(), signal.SIGKILL)

backlog.append = append_and_die
pinfold.Swarm.open().add_agent("dave")
"""


def test_a_program_sequences_as_it_exits_and_a_crash_there_loses_nothing(rig):
    before = logged.checkpoint(rig.core)
    rig.reopen()
    env = os.environ | {"PINFOLD_HOME": str(rig.core.home), "PINFOLD_DATABASE_URL": rig.url}

    assert subprocess.run([sys.executable, "-c", KILLED_IN_MID_BATCH], env=env).returncode == -signal.SIGKILL

    assert rig.read(log.size) == Checkpoint.of(before).size
    assert_sound(rig, before)
    assert rig.receipts()[-1].agent == "dave"


def test_every_filter_lists_its_matches_in_order_and_follows_new_ones(rig, monkeypatch):
    monkeypatch.setattr(search, "_PAGE", 2)
    run = rig.run_for("ann")
    for in_run in (run, None, run):
        rig.send(run=in_run)
    whole = list(listing(rig.core, EVERYTHING))
    assert [position for position, _ in whole] == list(range(len(rig.read(tables.receipts.all))))
    for asked in [("envelope.send", None, None, None), (None, "bob", None, None), (None, "alice", run, "ann")]:
        only = receipt_filter(rig.core, *asked)
        wanted = {name: value for name, value in vars(only).items() if value}
        matches = [each for each in listing(rig.core, EVERYTHING) if wanted.items() <= each[1].to_json().items()]
        following = listing(rig.core, only, follow=True)
        assert len(matches) > 2
        assert list(listing(rig.core, only)) == [next(following) for _ in matches] == matches
        later = rig.send(run=run)
        assert next(following)[1].id in [stub.id for stub in later.receipts]


def test_a_proof_file_holds_for_its_receipt_alone_however_it_was_saved(rig):
    first, second, *_ = rig.receipts()
    key, text = VerifierKey.parse(f" {rig.swarm.verifier_key()}\r\n"), rig.swarm.proof(second.id[:12].upper())
    proof = ProofFile.parse(text)

    assert (str(proof), proof.index) == (text, 1)
    assert proof.verified(second.to_json(), key).size == len(rig.receipts())
    assert [row.note for row in rig.read(log.recorded)] == [str(proof.note)]
    for saved in (lambda t: "\ufeff" + t.replace("\n", " \r\n\r\n"), lambda t: t.replace("\n\n", "\n").strip()):
        assert (ProofFile.parse(saved(text)), Note.pasted(saved(str(proof.note)))) == (proof, proof.note)
    with pytest.raises(Invalid, match="does not put this receipt at position 1"):
        proof.verified(first.to_json(), key)
    with pytest.raises(Invalid, match="not signed by the key"):
        proof.verified(second.to_json(), VerifierKey(key.name, rig.core.operator.key.public_key))
    for unknown in ("", "no such", "0" * 64):
        with pytest.raises(Invalid, match="there is no receipt"):
            rig.swarm.proof(unknown)
