"""`pinfold up` is killed with SIGKILL at the worst moments, and started again."""

import signal
from datetime import UTC, datetime

import pytest

from tests.cli.harness import copy_app, is_gone, until

pytestmark = pytest.mark.timeout(240)


@pytest.fixture(autouse=True)
def bank(cli, project, monkeypatch):
    """Not in the working directory, so that only `up` loads it."""
    monkeypatch.setenv("PINFOLD_HEARTBEAT_TIMEOUT", "3s")
    cli("init", "--bare")
    return copy_app("bank", project / "bank")


def steps(bank):
    log = bank / "steps.log"
    return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def crash_during(bank, up, spawn):
    """Kills `up` while the teller is in the middle of a step, starts it again, and gives the run's result."""

    def crash(step, *arguments):
        command = ["run", "teller", *arguments, "--idempotency-key", "once", "--json"]
        hold = bank / f"hold-{step}"
        hold.touch()
        first = up("bank")
        caller = spawn(*command)
        caller.until(lambda: any(line.startswith(step) for line in steps(bank)))
        first.stop(signal.SIGKILL)
        caller.stop(signal.SIGKILL)
        hold.unlink()
        up("bank")
        result = spawn(*command).finish()
        assert (result.code, result.json["status"]) == (0, "completed"), result
        return result

    return crash


def test_a_run_killed_during_a_model_call_finishes_and_repeats_nothing_that_had_finished(crash_during, bank, cli):
    result = crash_during("model2", "pay store pay")

    assert result.json["output"] == "paid\nstored\npaid"
    names = [line.split()[0] for line in steps(bank)]
    assert names == ["model0", "pay", "model1", "store", "model2", "model2", "pay", "model3"]
    assert cli("receipts", "--run", result.json["id"], "--count", "--json").json == {
        "run.start": 1,
        "tool.call": 3,
        "tool.result": 3,
        "run.finish": 1,
    }


def test_a_tool_killed_after_its_effect_does_not_run_again_until_it_is_resolved(crash_during, bank, cli, spawn):
    result = crash_during("pay", "pay pay", "--session", "till")

    assert steps(bank) == ["model0", "pay", "model1", "model2"]
    assert ["outcome_unknown" in answer for answer in result.json["output"].splitlines()] == [True, True]
    (refusal,) = cli("receipts", "--kind", "constitution.evaluate.deny", "--json").objects
    assert refusal["evidence"]["deny_reason"] == "outcome_unknown"
    (call,) = cli("runs", "--json").json["unknown_calls"]
    command = f"pinfold resolve {call[:12]} --happened"
    assert command in result.err
    assert command in cli("runs").out

    def pay_in_the_same_session():
        return spawn("run", "teller", "pay", "--session", "till", "--json").finish().json["output"]

    assert "outcome_unknown" in pay_in_the_same_session()
    assert steps(bank).count("pay") == 1

    assert cli("resolve", call[:12], "--happened", "--json").json == {"id": call, "happened": True}
    assert pay_in_the_same_session() == "paid"
    assert steps(bank).count("pay") == 2
    assert "pinfold resolve" not in cli("runs").out


def test_an_idempotent_tool_that_was_killed_runs_again_with_the_same_key(crash_during, bank, cli):
    result = crash_during("store", "store")

    assert result.json["output"] == "stored"
    before, first, second, after = steps(bank)
    assert (before, after) == ("model0", "model1")
    assert first == second
    assert len(first.removeprefix("store ")) == 64
    assert cli("runs", "--json").json["unknown_calls"] == []


def test_a_chain_killed_midway_takes_each_stage_once_and_its_agents_stay_stopped(cli, up):
    def send(agent, *options):
        presenting = ["--cap", "mail"] if agent == "leaker" else []
        refused = cli("send", "x", "--from", agent, "--to", "teller", *presenting, *options, "--json", code=3)
        return refused.json["deny_reason"]

    def show(agent):
        return cli("agent", "show", agent, "--json").json

    def stages(agent):
        kinds = [receipt["kind"] for receipt in cli("receipts", "--agent", agent, "--json").objects]
        return [kind.removeprefix("enforcement.") for kind in kinds if kind.startswith("enforcement.")]

    first = up("bank/plain.py")
    assert send("spammer", "--tag", "spam") == "forbid_rule_matched"
    first.until(lambda: show("spammer")["standing"] == "quarantined")
    assert send("leaker", "--tag", "secret") == "forbid_rule_matched"
    first.until(lambda: show("leaker")["standing"] == "quarantined")
    first.stop(signal.SIGKILL)

    # The eviction falls due while nothing is running.
    due = datetime.fromisoformat(show("leaker")["chains"][0]["due"])
    assert send("leaker") == "subject_quarantined"
    until(lambda: datetime.now(UTC) > due)
    assert (send("leaker"), send("spammer")) == ("subject_quarantined", "subject_quarantined")
    assert stages("leaker") == ["detect", "coach", "quarantine"]

    second = up("bank/plain.py")
    second.until(lambda: send("leaker") == "subject_evicted")
    assert send("spammer") == "subject_quarantined"
    second.stop(signal.SIGKILL)

    third = up("bank/plain.py")
    assert "leaker is evicted, and stays so" in third.err
    assert (send("leaker"), send("spammer")) == ("subject_evicted", "subject_quarantined")
    assert [capability["status"] for capability in show("leaker")["capabilities"]] == ["revoked"]
    assert stages("leaker") == ["detect", "coach", "quarantine", "evict"]
    assert stages("spammer") == ["detect", "coach", "quarantine"]
    assert cli("inbox", "teller", "--json").objects == []


def test_the_temporal_server_dies_with_a_killed_up(up):
    process = up()
    family = process.popen.children(recursive=True)
    assert any("start-dev" in child.cmdline() and child.name() == "temporal" for child in family)

    process.stop(signal.SIGKILL)

    until(lambda: all(map(is_gone, family)))
