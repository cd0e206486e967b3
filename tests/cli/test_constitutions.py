"""`pinfold constitution`."""

import codecs
from pathlib import Path

import pytest

from tests.cli.harness import FORBID_SECRETS, PERMIT_ALL, write

pytestmark = pytest.mark.usefixtures("team")

ENGINE = """\
enforcement_rules:
  - name: leaks
    detect:
      trigger: {receipt_kind: constitution.evaluate.deny}
      count_threshold: 9
      time_window: 60s
"""
SEND_SECRET = ["send", "x", "--from", "alice", "--to", "bob", "--tag", "secret", "--json"]


def save_on_windows(name, text):
    Path(name).write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    return name


def test_a_check_changes_nothing(cli):
    result = cli("constitution", "check", write("open.cedar", PERMIT_ALL), "--engine", write("e.yaml", ENGINE))

    assert result.out == "open.cedar is valid.\nRules: line-1\nEnforcement rules: leaks\n"
    cli(*SEND_SECRET, code=3)


def test_an_activation_takes_effect_and_keeps_the_engine_unless_given_one(cli):
    second = cli("constitution", "activate", "policy.cedar", "--engine", write("e.yaml", ENGINE), "--json").json
    third = cli("constitution", "activate", write("open.cedar", PERMIT_ALL)).out

    assert (second["version"], len(second["id"])) == (2, 64)
    assert third == "Activated open.cedar as version 3.\nRules: line-1\nEnforcement rules: leaks\n"
    cli(*SEND_SECRET)


def test_files_saved_on_windows_give_the_same_constitution(cli):
    plain = cli("constitution", "check", "policy.cedar", "--engine", write("e.yaml", ENGINE), "--json").json
    files = [save_on_windows("w.cedar", FORBID_SECRETS), "--engine", save_on_windows("w.yaml", ENGINE)]

    assert cli("constitution", "check", *files, "--json").json == plain
    assert (plain["rule_ids"], plain["enforcement_rules"]) == (["no-secrets", "line-4"], ["leaks"])
    cli("constitution", "activate", *files)
    assert cli(*SEND_SECRET, code=3).json["rule_ids"] == ["no-secrets"]


@pytest.mark.parametrize("save", [write, save_on_windows])
@pytest.mark.parametrize(
    ("policy", "engine", "place", "named"),
    [
        (FORBID_SECRETS.replace("context.tags", "context.tgas"), ENGINE, "new.cedar:3", "tgas"),
        (FORBID_SECRETS.replace("SendEnvelope", "tool:pya"), ENGINE, "new.cedar:2", "pya"),
        (PERMIT_ALL, ENGINE.replace("60s", "60 sekunden"), "new.yaml:6", "sekunden"),
        (PERMIT_ALL, ENGINE.replace("count_threshold", "count_treshold"), "new.yaml:5", "count_treshold"),
    ],
    ids=["attribute", "tool", "duration", "key"],
)
def test_a_misspelling_is_refused_with_its_place_and_the_old_constitution_stays(
    cli, save, policy, engine, place, named
):
    files = [save("new.cedar", policy), "--engine", save("new.yaml", engine)]

    refused = cli("constitution", "activate", *files, "--json", code=1).json

    assert refused["error"].startswith(f"{place}:")
    assert named in refused["error"]
    assert cli("constitution", "check", *files, "--json", code=1).json == refused
    assert cli(*SEND_SECRET, code=3).json["rule_ids"] == ["no-secrets"]
    assert cli("receipts", "--count", "--json").json["constitution.activate"] == 1


def test_a_rule_about_an_unknown_agent_gets_a_warning(cli):
    policy = write("p.cedar", 'permit (principal == Yutha::Agent::"alcie", action, resource);')

    assert "warning: the constitution names 'alcie'" in cli("constitution", "activate", policy).err


def test_a_missing_file_fails(cli):
    assert cli("constitution", "check", "no.cedar", code=1).err.startswith("error: cannot read no.cedar")
