from tests.cli.conftest import cli, project
from tests.cli.harness import write
from tests.gate.rig import PERMIT, forbid
from tests.tags.support import has

__all__ = ["cli", "project"]

ENGINE = """\
tags: {verified: {attested_by: checker, quorum: 2}, high: {field: amount, above: 100}}
labels: {inside: {agents: editor}}
"""


def test_a_text_is_attested_and_then_sent(cli):
    cli("init", "--bare")
    cli("agent", "add", "editor")
    for name in ("ann", "ben"):
        cli("agent", "add", name, "--role", "checker")
    policy = write("policy.cedar", forbid("r", f"{has('high')} && !{has('verified')}") + PERMIT)
    cli("constitution", "activate", policy, "--engine", write("engine.yaml", ENGINE))
    bid = '{"amount": 101, "for": "crème"}'
    send = ("send", bid, "--from", "editor", "--to", "ann", "--json")

    def attest(agent, *more, code=0):
        return cli("attest", bid, "--tag", "verified", "--as", agent, *more, code=code)

    assert cli(*send, code=3).json["deny_reason"] == "forbid_rule_matched"
    assert attest("editor", "--json", code=3).json["deny_reason"] == "tag_reserved"
    assert "one tag at a time" in attest("ann", "--tag", "high", code=2).err
    assert "Did you mean 'verified'" in cli("attest", bid, "--tag", "verifed", "--as", "ann", code=1).err
    receipt = attest("ann", "--json").json["id"]
    assert cli(*send, "--tag", "verified", code=3).json["deny_reason"] == "tag_not_attested"
    assert "ben attested verified" in attest("ben").out

    cli(*send, "--tag", "verified")

    assert cli("inbox", "ann", "--json").json["tags"] == ["high", "verified"]
    assert cli("inbox", "ann").out.splitlines()[1].split()[5:7] == ["high,verified", "inside"]
    assert cli("receipts", "--kind", "attestation.issue", "--json").objects[0]["id"] == receipt
