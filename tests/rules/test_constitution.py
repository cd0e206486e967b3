import json
import re
from pathlib import Path

from pinfold.model.constitution import Source
from pinfold.model.facts import FactRecord
from pinfold.model.settings import Settings
from pinfold.rules.constitution import check_constitution

MANUAL = Path(__file__).parents[2] / "docs" / "constitutions.md"


def examples(language):
    return Source(language, "".join(re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)))


def test_the_examples_in_the_manual_are_accepted():
    pay = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
    refund = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
    returns = json.dumps({"type": "object", "properties": {"order_owner": {"type": "string"}}})
    owner = FactRecord(name="order_owner", arguments=["order_id"], returns=returns)

    checked = check_constitution(
        examples("cedar"), examples("yaml"), {"pay": pay, "refund": refund}, Settings(), [owner]
    )

    named = ("no-large-payments", "no-unverified-claims", "line-10", "no-capabilities-for-the-bank", "own-orders-only")
    assert checked.rule_ids == named
    assert [rule.name for rule in checked.engine.enforcement_rules] == ["repeated_claims"]
