"""One round of every kind of fault."""

import json
import subprocess
import sys

import pytest

from tests.cli.conftest import temporal  # noqa: F401
from tests.faults.faults import ALWAYS
from tests.faults.site import ROOT


@pytest.mark.timeout(290)
@pytest.mark.usefixtures("temporal")
@pytest.mark.parametrize(("store", "faults"), [("postgresql", 8), ("sqlite", 7)])
def test_every_guarantee_holds(request, store, faults):
    if store == "postgresql":
        request.getfixturevalue("postgres")  # Installs it, or skips.
    command = [sys.executable, "-m", "tests.faults", "--store", store, "--faults", str(faults)]

    # Its progress goes to pytest, which shows it after a timeout too.
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)

    assert done.returncode == 0, done.stdout
    found = json.loads(done.stdout)
    assert sum(found["faults"].values()) == faults
    assert found["faults"].keys() >= {each.__name__ for each in ALWAYS}
    assert found["checked"]["runs"].keys() >= {"openai", "graph", "crew", "bookkeeper"}
    assert [name for name, count in found["checked"].items() if not count] in ([], ["unknown outcomes"])
