"""`pinfold up` and `pinfold worker`, as processes."""

import json
import signal
import socket
import subprocess
import urllib.request

import pytest

from pinfold.cli import serving
from pinfold.worker.ports import LOOPBACK, free_port
from tests.cli.harness import PERMIT_ALL, copy_app, is_gone, write


def test_temporals_own_command_line_runs_an_agent_and_gets_readable_json(cli, up, temporal):
    cli("init")
    address = up().ready()["address"]

    command = [temporal, "workflow", "execute", "--type", "AgentRun", "--task-queue", "starter", "--address", address]
    request = json.dumps({"agent": "assistant", "input": "hello"})
    done = subprocess.run([*command, "--input", request, "--output", "json"], capture_output=True, check=True)

    result = json.loads(done.stdout)["result"]
    assert (result["agent"], result["output"]) == ("assistant", "Noted: hello")
    assert result["receipts"] == {"run.start": 1, "tool.call": 1, "tool.result": 1, "run.finish": 1}
    assert cli("runs", "--json").json["id"] == result["run"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_up_applies_says_that_it_is_ready_and_stops_cleanly(cli, spawn, temporal, project, stop):
    cli("init")
    port = free_port()
    process = spawn("up", "--port", port)
    process.until(lambda: "ready" in process.out)
    family = process.popen.children(recursive=True)

    result = process.stop(stop)

    assert result.code == 0
    assert f"Temporal  {LOOPBACK}:{port}\nUI        http://{LOOPBACK}:" in result.out
    assert result.err.splitlines() == [
        "starter: admitted assistant",
        "starter: recorded the app and its tools",
        "starter: activated the constitution",
    ]
    assert all(map(is_gone, family))
    assert not (project / ".pinfold" / "up.json").exists()


SERVED = ("ui", "console", "login", "gateway", "monitor")


def test_up_with_json_prints_one_object_whatever_the_app_prints(cli, up, project):
    cli("init", "--bare")
    process = up(copy_app("desk", project / "desk"))

    announced = process.ready()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(announced["ui_url"]) as page:
        assert page.status == 200
    result = process.stop(signal.SIGTERM)

    assert result.json == announced
    assert announced.keys() == {"address", "app", "home", *(f"{each}_url" for each in SERVED)}
    assert (announced["app"], announced["home"]) == ("desk", str(project / ".pinfold"))
    assert "the app is loading" in result.err


def test_up_with_no_app_runs_enforcement_up_to_a_countersigned_eviction(cli, team, up):
    engine = """
    enforcement_rules:
      - name: leaks
        detect: {trigger: {receipt_kind: constitution.evaluate.deny}, count_threshold: 1, time_window: 1h}
        coach: {cooldown: 0s, guidance_template: Keep secrets.}
        quarantine: {escalate_after: 0s}
        evict: {escalate_after: 0s}
    """
    cli("constitution", "activate", "policy.cedar", "--engine", write("engine.yaml", engine))
    process = up()
    assert process.ready()["app"] is None

    cli("send", "x", "--from", "alice", "--to", "bob", "--tag", "secret", code=3)
    process.until(lambda: cli("agent", "show", "alice", "--json").json["standing"] == "quarantined")

    assert cli("inbox", "alice").out.splitlines()[1].endswith("(the swarm)  advise  -     Keep secrets.")
    assert cli("countersign", "alice", "--as", "carol", "--json").json["standing"] == "evicted"


def test_a_second_up_for_the_same_app_is_refused_and_applies_nothing(cli, up, spawn):
    cli("init")
    address = up().ready()["address"]
    write("constitution.cedar", PERMIT_ALL)

    result = spawn("up", "--port", free_port()).finish()

    assert (result.code, result.out) == (1, "")
    assert f"another `pinfold up` is running and does all this work, with Temporal at {address}" in result.err
    assert "ready" not in result.err
    assert cli("receipts", "--count", "--json").json["constitution.activate"] == 1


def test_a_second_up_for_another_app_shares_the_server(cli, up, spawn, project):
    cli("init", "--bare")
    address = up().ready()["address"]

    second = up(copy_app("desk", project / "desk"))

    assert second.ready()["address"] == address
    assert "--port has no effect" in second.err
    assert spawn("run", "echo", "shared").finish().out == "shared\n"


def test_a_port_that_is_taken_is_refused(cli, spawn, temporal):
    cli("init", "--bare")
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        result = spawn("up", "--port", port, "--json").finish()

    assert result.code == 1
    assert f"cannot listen on port {port}" in result.json["error"]
    assert result.json["advice"] == "Choose another with --port."


def test_the_usual_port_is_chosen_only_while_it_is_free(monkeypatch):
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setattr(serving, "USUAL_PORT", port)
        assert serving.usual_port() is None
    assert serving.usual_port() == port


def test_a_worker_needs_no_operator_key_and_applies_nothing(cli, up, spawn, project, monkeypatch):
    monkeypatch.setenv("PINFOLD_HOME", str(project / "home"))
    cli("init", "starter")
    cli("apply", "starter")
    (project / "home" / "keys" / "operator.key").unlink()
    write("starter/constitution.cedar", PERMIT_ALL)
    address = up().ready()["address"]

    worker = spawn("worker", "starter", "--json", env={"TEMPORAL_ADDRESS": address})

    assert worker.ready() == {"address": address, "ui_url": None, "app": "starter", "home": str(project / "home")}
    assert spawn("run", "assistant", "hello").finish().out == "Noted: hello\n"
    assert spawn("run", "assistant", "a password").finish().code == 3
    assert worker.stop(signal.SIGTERM).code == 0


def test_a_worker_starts_no_server(cli, spawn):
    cli("init")

    result = spawn("worker").finish()

    assert result.code == 1
    assert result.err == (
        "error: no Temporal server is running for this swarm\nStart `pinfold up`, or set TEMPORAL_ADDRESS.\n"
    )
