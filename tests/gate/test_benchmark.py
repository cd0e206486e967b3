"""The benchmark runs and reports. Whether it meets its target depends on the machine, so that is not asserted."""

import json
import sys

import pytest

from benchmarks import __main__ as command
from benchmarks import send


@pytest.mark.parametrize(("target", "exit_code"), [(1000, 0), (0.001, 1)])
def test_the_exit_code_says_whether_the_target_was_met(tmp_path, monkeypatch, capsys, target, exit_code):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PINFOLD_DATABASE_URL", "must not be used")
    monkeypatch.setattr(sys, "argv", ["benchmarks", "--quick", "--json"])
    monkeypatch.setattr(command, "QUICK_SAMPLES", 10)
    monkeypatch.setattr(send, "TARGET_RATIO", target)
    assert command.main() == exit_code
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert (row["name"], row["samples"], row["ratio"]) == ("send", 10, row["median_ms"] / row["floor_ms"])
    assert list(tmp_path.iterdir()) == []
