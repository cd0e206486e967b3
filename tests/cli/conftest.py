import asyncio
import logging
import os
import sys
from pathlib import Path

import pytest

from pinfold.cli import main
from pinfold.model.errors import Unavailable
from pinfold.worker.ports import free_port
from pinfold.worker.server_binary import temporal_binary
from tests.cli.harness import FORBID_SECRETS, Process, Result, write


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty working directory. The apps that a test imports from it are forgotten afterwards."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield folder
    for name in set(sys.modules) - before:
        attributes = vars(sys.modules[name])
        is_namespace = attributes.get("__file__") is None and (folder / name.partition(".")[0]).is_dir()
        if is_namespace or Path(attributes.get("__file__") or "/").is_relative_to(tmp_path):
            del sys.modules[name]


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and checks its exit code."""

    def run(*arguments, code=0):
        capsys.readouterr()
        result = Result(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert result.code == code, result
        assert "Traceback" not in result.err
        return result

    # A command that hosts a worker quiets its whole process, and later tests wait for what is logged.
    levels = {logger: logger.level for logger in map(logging.getLogger, ("pinfold", "temporalio"))}
    yield run
    for logger, level in levels.items():
        logger.setLevel(level)


@pytest.fixture
def team(cli):
    """A swarm with alice, bob and carol, in which nothing tagged `secret` may be sent."""
    cli("init", "--bare")
    cli("agent", "add", "alice")
    cli("agent", "add", "bob", "--role", "ops")
    cli("agent", "add", "carol", "--tier", "supervisor")
    cli("constitution", "activate", write("policy.cedar", FORBID_SECRETS))


@pytest.fixture
def spawn(tmp_path):
    """Starts a command as a process, which does not outlive the test."""
    started = []

    def start(*arguments, **options):
        started.append(Process(arguments, tmp_path / "logs" / str(len(started)), **options))
        return started[-1]

    yield start
    for process in started:
        if process.popen.poll() is None:
            process.popen.kill()
            process.popen.wait()


@pytest.fixture(scope="session")
def temporal():
    try:
        return asyncio.run(temporal_binary(print))
    except Unavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def up(spawn, temporal):
    """Starts `pinfold up` on a free port, and waits until it is ready."""

    def start(*arguments, **options):
        process = spawn("up", *arguments, "--port", free_port(), "--json", **options)
        process.ready()
        return process

    return start
