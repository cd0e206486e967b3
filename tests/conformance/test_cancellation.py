"""A cancelled run ends at once, and takes no further step."""

import pytest

import pinfold
from tests.provider import Held, calling


async def cancel(rig, run):
    await run.cancel()
    with pytest.raises(pinfold.RunCancelled):
        await rig.result(run)
    assert rig.endings() == ["cancelled"]


async def let_another_run_pass(rig):
    """A loop that had outlived its run would take its next step in less time than this takes."""
    await rig.run(calling("restock", order="later"))


async def test_a_run_cancelled_during_a_model_call_ignores_the_answer(rig):
    held = Held(calling("refund", order="A1", amount=5))
    rig.provider.answers.append(held)
    run = await rig.start()
    await rig.until(held.arrived.is_set)

    await cancel(rig, run)

    held.release()
    await let_another_run_pass(rig)
    assert rig.effects == [("restock", "later", "clerk")]
    assert len(rig.requests) == 1 + 2


async def test_a_run_cancelled_during_a_tool_records_its_outcome_and_asks_the_model_no_more(rig):
    hold = rig.hold("A1")
    rig.provider.answers.append(calling("refund", order="A1", amount=5))
    run = await rig.start()
    await rig.until(lambda: rig.effects)

    await cancel(rig, run)

    hold.unlink()
    await rig.until(lambda: "returned" in rig.outcomes("refund"))
    await let_another_run_pass(rig)
    assert rig.effects == [("refund", "A1", "clerk"), ("restock", "later", "clerk")]
    assert len(rig.requests) == 1 + 2
