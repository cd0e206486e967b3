"""Workers in processes of their own."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pinfold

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
def process(folder: Path, *arguments: str) -> Iterator[dict[str, Any]]:
    """Runs a module until it has announced itself with a line of JSON. Gives that, with its `pid`."""
    command, path = [sys.executable, "-m", *arguments], {"PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen(command, cwd=folder, env=os.environ | path, stdout=subprocess.PIPE, text=True) as started:
        try:
            if "address" not in (announced := started.stdout.readline() if started.stdout else ""):
                raise RuntimeError(f"{arguments[0]} did not start: {announced}")
            yield {**json.loads(announced), "pid": started.pid}
        finally:
            started.terminate()
