"""A model's tool calls: allowed, denied, in parallel, failing and malformed."""

import pytest

import pinfold
from tests.provider import Call, calling


async def test_an_allowed_call_runs_once_and_the_model_gets_its_result(rig):
    output = await rig.run(calling("refund", order="A1", amount=100), "All settled.")

    assert output == "All settled."
    assert rig.effects == [("refund", "A1", "clerk")]
    assert [request.results for request in rig.requests] == [[], ["Refunded A1."]]
    assert (rig.calls("refund"), rig.outcomes("refund"), rig.denials()) == (["clerk"], ["returned"], [])
    assert rig.endings() == ["completed"]


async def test_a_call_that_the_model_makes_twice_is_judged_and_run_twice(rig):
    await rig.run(calling("refund", order="A1", amount=5), calling("refund", order="A1", amount=5))

    assert rig.effects == [("refund", "A1", "clerk")] * 2
    assert rig.calls("refund") == ["clerk"] * 2


async def test_the_model_hears_of_a_denial_and_recovers(rig):
    output = await rig.run(calling("refund", order="A1", amount=100.01), calling("refund", order="A2", amount=100))

    assert output == "Done."
    assert rig.effects == [("refund", "A2", "clerk")]
    denial, result = rig.requests[-1].results
    assert "small-refunds-only" in denial
    assert result == "Refunded A2."
    assert (rig.calls("refund"), rig.denials()) == (["clerk"], [("clerk", "small-refunds-only")])


async def test_of_parallel_calls_only_the_forbidden_one_is_denied(rig):
    await rig.run(
        [
            calling("refund", order="A1", amount=10),
            calling("refund", order="A2", amount=250),
            calling("restock", order="A3"),
        ]
    )

    assert sorted(rig.effects) == [("refund", "A1", "clerk"), ("restock", "A3", "clerk")]
    first, denial, third = rig.requests[1].results
    assert (first, third) == ("Refunded A1.", "Restocked A3.")
    assert "small-refunds-only" in denial
    assert (rig.calls("refund"), rig.calls("restock")) == (["clerk"], ["clerk"])
    assert rig.denials() == [("clerk", "small-refunds-only")]


async def test_a_tool_that_raises_is_not_tried_again_and_the_model_hears_why(rig):
    output = await rig.run(calling("ship", order="A1"))

    assert output == "Done."
    assert rig.effects == [("ship", "A1", "clerk")]
    (result,) = rig.requests[1].results
    assert "the van has broken down" in result
    assert (rig.calls("ship"), rig.outcomes("ship")) == (["clerk"], ["failed"])


@pytest.mark.parametrize(
    "arguments",
    ['{"order": "A1", "amount": ', '{"order": "A1"}', '{"order": "A1", "amount": "50"}'],
    ids=["broken-json", "missing", "text-for-a-number"],
)
async def test_a_call_with_malformed_arguments_runs_nothing(rig, arguments):
    await rig.run(Call("refund", arguments))

    assert rig.effects == []
    assert rig.calls("refund") == []
    assert rig.endings() == ["completed"]


async def test_a_call_of_a_tool_that_does_not_exist_runs_nothing_and_is_reported(rig):
    try:
        await rig.run(calling("empty_the_till"))
        told = rig.requests[-1].results[0]
    except pinfold.RunFailed as error:  # As the OpenAI Agents SDK does by itself.
        told = str(error)

    assert "empty_the_till" in told or told == "Tool not found"  # All that CrewAI says.
    assert rig.effects == []
    assert rig.calls("empty_the_till") == []
