"""What takes a second process: a death, and the guide."""

import asyncio
import os
import signal
import sys
from datetime import timedelta

from temporalio.client import Client

from pinfold.swarm.swarm import core_of
from tests.plugin.billing import Payment, effects
from tests.plugin.conftest import until
from tests.plugin.test_gating import charging
from tests.test_docs import ROOT, blocks, shell, write_files


async def test_a_killed_workers_local_activities_do_not_act_again(team, address, tmp_path):
    """Temporal has recorded neither of them, and so runs both again."""
    team.client = await Client.connect(address, namespace=team.client.namespace)
    core_of(team.swarm).keyring.operator_file.rename(away := tmp_path / "operator")
    command = [sys.executable, "-m", "tests.plugin.doomed", address, team.client.namespace, team.queue]
    command.append(tmp_path / "ledger")
    doomed = await asyncio.create_subprocess_exec(
        *command, cwd=ROOT, env={**os.environ, "PINFOLD_HOME": str(team.swarm.home)}
    )
    try:
        calls = charging(local=True), charging("fatal", local=True)
        handle = await team.start(*calls, task_timeout=timedelta(seconds=3))
        assert await doomed.wait() == -signal.SIGKILL
    finally:
        if doomed.returncode is None:
            doomed.kill()
        away.rename(core_of(team.swarm).keyring.operator_file)

    async with team.worker():
        (unknown,) = await until(team.swarm.unknown_outcomes)
        assert ((tmp_path / "ledger").read_text(), effects) == ("A1 fatal", [])
        team.swarm.resolve(unknown.id, happened=False, force=True)
        first, _ = await handle.result()

    assert (first, effects) == ({"order": "A1", "nth": 1}, [Payment("fatal", 5.0)])


def test_the_guide_runs_and_adds_at_most_five_lines(address, tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    write_files("docs/temporal.md", tmp_path)

    output = shell(blocks("docs/temporal.md", "sh")[0], tmp_path)

    assert "Refunded 100.00 on A1." in output
    assert "Not refunded. ConstitutionDenied: Denied (forbid_rule_matched)" in output
    assert "constitution.evaluate.deny" in output
    assert "pinfold" not in (tmp_path / "billing.py").read_text()
    added = [line for line in (tmp_path / "app.py").read_text().splitlines()[1:] if line]
    imports = [line for line in (tmp_path / "main.py").read_text().splitlines() if line.startswith("from app")]
    assert len(added + imports) <= 5
