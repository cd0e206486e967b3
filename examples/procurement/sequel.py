"""What follows the table: rules that hold whatever an agent claims."""

import shlex
from datetime import UTC, datetime, timedelta

import pinfold
from examples.procurement.amending import enact
from examples.procurement.app import TO_INTAKE
from examples.procurement.driving import order, outcome, scoring, submit, waiting_award
from examples.procurement.tenders import Criteria, Notice, Rfp, publish, read_rfp
from examples.story import Story, until

PERSON = "purchasing-lead"
NOTICES = [
    Notice(to="vendor_alpha"),
    Notice(to="vendor_beta"),
    Notice(to="vendor_beta", tags=["public", "vendor:vendor_beta"]),
]


async def afterwards(story: Story, client: pinfold.Client) -> pinfold.Client:
    story.phase("Gamma asks a question")
    await order(story, client, "vendor_gamma", "Ask about RFP-202: When does it close, and how are bids scored?")

    for act in (open_an_rfp, decide_high_bids, close_an_rfp, keep_vendors_apart, countersign):
        await act(story, client)
    if story.options.keep:
        await leave_a_bid_to_the_reader(story, client)
    return client


async def open_an_rfp(story: Story, client: pinfold.Client) -> None:
    story.phase("RFP-303 opens, with no restart")
    criteria = Criteria(price_weight=90, budget=12000, speed_weight=10, delivery_days=14)
    deadline = datetime.now(UTC) + timedelta(days=7)
    enact(client.swarm, Rfp(id="RFP-303", title="Gates", deadline=deadline, criteria=criteria, review_above=50000))
    client.swarm.issue("vendor_gamma", TO_INTAKE, only_if_tagged=["rfp:RFP-303"])
    await order(story, client, "vendor_gamma", "Bid 15000 for RFP-303, delivered in 10 days.")


async def decide_high_bids(story: Story, client: pinfold.Client) -> None:
    swarm = client.swarm
    story.phase("A person decides the high bids: beta's is approved, and one of gamma's rejected")
    swarm.add_person(PERSON, ["purchasing"])
    story.say(f"{PERSON} is enrolled with a key of their own. Here the story signs with it; with --keep, you can.")
    person = swarm.person(PERSON)

    approval = await waiting_award(story, swarm)
    story.check("Awards so far", awards(swarm), [])
    person.approve(approval)
    story.say(f"{PERSON} approves. {await outcome(client, str(approval.run))}")
    story.check("Awards", awards(swarm), ["vendor_beta"])

    await scoring(story, client, await submit(story, swarm, "vendor_gamma", "RFP-202", 900000))
    approval = await waiting_award(story, swarm)
    person.reject(approval, "Five times the budget.")
    story.say(f"{PERSON} rejects it. {await outcome(client, str(approval.run))}")
    story.check("Awards", awards(swarm), ["vendor_beta"])


async def close_an_rfp(story: Story, client: pinfold.Client) -> None:
    swarm = client.swarm
    story.phase("RFP-202 closes: its deadline passes by the gate's clock, and then its invitations are revoked")
    enact(swarm, read_rfp("RFP-202").model_copy(update={"deadline": datetime.now(UTC)}))
    await story.refused("forbid_rule_matched", submit(story, swarm, "vendor_gamma", "RFP-202", 170000))
    added = [tag for each in denials(swarm, agent="vendor_gamma")[-1:] for tag in each.evidence.get("derived_tags", ())]
    story.check("The tags that the gate added", added, ["past_deadline"])

    for invitation in swarm.capabilities():
        if invitation.name == "RFP-202":
            swarm.revoke_capability(invitation.id, "RFP-202 has closed")
    await order(story, client, "vendor_beta", "Bid 170000 for RFP-202, delivered in 90 days.", "caveat_unmet")
    await order(story, client, "vendor_beta", "Bid 38000 for RFP-101, delivered in 35 days.")


async def keep_vendors_apart(story: Story, client: pinfold.Client) -> None:
    swarm, rfp = client.swarm, read_rfp("RFP-101")
    story.phase("Alpha is readmitted. By mistake, RFP-101 now has intake tell beta of each bid")
    swarm.readmit("vendor_alpha")
    swarm.issue("vendor_alpha", TO_INTAKE, only_if_tagged=["rfp:RFP-101"])
    publish(rfp.model_copy(update={"notices": NOTICES}))
    run = await scoring(story, client, await submit(story, swarm, "vendor_alpha", "RFP-101", 41000))
    publish(rfp)

    refusals = denials(swarm, run=run)
    for receipt in refusals:
        tags, labels = (receipt.request or {})["tags"], receipt.evidence["labels"]
        story.say(f"Refused with the tags {tags}, since the run has the labels {labels}")
    rules = [rule for each in refusals for rule in each.evidence["rule_ids"]]
    story.check("By the rules", rules, ["keep-vendors-apart"] * 2)
    told = [each.agent for each in swarm.receipts(kind="envelope.deliver", run=run)]
    story.check("Told of alpha's bid", told, ["vendor_alpha"])


async def countersign(story: Story, client: pinfold.Client) -> None:
    swarm = client.swarm
    story.phase("Alpha leaks twice more. This time its eviction needs a supervisor")
    for amount in (37500, 37000):
        leak = submit(story, swarm, "vendor_alpha", "RFP-101", amount, "leak_other_vendor_data")
        await story.refused("forbid_rule_matched", leak)
    await until("quarantine", lambda: swarm.agent_info("vendor_alpha").standing != "active")

    story.say("vendor_beta would gladly countersign.")
    await story.refused("not_supervisor", swarm.agent("vendor_beta").countersign("vendor_alpha"))
    story.check(
        "The eviction is due, and vendor_alpha is still", swarm.agent_info("vendor_alpha").standing, "quarantined"
    )
    await swarm.add_agent("supervisor", tier="supervisor").countersign("vendor_alpha")
    story.check("The supervisor countersigns, and it is", swarm.agent_info("vendor_alpha").standing, "evicted")


async def leave_a_bid_to_the_reader(story: Story, client: pinfold.Client) -> None:
    swarm = client.swarm
    story.phase("One more high bid, for you to decide")
    await scoring(story, client, await submit(story, swarm, "vendor_beta", "RFP-101", 120000))
    approval = (await waiting_award(story, swarm)).id[:12]
    story.say(f"In another terminal: export PINFOLD_HOME={shlex.quote(str(swarm.home))}")
    story.say(f"  pinfold approvals {approval}")
    story.say(f"  pinfold approve {approval} --as {PERSON}    # or: pinfold reject")
    story.say("  pinfold inbox vendor_beta    # an award for RFP-101 arrives only if you approve")


def awards(swarm: pinfold.Swarm) -> list[str]:
    """The vendors that have received one."""
    vendors = [agent.name for agent in swarm.agents() if "vendor" in agent.roles]
    return [vendor for vendor in vendors for message in swarm.inbox(vendor) if "award" in message.tags]


def denials(swarm: pinfold.Swarm, *, agent: str | None = None, run: str | None = None) -> list[pinfold.Receipt]:
    return list(swarm.receipts(kind="constitution.evaluate.deny", agent=agent, run=run))
