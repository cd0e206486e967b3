"""The command line as a user meets it: in this process where that will do, and as a real process otherwise."""

import json
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.forking import started

PERMIT_ALL = "permit (principal, action, resource);\n"
FORBID_SECRETS = f"""\
@id("no-secrets")
forbid (principal, action == Yutha::Action::"SendEnvelope", resource)
when {{ context.tags.contains("secret") }};
{PERMIT_ALL}"""
PATIENCE_SECONDS = 90


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        (only,) = self.objects
        return only

    @property
    def rows(self):
        """A table's rows, split at spaces, without its headings."""
        return [line.split() for line in self.out.splitlines()[1:]]


class Process:
    """A `pinfold` process. Its output goes to files, so that it never waits for a reader.

    `env` adds to this process's variables, and None there removes one.
    """

    def __init__(self, arguments, logs, cwd=None, env=None):
        logs.mkdir(parents=True)
        self._out, self._err = logs / "out", logs / "err"
        arguments = list(map(str, arguments))
        self.popen = started("pinfold", arguments, self._out, self._err, cwd, environment(env or {}))

    @property
    def out(self):
        return self._out.read_text(encoding="utf-8")

    @property
    def err(self):
        return self._err.read_text(encoding="utf-8")

    def until(self, condition):
        """Waits for something that this process is to bring about."""

        def holds():
            ended = self.popen.poll() is not None
            value = condition()
            assert value or not ended, f"it ended with {self.popen.returncode}: {self.err}"
            return value

        return until(holds, lambda: self.err)

    def ready(self):
        """What `up --json` or `worker --json` announces."""
        self.until(lambda: self.out.endswith("\n"))
        announced = json.loads(self.out)
        assert "error" not in announced, self.err
        return announced

    def finish(self):
        until(lambda: self.popen.poll() is not None, lambda: self.err)
        return Result(self.popen.returncode, self.out, self.err)

    def stop(self, number):
        self.popen.send_signal(number)
        return self.finish()


def environment(changes):
    return {name: str(value) for name, value in {**os.environ, **changes}.items() if value is not None}


def until(condition, explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        before = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"the condition never held. {explain()}"
        # A costly condition is tried less often, so that it leaves the processor to what it waits for.
        time.sleep(min(max(0.05, 10 * (time.thread_time() - before)), 0.5))


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def copy_app(name, folder):
    shutil.copytree(Path(__file__).with_name("apps") / name, folder, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def write(name, text):
    file = Path(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return file
