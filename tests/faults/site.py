"""A whole deployment, whose parts are started again when they die, as a supervisor would."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import pinfold
from pinfold.client.connection import connect_to
from pinfold.swarm.swarm import core_of
from pinfold.worker.ports import LOOPBACK, free_port
from pinfold.worker.server import embedded_server
from tests.cli.harness import Process
from tests.faults.wires import Wire
from tests.namespaces import new_namespace
from tests.postgres import throwaway_postgres

ROOT = Path(__file__).parents[2]
DISK_MB = 1000
SETTINGS = {
    "heartbeat_timeout": "5s",
    "reconcile_interval": "1s",
    "resume_timeout": "5s",
    # A model call that a fault cuts off is tried again, and there are many faults.
    "model_attempts": "100",
}


class Supervised:
    def __init__(self, arguments, logs):
        self.process = None
        self.crashes = []
        """What it said, each time that it ended by itself after it was ready."""
        self._arguments, self._logs, self.starts = arguments, logs, 0
        self._starting, self._told_to_stop = asyncio.Lock(), None

    @property
    def is_ready(self):
        return bool(self.process and self.process.popen.poll() is None and "home" in self.process.out)

    async def keep_running(self):
        try:
            while True:
                async with self._starting:
                    self.starts += 1
                    self.process = Process([*self._arguments, "--json"], self._logs / str(self.starts), ROOT)
                while (code := self.process.popen.poll()) is None:
                    await asyncio.sleep(0.1)
                if code != -9 and "home" in self.process.out and self.process is not self._told_to_stop:
                    self.crashes.append(self.process.err[-1000:])
                await asyncio.sleep(0.3)
        finally:
            self.kill()

    def kill(self):
        if self.process and self.process.popen.poll() is None:
            self.process.popen.kill()

    @asynccontextmanager
    async def stopped(self, number=signal.SIGTERM):
        async with self._starting:
            self._told_to_stop = self.process
            if self.process.popen.poll() is None:
                self.process.popen.send_signal(number)
            while self.process.popen.poll() is None:
                await asyncio.sleep(0.05)
            yield


class Site(AsyncExitStack):
    def __init__(self, folder, store):
        super().__init__()
        self.folder, self.store = folder, store
        self.disk = folder / "disk"
        self.postgres = self.database_wire = None
        self.tampering = asyncio.Lock()
        """Held by a fault while it keeps a server from running."""
        self.revived, self.crashes = Counter(), []
        self.was_full = set()
        """The servers that have met a full disk since their start. Only those may stop by themselves."""
        self.refuses_next_model_call = False
        self.ran_while_held, self.started_runs = [], []
        self._temporal_port, self._temporal = free_port(), AsyncExitStack()
        self._homes, self._requests, self._door = 0, 0, asyncio.Lock()

    async def start(self, app):
        self.has_own_disk = self.enter_context(_small_disk(self.disk))
        self.push_async_callback(self._temporal.aclose)
        await self.start_temporal()
        gateway_port = free_port()
        self.temporal_wire = await self.enter_async_context(Wire(self._temporal_port).serving())
        self.gateway_wire = await self.enter_async_context(Wire(gateway_port).serving())
        if self.store == "postgresql":
            self.postgres = self.enter_context(throwaway_postgres(within=self.disk))
            self.database_wire = await self.enter_async_context(Wire(self.postgres.port).serving())
        os.environ |= {f"PINFOLD_{name.upper()}": value for name, value in SETTINGS.items()}
        os.environ["TEMPORAL_ADDRESS"] = f"{LOOPBACK}:{self.temporal_wire.port}"
        await self.choose_empty_places()
        await self.connect(pinfold.Swarm.create, app)
        count = 3 if self.postgres else 1
        self.workers = [Supervised(["worker", "tests.faults.app"], self.folder / f"worker-{n}") for n in range(count)]
        self.gateway = Supervised(["serve", "--port", gateway_port], self.folder / "gateway")
        for each in (*self.workers, self.gateway):
            self.push_async_callback(cancelled, asyncio.create_task(each.keep_running()))
        while starting := [each for each in (*self.workers, self.gateway) if not each.is_ready]:
            assert all(each.starts < 3 for each in starting), [each.process.err for each in starting]
            await asyncio.sleep(0.1)
        self.reviving = asyncio.create_task(self._keep_servers_running())
        self.push_async_callback(cancelled, self.reviving)

    async def choose_empty_places(self):
        """A home, a database and a namespace, for every process that starts from now on."""
        self._homes += 1
        os.environ["PINFOLD_HOME"] = str(self.disk / f"swarm-{self._homes}")
        os.environ["TEMPORAL_NAMESPACE"] = await new_namespace(f"{LOOPBACK}:{self._temporal_port}")
        if self.postgres:
            url = self.postgres.new_database()
            os.environ["PINFOLD_DATABASE_URL"] = url.replace(f":{self.postgres.port}/", f":{self.database_wire.port}/")

    async def restore(self, backup):
        """Into empty places. The old ones go, or many restores would fill the small disk."""
        swarm, home, url = self.swarm, os.environ["PINFOLD_HOME"], os.environ.get("PINFOLD_DATABASE_URL")
        await self.choose_empty_places()
        await self.command("restore", backup)
        await self.connect(pinfold.Swarm.open)
        await asyncio.to_thread(swarm.close)
        shutil.rmtree(home)
        shutil.rmtree(backup)
        if self.postgres:
            await asyncio.to_thread(self.postgres.drop_database, url.rpartition("/")[2])

    async def connect(self, opening, app=None):
        # On threads, since the wires are on this loop.
        self.swarm = await asyncio.to_thread(opening)
        self.push_async_callback(asyncio.to_thread, self.swarm.close)
        if app:
            await asyncio.to_thread(self.swarm.apply, app)
        place = {"target_host": os.environ["TEMPORAL_ADDRESS"], "namespace": os.environ["TEMPORAL_NAMESPACE"]}
        self.temporal = await connect_to(core_of(self.swarm), place)
        self.client = pinfold.Client(self.swarm, self.temporal, None)

    async def command(self, *arguments):
        """Runs `pinfold` as the operator would, and gives what it says in JSON."""
        logs = Path(tempfile.mkdtemp(prefix=f"{arguments[0]}-", dir=self.folder)) / "logs"
        done = await asyncio.to_thread(Process([*arguments, "--json"], logs, ROOT).finish)
        assert done.code == 0, done
        return done.objects

    async def until_answered(self, ask):
        """How a caller makes a request."""
        while True:
            async with self._door:
                self._requests += 1
            try:
                with suppress(pinfold.Unavailable):
                    return await ask()
            finally:
                self._requests -= 1
            await asyncio.sleep(0.2)

    @asynccontextmanager
    async def without_callers(self):
        async with self._door:
            while self._requests:
                await asyncio.sleep(0.05)
            yield

    async def _keep_servers_running(self):
        while True:
            async with self.tampering:
                if self._has_stopped("temporal", self._temporal_server):
                    await self.kill_temporal()
                    await self.start_temporal()
                if self.postgres and self._has_stopped("postgresql", self.postgres):
                    await asyncio.to_thread(self.postgres.kill)
                    await self.start_postgres()
            await asyncio.sleep(0.1)

    def _has_stopped(self, name, server):
        if (status := server._process.poll()) is None:
            return False
        self.revived[name] += 1
        if name not in self.was_full:
            self.crashes.append(f"{name} stopped with {status}: {server._log.read_text(errors='replace')[-1000:]}")
        return True

    async def start_postgres(self):
        self.was_full.discard("postgresql")
        await asyncio.to_thread(self.postgres.start)

    async def start_temporal(self):
        self.was_full.discard("temporal")
        server = embedded_server(self.disk / "temporal", port=self._temporal_port, ui=False)
        self._temporal_server = await self._temporal.enter_async_context(server)

    async def kill_temporal(self):
        await self._temporal.aclose()

    def effects(self):
        return [json.loads(line) for line in (self.folder / "effects").read_text().split("\n")[:-1]]


async def cancelled(*tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@contextmanager
def _small_disk(folder):
    """Says whether it could be given a file system of its own, which takes root."""
    folder.mkdir()
    mounting = ["mount", "-t", "tmpfs", "-o", f"size={DISK_MB}m,mode=755", "tmpfs", folder]
    is_mounted = os.geteuid() == 0 and subprocess.run(mounting, capture_output=True).returncode == 0
    try:
        yield is_mounted
    finally:
        if is_mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)
