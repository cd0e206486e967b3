import re
from pathlib import Path

from pinfold.model.constitution import Source
from pinfold.model.settings import Settings
from pinfold.rules.constitution import check_constitution

MANUAL = Path(__file__).parents[2] / "docs" / "constitutions.md"


def examples(language):
    return Source(language, "".join(re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)))


def test_the_examples_in_the_manual_are_accepted():
    pay = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
    checked = check_constitution(examples("cedar"), examples("yaml"), {"pay": pay}, Settings())
    assert checked.rule_ids == ("no-large-payments", "no-unverified-claims", "line-10", "no-capabilities-for-the-bank")
    assert [rule.name for rule in checked.engine.enforcement_rules] == ["repeated_claims"]
