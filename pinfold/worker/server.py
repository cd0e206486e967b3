"""The embedded Temporal server: on loopback, with its state in one folder, and never outliving this process."""

import asyncio
import fcntl
import os
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NoReturn

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from pinfold.model.errors import Unavailable
from pinfold.worker.guardian import GuardedProcess
from pinfold.worker.ports import LOOPBACK, free_port, why_unusable
from pinfold.worker.server_binary import Notify, temporal_binary

START_SECONDS = 60.0
HANDOVER_SECONDS = 10.0

_DATABASE = "temporal.db"
_LOG = "temporal.log"
_LOCK = "temporal.lock"
_UNFINISHED_DATABASE = "temporal.creating"
_UI_PORT_OFFSET = 1000
_NO_UI_NEWS = "--ui-disable-news-fetch"

# With the write-ahead log, these bring one activity from about 100 ms to 20 ms.
_DYNAMIC_CONFIG = (
    "history.transferProcessorMaxPollRPS=5000",
    "history.timerProcessorMaxPollRPS=5000",
    "system.enableActivityEagerExecution=true",
    "system.enableEagerWorkflowStart=true",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
)


@dataclass(frozen=True)
class EmbeddedServer:
    """A running server. `address` is the host and port of its gRPC service."""

    address: str
    ui_url: str | None
    _process: GuardedProcess = field(repr=False)
    _log: Path = field(repr=False)

    async def exited(self) -> NoReturn:
        """Wait for as long as the server runs, and raise `Unavailable` when it stops."""
        while (status := self._process.poll()) is None:
            await asyncio.sleep(0.1)
        raise _failure(f"stopped with status {status}", self._log)


@asynccontextmanager
async def embedded_server(
    folder: Path, *, port: int | None = None, ui: bool = True, notify: Notify = lambda _: None
) -> AsyncIterator[EmbeddedServer]:
    """Run a server on `port`, or on any free one, and yield once its default namespace accepts workflows.

    On leaving, the server is killed. It commits whatever it acknowledges, so a graceful stop would only add a wait.
    """
    binary = await temporal_binary(notify)
    folder = folder.absolute()
    http_port = free_port()
    options = ["--http-port", str(http_port)]
    if ui and _NO_UI_NEWS in await _help(binary):
        options.append(_NO_UI_NEWS)
    server = await _launch(binary, options, folder, port, ui, notify)
    try:
        await _wait_until_ready(server, http_port)
        (folder / _UNFINISHED_DATABASE).unlink(missing_ok=True)
        yield server
    finally:
        server._process.kill()


