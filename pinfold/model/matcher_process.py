"""Runs pattern matching in a child process, with a limit on its processor time.

Python's `re`, pydantic's engine and Cedar all hold the GIL while they match, and none can be interrupted. On a thread,
a slow match would still stop the event loop. A process can be ended, and has the same engine, so the answers are the
same. The limit counts processor time, so that a busy machine changes no verdict.
"""

import atexit
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar, cast

from pinfold.model.errors import Unavailable

T = TypeVar("T")
_MOST_PROCESSES = 8
# For a process that has been stopped, and so never uses up its processor time.
_SILENT_SECONDS = 120


class TooSlow(Exception):
    """The function used up its processor time, and was ended."""


def in_process(function: Callable[..., T], *arguments: Any, seconds: float) -> tuple[T, float]:
    """Returns what a module's function returns, and the processor time that it took. Blocks, without the GIL.

    Raises `TooSlow`, `RuntimeError` if the function raises, or `Unavailable` if the process is not to be had.
    """
    with _pool.turns:
        child = _pool.take()
        try:
            answer, error, used = child.ask((function, arguments, seconds))
        except BaseException:
            child.end()
            raise
        _pool.idle.append(child)
    if error:
        raise RuntimeError(error)
    return answer, used


class _Child:
    def __init__(self) -> None:
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, map(str, sys.path)))},
                start_new_session=True,  # Ctrl-C is for the parent. The child ends when its input does.
            )
        except OSError as error:
            raise Unavailable(f"no process could be started to match patterns: {error.strerror}") from None
        self._requests, self._answers = cast(IO[bytes], self.process.stdin), cast(IO[bytes], self.process.stdout)

    def ask(self, request: object) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            _send(request, self._requests)
            waiting = select.poll()
            waiting.register(self._answers, select.POLLIN)
            if waiting.poll(_SILENT_SECONDS * 1000):
                return pickle.load(self._answers)
        if self.end() == -signal.SIGPROF:
            raise TooSlow
        raise Unavailable("the process that matches patterns was lost", "Try again.")

    def end(self) -> int:
        self.process.kill()
        for pipe in (self._requests, self._answers):
            with suppress(OSError):
                pipe.close()
        return self.process.wait()


class _Pool:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.turns = threading.Semaphore(_MOST_PROCESSES)
        self.idle: list[_Child] = []

    def take(self) -> _Child:
        with suppress(IndexError):
            while (child := self.idle.pop()).process.poll() is not None:
                child.end()
            return child
        return _Child()

    def close(self) -> None:
        while self.idle:
            self.idle.pop().end()


_pool = _Pool()
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.forget)


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _serve() -> None:
    # The signal's default action ends the process, even in the middle of a match.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Nothing that a library prints may get among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    sys.stdout = sys.stderr
    while True:
        try:
            function, arguments, seconds = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        answer, error, began = None, None, time.process_time()
        signal.setitimer(signal.ITIMER_PROF, max(seconds, 0.001))
        try:
            answer = function(*arguments)
        except Exception as raised:
            error = f"{type(raised).__name__}: {raised}"  # Not every error can be pickled.
        signal.setitimer(signal.ITIMER_PROF, 0)
        _send((answer, error, time.process_time() - began), answers)


if __name__ == "__main__":
    _serve()
