"""Exporting a log and verifying the bundle, beside bare signature checks."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from nacl.signing import SigningKey

from benchmarks.filling import fill
from benchmarks.timing import Stream, milliseconds
from pinfold import Swarm
from pinfold.audit.bundle import Progress, verify_bundle

LEAST_RATIO, MOST_MB = 0.5, 200
SAMPLES, QUICK_SAMPLES = 1_000_000, 5_000
CHECKS_PER_TURN = 200
DOCUMENT_BYTES = 700
SECONDS_PER_LOOK = 0.02


def measure(folder: Path, samples: int) -> list[Stream]:
    home, file = folder / "swarm", folder / "bundle.jsonl"
    with Swarm.create(home) as swarm:
        receipts, key = fill(swarm, samples), swarm.verifier_key()
        exporting = rates(receipts, lambda progress: swarm.export(file, progress=progress).receipts)
    verifying = rates(receipts, lambda progress: verify_bundle(file, key, progress=progress).receipts)
    return [
        Stream("export", receipts, *exporting, peak_mb(home, "export", str(file)), LEAST_RATIO, MOST_MB),
        Stream("verify", receipts, *verifying, peak_mb(home, "verify", str(file), "--key", key), LEAST_RATIO, MOST_MB),
    ]


def rates(receipts: int, work: Callable[[Progress], int]) -> tuple[float, float]:
    """Receipts a second, and bare checks a second. The two take turns, so that both meet the same load."""
    key = SigningKey.generate()
    public, signed = key.verify_key, key.sign(os.urandom(DOCUMENT_BYTES))
    turns: list[float] = []

    def floor(done: int, total: int) -> None:
        turns.append(milliseconds(lambda: [public.verify(signed) for _ in range(CHECKS_PER_TURN)]) / 1000)

    start = time.perf_counter()
    assert work(floor) == receipts
    seconds = time.perf_counter() - start - sum(turns)
    return receipts / seconds, CHECKS_PER_TURN * len(turns) / sum(turns)


def peak_mb(home: Path, *command: str) -> float:
    """The resident memory of the command, in a process of its own."""
    environment, peak = {**os.environ, "PINFOLD_HOME": str(home)}, 0
    with subprocess.Popen(
        [sys.executable, "-m", "pinfold", *command], env=environment, stdout=subprocess.PIPE
    ) as child:
        watched = psutil.Process(child.pid)
        while child.poll() is None:
            time.sleep(SECONDS_PER_LOOK)
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, watched.memory_info().rss)
    assert child.returncode == 0
    return peak / 1e6
