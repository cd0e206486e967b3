"""Each framework's guide is followed as a reader would, in a process that is watched for telemetry."""

import ast
import os
import re
import subprocess
import sys
import sysconfig

import pytest

import pinfold
from tests.cli.harness import environment
from tests.conformance.frameworks import FRAMEWORKS
from tests.conformance.rig import ROOT, isolated, outside_contacts
from tests.provider import calling

GUIDED = pytest.mark.parametrize("guided", [each for each in FRAMEWORKS if each.guide], ids=lambda each: each.name)


def block(framework, language, start=""):
    page = (ROOT / framework.guide).read_text(encoding="utf-8")
    return re.search(rf"^```{language}\n({re.escape(start)}.*?)^```", page, re.DOTALL | re.MULTILINE)[1]


def shell(script, folder, provider):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    variables = environment({**isolated(folder, provider), "PATH": path})
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@GUIDED
def test_a_guide_adds_at_most_five_lines_to_an_agent_that_knows_nothing_of_pinfold(guided):
    added = block(guided, "python", "# app.py")
    statements = [node for node in ast.walk(ast.parse(added)) if isinstance(node, ast.stmt)]

    assert "pinfold" not in block(guided, "python", "# agent.py").lower()
    assert len([line for line in added.splitlines()[1:] if line.strip()]) <= 5
    assert len(statements) <= 5


@GUIDED
@pytest.mark.usefixtures("temporal")
def test_a_guides_agent_is_governed_and_nothing_leaves_the_machine(guided, provider, tmp_path):
    guided.require()
    for language, start in [("python", "# agent.py"), ("python", "# app.py"), ("cedar", "// constitution.cedar")]:
        (tmp_path / start.split()[1]).write_text(block(guided, language, start), encoding="utf-8")
    provider.answers += [
        calling("refund", order="A1", amount=250),
        calling("refund", order="A1", amount=100),
        "I could refund only 100.00.",
    ]

    output = shell(block(guided, "sh"), tmp_path, provider)

    assert "I could refund only 100.00." in output
    assert "Please refund 250.00 on order A1." in provider.requests[0].prompt
    assert ["forbid_rule_matched" in result for result in provider.requests[-1].results] == [True, False]
    with pinfold.Swarm.open(tmp_path / ".pinfold") as swarm:
        counts = swarm.receipt_counts(run=swarm.runs()[0].id)
    assert counts == {
        "run.start": 1,
        "constitution.evaluate.deny": 1,
        "tool.call": 1,
        "tool.result": 1,
        "run.finish": 1,
    }
    assert outside_contacts(tmp_path) == ""


@pytest.mark.parametrize(
    "event",
    ['"socket.getaddrinfo", "telemetry.invalid", 443', '"socket.connect", None, ("telemetry.invalid", 443)'],
    ids=["lookup", "connection"],
)
def test_the_watch_for_telemetry_records_and_refuses(event, provider, tmp_path):
    # Only the event that a socket would raise, so that nothing is contacted even if the watch is broken.
    command = [sys.executable, "-c", f"import sys; sys.audit({event})"]

    done = subprocess.run(command, env=environment(isolated(tmp_path, provider)), capture_output=True, text=True)

    assert "PermissionError" in done.stderr
    assert "telemetry.invalid" in outside_contacts(tmp_path)
