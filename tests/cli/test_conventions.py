"""What holds for every command: usage errors, safe text, pipes, and what is imported."""

import json
import os
import pty
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer

from pinfold.cli.commands import commands
from tests.cli.harness import write

PINFOLD = [sys.executable, "-P", "-m", "pinfold"]
TO_BOB = ["--from", "alice", "--to", "bob"]
ISSUE = ["cap", "issue", "alice", "--action", "envelope.send"]
HOSTILE = "[bold]x[/nope] :smile: \x1b]0;title\x07 \x9b2J \u202eabc\r\nend"
AS_SHOWN = r"[bold]x[/nope] :smile: \x1b]0;title\x07 \x9b2J \u202eabc\r\nend"
IMPORTS = """
import json, sys
from pinfold.cli import main
codes = [main(command) for command in json.loads(sys.argv[1])]
print(json.dumps([codes, sorted({name.partition(".")[0] for name in sys.modules})]))
"""


def every_command(group, path=()):
    for name, command in group.commands.items():
        yield from every_command(command, (*path, name)) if hasattr(command, "commands") else [(*path, name)]


def imports_of(*lines):
    script = [sys.executable, "-c", IMPORTS, json.dumps([line.split() for line in lines])]
    done = subprocess.run(script, capture_output=True, text=True, check=True)
    codes, modules = json.loads(done.stdout.splitlines()[-1])
    return codes, set(modules)


def in_terminal(columns, *arguments):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as screen, os.fdopen(theirs, "wb", buffering=0) as terminal:
        environment = {**os.environ, "COLUMNS": str(columns), "NO_COLOR": "1", "TERM": "xterm"}
        subprocess.run([*PINFOLD, *arguments], stdout=terminal, env=environment, check=True)
        terminal.write(b"\0")
        shown = b""
        while not shown.endswith(b"\0"):
            shown += screen.read(4096)
    return shown[:-1].decode().splitlines()


@pytest.mark.parametrize("command", list(every_command(typer.main.get_command(commands))), ids=" ".join)
def test_every_command_has_help_and_takes_json(cli, command):
    assert "--json" in cli(*command, "--help").out


def test_the_version_is_the_packages(cli):
    assert cli("--version").out == f"pinfold {version('pinfold')}\n"


def test_a_group_alone_lists_its_commands(cli):
    assert "  attenuate " in cli("cap", code=2).err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["agnt"], "No such command 'agnt'"),
        (["runs", "--all"], "--all"),
        (["agent", "add"], "Missing argument"),
        (["init", "--admission", "ajar"], "--admission"),
        (["agent", "add", "x", "--tier", "supervsor"], "Did you mean 'supervisor'?"),
        (["agent", "add", "x", "--expires", "30"], "'30' is not a duration"),
        (["agent", "add", "x", "--role", ""], "--role"),
        (["cap", "issue", "alice", "--action", "envelope.sned"], "did you mean 'envelope.send'?"),
        ([*ISSUE, "--rate", "5"], "'5' is not a rate"),
        ([*ISSUE, "--hours", "9-17"], "'9-17' is not a time of day"),
        ([*ISSUE, "--max", "amount"], "'amount' is not a field and a number"),
        ([*ISSUE, "--max", "amount=inf"], "'amount=inf' is not a field and a number"),
        ([*ISSUE, "--max", "a=1", "--max", "a=2"], "'a' is given twice"),
        ([*ISSUE, "--min-constitution-version", "0"], "--min-constitution-version"),
        ([*ISSUE, "--as", "bob"], "only to itself"),
        (["cap", "check", "abcdef", "--action", "x", "--value", "a=1", "--value", "a.b=1"], "a number and an object"),
        (["send", "x", "--from", "alice"], "exactly one of --to"),
        (["send", "x", *TO_BOB, "--broadcast"], "exactly one of --to"),
        (["send", "x", *TO_BOB, "--performative", "shout"], "--performative"),
        (["send", "\udcff", *TO_BOB], "not UTF-8"),
        (["inbox", "bob", "--limit", "0"], "--limit"),
        (["receipts", "--kind", "tool.cal"], "Did you mean 'tool.call'?"),
        (["receipts", "--follow", "--count"], "do not go together"),
        (["resolve", "abcdef"], "exactly one of --happened"),
        (["resolve", "abcdef", "--happened", "--did-not"], "exactly one of --happened"),
        (["run", "a", "x", "--context", "{a"], "not JSON"),
        (["run", "a", "x", "--context", "NaN"], "not JSON"),
        (["up", "--port", "70000"], "--port"),
    ],
)
def test_a_usage_error_exits_with_2_and_one_line_of_advice(cli, arguments, named):
    result = cli(*arguments, "--json", code=2)

    assert named in result.json["error"]
    assert result.err == f"error: {result.json['error']}\n{result.json['advice']}\n"


