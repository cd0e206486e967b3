"""Runs a command that cannot outlive this process, even if this process is killed with SIGKILL.

A small guardian process starts the command, and then waits for a POSIX record lock that the parent holds. The kernel
frees that lock however the parent ends. Unlike a pipe, it is not inherited by children that the parent forks later.

The guardian is this file run as a script. It imports only the standard library, so that it starts quickly.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

_PR_SET_PDEATHSIG = 1


class GuardedProcess:
    """A command in a session of its own, out of reach of the terminal's Ctrl-C.

    Its output is appended to `log`. The descriptors in `hold` stay open for as long as it lives.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        log: Path,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        hold: Sequence[int] = (),
    ) -> None:
        with contextlib.ExitStack() as undo, log.open("ab") as output:
            self._lifeline = undo.enter_context(tempfile.TemporaryFile(dir=log.parent))
            fcntl.lockf(self._lifeline, fcntl.LOCK_EX)
            self._guardian = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, str(self._lifeline.fileno()), *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=cwd,
                env=env,
                pass_fds=(self._lifeline.fileno(), *hold),
                start_new_session=True,
            )
            undo.pop_all()

    def poll(self) -> int | None:
        """The exit status as a shell would give it, or None while the command runs."""
        if self._guardian.returncode is None and self._guardian.poll() is not None:
            self._kill_leftovers()
        status = self._guardian.returncode
        return None if status is None else _shell_status(status)

    def kill(self) -> None:
        """Kill the command, and return once it is gone. Not a coroutine, so that cancellation cannot cut it short."""
        self._lifeline.close()
        if self._guardian.returncode is None:
            self._guardian.wait()
            self._kill_leftovers()

    def _kill_leftovers(self) -> None:
        # The command's own children, and outside Linux the command itself if its guardian was killed.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guardian.pid, signal.SIGKILL)


def _shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else 128 - returncode


def _guard(lifeline: int, command: Sequence[str]) -> int:
    guardian = os.getpid()
    orphaned = threading.Event()

    def die_with_guardian() -> None:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != guardian:
                os._exit(1)

    def kill_when_parent_lets_go() -> None:
        try:
            fcntl.lockf(lifeline, fcntl.LOCK_EX)
        finally:
            orphaned.set()
            child.kill()

    try:
        child = subprocess.Popen(command, close_fds=False, preexec_fn=die_with_guardian)
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    threading.Thread(target=kill_when_parent_lets_go, daemon=True).start()
    returncode = child.wait()
    if orphaned.is_set():
        # The command may be a wrapper script, and the parent may not be there to end what that started.
        os.killpg(guardian, signal.SIGKILL)
    return _shell_status(returncode)


if __name__ == "__main__":
    sys.exit(_guard(int(sys.argv[1]), sys.argv[2:]))
