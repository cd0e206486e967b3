"""The commands and code in the docs are run as a reader would run them."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import get_args

import pytest

import pinfold
from pinfold.model.events import EventKind
from pinfold.model.receipt import ReceiptKind
from pinfold.model.settings import Settings
from pinfold.model.verdict import DenyReason
from pinfold.rules.enforcement import BLAMELESS
from tests.gate.rig import PERMIT, forbid
from tests.provider import calling, saying
from tests.rehearsal.support import ask

ROOT = Path(__file__).parents[1]
REFUND = '== Yutha::Action::"tool:refund"'
PLAIN_SHOP = """
import pinfold
def refund(order: str, amount: float): ...
async def support(text): ...
async def buyer(text): ...
app = pinfold.App("shop", [support, buyer], tools=[refund])
"""


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", text(page), re.DOTALL | re.MULTILINE)


def write_files(page, folder):
    """Each block that starts with a comment naming its file."""
    for block in blocks(page, "python|cedar"):
        if named := re.match(r"(?:#|//) (\w+\.\w+)\n", block):
            (folder / named[1]).write_text(block)


def shell(script, folder):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_readmes_first_app_runs(tmp_path):
    output = shell(blocks("README.md", "sh")[0], tmp_path)

    assert "Noted: buy milk" in output
    assert "tool.result" in output


def test_the_readmes_agent_is_refused_its_refund(tmp_path, provider):
    write_files("README.md", tmp_path)
    provider.answers += [calling("refund", order="A1", amount=250), saying("A person will look into it.")]

    output = shell(blocks("README.md", "sh")[1], tmp_path)

    assert "A person will look into it." in output
    assert "small-refunds-only" in output
    assert "Refunds above 100.00 need a person." in provider.requests[1]["input"][-1]["output"]


def test_the_bundles_page_verifies_a_log(tmp_path):
    output = shell("pinfold init --bare; pinfold agent add alice\n" + blocks("docs/bundles.md", "sh")[0], tmp_path)

    assert "It extends the checkpoint of size 1." in output


def test_the_page_on_trying_rules_has_cases_that_pass(tmp_path):
    (tmp_path / "app.py").write_text(PLAIN_SHOP)
    (tmp_path / "cases.yaml").write_text(blocks("docs/trying-rules.md", "yaml")[0])
    late = forbid("late", "context.current_time_unix_ns > 1800000000000000000")
    (tmp_path / "constitution.cedar").write_text(ask("large-refunds", "true", action=REFUND) + late + PERMIT)

    assert "2 passed" in shell("pinfold constitution test cases.yaml", tmp_path)


def test_the_testing_pages_test_passes(tmp_path):
    write_files("README.md", tmp_path)
    write_files("docs/testing.md", tmp_path)

    assert "1 passed" in shell("pytest --disable-plugin-autoload -p asyncio", tmp_path)


def test_the_agents_pages_app_pays_once(tmp_path):
    write_files("docs/agents.md", tmp_path)
    (tmp_path / "constitution.cedar").write_text("permit (principal, action, resource);")

    output = shell("pinfold init --bare; python main.py; python main.py", tmp_path)

    assert output.count("Paid 120 for INV-7.") == 2
    with pinfold.Swarm.open(tmp_path / ".pinfold") as swarm:
        assert swarm.receipt_counts(kind="tool.call") == {"tool.call": 1}


def test_the_applications_page_streams_an_answer_and_keeps_its_context(tmp_path, provider):
    write_files("docs/applications.md", tmp_path)
    (tmp_path / "constitution.cedar").write_text("permit (principal, action, resource);")
    provider.answers += [calling("order_state", order="A1"), saying("It is on its way.")]

    assert shell("pinfold init --bare; python main.py", tmp_path).endswith("It is on its way.\nLooked at ['A1']\n")
    assert provider.requests[1].results == ["shipped"]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/settings.md", [f"PINFOLD_{name.upper()}" for name in Settings.model_fields]),
        ("docs/concepts.md", [*DenyReason, *ReceiptKind]),
        ("docs/enforcement.md", BLAMELESS),
        ("docs/applications.md", get_args(EventKind)),
    ],
    ids=["settings", "reasons and receipts", "blameless reasons", "events"],
)
def test_the_reference_is_complete(page, names):
    assert [name for name in names if f"`{name}`" not in text(page)] == []


def test_every_link_between_pages_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", text(page))]

    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_every_public_name_can_be_imported():
    assert [getattr(pinfold, name).__name__ for name in pinfold.__all__] == pinfold.__all__
