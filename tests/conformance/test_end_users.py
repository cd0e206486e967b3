"""One end user's coaching and quarantine reach that end user's model calls, and no other's."""

from contextlib import suppress

import pytest

import pinfold
from tests.provider import Held, calling

ADVICE = "Staff get no refunds."
ENGINE = f"""
enforcement_rules:
  - name: coached
    detect: &once {{trigger: {{receipt_kind: constitution.evaluate.deny}}, count_threshold: 1, time_window: 1h,
                   group_by: on_behalf_of}}
    coach: {{cooldown: 0s, guidance_template: {ADVICE}}}
  - name: stopped
    detect: {{<<: *once, count_threshold: 2}}
    quarantine: {{escalate_after: 0s}}
"""


@pytest.fixture
def client(rig):
    if rig.framework.name == "plain":
        pytest.skip("a plain agent calls its model by itself")
    with rig.governed(engine=ENGINE):
        yield pinfold.Client(rig.swarm, rig.temporal, None)
    for case in rig.swarm.cases("clerk"):
        rig.swarm.release("clerk", on_behalf_of=case.acting_for)


async def test_a_chain_for_one_end_user_reaches_only_their_model_calls(rig, client):
    async def run(user, *answers):
        rig.provider.answers += answers
        return await rig.result(await client.start("clerk", "Help.", on_behalf_of=user))

    await run("ann", calling("refund", order="staff", amount=5))
    await rig.until(lambda: rig.receipts("enforcement.coach"))
    rig.provider.answers.append(held := Held(calling("refund", order="A1", amount=5)))
    under_way = await client.start("clerk", "Help.", on_behalf_of="ann")
    await rig.until(held.arrived.is_set)
    assert ADVICE in rig.requests[-1].instructions

    with suppress(pinfold.Denied):  # The quarantine may land before this run's last model call.
        await run("ann", calling("refund", order="staff", amount=6))
    await rig.until(lambda: rig.receipts("enforcement.quarantine"))
    asked = len(rig.requests)
    held.release()
    with pytest.raises(pinfold.Denied, match="quarantined for this end user"):
        await rig.result(under_way)
    assert len(rig.requests) == asked

    assert await run("ben", calling("refund", order="B1", amount=5)) == "Done."
    assert [ADVICE in request.instructions for request in rig.requests[asked:]] == [False, False]
    assert rig.effects == [("refund", "B1", "clerk")]
