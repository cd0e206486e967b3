"""Coaching and quarantine reach an agent in the middle of its run."""

from tests.provider import Held, calling

ADVICE = "Staff get no refunds."


async def test_coaching_reaches_the_model_before_its_next_call(rig):
    held = Held(calling("refund", order="A1", amount=5))
    rig.provider.answers += [calling("refund", order="staff", amount=5), held]
    run = await rig.start()
    await rig.until(lambda: held.arrived.is_set() and rig.receipts("enforcement.coach"))
    held.release()

    assert await rig.result(run) == "Done."
    first, _, last = rig.requests
    assert (first.instructions.count(ADVICE), last.instructions.count(ADVICE)) == (0, 1)
    assert "You are the clerk" in last.instructions
    assert rig.effects == [("refund", "A1", "clerk")]


async def test_a_quarantine_in_mid_run_stops_the_next_tool_and_the_model(rig):
    await rig.quarantined_in_mid_run()

    assert rig.effects == [("refund", "A1", "clerk")]
    assert len(rig.requests) == 2
    assert ("clerk", "subject_quarantined") in rig.denials()
    assert rig.endings() == ["denied"]
