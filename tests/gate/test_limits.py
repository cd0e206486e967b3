"""Each limit passes what is at it, refuses one more by name, and can be set."""

import json

import pytest

from pinfold import Denied, Scope
from pinfold.model.canonical import canonical
from pinfold.model.capability import SEND
from pinfold.model.errors import LimitExceeded
from tests.gate.rig import PERMIT, cases, reason

MIB = 1024 * 1024


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def tags(count):
    return [f"tag-{number}" for number in range(count)]


def arguments(rig, size):
    rig.claim("look", {"word": "x" * (size - len('{"word":""}'))}).verdict.or_raise()


def tool_tags(rig, count):
    app = rig.app(tools=[])
    app.tool(rig.tools["pay"], tags=tags(count))
    rig.swarm.apply(app)


def policy_depth(rig, depth):
    brackets = depth - 1
    rig.govern(f"permit (principal, action, resource) when {{ {'(' * brackets}true{')' * brackets} }};")


def delegation(rig, depth):
    capability = rig.issue(delegable=True)
    for step in range(depth):
        holder, to = ("alice", "bob") if step % 2 == 0 else ("bob", "alice")
        capability = rig.narrow(capability, holder, to, delegable=True).or_raise().id
    rig.send(to, capability=capability).or_raise()


def replies(rig, depth):
    envelope = None
    for _ in range(depth):
        envelope = rig.send("bob", "bob", in_reply_to=envelope).or_raise().id


def runs_started_by_mail(rig, depth):
    run = None
    for _ in range(depth):
        run = rig.start("carol", rig.send("carol", "carol", run=run).or_raise().id).id


@cases(
    ("setting", "default", "other", "attempt"),
    {
        "payload": ("max_content_bytes", MIB, MIB + 9, lambda rig, n: rig.send(payload="é" + "x" * (n - 2))),
        "arguments": ("max_content_bytes", MIB, 100, arguments),
        "result": ("max_content_bytes", MIB, 100, lambda rig, n: rig.report(rig.claim(), "x" * n)),
        "tags": ("max_tags", 64, 70, lambda rig, n: rig.send(tags=tags(n))),
        "tags of a caveat": ("max_tags", 64, 2, lambda rig, n: rig.issue(never_if_tagged=tags(n))),
        "tags of a tool": ("max_tags", 64, 2, tool_tags),
        "tag bytes": ("max_tag_bytes", 256, 300, lambda rig, n: rig.send(tags=["é" + "x" * (n - 2)])),
        "JSON nesting": ("max_json_depth", 32, 100, lambda rig, n: rig.send(payload=nested(n))),
        "policy text": ("max_policy_bytes", MIB, 100, lambda rig, n: rig.govern((PERMIT + "//").ljust(n, "x"))),
        "expression depth": ("max_policy_depth", 64, 8, policy_depth),
        "delegation depth": ("max_delegation_depth", 8, 2, delegation),
        "replies": ("max_envelope_depth", 32, 3, replies),
        "runs started by mail": ("max_envelope_depth", 32, 3, runs_started_by_mail),
    },
)
def test_a_limit_passes_at_its_value_refuses_one_past_it_and_can_be_set(
    rig, monkeypatch, setting, default, other, attempt
):
    variable = f"PINFOLD_{setting.upper()}"
    for limit in (default, other):
        assert getattr(attempt(rig, limit), "allowed", True)
        with pytest.raises((LimitExceeded, Denied), match=variable) as refusal:
            attempt(rig, limit + 1)
        assert f"{limit:,}" in str(refusal.value)
        assert len(str(refusal.value)) < 300
        monkeypatch.setenv(variable, str(other))
        rig.reopen()


@cases("limit", {"default": 65_535, "set": 16_384})
def test_no_receipt_outgrows_its_limit_and_the_largest_request_can_still_be_denied(rig, limit):
    rig.reopen(**({} if limit == 65_535 else {"max_receipt_bytes": limit}))
    root = rig.issue()

    def fits(count):
        try:
            return rig.narrow(root, scope=Scope.for_action(SEND, recipients=[f"{n:0>125}" for n in range(count)]))
        except LimitExceeded as refusal:
            return str(refusal)

    most = (limit - 8192) // 128
    while isinstance(fits(most), str):
        most -= 1
    before = rig.everything()
    assert "PINFOLD_MAX_RECEIPT_BYTES" in fits(most + 1)
    assert rig.everything() == before
    rig.govern("")
    assert reason(fits(most)) == "no_permit"
    assert limit - 8192 < max(len(canonical(receipt.to_json())) for receipt in rig.receipts()) <= limit


async def test_absurd_input_is_refused_before_anything_is_written(rig):
    deep, circular = [], []
    for _ in range(100_000):
        deep = [deep]
    circular += [circular] * 100
    before, alice = rig.everything(), rig.swarm.agent("alice")
    for payload in (deep, circular, "x" * 20 * MIB):
        with pytest.raises(LimitExceeded):
            await alice.send("bob", payload)
    with pytest.raises(LimitExceeded, match="PINFOLD_MAX_JSON_DEPTH"):
        await rig.use("look", json.dumps({"word": nested(32)}))
    with pytest.raises(LimitExceeded, match="PINFOLD_MAX_POLICY_DEPTH"):
        policy_depth(rig, 5000)
    assert rig.everything() == before
