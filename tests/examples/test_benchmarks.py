"""The benchmarks run and report. Whether they meet their targets depends on the machine, so that is not asserted."""

import json
import sys

import pytest

import pinfold
from benchmarks import __main__ as command
from benchmarks import first_token, runs, send


@pytest.mark.parametrize(("target", "exit_code"), [(1000, 0), (0.001, 1)])
def test_the_exit_code_says_whether_the_target_was_met(tmp_path, monkeypatch, capsys, target, exit_code):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PINFOLD_DATABASE_URL", "must not be used")
    monkeypatch.setattr(sys, "argv", ["benchmarks", "send", "--quick", "--json", "--strict"])
    monkeypatch.setattr(send, "QUICK_SAMPLES", 10)
    monkeypatch.setattr(send, "TARGET_RATIO", target)
    assert command.main() == exit_code
    row, ratios = map(json.loads, capsys.readouterr().out.splitlines())
    assert (row["name"], row["samples"], row["ratio"]) == ("send", 10, row["figure"] / row["compared"])
    assert ratios == {"send": round(row["ratio"], 3)}
    assert list(tmp_path.iterdir()) == []


def test_both_first_tokens_wait_for_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(first_token, "WARM_UP", 0)

    row = first_token.measure(tmp_path, 2)

    assert (row.name, row.samples) == ("first_token", 2)
    assert min(row.figure, row.compared) >= 300
    with pinfold.Swarm.open(tmp_path / ".pinfold") as swarm:
        assert [run.status for run in swarm.runs()] == ["completed"] * 2


def test_a_kind_of_agent_is_measured_alone_and_under_load(tmp_path, monkeypatch):
    for name, value in {"WARM_UP": 0, "AT_ONCE": 2, "MODEL_SECONDS": 0.01, "AFTERMATH_SECONDS": 0}.items():
        monkeypatch.setattr(runs, name, value)

    rows = runs.plain(tmp_path, 1)

    assert [(row.name, row.samples) for row in rows] == [("plain", 1), ("plain_2", 42)]
    assert all(row.figure > 0 and row.compared > 0 for row in rows)
