"""`pinfold run` and `pinfold runs`."""

import json
import signal

import pytest

from tests.cli.harness import copy_app

pytestmark = pytest.mark.usefixtures("temporal")


@pytest.fixture
def desk(cli, project):
    cli("init", "--bare")
    return copy_app("desk", project / "desk")


@pytest.fixture
def run(spawn):
    return lambda *arguments, **options: spawn("run", *arguments, **options).finish()


def test_the_starter_runs_at_once_and_shows_its_receipts_apart_from_its_output(cli, run):
    cli("init")

    result = run("assistant", "hello")

    assert (result.code, result.out) == (0, "Noted: hello\n")
    lines = result.err.splitlines()
    assert lines[0] == "starter: admitted assistant"
    progress = [line.split()[1] for line in lines if line.startswith("  ") and "Under way" not in line]
    assert progress == ["run.start", "tool.call", "tool.result", "run.finish"]


def test_a_denied_run_exits_with_3_and_is_listed(cli, run):
    cli("init")

    result = run("assistant", "my password is swordfish", "--json")

    assert result.code == 3
    assert (result.json["status"], result.json["deny_reason"]) == ("denied", "forbid_rule_matched")
    assert result.json["rule_ids"] == ["no-passwords-in-notes"]
    assert "Leave passwords out of notes." in result.err
    (row,) = cli("runs").rows
    assert (row[0], row[3], row[4]) == (result.json["id"][:12], "assistant", "denied")


def test_options_reach_the_agent_and_only_json_reaches_stdout(cli, run, desk):
    options = ["--session", "s1", "--on-behalf-of", "ann", "--context", '{"plan": "gold"}']

    result = run("witness", "[1, 2]", "--app", desk, *options, "--json")

    listed = cli("runs", "--json").json
    assert result.json == {
        "id": listed["id"],
        "workflow_id": listed["workflow_id"],
        "agent": "witness",
        "status": "completed",
        "output": {"sum": 3, "session": "s1", "user": "ann", "context": {"plan": "gold"}},
    }
    assert {"the app is loading", "the tool is talking", "its child is talking"} <= set(result.err.splitlines())


def test_an_openai_agents_output_is_its_final_output(cli, run, project):
    cli("init", "--bare")

    result = run("teller", "pay", "--app", copy_app("bank", project / "bank"), "--json")

    assert (result.code, result.json["output"]) == (0, "paid")


def test_a_failed_run_gives_its_cause_as_text_with_no_traceback(run, desk):
    result = run("clumsy", "[b]\x1b[2J", "--app", desk, "--json")

    assert (result.code, result.json["status"]) == (1, "failed")
    assert "ValueError: [b]\x1b[2J" in result.json["error"]
    line = (desk / "app.py").read_text().splitlines().index("    raise ValueError(text)") + 1
    assert f"warning: The tool explode raised an error: desk/app.py:{line}: ValueError: [b]\\x1b[2J\n" in result.err
    assert "\x1b" not in result.err
    assert "Traceback" not in result.err


def test_a_running_up_serves_runs_from_a_folder_with_no_app(cli, run, up, desk):
    up(desk)

    assert run("echo", "[red]:smile:\x1b[0m\nnext").out == "[red]:smile:\\x1b[0m\nnext\n"
    assert json.loads(run("witness", "[4]").out)["sum"] == 4
    first, again = (run("echo", text, "--idempotency-key", "k", "--json").json for text in ("one", "one"))
    assert first == again
    assert "already used for a different run" in run("echo", "two", "--idempotency-key", "k", "--json").json["error"]
    assert first["output"] == "one"

    latest = cli("runs", "--limit", 2, "--json")
    assert [each["agent"] for each in latest.objects] == ["witness", "echo"]
    assert "only the latest 2" in latest.err
    assert cli("runs", "--limit", 3).err == ""
    for reference in (first["id"][:6], first["workflow_id"]):
        assert cli("receipts", "--run", reference, "--count", "--json").json == {"run.start": 1, "run.finish": 1}


def test_ctrl_c_cancels_the_run(cli, spawn, desk):
    process = spawn("run", "sleeper", "1h", "--app", desk, "--json")
    process.until(lambda: "Under way: " in process.err)

    result = process.stop(signal.SIGINT)

    assert (result.code, result.json["status"]) == (130, "cancelled")
    assert "Traceback" not in result.err
    assert cli("runs", "--json").json["status"] == "cancelled"


def test_an_agent_that_blocks_for_longer_than_a_workflow_may_completes(cli, run, desk):
    result = run("blocker", "x", "--app", desk, "--json", env={"PINFOLD_RECONCILE_INTERVAL": "1s"})

    assert (result.code, result.json["status"]) == (0, "completed")
    assert "Traceback" not in result.err
    assert cli("runs", "--json").json["status"] == "completed"


def test_no_run_is_started_for_an_app_that_no_worker_serves(cli, run, up, desk):
    cli("apply", desk)
    up()

    result = run("echo", "x", "--json")

    assert result.code == 1
    assert result.json["error"] == "no worker serves the app desk, so nothing was started"


def test_a_run_whose_worker_dies_says_so_and_goes_on_with_the_next(cli, spawn, up, desk):
    cli("apply", desk)
    up()
    worker = spawn("worker", desk, "--json")
    worker.ready()
    process = spawn("run", "sleeper", "1h", "--json")
    process.until(lambda: "run.start" in process.err)

    worker.stop(signal.SIGKILL)
    process.until(lambda: "No worker answers for this run" in process.err)

    spawn("worker", desk, "--json").ready()
    process.until(lambda: "Under way: " in process.err.rpartition("No worker answers")[2])
    assert process.stop(signal.SIGINT).json["status"] == "cancelled"


def test_a_run_that_loses_temporal_does_not_claim_to_know_how_it_ended(cli, spawn, up, desk):
    server = up(desk)
    process = spawn("run", "sleeper", "1h", "--json")
    process.until(lambda: "run.start" in process.err)

    server.stop(signal.SIGKILL)

    result = process.finish()
    assert (result.code, result.json["status"]) == (1, "unknown")
    assert cli("runs", "--json").json["status"] == "running"


def test_a_stopped_agent_cannot_run(cli, run):
    cli("init")
    cli("apply")
    cli("agent", "revoke", "assistant")

    result = run("assistant", "hello", "--json")

    assert (result.code, result.json["deny_reason"]) == (3, "subject_revoked")
    assert "warning: assistant is revoked, and stays so" in result.err


def test_mistakes_are_caught_before_a_server_starts(cli, project, desk):
    assert "there is no app.py here" in cli("run", "echo", "x", code=1).err
    assert "Did you mean 'echo'?" in cli("run", "ecko", "x", "--app", desk, code=1).err
    assert not (project / ".pinfold" / "temporal").exists()
