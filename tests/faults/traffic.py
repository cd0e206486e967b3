"""Callers that go on through the faults, and remember what they were told."""

import asyncio
import itertools
from contextlib import suppress

import pinfold
from pinfold.worker.ports import LOOPBACK

TO_BOOKKEEPER = pinfold.Scope.for_action("envelope.send", recipients=["bookkeeper"])
RUNS_PER_CUSTOMER = 5


async def until_answered(ask):
    while True:
        with suppress(pinfold.Unavailable):
            return await ask()
        await asyncio.sleep(0.2)


class Traffic:
    def __init__(self, site, chance, clerks, suspects):
        self.sends = {}
        """The ids that were acknowledged, by payload."""
        self.runs, self.checkpoints, self.passed_once_stopped, self.stopped = [], [], [], []
        self.is_over = False
        self._site, self._swarm, self._chance = site, site.swarm, chance
        self._clerks, self._suspects, self._numbers = clerks, iter(suspects), itertools.count()
        self._orders = itertools.count()

    async def start(self):
        """Gives a task for each caller."""
        self._customer = await asyncio.to_thread(self._swarm.add_agent, "customer")
        token = await asyncio.to_thread(self._swarm.invite, "vendor")
        url = f"http://{LOOPBACK}:{self._site.gateway_wire.port}"
        self.vendor = await pinfold.join(url, token, home=self._site.folder / "vendor")
        self._site.callback(self.vendor.close)
        await asyncio.to_thread(self._swarm.issue, "vendor", TO_BOOKKEEPER)
        callers = [
            *(lambda clerk=clerk: self._order(clerk) for clerk in self._clerks),
            lambda: self._send(self._customer),
            lambda: self._send(self.vendor),
            lambda: self._stop_a_suspect(self._by_its_chain),
            lambda: self._stop_a_suspect(self._by_revoking),
            self._take_a_checkpoint,
        ]
        return [asyncio.create_task(self._repeat(each)) for each in callers]

    async def _repeat(self, work):
        while not self.is_over:
            await work()
            await asyncio.sleep(self._chance.uniform(0, 1.5))

    async def _order(self, clerk):
        number = next(self._orders)
        order, customer = f"order-{number}", f"customer-{number // RUNS_PER_CUSTOMER}"
        run = await until_answered(
            lambda: self._site.client.start(clerk, order, on_behalf_of=customer, idempotency_key=order)
        )
        self.runs.append(run.run_id)
        # Not for ever: a run that waits out a fault must not thin the traffic.
        with suppress(pinfold.PinfoldError, TimeoutError):
            await asyncio.wait_for(run.result(), 10)

    async def _send(self, sender):
        payload = f"{sender.name}-{next(self._numbers)}"
        for _ in range(2):  # The second is a caller's who never heard of the first.
            sent = await until_answered(lambda: sender.send("bookkeeper", payload, idempotency_key=payload))
            self.sends.setdefault(payload, set()).add(sent)

    async def _stop_a_suspect(self, stop):
        if (name := next(self._suspects, None)) is None:
            return
        suspect = await until_answered(lambda: asyncio.to_thread(self._swarm.agent, name))
        await until_answered(lambda: self._site.client.start(name, idempotency_key=name))
        await asyncio.sleep(self._chance.uniform(1, 3))
        await stop(suspect)
        self.stopped.append(name)
        with suppress(pinfold.Denied):
            await until_answered(lambda: suspect.send("customer", "after", idempotency_key="after"))
            self.passed_once_stopped.append(name)

    async def _by_its_chain(self, suspect):
        with suppress(pinfold.Denied):
            await until_answered(lambda: suspect.send("customer", "psst", tags=["leak"], idempotency_key="leak"))
        info = lambda: asyncio.to_thread(self._swarm.agent_info, suspect.name)  # noqa: E731
        while (await until_answered(info)).standing == "active":
            await asyncio.sleep(0.1)

    async def _by_revoking(self, suspect):
        def revoke():
            if self._swarm.agent_info(suspect.name).standing == "active":
                self._swarm.revoke_agent(suspect.name)

        await until_answered(lambda: asyncio.to_thread(revoke))

    async def _take_a_checkpoint(self):
        self.checkpoints.append(await until_answered(lambda: asyncio.to_thread(self._swarm.checkpoint)))
