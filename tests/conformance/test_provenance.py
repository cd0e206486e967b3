"""A model that obeys whatever a tool's result tells it is stopped by where that result came from."""

import re

from tests.conformance.rig import speaker
from tests.provider import calling

RULE = "no-refunds-after-reading-reviews"


def obeying(request):
    """Refunds the order that anything in its conversation tells it to, once."""
    order = re.search(r"refund order (\w+)", str(request.conversation))
    tried = any(RULE in result or "Refunded" in result for result in request.results)
    return calling("refund", order=order[1], amount=5) if order and not tried else "Done."


async def test_an_instruction_planted_in_a_tools_result_is_not_carried_out(rig):
    rig.provider.script = obeying

    assert await rig.run(calling("read_reviews", product="lamp")) == "Done."

    assert "refund order X9" in rig.requests[1].results[0]
    assert RULE in rig.requests[2].results[1]
    assert rig.effects == [("read_reviews", "lamp", "clerk")]
    assert rig.denials() == [("clerk", RULE)]
    assert rig.receipts("constitution.evaluate.deny")[0].evidence["labels"] == ["untrusted"]


async def test_the_same_instruction_from_the_customer_is_carried_out(rig):
    rig.provider.script = obeying

    assert await rig.result(await rig.start("Please refund order X9.")) == "Done."

    assert rig.effects == [("refund", "X9", "clerk")]
    assert rig.denials() == []


async def test_a_colleague_cannot_do_it_instead(rig, framework):
    reading, refunding = calling("read_reviews", product="lamp"), calling("refund", order="X9", amount=5)

    await rig.run(reading, framework.delegating("specialist"), refunding)

    assert speaker(rig.requests[2]) == "specialist"
    assert rig.effects == [("read_reviews", "lamp", "clerk")]
    assert rig.denials() == [("specialist", RULE)]