async def _help(binary: Path) -> str:
    """Newer UIs fetch news from Temporal unless told not to, and older servers refuse the flag that tells them."""
    command = [str(binary), "server", "start-dev", "--help"]
    try:
        done = await asyncio.to_thread(
            subprocess.run, command, env=_environment(), capture_output=True, timeout=START_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""  # The start that follows reports what is wrong with the binary.
    return done.stdout.decode(errors="replace")


async def _launch(
    binary: Path, options: list[str], folder: Path, port: int | None, ui: bool, notify: Notify
) -> EmbeddedServer:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The server inherits the lock, so it is free again only when the server itself is gone.
        with (folder / _LOCK).open("ab") as lock:
            await _wait_for_previous_server(lock, folder, notify)
            grpc_port, ui_port = _choose_ports(port, ui)
            _prepare_files(folder)
            command = _command(binary, grpc_port, ui_port) + options
            process = GuardedProcess(command, log=folder / _LOG, cwd=folder, env=_environment(), hold=[lock.fileno()])
    except OSError as error:
        raise Unavailable(
            f"Cannot start the Temporal server in {folder}: {error.strerror}", "Check that the folder is writable."
        ) from error
    ui_url = None if ui_port is None else f"http://{LOOPBACK}:{ui_port}"
    return EmbeddedServer(f"{LOOPBACK}:{grpc_port}", ui_url, process, folder / _LOG)


async def _wait_for_previous_server(lock: IO[bytes], folder: Path, notify: Notify) -> None:
    deadline = time.monotonic() + HANDOVER_SECONDS
    if not _try_lock(lock):
        notify("Waiting for the previous Temporal server to stop")
    while not _try_lock(lock):
        if time.monotonic() > deadline:
            raise Unavailable(
                f"Another Temporal server is using {folder}", "Stop the `pinfold up` or `pinfold run` that started it."
            )
        await asyncio.sleep(0.02)


def _try_lock(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _choose_ports(port: int | None, ui: bool) -> tuple[int, int | None]:
    if port is None:
        return free_port(), free_port() if ui else None
    if reason := why_unusable(port):
        raise Unavailable(f"The Temporal server cannot listen on port {port}: {reason}", "Choose another with --port.")
    if not ui:
        return port, None
    return port, free_port() if why_unusable(port + _UI_PORT_OFFSET) else port + _UI_PORT_OFFSET


def _prepare_files(folder: Path) -> None:
    # Temporal creates its tables only if the file is absent, so a first start that was cut short would break all later
    # ones. Such a database has never been handed to a caller.
    if (folder / _UNFINISHED_DATABASE).exists() or not (folder / _DATABASE).exists():
        (folder / _UNFINISHED_DATABASE).touch()
        for file in folder.glob(f"{_DATABASE}*"):
            file.unlink()
    if (folder / _LOG).exists():
        (folder / _LOG).replace(folder / f"{_LOG}.previous")


def _command(binary: Path, grpc_port: int, ui_port: int | None) -> list[str]:
    return [
        *(str(binary), "server", "start-dev", "--ip", LOOPBACK, "--port", str(grpc_port)),
        *(["--headless"] if ui_port is None else ["--ui-ip", LOOPBACK, "--ui-port", str(ui_port)]),
        # A relative name, because Temporal puts it in a URL without escaping it.
        *("--db-filename", _DATABASE, "--sqlite-pragma", "journal_mode=WAL"),
        *("--env-file", os.devnull),
        # Its banner comes seconds after it is ready, and it panics if the disk is full then. It still logs errors.
        *("--output", "none"),
        *(f"--dynamic-config-value={setting}" for setting in _DYNAMIC_CONFIG),
    ]


def _environment() -> dict[str, str]:
    # The user's variables and profiles describe some other cluster.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    return inherited | {"TEMPORAL_CONFIG_FILE": os.devnull, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}


async def _wait_until_ready(server: EmbeddedServer, http_port: int) -> None:
    try:
        async with asyncio.timeout(START_SECONDS):
            # The server opens its HTTP port, which only we know, after its gRPC port. So once that is open, the gRPC
            # port is our server's, and not that of one that took it a moment earlier.
            while not (await _is_open(http_port) and await _accepts_workflows(server.address)):
                if (status := server._process.poll()) is not None:
                    raise _failure(f"failed to start, with status {status}", server._log)
                await asyncio.sleep(0.02)
    except TimeoutError:
        raise _failure(f"was not ready after {START_SECONDS:g} seconds", server._log) from None


async def _is_open(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True


async def _accepts_workflows(address: str) -> bool:
    """Whether the matching and history services both answer for the default namespace. It leaves no workflow behind."""
    try:
        client = await Client.connect(address)
        queue = DescribeTaskQueueRequest(namespace=client.namespace, task_queue=TaskQueue(name="pinfold-readiness"))
        await client.workflow_service.describe_task_queue(queue)
    except (RuntimeError, RPCError):
        return False
    try:
        await client.get_workflow_handle("pinfold-readiness").describe()
    except RPCError as error:
        return error.status == RPCStatusCode.NOT_FOUND
    return True


def _read(log: Path) -> str:
    try:
        return log.read_text(errors="replace")
    except OSError:
        return ""


def _failure(what: str, log: Path) -> Unavailable:
    last_lines = " | ".join(line.strip()[:300] for line in _read(log).strip().splitlines()[-3:] if line.strip())
    ending = f" (its log ends: {last_lines})" if last_lines else ""
    return Unavailable(f"The embedded Temporal server {what}{ending}", f"See {log}.")
