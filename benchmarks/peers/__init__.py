"""Tenuo and the Agent Governance Toolkit, in a process and an environment of their own."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_HERE = Path(__file__).parent
ENVIRONMENT = _HERE.parents[1] / ".peers"


@contextmanager
def peers(folder: Path) -> Iterator[Callable[[str, int], float]]:
    """Gives a function that has a peer make so many decisions, and returns the milliseconds of each."""
    command = [_python(), "-I", "-W", "ignore", _HERE / "deciding.py", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def decide(peer: str, count: int) -> float:
            assert process.stdin
            assert process.stdout
            print(peer, count, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield decide


def _python() -> Path:
    python, wanted, installed = ENVIRONMENT / "bin/python", _HERE / "requirements.txt", ENVIRONMENT / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"Installing the peers in {ENVIRONMENT}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True, stdout=sys.stderr)
        installed.write_text(wanted.read_text())
    return python
