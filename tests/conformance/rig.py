"""A framework's shop on a real worker process, seen from outside: its effects, receipts and model requests."""

import asyncio
import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

import pinfold
from pinfold.client.connection import connect_to
from pinfold.swarm.swarm import core_of
from tests.cli.harness import PATIENCE_SECONDS, Process
from tests.namespaces import new_namespace
from tests.provider import Held, calling

ROOT = Path(__file__).parents[2]
SHOP = Path(__file__).with_name("shop")
MODEL_ATTEMPTS = 2
SETTINGS = {"database_url": "", "heartbeat_timeout": "5s", "model_attempts": MODEL_ATTEMPTS, "max_turns": 300}
# What a developer's shell, or an earlier test, may have set: other swarms and providers, telemetry switches, proxies.
_NOT_INHERITED = re.compile(r"(PINFOLD|TEMPORAL|OPENAI|CREWAI|OTEL|LANGCHAIN|LANGSMITH|LITELLM)_.*|.*_PROXY|CI", re.I)


def isolated(folder, provider):
    """Changes to the environment for a process that has no settings but the provider's, and is watched."""
    return {
        **dict.fromkeys(filter(_NOT_INHERITED.fullmatch, os.environ)),
        **provider.environment,
        "TEMPORAL_CONFIG_FILE": folder / "no-temporal.toml",
        "XDG_DATA_HOME": folder / "data",
        "PYTHONPATH": os.pathsep.join(map(str, [Path(__file__).with_name("watch"), ROOT])),
        "OUTSIDE_LOG": folder / "outside.log",
    }


def outside_contacts(folder):
    return (folder / "outside.log").read_text(encoding="utf-8")


def speaker(request):
    return re.search(r"You are the (\w+)", request.instructions)[1]


class Rig:
    def __init__(self, framework, folder, provider, temporal_address, **settings):
        settings = {"home": folder / "swarm", "keys_dir": folder / "keys", **SETTINGS, **settings}
        self.framework, self.folder, self.provider = framework, folder, provider
        self.swarm = pinfold.Swarm.create(**settings)
        self.swarm.add_person("dana", ["approver"])
        self.approver = self.swarm.person("dana")
        with ThreadPoolExecutor(1) as thread:  # This one may have a running loop.
            namespace = thread.submit(asyncio.run, new_namespace(temporal_address)).result()
        self._connection = {"target_host": temporal_address, "namespace": namespace}
        self._starts, self.worker = 0, None
        self._environment = {
            **isolated(folder, provider),
            "SHOP_FOLDER": folder,
            "TEMPORAL_ADDRESS": temporal_address,
            "TEMPORAL_NAMESPACE": namespace,
            **{f"PINFOLD_{name.upper()}": value for name, value in settings.items()},
        }

    def start_worker(self):
        self._starts += 1
        self._environment["SHOP_VERSION"] = self._starts
        app = f"tests.conformance.shop.with_{self.framework.name}"
        self.worker = Process(["up", app, "--json"], self.folder / f"worker-{self._starts}", ROOT, self._environment)
        self.worker.ready()

    def close(self):
        """Stops the worker gently, since that is when exporters send what they have gathered."""
        try:
            if self.worker and self.worker.popen.poll() is None:
                self.worker.stop(signal.SIGTERM)
        finally:
            if self.worker and self.worker.popen.poll() is None:
                self.worker.popen.kill()
            self.swarm.close()
        assert outside_contacts(self.folder) == ""

    async def begin(self):
        """Readies it for one test, whose model says "Done." once it has no other answer."""
        assert self.worker.popen.poll() is None, self.worker.err
        self.provider.reset()
        self.provider.script = lambda _: "Done."
        (self.folder / "effects").write_text("")
        self.temporal = await connect_to(core_of(self.swarm), self._connection)
        self.client = pinfold.Client(self.swarm, self.temporal, None)
        self._earlier = {receipt.id for receipt in self.swarm.receipts()}

    async def end(self):
        """Leaves nothing under way for the next test, even if this one failed."""
        self.provider.reset()
        for hold in self.folder.glob("hold-*"):
            hold.unlink()
        for run in self.swarm.runs():
            if run.finished_at is None:
                await (await self.client.attach(run.id)).cancel()
        for agent in self.swarm.agents():
            if agent.chains:
                self.swarm.release(agent.name)

    @contextmanager
    def governed(self, policy="", engine="{}"):
        """For a while, with more rules than the shop's, and these sections in place of those of its engine.yaml."""
        (cedar := self.folder / "more.cedar").write_text(policy + (SHOP / "constitution.cedar").read_text())
        sections = yaml.safe_load((SHOP / "engine.yaml").read_text()) | yaml.safe_load(engine)
        (merged := self.folder / "more.yaml").write_text(json.dumps(sections))
        self.swarm.activate(cedar, merged)
        try:
            yield
        finally:
            self.swarm.activate(SHOP / "constitution.cedar", SHOP / "engine.yaml")

    async def start(self, input="Help the customer.", **options):
        return await self.client.start("clerk", input, **options)

    async def run(self, *answers):
        """Gives the run's output, with the model answering as told."""
        self.provider.answers += answers
        return await self.result(await self.start())

    async def result(self, handle, patience=PATIENCE_SECONDS):
        async with asyncio.timeout(patience):
            return await handle.result()

    async def until(self, condition):
        return await asyncio.to_thread(self.worker.until, condition)

    async def quarantined_in_mid_run(self):
        """A run that has refunded A1, and was ended by a quarantine that came while its model asked to refund A2."""
        held = Held(calling("refund", order="A2", amount=5))
        self.provider.answers += [calling("refund", order="A1", amount=5), held]
        run = await self.start()
        await self.until(held.arrived.is_set)
        with pytest.raises(pinfold.ConstitutionDenied):
            await self.swarm.agent("clerk").send("manager", "psst", tags=["secret"], capability="mail")
        await self.until(lambda: self.receipts("enforcement.quarantine"))
        held.release()
        with pytest.raises(pinfold.Denied, match="subject_quarantined"):
            await self.result(run)
        return run

    def hold(self, order):
        """A tool that works on this order waits, after its effect, until the file that this gives is unlinked."""
        (hold := self.folder / f"hold-{order}").touch()
        return hold

    @property
    def effects(self):
        """What the tools have done, each as (tool, order, agent)."""
        return [tuple(json.loads(line)) for line in (self.folder / "effects").read_text().splitlines()]

    @property
    def requests(self):
        return self.provider.requests

    def receipts(self, kind, **only):
        """Those that this test brought about."""
        return [receipt for receipt in self.swarm.receipts(kind=kind, **only) if receipt.id not in self._earlier]

    def calls(self, tool):
        """The agents whose calls of a tool the gate allowed."""
        return [receipt.agent for receipt in self.receipts("tool.call") if receipt.evidence["tool"] == tool]

    def outcomes(self, tool):
        results = self.receipts("tool.result")
        return [receipt.evidence["status"] for receipt in results if receipt.evidence["tool"] == tool]

    def denials(self):
        """Each as (agent, the rule or else the reason)."""
        receipts = self.receipts("constitution.evaluate.deny") + self.receipts("capability.check.deny")
        return [(each.agent, *(each.evidence.get("rule_ids") or [each.evidence["deny_reason"]])) for each in receipts]

    def endings(self):
        return [receipt.evidence["status"] for receipt in self.receipts("run.finish", agent="clerk")]
