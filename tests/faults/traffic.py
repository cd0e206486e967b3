"""Callers that go on through the faults, and remember what they were told."""

import asyncio
import itertools
from collections import Counter
from contextlib import suppress
from functools import partial

import pinfold
from pinfold.worker.ports import LOOPBACK

TO_BOOKKEEPER = pinfold.Scope.for_action("envelope.send", recipients=["bookkeeper"])
RUNS_PER_CUSTOMER = 7


class Traffic:
    def __init__(self, site, chance, clerks, suspects):
        self.sends = {}
        """The ids that were acknowledged, by payload."""
        self.runs, self.checkpoints, self.passed_once_stopped, self.stopped = site.started_runs, [], [], []
        self.is_over, self.retried = False, Counter()
        self._site, self._ask, self._chance = site, site.until_answered, chance
        self._clerks, self._suspects, self._numbers = clerks, iter(suspects), itertools.count()
        self._orders = itertools.count()

    async def start(self):
        """Gives a task for each caller."""
        await asyncio.to_thread(self._site.swarm.add_agent, "customer")
        token = await asyncio.to_thread(self._site.swarm.invite, "vendor")
        url = f"http://{LOOPBACK}:{self._site.gateway_wire.port}"
        self.vendor = await pinfold.join(url, token, home=self._site.folder / "vendor")
        self._site.callback(self.vendor.close)
        await asyncio.to_thread(self._site.swarm.issue, "vendor", TO_BOOKKEEPER)
        callers = [
            *(lambda clerk=clerk: self._order(clerk) for clerk in self._clerks),
            lambda: self._send("customer"),
            lambda: self._send("vendor"),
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
        run = await self._ask(
            lambda: self._site.client.start(clerk, order, on_behalf_of=customer, idempotency_key=order)
        )
        self.runs.append(run.run_id)
        # Not for ever: a run that waits out a fault must not thin the traffic.
        with suppress(pinfold.PinfoldError, TimeoutError):
            await asyncio.wait_for(run.result(), 10)

    async def retry_runs(self):
        """The operator, who has those runs go on that a fault was meant to stop. Any other stays as it ended."""
        while True:
            for run, options in await self._ask(lambda: asyncio.to_thread(self.runs_to_retry)):
                await self._ask(partial(self._retry, run, options))
            await asyncio.sleep(0.3)

    def runs_to_retry(self):
        swarm, found = self._site.swarm, []
        for run in (*swarm.runs(status="lost"), *swarm.runs(status="failed")):
            if run.agent in self._clerks and (run.status == "lost" or "401" in run.error):
                found.append((run.id, {}))
            elif run.agent == "plain-clerk" and "paid by version" in run.error:
                found.append((run.id, {"use_recorded": True}))
        return found

    async def _retry(self, run, options):
        # It is refused if it has been done already, with the answer lost.
        if (run, options) in await asyncio.to_thread(self.runs_to_retry):
            await self._site.client.retry(run, **options)
            self.retried["with the recorded step" if options else "as it was"] += 1

    async def _send_as(self, name, to, payload, **options):
        async def send():
            # Anew each time, since a restore replaces the swarm.
            sender = self.vendor if name == "vendor" else await asyncio.to_thread(self._site.swarm.agent, name)
            return await sender.send(to, payload, idempotency_key=payload, **options)

        return await self._ask(send)

    async def _send(self, sender):
        payload = f"{sender}-{next(self._numbers)}"
        for _ in range(2):  # The second is a caller's who never heard of the first.
            sent = await self._send_as(sender, "bookkeeper", payload)
            self.sends.setdefault(payload, set()).add(sent)

    async def _stop_a_suspect(self, stop):
        if (name := next(self._suspects, None)) is None:
            return
        await self._ask(lambda: self._site.client.start(name, idempotency_key=name))
        await asyncio.sleep(self._chance.uniform(1, 3))
        await stop(name)
        self.stopped.append(name)
        with suppress(pinfold.Denied):
            await self._send_as(name, "customer", "after")
            self.passed_once_stopped.append(name)

    async def _by_its_chain(self, suspect):
        with suppress(pinfold.Denied):
            await self._send_as(suspect, "customer", "psst", tags=["leak"])
        info = lambda: asyncio.to_thread(self._site.swarm.agent_info, suspect)  # noqa: E731
        while (await self._ask(info)).standing == "active":
            await asyncio.sleep(0.1)

    async def _by_revoking(self, suspect):
        def revoke():
            if self._site.swarm.agent_info(suspect).standing == "active":
                self._site.swarm.revoke_agent(suspect)

        await self._ask(lambda: asyncio.to_thread(revoke))

    async def _take_a_checkpoint(self):
        self.checkpoints.append(await self._ask(lambda: asyncio.to_thread(self._site.swarm.checkpoint)))
