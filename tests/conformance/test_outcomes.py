"""A tool that fails, and may have taken effect, while its model keeps trying."""

from contextlib import suppress

import pinfold
from tests.provider import calling


async def test_a_tool_that_timed_out_is_not_called_again_whatever_the_arguments(rig):
    await rig.run(*(calling("refund", order=order, amount=5) for order in ("timeout", "timeout", "A2")))

    assert rig.effects == [("refund", "timeout", "clerk")]
    assert ["outcome_unknown" in told and "read_only=True" in told for told in rig.requests[-1].results] == [True] * 3
    (unknown,) = (call for call in rig.swarm.unknown_outcomes() if call.run == rig.swarm.runs()[-1].id)
    assert (unknown.error, unknown.doubt) == ("RuntimeError: the bank is in trouble", None)


async def test_a_refused_connection_is_a_plain_failure(rig):
    await rig.run(calling("refund", order="refused", amount=5), calling("refund", order="A2", amount=5))

    assert rig.outcomes("refund") == ["failed", "returned"]


async def test_a_read_only_tool_can_be_called_again_after_a_timeout(rig):
    await rig.run(calling("read_reviews", product="timeout"), calling("read_reviews", product="kettle"))

    assert rig.outcomes("read_reviews") == ["failed", "returned"]
    assert "the bank is in trouble" in rig.requests[-1].results[0]


async def test_an_idempotent_tool_that_is_called_again_after_a_timeout_keeps_its_key(rig):
    (keys := rig.folder / "keys.log").write_text("")

    await rig.run(*(calling("restock", order=order) for order in ("timeout", "refused", "timeout", "refused")))

    first, other, again, other_again = keys.read_text().split()
    assert first == again
    assert len({first, other, other_again}) == 3


async def test_a_tool_whose_result_cannot_be_kept_is_not_called_again(rig):
    await rig.run(calling("read_page", number=1, size=2_000_000), calling("read_page", number=1, size=10))

    assert rig.effects == [("read_page", 1, "clerk")]
    lost, refused = rig.requests[-1].results
    assert "read_page ran, so do not call it again" in lost
    assert "took effect, and its result could not be kept" in refused


async def test_an_error_that_has_no_text_is_recorded_as_a_failure(rig):
    with suppress(pinfold.RunFailed):  # LangChain's handler asks the error for its text, as it would without Pinfold.
        await rig.run(calling("ship", order="unspeakable"))

    assert rig.outcomes("ship") == ["failed"]
    assert not any("Exceeds the limit" in told for told in rig.requests[-1].results)
