"""What a crew's own code is given and gives back keeps its types."""

from decimal import Decimal

import pinfold
from tests.crews.support import agent, crew_of, deploy, task


async def test_the_callbacks_around_a_kickoff_compute_with_the_callers_types(swarm):
    crew = crew_of(
        task(agent("Clerk"), "Pay {amount}."),
        before_kickoff_callbacks=[lambda inputs: {"amount": inputs["amount"] * 2}],
        after_kickoff_callbacks=[lambda output: (output.raw, Decimal(1))],
    )
    model = await deploy(swarm, pinfold.App("desk", [crew]), {"Clerk": ["Done."]})

    assert await swarm.run(crew, {"amount": Decimal(150)}) == ("Done.", Decimal(1))
    assert "Pay 300." in model.turns[0].input
