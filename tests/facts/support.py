"""An app with facts on a real swarm, acted for as its worker would."""

import json
from decimal import Decimal

from pinfold import App, Recipient
from pinfold.app.acting import Caller, ToolUse
from pinfold.model.documents import fresh_id
from pinfold.model.envelope import Draft
from pinfold.model.errors import Denied
from pinfold.swarm.direct import Direct
from tests.gate.rig import PERMIT, forbid, plain_agent

REFUND = '== Yutha::Action::"tool:refund"'
OWNS = "context.facts has owner && context.facts.owner == context.on_behalf_of"
OWN_ORDERS = forbid("own-orders", f"!({OWNS})", REFUND) + PERMIT
ORDERS = {"A1": "customer-ann", "B2": "customer-bob"}


def owner(order: str) -> str | None:
    return ORDERS.get(order)


class Desk:
    def __init__(self, rig, *facts, policy=OWN_ORDERS, rules="", tools=(), **options):
        self.rig, self.refunds = rig, []

        def refund(order: str, amount: Decimal = Decimal(5)) -> str:
            self.refunds.append(order)
            return f"refunded {order}"

        self.tools, self.options = [refund, *tools], options
        rig.write(policy, rules)
        self.applied = rig.swarm.apply(self.declare(*facts))
        self.run = rig.start(on_behalf_of="customer-ann").id

    def declare(self, *facts):
        """As a worker that starts with these providers, which applies nothing. A pair is a provider and its options."""
        files = {"constitution": self.rig.folder / "constitution.cedar", "engine": self.rig.folder / "engine.yaml"}
        app = App("shop", map(plain_agent, ["alice", "bob"]), tools=self.tools, **files, **self.options)
        for provider, options in (each if isinstance(each, tuple) else (each, {}) for each in facts):
            app.fact(provider, **options)
        self.catalog = app.catalog()
        return app

    def acting(self):
        return Direct.of(self.rig.core, Caller(agent="alice", run=self.run), fresh_id(), self.catalog)

    async def call(self, tool="refund", step=None, **arguments):
        """`allow`, or the reason for the denial, whose message is kept."""
        acting = self.acting()
        use = ToolUse(tool=tool, arguments=json.dumps(arguments), caller=acting.caller, step=step or fresh_id())
        async with self.catalog.resources.opened():
            outcome = await acting.run_tool(self.catalog.tool(tool), use)
        if outcome.status == "returned":
            return "allow"
        self.message = outcome.value["message"]
        return outcome.value["deny_reason"]

    async def send(self, **fields):
        try:
            await self.acting().send(Draft(recipient=Recipient.for_agent("bob"), payload="hello", **fields))
        except Denied as denial:
            return denial.deny_reason
        return "allow"