def test_json_as_a_payload_is_not_the_option(cli, team):
    assert cli("send", *TO_BOB, "--tag", "secret", "--", "--json", code=3).out == ""


def test_an_agents_text_stays_text(cli, team):
    cli("send", HOSTILE, *TO_BOB, "--tag", "[red]:x:")

    assert cli("inbox", "bob").out.endswith(f"[red]:x:  {AS_SHOWN}\n")
    assert in_terminal(200, "inbox", "bob")[1].endswith(AS_SHOWN)
    as_json = cli("inbox", "bob", "--json")
    assert as_json.json["payload"] == HOSTILE
    assert as_json.out.rstrip("\n").isprintable()


def test_text_stays_text_in_errors(cli, team):
    write("app.py", f"raise ValueError({HOSTILE!r})")

    assert cli("apply", code=1).err.startswith(f"error: app.py:1: ValueError: {AS_SHOWN}\n")


def test_an_ascii_locale_loses_nothing(cli, team, spawn):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}

    assert spawn("send", "café", *TO_BOB, env=ascii_only).finish().code == 0

    assert cli("inbox", "bob", "--json").json["payload"] == "café"
    assert spawn("inbox", "bob", env=ascii_only).finish().out.endswith("caf\\xe9\n")


def test_a_narrow_terminal_wraps_text_and_never_cuts_an_id(cli, team):
    words = ["word"] * 30
    sent = cli("send", " ".join(words), *TO_BOB, "--json").json["id"]

    roomy, cramped = in_terminal(90, "inbox", "bob"), in_terminal(20, "inbox", "bob")

    assert max(map(len, roomy)) <= 90
    for lines in (roomy, cramped):
        shown = " ".join(lines[1:]).split()
        assert (shown[0], shown[6:]) == (sent[:12], words)


@pytest.mark.parametrize(
    ("arguments", "code", "lines"),
    [
        (["receipts", "--follow"], 0, 0),
        (["agent", "list", "--json"], 0, 0),
        (["send", "x", *TO_BOB, "--tag", "secret", "--json"], 3, 1),
    ],
)
def test_a_closed_pipe_ends_quietly_and_hides_no_refusal(team, arguments, code, lines):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as closed:
        done = subprocess.run([*PINFOLD, *arguments], stdout=closed, stderr=subprocess.PIPE)

    assert (done.returncode, len(done.stderr.splitlines())) == (code, lines)


def test_help_and_the_version_import_next_to_nothing():
    codes, modules = imports_of("--help", "--version")

    assert codes == [0, 0]
    assert not modules & {"pydantic", "sqlalchemy", "cedarpy", "nacl", "rich", "temporalio"}


def test_commands_that_need_no_temporal_import_neither_it_nor_a_framework():
    expected = {
        "init --admission open": 0,
        "apply": 0,
        "agent add alice --tier supervisor": 0,
        "agent register bob": 0,
        "agent list": 0,
        "agent show alice": 0,
        "agent release bob": 1,
        "countersign bob --as alice": 1,
        "constitution check constitution.cedar": 0,
        "constitution activate constitution.cedar": 0,
        "send x --from alice --to bob": 0,
        "cap issue bob --action envelope.send": 0,
        "cap attenuate abcdef": 1,
        "cap check abcdef --action x": 1,
        "cap revoke abcdef": 1,
        "cap list": 0,
        "agent revoke bob": 0,
        "agent readmit bob": 0,
        "inbox bob": 0,
        "runs": 0,
        "resolve abcdef --happened": 1,
        "receipts": 0,
    }

    codes, modules = imports_of(*expected)

    assert codes == list(expected.values())
    assert not modules & {"temporalio", "agents", "openai"}
