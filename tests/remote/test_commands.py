import asyncio
import io
import re
import shlex
from pathlib import Path

import pinfold
from tests.cli.harness import write


def test_a_vendor_joins_bids_and_proves_it_once_the_host_is_gone(host, cli, project):
    assert "Made a swarm of your own" in cli("join", host.url, host.swarm.invite("vendor")).out
    assert (project / ".pinfold/.gitignore").exists()
    assert cli("agent", "list", "--json").objects == []
    assert cli("host", "send", "120", "--to", "buyer", "--json", code=3).json["deny_reason"] == "capability_required"
    host.allow("vendor")
    bid = cli("host", "send", "120", "--to", "buyer", "--json").json["id"]
    older = write("older.txt", cli("host", "checkpoint").out)
    asyncio.run(host.buyer.send("vendor", "Agreed\x1b[2J", in_reply_to=bid))
    assert "Agreed\\x1b[2J" in cli("host", "inbox", "--ack").out
    assert cli("host", "inbox", "--json").objects == []
    own = cli("host", "rotate", "--json").json["id"]
    assert own == host.swarm.agent_info("vendor").key_id
    assert "pinfold host key" in cli("key").err
    key = host.swarm.verifier_key()
    assert cli("host", "key").out == key + "\n"
    cli("host", "dismiss", code=1)
    host.stop()

    assert "cannot reach the host" in cli("host", "sync", code=1).err
    listed = cli("host", "receipts", "--kind", "envelope.send", "--json")
    assert listed.json["evidence"]["envelope"] == bid
    assert "only what was kept" in listed.err
    advised = shlex.split(cli("export", "bid.jsonl", "--agent", "vendor").out.splitlines()[-1])
    assert advised == ["pinfold", "verify", "bid.jsonl", "--key", key, f"--agent-key=vendor={own}"]
    assert cli(*advised[1:], "--checkpoint", older, "--json").json["warnings"] == []


def test_a_vendor_erases_what_it_kept_and_its_bundle_still_verifies(host, cli, project):
    def kept():
        return b"".join(file.read_bytes() for file in (project / ".pinfold/joined").rglob("*.json*"))

    cli("join", host.url, host.swarm.invite("vendor"))
    host.allow("vendor")
    for words in ("first secret", "second secret"):
        cli("host", "send", words, "--to", "buyer")
    first = cli("host", "receipts", "--kind", "envelope.send", "--json").objects[0]["id"]
    assert "pinfold host erase" in cli("erase", "--older-than", "1d").err
    assert "0 receipts here" in cli("host", "erase", "--receipt", "nothing", code=1).err
    assert cli("host", "erase", "--older-than", "1d", "--json").json == {"erased": 0}

    assert cli("host", "erase", "--receipt", first[:10].upper(), "--json").json == {"erased": 1}
    assert (b"first secret" in kept(), b"second secret" in kept()) == (False, True)
    assert cli("host", "erase", "--older-than", "0s", "--json").json == {"erased": 1}
    cli("host", "export", "bids.jsonl")

    assert b"secret" not in kept()
    assert cli("verify", "bids.jsonl", "--key", host.swarm.verifier_key(), "--json").json["contents"] == 0


def test_cap_reaches_the_hosts_capabilities_beside_the_homes_own(host, cli, monkeypatch):
    cli("init", "--bare")
    cli("agent", "add", "clerk")
    own = cli("cap", "issue", "clerk", "--action", "tool.call", "--json").json["id"]
    monkeypatch.setattr("sys.stdin", io.StringIO(host.swarm.invite("vendor") + "\n"))
    assert "Made a swarm" not in cli("join", host.url, "-").out
    held = host.allow("vendor", delegable=True)

    listed = cli("cap", "list", "--json").objects
    assert [(each["id"], each.get("host")) for each in listed] == [(own, None), (held, host.url)]
    assert cli("cap", "attenuate", held[:8], "--uses", 2, "--json").json["uses_left"] == 2
    delegated = cli("cap", "attenuate", held[:8], "--to", "buyer", "--json").json["id"]
    assert host.swarm.capability(delegated).subject == "buyer"
    cli("cap", "check", held[:8], "--action", "envelope.send", "--recipient", "buyer")
    assert cli("cap", "revoke", held[:8], "--json").json["status"] == "revoked"
    cli("cap", "check", held[:8], "--action", "envelope.send", code=3)
    assert "there is no capability" in cli("cap", "revoke", "abcdef12", code=1).err

    cli("join", host.url, host.swarm.invite("second"))
    assert "second, vendor" in cli("host", "sync", code=1).err
    assert "Did you mean 'vendor'" in cli("host", "sync", "--agent", "Vendor", code=1).err
    assert cli("host", "sync", "--agent", "second", "--json").json["faults"] == []


def test_a_join_that_is_refused_makes_nothing(host, cli, project):
    token = host.swarm.invite("vendor")

    assert token not in cli("join", token, host.url, code=1).err
    assert "cut short" in cli("join", host.url, token[:-3], code=1).err
    assert "cannot read" in cli("join", host.url, token, "--ca", "absent.pem", code=1).err
    assert list(project.iterdir()) == []


def test_the_pages_client_answers_a_tender(host, cli, capsys):
    page = (Path(pinfold.__file__).parents[1] / "docs/joining.md").read_text(encoding="utf-8")
    cli("join", host.url, host.swarm.invite("vendor"))
    host.allow("vendor")
    asyncio.run(host.buyer.send("vendor", "Your price?"))

    exec(re.search(r"^# bid.py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[1], {})

    assert host.mail() == [{"amount": 120}]
    cli("verify", "bids.jsonl", "--key", host.swarm.verifier_key())
