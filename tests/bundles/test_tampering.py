"""Whoever passes a bundle on has none of the swarm's keys."""

import pytest

from pinfold.audit import records
from pinfold.audit.bundle import verify_bundle
from pinfold.audit.checkpoints import log_key
from pinfold.audit.records import BadRecord
from pinfold.audit.tree import receipt_leaf
from pinfold.model.content import Content
from pinfold.model.keys import PrivateKey
from tests.bundles.forging import index_of, save
from tests.gate.rig import cases

either_bundle = pytest.mark.parametrize("which", ["whole", "alices"])


def test_an_untouched_bundle_verifies_with_every_signer_counted(tender):
    found, receipts = verify_bundle(tender.whole, tender.key), tender.rig.receipts()
    assert (found.receipts, found.size, found.warnings) == (len(receipts), len(receipts), ())
    assert found.requests["agent:carol"] == 3
    assert sum(found.requests.values()) == sum(bool(each.request or "signed" in each.evidence) for each in receipts)


def test_each_receipt_is_plain_to_read_on_its_line(tender):
    lines = [line for line in tender.lines() if line["type"] == records.RECEIPT]
    assert [(line["position"], line["id"], line["kind"], line.get("agent"), line["time"]) for line in lines] == [
        (position, each.id, each.kind, each.agent, each.to_json()["time"])
        for position, each in enumerate(tender.rig.receipts())
    ]


@either_bundle
def test_no_line_can_be_removed(tender, tmp_path, which):
    lines = getattr(tender, which).read_bytes().splitlines(keepends=True)
    for index in range(len(lines)):
        (tmp_path / "cut").write_bytes(b"".join(lines[:index] + lines[index + 1 :]))
        assert tender.fault(tmp_path / "cut").line > index


@either_bundle
def test_no_tail_can_be_cut_off(tender, tmp_path, which):
    whole = getattr(tender, which).read_bytes()
    ends = [index + 1 for index, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for end in (0, *ends, len(whole) - 20):
        (tmp_path / "cut").write_bytes(whole[:end])
        assert tender.fault(tmp_path / "cut").line == whole[:end].count(b"\n") + 1


def edit(**changes):
    return lambda lines, at: lines[at].update(changes)


def swap(lines, at):
    lines[at - 1], lines[at] = lines[at], lines[at - 1]


@cases(
    ("change", "offset", "said"),
    {
        "time": (edit(time="2030-01-07T11:00:00.000000Z"), 0, "does not bear the signature of log"),
        "agent": (edit(agent="carol"), 0, "does not bear the signature of log"),
        "request": (lambda lines, at: lines[at]["request"].update(tags=["x"]), 0, "does not bear the signature"),
        "id": (edit(id="0" * 64), 0, "id is not the hash"),
        "an added field": (edit(note="approved"), 0, "does not bear the signature"),
        "a field's type": (edit(signer=["log"], evidence=5), 0, "not the log's"),
        "a lost field": (lambda lines, at: lines[at].pop("key_id"), 0, "lacks `key_id`"),
        "amount": (lambda lines, at: lines[at + 1].update(body='{"amount":1}'), 1, "content is not what"),
        "other content": (
            lambda lines, at: lines[at + 1].update(records.content_record(Content.of({"amount": 1}, ""))),
            1,
            "content is not what",
        ),
        "removed": (lambda lines, at: lines.pop(at - 1), -1, "should come next"),
        "reordered": (swap, -1, "should come next"),
        "inserted": (lambda lines, at: lines.insert(at, lines[at - 1]), 0, "should come next"),
    },
)
@either_bundle
def test_the_first_bad_record_is_named(tender, tmp_path, which, change, offset, said):
    lines = tender.lines(getattr(tender, which))
    at = index_of(lines, "envelope.send", "alice")
    change(lines, at)
    fault = tender.fault(save(tmp_path / "changed", lines))
    assert fault.line == at + offset + 1
    assert f"changed, line {fault.line}" in fault.message
    assert said in fault.message


def test_positions_that_are_made_to_fit_do_not_make_the_tree(tender, tmp_path):
    lines = tender.lines(tender.alices)
    at = index_of(lines, "constitution.evaluate.pass")
    lines[at]["position"], lines[at - 1]["position"] = lines[at - 1]["position"], lines[at]["position"]
    swap(lines, at)
    assert "not those that the checkpoint was signed over" in tender.fault(save(tmp_path / "moved", lines)).message


@either_bundle
def test_a_receipt_cannot_be_swapped_for_its_hash(tender, tmp_path, which):
    lines = tender.lines(getattr(tender, which))
    at = index_of(lines, "constitution.evaluate.pass", "alice")
    lines[at] = records.gap_record(lines[at]["position"], 1, receipt_leaf(records.receipt_json(lines[at])))
    said = "has no gaps" if which == "whole" else "not those that were sealed"
    assert said in tender.fault(save(tmp_path / "hidden", lines)).message


def test_nothing_can_follow_the_seal_or_change_it(tender, tmp_path):
    lines = tender.lines()
    assert "after the seal" in tender.fault(save(tmp_path / "more", [*lines, lines[2]])).message
    lines[-1]["time"] = "2031-01-01T00:00:00.000000Z"
    assert "seal does not bear" in tender.fault(save(tmp_path / "later", lines)).message


def test_a_field_cannot_be_shown_one_way_and_checked_another(tender, tmp_path):
    (tmp_path / "twice").write_bytes(tender.whole.read_bytes().replace(b'"body":', b'"body":"1","body":', 1))
    assert "given twice" in tender.fault(tmp_path / "twice").message


def test_a_salt_cannot_swallow_the_start_of_a_body():
    whole = Content("text", b"not\ntext\nagreed")
    cut = records.content_record(Content("text", b"agreed", f"{whole.salt}\ntext\nnot"))
    assert cut["digest"] == whole.digest
    with pytest.raises(BadRecord):
        records.content_of(cut)


@pytest.mark.parametrize("junk", [b"[]", b"{}", b'{"type":5}', b"\xff\xfe{", b"[" * 5000, b'{"type":"pinfold.gap"}'])
def test_junk_is_a_bad_record(tender, tmp_path, junk):
    lines = tender.alices.read_bytes().splitlines()
    (tmp_path / "junk").write_bytes(b"\n".join([*lines[:3], junk, *lines[3:]]))
    assert tender.fault(tmp_path / "junk").line == 4


def test_an_endless_line_is_not_read_to_its_end(tender, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_LINE_BYTES", 100)
    (tmp_path / "long").write_bytes(b" " * 200 + tender.whole.read_bytes())
    assert "longer than any record" in tender.fault(tmp_path / "long").message


@either_bundle
def test_the_wrong_key_fails(tender, which):
    stranger = PrivateKey.generate().public_key
    for swarm, said in ((tender.rig.swarm.id, "not one of this log's"), ("another", "the key is of another")):
        with pytest.raises(BadRecord, match=said):
            verify_bundle(getattr(tender, which), str(log_key(swarm, stranger)))
