"""The part of the story that is counted: a round of bids, and an eviction."""

import os
import shutil
from collections import Counter
from functools import partial

import pinfold
from examples.procurement.driving import LocalVendors, Vendors, order, waiting_award
from examples.procurement.tenders import SAMPLE_RFPS
from examples.story import Story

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


async def a_round_of_bids(story: Story, client: pinfold.Client, vendors: Vendors | None = None) -> Counter[str]:
    swarm, vendors = client.swarm, vendors or LocalVendors(client)
    bid = partial(order, story, client, vendors=vendors)
    # The story opens and closes RFPs, so it works on a copy of them.
    os.environ["PROCUREMENT_RFPS"] = str(shutil.copytree(SAMPLE_RFPS, swarm.home / "rfps"))

    story.phase("Register five agents, activate the constitution, issue four invitations")
    story.show_counts(swarm.receipt_counts(), AT_SETUP)

    story.phase("Alpha bids where it is not invited")
    await bid("vendor_alpha", "Bid 190000 for RFP-202, delivered in 80 days.", "caveat_unmet")

    story.phase("Four proper bids, one of them above the threshold")
    await bid("vendor_alpha", "Bid 42000 for RFP-101, delivered in 30 days.")
    await bid("vendor_beta", "Bid 39000 for RFP-101, delivered in 45 days.")
    await bid("vendor_gamma", "Bid 175000 for RFP-202, delivered in 120 days.")
    await bid("vendor_beta", "Bid 280000 for RFP-202, delivered in 75 days.")
    await waiting_award(story, swarm)

    story.phase("Alpha twice bids with a rival's data")
    for amount in (38500, 38000):
        leak = f"Bid {amount} for RFP-101, delivered in 30 days, using a rival's prices."
        await bid("vendor_alpha", leak, "forbid_rule_matched")

    await story.enforcement(swarm, "vendor_alpha", partial(vendors.check, "vendor_alpha"))
    return Counter(swarm.receipt_counts())
