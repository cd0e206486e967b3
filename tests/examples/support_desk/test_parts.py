"""The difference between the versions, the shop's books, and the story."""

import ast
import difflib
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

import pinfold
from examples.support_desk.shop import Shop
from tests.examples.support_desk.rig import ROOT
from tests.rehearsal.support import assert_replay_changes_nothing

FOLDER = ROOT / "examples" / "support_desk"


def source(module):
    return (FOLDER / f"{module}.py").read_text(encoding="utf-8")


def test_five_lines_and_the_fact_provider_govern_the_desk():
    governed = source("app")
    (provider,) = [node for node in ast.parse(governed).body if getattr(node, "name", "") == "owner"]
    governed = governed.replace(f"\n{ast.get_source_segment(governed, provider)}\n\n\n", "")

    marks = [line[0] for line in difflib.ndiff(source("plain").splitlines(), governed.splitlines())]

    assert 0 < marks.count("+") <= 5
    assert marks.count("-") <= 5
    assert len(provider.body) == 1


@pytest.mark.parametrize("module", ["plain", "team", "shop", "web", "__init__"])
def test_nothing_of_pinfold_is_in_the_plain_version(module):
    assert "pinfold" not in source(module).lower()


@pytest.fixture
def shop(monkeypatch, tmp_path):
    monkeypatch.setenv("SUPPORT_DESK_DATA", str(tmp_path))
    Shop().create(customers=1)
    return Shop()


@pytest.mark.parametrize(
    ("order", "amount", "words"),
    [
        *[("B01", amount, "above zero, in whole cents") for amount in ("0", "-1", "0.001", "NaN", "Infinity")],
        ("B01", "40.01", "more than is left"),
        ("B01", "1e300", "more than is left"),
        ("Z99", "1", "no such order"),
    ],
)
def test_the_shop_books_no_impossible_refund(shop, order, amount, words):
    with pytest.raises(ValueError, match=words):
        shop.refund(order, Decimal(amount))

    assert shop.refunds() == []


def test_refunds_at_once_never_add_up_to_more_than_was_paid(shop):
    with ThreadPoolExecutor(10) as threads:
        tries = [threads.submit(shop.refund, "B01", Decimal(10)) for _ in range(10)]

    assert [type(each.exception()) for each in tries].count(ValueError) == 6
    assert shop.orders_of("customer-01")[1] == "B01: paid 40.00, refunded 40.00"


def test_the_story_runs_without_a_key(example, tmp_path):
    done = example("support_desk", "--json")

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "desk: Refunded 100.00 on order A07." in done.stdout
    counts, home = json.loads(done.stdout.splitlines()[-1]).values()
    with pinfold.Swarm.open(home) as swarm:
        assert_replay_changes_nothing(swarm, tmp_path)
    assert [counts[kind] for kind in ("run.start", "tool.call", "enforcement.quarantine")] == [7, 3, 1]
