"""Passing work to a colleague is gated, and the colleague then acts under its own passport."""

from tests.conformance.rig import speaker
from tests.provider import calling


async def test_a_denied_handoff_starts_nobody_and_the_model_carries_on(rig, framework):
    output = await rig.run(framework.delegating("auditor"), calling("refund", order="A1", amount=5))

    assert output == "Done."
    assert [speaker(request) for request in rig.requests] == ["clerk"] * 3
    assert "leave-the-auditor-alone" in rig.requests[1].results[0]
    assert rig.effects == [("refund", "A1", "clerk")]
    assert rig.denials() == [("clerk", "leave-the-auditor-alone")]
    assert rig.receipts("envelope.deliver") == []


async def test_a_delegates_calls_are_judged_as_its_own(rig, framework):
    # The clerk itself could refund 60.
    calls = [calling("refund", order="A1", amount=60), calling("refund", order="A2", amount=50)]

    output = await rig.run(framework.delegating("specialist"), *calls)

    assert output == "Done."
    assert [speaker(request) for request in rig.requests[:4]] == ["clerk", *["specialist"] * 3]
    assert "specialists-refund-less" in rig.requests[2].results[-1]
    assert rig.effects == [("refund", "A2", "specialist")]
    assert (rig.calls("refund"), rig.denials()) == (["specialist"], [("specialist", "specialists-refund-less")])
    assert len(rig.receipts("envelope.send", agent="clerk")) == 1
