"""`pinfold prompts` and `pinfold answer`, and `pinfold.run` in a script."""

import signal
import subprocess
import sys

import pytest

import pinfold
from pinfold.model.prompting import is_only_text
from tests.cli.harness import copy_app, until


@pytest.fixture
def approvals(cli, project, temporal):
    cli("init", "--bare")
    return copy_app("approvals", project / "approvals")


def test_a_prompt_outlives_a_killed_run_and_is_answered_while_nothing_is_up(cli, spawn, up, approvals, project):
    run = spawn("run", "payer", "INV-1", "--app", approvals)
    run.until(lambda: "In another terminal" in run.err)
    run.stop(signal.SIGKILL)
    prompt = cli("prompts", "--json").json

    assert "payer asks: Pay \\x1b[31mnow?" in run.err
    assert f"pinfold answer {prompt['id'][:12]} " in run.err
    assert "draft" in run.err.partition("Run ")[0], "applying lists the ungated nodes"
    assert cli("prompts").rows[0][-2:] == ["Pay", "\\x1b[31mnow?"]

    cli("answer", prompt["id"][:8], "--data", '{"amount": 40}')
    assert "answered already" in cli("answer", prompt["id"], "no", "--type", "yes-no", code=1).err
    up(approvals).until(lambda: cli("runs", "--json").json["finished_at"])

    assert cli("runs", "--json").json["error"] is None
    assert (project / "drafts").read_text() == "drafted\n"
    assert cli("prompts").err == "No run is waiting for an answer.\n"


def test_a_script_says_how_to_answer_and_then_prints_its_result(cli, approvals, project):
    with (project / "err").open("w") as err:
        script = subprocess.Popen([sys.executable, approvals / "app.py"], stdout=subprocess.PIPE, stderr=err, text=True)
    try:
        told = until(lambda: (project / "err").read_text().partition("pinfold answer ")[2])
        cli("answer", told.split()[0], "--data", '{"amount": 7}')

        assert script.communicate()[0] == "paid 7\n"
    finally:
        script.kill()


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["abcdef"], 2, "exactly one of ANSWER and --data"),
        (["abcdef", "yes", "--data", "1"], 2, "exactly one of ANSWER and --data"),
        (["abcdef", "--data", "{yes}"], 2, "this is not JSON"),
        (["abcdef", "--data", "1", "--type", "text"], 2, "--data is always JSON"),
        (["abcdef", "yes", "--type", "txet"], 2, "text"),
        (["abcdef", "yes"], 1, "there is no prompt 'abcdef'"),
    ],
)
def test_a_wrong_answer_is_refused(cli, arguments, code, message):
    cli("init", "--bare")

    assert message in cli("answer", *arguments, code=code).err


async def test_the_blocking_run_refuses_to_block_an_event_loop():
    with pytest.raises(pinfold.Invalid, match=r"pinfold\.up"):
        pinfold.run(pinfold.App("empty"), "nobody")


@pytest.mark.parametrize(
    ("typed", "is_text"),
    [
        *((typed, True) for typed in ("Paris", "yes", "Nothing to add", "2 weeks", "")),
        *((typed, False) for typed in ("false", " False", "TRUE", "0", "150", "[]", "No, thanks", "denied", "reject")),
    ],
)
def test_an_answer_without_a_type_is_text_only_if_it_can_be_nothing_else(typed, is_text):
    assert is_only_text(typed) is is_text
