"""Processes that run `python -m MODULE` without its imports, which are most of what a short command costs.

Each is a real process, forked from a server that has imported the libraries and done nothing else.
"""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path

import psutil

_context = multiprocessing.get_context("forkserver")
_PRELOADED = [
    *("pinfold.cli", "pinfold.worker.up", "pinfold.testing", "fastapi", "uvicorn", "psutil", "rich.console"),
    "agents",
]
_context.set_forkserver_preload(_PRELOADED)
# The interpreter reads these as it starts.
_NEEDS_A_NEW_INTERPRETER = ("PYTHON", "LC_", "LANG")


def preload(*modules):
    """Before the first process is started."""
    _context.set_forkserver_preload([*_PRELOADED, *modules])


def started(module, arguments, out, err, cwd, env):
    """Like `psutil.Popen`, with output to the files `out` and `err`."""
    changed = {name for name, _ in env.items() ^ os.environ.items()}
    if not any(name.startswith(_NEEDS_A_NEW_INTERPRETER) for name in changed):
        return _Forked(module, arguments, out, err, cwd or Path.cwd(), env)
    with out.open("wb") as stdout, err.open("wb") as stderr:
        command = [sys.executable, "-P", "-m", module, *arguments]
        return psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, cwd=cwd, env=env)


class _Forked(psutil.Process):
    def __init__(self, module, arguments, out, err, cwd, env):
        out.touch()
        err.touch()
        self._forked = _context.Process(target=_run, args=(module, arguments, out, err, cwd, env))
        self._forked.start()
        super().__init__(self._forked.pid)

    @property
    def returncode(self):
        return self._forked.exitcode

    def poll(self):
        return self.returncode

    def wait(self):
        self._forked.join()
        return self.returncode


def _run(module, arguments, out, err, cwd, env):
    for descriptor, file in enumerate((out, err), start=1):
        with file.open("wb") as opened:
            os.dup2(opened.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    # What pytest put before the interpreter's own would let a command find modules that a user's could not.
    del sys.path[: next(index for index, entry in enumerate(sys.path) if entry.endswith(".zip"))]
    sys.argv = [module, *arguments]
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()
