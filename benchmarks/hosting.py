"""Workers and servers in processes of their own."""

import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

import pinfold
from pinfold.worker import server

PERMIT = "permit (principal, action, resource);"


def found(folder: Path, app: pinfold.App, policy: str = PERMIT, engine: str = "") -> pinfold.Swarm:
    files = folder / "constitution.cedar", folder / "engine.yaml"
    for file, text in zip(files, (policy, engine), strict=True):
        file.write_text(text)
    swarm = pinfold.Swarm.create(folder / ".pinfold")
    swarm.apply(app)
    swarm.activate(*files)
    return swarm


@contextmanager
def process(folder: Path, *arguments: str, python: Path = Path(sys.executable)) -> Iterator[dict[str, Any]]:
    """Runs a module until it has announced itself with a line of JSON. Gives that, with its `pid` and its pipes."""
    command, environment = [python, "-m", *arguments], os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, env=environment, stdin=pipe, stdout=pipe, text=True) as started:
        try:
            announced = json.loads((started.stdout and started.stdout.readline()) or "{}")
            if not announced.keys() & {"address", "ready"}:
                raise RuntimeError(f"{' '.join(arguments)} did not start: {announced}")
            yield {**announced, "pid": started.pid, "stdin": started.stdin, "stdout": started.stdout}
        finally:
            started.terminate()


@asynccontextmanager
async def server_without_eagerness(folder: Path) -> AsyncIterator[None]:
    """The embedded server, except that every task goes through its queue. `TEMPORAL_ADDRESS` names it meanwhile."""
    settings = [each.replace("=true", "=false") if "Eager" in each else each for each in server._DYNAMIC_CONFIG]
    with patch.object(server, "_DYNAMIC_CONFIG", settings):
        async with server.embedded_server(folder / "temporal", ui=False) as running:
            with patch.dict(os.environ, TEMPORAL_ADDRESS=running.address):
                yield


def server_process(folder: Path) -> psutil.Process:
    """The Temporal server that this process, or a child of it, runs in that folder."""
    servers = (each for each in psutil.Process().children(recursive=True) if each.name() == "temporal")
    (found,) = (each for each in servers if Path(each.cwd()).is_relative_to(folder.resolve()))
    return found


def processor_seconds(*processes: psutil.Process) -> float:
    return float(sum(times.user + times.system for times in (each.cpu_times() for each in processes)))
