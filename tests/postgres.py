"""A private PostgreSQL server for the tests: on loopback, in a temporary folder, gone when they end."""

import asyncio
import itertools
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil
import psycopg
import pytest

from pinfold.model.errors import Unavailable
from pinfold.worker.guardian import GuardedProcess
from pinfold.worker.ports import LOOPBACK, free_port
from pinfold.worker.server_binary import conda_forge_program
from tests.certificates import private_authority

DEBIAN_SERVERS = Path("/usr/lib/postgresql")
START_SECONDS = 60
# The interpreter may be out of an unprivileged user's reach, so it starts as root and then drops to that user.
RUN_AS = (
    "import os, sys; os.setgroups([]); os.setgid(int(sys.argv[2])); os.setuid(int(sys.argv[1])); "
    "os.execv(sys.argv[3], sys.argv[3:])"
)
POOLER = """
[databases]
* = host={host} port={server} user=pinfold
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 10
server_round_robin = 1
"""


class Postgres:
    def __init__(self, programs, folder, synced=False):
        self._synced = synced
        self.port = free_port()
        self._programs = programs
        self._folder = folder
        self._log = folder / "postgres.log"
        self._numbers = itertools.count(1)
        self._process = None
        self._unprivileged = []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._unprivileged = [sys.executable, "-I", "-S", "-c", RUN_AS, str(nobody.pw_uid), str(nobody.pw_gid)]
        self._run("initdb", "--username=pinfold", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")

    def new_database(self, options=""):
        """The URL of a fresh, empty database."""
        name = f"test_{next(self._numbers)}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self._url(name)

    def drop_database(self, name):
        with self._connect() as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def offer_tls(self):
        """From now on it also takes TLS, as localhost. Returns the file of the authority that vouches for it."""
        names = ("authority.crt", "server.crt", "server.key")
        for name, pem in zip(names, private_authority(), strict=True):
            (file := self._folder / "data" / name).write_bytes(pem)
            file.chmod(0o600)
            shutil.chown(file, self._folder.owner())
        with self._connect() as connection:
            connection.execute("ALTER SYSTEM SET ssl = on")
        self.stop()
        self.start()
        return self._folder / "data" / "authority.crt"

    def become_standby(self):
        self.stop()
        (self._folder / "data" / "standby.signal").touch()
        self.start()

    @contextmanager
    def pooler(self):
        """The port of a PgBouncer in transaction mode. Its few sessions pass from client to client."""
        if (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")) is None:
            _do_without("PgBouncer is not installed")
        port, file, log = free_port(), self._folder / "pooler.ini", self._folder / "pooler.log"
        file.write_text(POOLER.format(host=LOOPBACK, server=self.port, port=port))
        command = [*self._unprivileged, program, str(file)]
        process = GuardedProcess(command, log=log, cwd=self._folder, env=_environment())
        try:
            _await_connections(process, self._url("postgres").replace(str(self.port), str(port)), log)
            yield port
        finally:
            process.kill()

    def start(self):
        """Start on the same port as before, and return once connections are accepted."""
        if self._process is not None:
            return
        settings = [f"--listen_addresses={LOOPBACK}", f"--port={self.port}", "--unix_socket_directories="]
        # The tests crash the server and never the machine, so whatever it has written survives without a sync.
        command = self._command("postgres", *settings, "--max_connections=200", f"--fsync={self._synced}")
        self._process = GuardedProcess(command, log=self._log, cwd=self._folder, env=_environment())
        try:
            _await_connections(self._process, self._url("postgres"), self._log)
        except RuntimeError:
            self._process.kill()
            self._process = None
            raise

    def stop(self):
        """Stop as in a crash: every connection drops, and what was committed is there after `start`."""
        if self._process is None:
            return
        try:
            self._run("pg_ctl", "stop", "--mode=immediate")
        finally:
            self._process.kill()
            self._process = None

    def kill(self):
        """Every process of it, with SIGKILL. Each has a session of its own, so none would go with its parent."""
        with suppress(psutil.NoSuchProcess):
            for each in reversed(psutil.Process(self._process._guardian.pid).children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        self._process.kill()
        self._process = None

    def _url(self, database):
        return f"postgresql://pinfold@{LOOPBACK}:{self.port}/{database}"

    def _connect(self):
        return psycopg.connect(self._url("postgres"), autocommit=True)

    def _command(self, program, *arguments):
        return [*self._unprivileged, str(self._programs / program), "-D", str(self._folder / "data"), *arguments]

    def _run(self, program, *arguments):
        command = self._command(program, *arguments)
        done = subprocess.run(command, cwd=self._folder, env=_environment(), capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")


@contextmanager
def throwaway_postgres(synced=False, within=None):
    """A running server. Without PostgreSQL the test is skipped, except in CI, where it fails."""
    programs = _installed_programs() or _conda_forge_programs()
    with tempfile.TemporaryDirectory(prefix="pinfold-postgres-", dir=within) as folder:
        server = Postgres(programs, Path(folder), synced)
        try:
            server.start()
            yield server
        finally:
            server.stop()


def _await_connections(process, url, log):
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            psycopg.connect(url).close()
            return
        except psycopg.OperationalError:
            time.sleep(0.02)
    raise RuntimeError(f"The server did not start:\n{log.read_text()}")


def _environment():
    # On macOS the server refuses to start without a valid locale.
    return {name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"}


def _installed_programs():
    folders = [Path(found).resolve().parent] if (found := shutil.which("postgres")) else []
    folders += sorted(DEBIAN_SERVERS.glob("*/bin"), reverse=True)
    if pg_config := shutil.which("pg_config"):
        folders += map(
            Path, subprocess.run([pg_config, "--bindir"], capture_output=True, text=True).stdout.splitlines()
        )
    # Client packages fill the same folders, without a server.
    needed = ("postgres", "initdb", "pg_ctl")
    return next((folder for folder in folders if all((folder / program).exists() for program in needed)), None)


def _cache():
    # Root's own cache is closed to the user that the server runs as.
    return platformdirs.site_cache_path("pinfold") if os.geteuid() == 0 else platformdirs.user_cache_path("pinfold")


def _conda_forge_programs():
    try:
        # In a thread, since the caller may be inside an event loop.
        with ThreadPoolExecutor() as thread:
            install = conda_forge_program("postgresql", "postgres", "PostgreSQL", _cache(), print)
            return thread.submit(asyncio.run, install).result().parent
    except Unavailable as error:
        return _do_without(f"PostgreSQL is not installed, and conda-forge's could not be had: {error}")


def _do_without(problem):
    if os.environ.get("CI"):
        pytest.fail(problem, pytrace=False)
    pytest.skip(problem)
