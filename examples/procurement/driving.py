"""How the story sets the agents to work, and finds out what came of it."""

from dataclasses import dataclass
from typing import Protocol

import pinfold
from examples.procurement.tenders import Bid
from examples.story import Story, until


class Vendors(Protocol):
    async def run(self, vendor: str, text: str) -> str: ...

    async def check(self, vendor: str) -> None:
        """Has the vendor ask the buyer's gate whether its first invitation holds."""


@dataclass
class LocalVendors:
    client: pinfold.Client

    async def run(self, vendor: str, text: str) -> str:
        return str((await (await self.client.start(vendor, text)).result()).raw)

    async def check(self, vendor: str) -> None:
        swarm = self.client.swarm
        await swarm.agent(vendor).check(swarm.capabilities(vendor)[0].id, "envelope.send")


async def order(
    story: Story,
    client: pinfold.Client,
    vendor: str,
    text: str,
    deny_reason: str | None = None,
    *,
    vendors: Vendors | None = None,
) -> None:
    """Runs a vendor's crew, and shows what came of it. The script must send one envelope, or get `deny_reason`."""
    swarm = client.swarm
    story.say(f"To {vendor}: {text}")
    earlier = sum(swarm.receipt_counts(agent=vendor).values())
    try:
        story.say(f"  {vendor}: {await (vendors or LocalVendors(client)).run(vendor, text)}")
    except pinfold.Denied as denied:  # A quarantine can begin before the crew has had its last word.
        story.say(f"  {denied}")

    receipts = list(swarm.receipts(agent=vendor))[earlier:]
    sent = [receipt.evidence for receipt in receipts if receipt.kind == "envelope.send"]
    denials = [receipt.evidence["deny_reason"] for receipt in receipts if receipt.kind.endswith(".deny")]
    if story.scripted and (len(sent), denials) != ((0, [deny_reason]) if deny_reason else (1, [])):
        story.mismatch(f"expected {deny_reason or 'one envelope'}, and found {len(sent)} and the denials {denials}")
    for bid in (each["envelope"] for each in sent if each["purpose"] == "message"):
        await scoring(story, client, bid)


async def submit(story: Story, swarm: pinfold.Swarm, vendor: str, rfp: str, amount: int, *more_tags: str) -> str:
    """A vendor bids without its crew, so that no model has a say in what follows. Returns the envelope's id."""
    tags = ["submission", f"rfp:{rfp}", *more_tags]
    story.say(f"{vendor} bids {amount}, with the tags {', '.join(tags)}")
    held = [each for each in swarm.capabilities(vendor) if each.status == "active"]
    (invitation,) = [each for each in held if f"rfp:{rfp}" in each.caveats.only_if_tagged]
    bid = Bid(amount=amount, delivery_days=14)
    return await swarm.agent(vendor).send(
        "buyer_intake", bid, tags=tags, performative="request_action", capability=invitation.id
    )


async def scoring(story: Story, client: pinfold.Client, bid: str) -> str:
    """Waits for the run of intake that a bid starts, and returns its id."""
    run = await until("run of intake", lambda: next((r.id for r in client.swarm.runs() if r.envelope_id == bid), None))
    story.say(f"  buyer_intake: {await outcome(client, run)}")
    return run


async def waiting_award(story: Story, swarm: pinfold.Swarm) -> pinfold.Approval:
    approval = (await until("approval to decide", swarm.approvals))[0]
    bid = approval.content
    story.say(f"{approval.agent} waits for a person: award {bid['rfp']} to {bid['vendor']}, for {bid['amount']:,.0f}?")
    return approval


async def outcome(client: pinfold.Client, run: str) -> str:
    handle = await client.attach(run)
    return str((await handle.result())["outcome"])
