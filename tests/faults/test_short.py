"""Every kind of fault once, shared between the two stores."""

import json
import subprocess
import sys

import pytest

from tests.cli.conftest import temporal  # noqa: F401
from tests.faults.faults import ALWAYS
from tests.faults.site import ROOT

_ON_SQLITE = {"kill_gateway", "terminate_chain", "refuse_a_model_call", "deploy_changed_code", "restore_a_backup"}
# Each store also gets a full disk, where the test runs as root.
KINDS = {
    "postgresql": {each.__name__ for each in ALWAYS} - _ON_SQLITE | {"kill_postgres"},
    "sqlite": _ON_SQLITE | {"kill_worker_in_a_tool"},
}


@pytest.mark.timeout(290)
@pytest.mark.usefixtures("temporal")
@pytest.mark.parametrize("store", KINDS)
def test_every_guarantee_holds(request, store):
    if store == "postgresql":
        request.getfixturevalue("postgres")  # Installs it, or skips.
    faults, others = len(KINDS[store]) + 1, {each.__name__ for each in ALWAYS} - KINDS[store]
    command = [sys.executable, "-m", "tests.faults", "--store", store, "--faults", str(faults), "--without", *others]

    # Its progress goes to pytest, which shows it after a timeout too.
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)

    assert done.returncode == 0, done.stdout
    found = json.loads(done.stdout)
    assert sum(found["faults"].values()) == faults
    assert found["faults"].keys() >= KINDS[store]
    assert found["checked"]["runs"].keys() >= {"openai", "graph", "crew", "plain", "bookkeeper"}
    assert [name for name, count in found["checked"].items() if not count] in ([], ["unknown outcomes"])
