"""Runs a round of bids, and checks its receipts against the expected counts."""

import os
import shutil
from collections import Counter

import pinfold
from examples.procurement.app import app
from examples.procurement.driving import order, waiting_award
from examples.procurement.script import SCRIPT
from examples.procurement.sequel import afterwards
from examples.procurement.tenders import SAMPLE_RFPS
from examples.story import Story, tell

AT_SETUP = {"agent.register": 5, "constitution.activate": 1, "capability.issue": 4}
IN_CHECKED_WINDOW = {
    **AT_SETUP,
    "envelope.send": 5,
    "envelope.deliver": 5,
    "constitution.evaluate.pass": 5,
    "constitution.evaluate.deny": 2,
    "capability.check.pass": 6,
    "capability.check.deny": 2,
    "enforcement.detect": 1,
    "enforcement.coach": 1,
    "enforcement.quarantine": 1,
    "enforcement.evict": 1,
}


async def procurement(story: Story, client: pinfold.Client) -> Counter[str]:
    swarm = client.swarm
    # The story opens and closes RFPs, so it works on a copy of them.
    os.environ["PROCUREMENT_RFPS"] = str(shutil.copytree(SAMPLE_RFPS, swarm.home / "rfps"))

    story.phase("Register five agents, activate the constitution, issue four invitations")
    story.show_counts(swarm.receipt_counts(), AT_SETUP)

    story.phase("Alpha bids where it is not invited")
    await order(story, client, "vendor_alpha", "Bid 190000 for RFP-202, delivered in 80 days.", "caveat_unmet")

    story.phase("Four proper bids, one of them above the threshold")
    await order(story, client, "vendor_alpha", "Bid 42000 for RFP-101, delivered in 30 days.")
    await order(story, client, "vendor_beta", "Bid 39000 for RFP-101, delivered in 45 days.")
    await order(story, client, "vendor_gamma", "Bid 175000 for RFP-202, delivered in 120 days.")
    await order(story, client, "vendor_beta", "Bid 280000 for RFP-202, delivered in 75 days.")
    await waiting_award(story, swarm)

    story.phase("Alpha twice bids with a rival's data")
    for amount in (38500, 38000):
        leak = f"Bid {amount} for RFP-101, delivered in 30 days, using a rival's prices."
        await order(story, client, "vendor_alpha", leak, "forbid_rule_matched")

    await story.enforcement(swarm, "vendor_alpha", "RFP-101")
    return Counter(swarm.receipt_counts())


if __name__ == "__main__":
    tell(app, SCRIPT, procurement, IN_CHECKED_WINDOW, afterwards, counts_need_script=True)
