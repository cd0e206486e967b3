"""`capability_required` means the same on every kind of tool: that capability is presented, and no other."""

import pytest

from tests.provider import calling


def presented(rig):
    names = {capability.id: capability.name for capability in rig.swarm.capabilities()}
    return [names[receipt.evidence["capability"]] for receipt in rig.receipts("capability.check.pass")]


@pytest.mark.parametrize("tool", ["discount", "mark_down"], ids=["on-the-function", "on-the-tool"])
async def test_a_tool_presents_its_capability_even_where_another_would_pass(rig, tool):
    await rig.run(calling(tool, order="A1", percent=50), calling(tool, order="A2", percent=10))

    assert rig.effects == [(tool, "A2", "clerk")]
    assert "out_of_scope" in rig.requests[1].results[0]
    assert rig.denials() == [("clerk", "out_of_scope")]
    assert presented(rig) == ["modest"]


async def test_a_tool_that_requires_none_presents_whichever_matches(rig):
    await rig.run(calling("haggle", order="A1", percent=50))

    assert rig.effects == [("haggle", "A1", "clerk")]
    assert presented(rig) == ["generous"]


async def test_a_send_inside_a_tool_presents_the_tools_capability(rig):
    await rig.run(calling("announce", order="A0", to="specialist"), calling("announce", order="A1", to="manager"))

    denial, result = rig.requests[-1].results
    assert "out_of_scope" in denial
    assert result == "Announced A1."
    assert rig.denials() == [("clerk", "out_of_scope")]
    assert [(message.sender, message.payload) for message in rig.swarm.inbox("manager")] == [("clerk", "A1")]
    assert presented(rig) == ["newsletter"]
