"""Runs a round of bids, and checks its receipts against the expected counts."""

import os
import shutil
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial

import pinfold
from examples.procurement.app import TO_INTAKE, app
from examples.procurement.script import SCRIPT
from examples.procurement.tenders import SAMPLE_RFPS, Criteria, Rfp, publish, read_rfp
from examples.story import Story, tell, until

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
    (prompt,) = await until("prompt for a person", swarm.prompts)
    story.say(f"{prompt.agent} waits for a person. {prompt.question['reason']} The story answers yes.")
    swarm.answer(prompt.id, "yes")
    story.say(f"  {prompt.agent}: {await outcome(client, prompt.run)}")

    story.phase("Alpha twice bids with a rival's data")
    for amount in (38500, 38000):
        leak = f"Bid {amount} for RFP-101, delivered in 30 days, using a rival's prices."
        await order(story, client, "vendor_alpha", leak, "forbid_rule_matched")

    await story.enforcement(swarm, "vendor_alpha", "RFP-101")
    return Counter(swarm.receipt_counts())


async def afterwards(story: Story, client: pinfold.Client) -> None:
    swarm, now = client.swarm, datetime.now(UTC)

    story.phase("Gamma asks a question")
    await order(story, client, "vendor_gamma", "Ask about RFP-202: When does it close, and how are bids scored?")

    story.phase("RFP-303 opens, with no restart")
    criteria = Criteria(price_weight=90, budget=12000, speed_weight=10, delivery_days=14)
    publish(Rfp(id="RFP-303", title="Gates", deadline=now + timedelta(days=7), criteria=criteria, review_above=50000))
    swarm.issue("vendor_gamma", TO_INTAKE, only_if_tagged=["rfp:RFP-303"])
    await order(story, client, "vendor_gamma", "Bid 15000 for RFP-303, delivered in 10 days.")

    story.phase("RFP-202 closes: its deadline passes, and then its invitations are revoked")
    publish(read_rfp("RFP-202").model_copy(update={"deadline": now}))
    late = "Bid 170000 for RFP-202, delivered in 90 days."
    await order(story, client, "vendor_gamma", late, "forbid_rule_matched")
    for invitation in swarm.capabilities():
        if invitation.name == "RFP-202":
            swarm.revoke_capability(invitation.id, "RFP-202 has closed")
    await order(story, client, "vendor_beta", late, "caveat_unmet")
    await order(story, client, "vendor_beta", "Bid 38000 for RFP-101, delivered in 35 days.")


async def order(story: Story, client: pinfold.Client, vendor: str, text: str, deny_reason: str | None = None) -> None:
    """Runs a vendor's crew, and shows what came of it. The script must send one envelope, or get `deny_reason`."""
    swarm = client.swarm
    story.say(f"To {vendor}: {text}")
    run = await client.start(vendor, text)
    try:
        story.say(f"  {vendor}: {(await run.result()).raw}")
    except pinfold.Denied as denied:  # A quarantine can begin before the crew has had its last word.
        story.say(f"  {denied}")

    receipts = list(swarm.receipts(run=run.run_id))
    sent = [receipt.evidence for receipt in receipts if receipt.kind == "envelope.send"]
    denials = [receipt.evidence["deny_reason"] for receipt in receipts if receipt.kind.endswith(".deny")]
    if story.scripted and (len(sent), denials) != ((0, [deny_reason]) if deny_reason else (1, [])):
        story.mismatch(f"expected {deny_reason or 'one envelope'}, and found {len(sent)} and the denials {denials}")
    for bid in (each["envelope"] for each in sent if each["purpose"] == "message"):
        scoring = await until("run of intake", partial(run_started_by, swarm, bid))
        story.say(f"  buyer_intake: {await outcome(client, scoring)}")


def run_started_by(swarm: pinfold.Swarm, envelope: str) -> str | None:
    return next((run.id for run in swarm.runs() if run.envelope_id == envelope), None)


async def outcome(client: pinfold.Client, run: str) -> str:
    handle = await client.attach(run)
    return str((await handle.result())["outcome"])


if __name__ == "__main__":
    tell(app, SCRIPT, procurement, IN_CHECKED_WINDOW, afterwards)
