"""Other projects, in environments of their own: those that decide on calls, and those that make agents durable."""

import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

_HERE = Path(__file__).parent
ENVIRONMENTS = _HERE.parents[1] / ".peers"


@contextmanager
def peers(folder: Path) -> Iterator[Callable[[str, int], float]]:
    """Gives a function that has a peer make so many decisions, and returns the milliseconds of each."""
    command = [python_with("gates"), "-I", "-W", "ignore", _HERE / "deciding.py", folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def decide(peer: str, count: int) -> float:
            assert process.stdin
            assert process.stdout
            print(peer, count, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield decide


def python_with(group: Literal["gates", "engines"]) -> Path:
    """The Python of an environment that has these peers. They are installed at the first use."""
    environment, wanted = ENVIRONMENTS / group, _HERE / f"{group}.txt"
    python, installed = environment / "bin/python", environment / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"Installing the peers in {environment}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        if group == "engines":  # They see this environment too, so that both sides run the same frameworks.
            (packages,) = environment.glob("lib/*/site-packages")
            (packages / "project.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", wanted], check=True, stdout=sys.stderr)
        installed.write_text(wanted.read_text())
    return python
