"""Finds Temporal's command line, which holds the server, or installs it once per user."""

import asyncio
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import filelock
import platformdirs

from pinfold.model.errors import Unavailable
from pinfold.worker.guardian import GuardedProcess

Notify = Callable[[str], None]

_CONDA_CLIENTS = ("micromamba", "mamba", "conda")
_CONDA_PACKAGE = "temporalio-cli"
_DOWNLOAD = "temporal-sdk-download"
_INSTALL_SECONDS = 900
_HOW_TO_INSTALL = (
    "Put `temporal` on PATH: `brew install temporal`, `conda install -c conda-forge temporalio-cli`, "
    "or see https://docs.temporal.io/cli."
)

# The SDK downloads only on its way to starting a server. With --help none starts, so the call always ends in an error,
# and the file tells whether the download worked.
_DOWNLOAD_SCRIPT = """
import asyncio, datetime, pathlib, sys
from temporalio.testing import WorkflowEnvironment

folder = pathlib.Path(sys.argv[1])
folder.mkdir()
try:
    asyncio.run(WorkflowEnvironment.start_local(
        download_dest_dir=str(folder),
        dev_server_extra_args=["--help"],
        dev_server_startup_timeout=datetime.timedelta(seconds=1),
    ))
except RuntimeError as error:
    print(error)
for file in folder.iterdir():
    if file.suffix != ".downloading":
        file.rename(folder / "temporal")
        sys.exit(0)
sys.exit(1)
"""


async def temporal_binary(notify: Notify) -> Path:
    """The `temporal` on PATH, else conda-forge's, else the SDK's download."""
    if on_path := shutil.which("temporal"):
        return Path(on_path).absolute()
    cache = platformdirs.user_cache_path("pinfold")
    from_conda, from_sdk = cache / _CONDA_PACKAGE / "bin" / "temporal", cache / _DOWNLOAD / "temporal"
    for package, binary in ((_CONDA_PACKAGE, from_conda), (_DOWNLOAD, from_sdk)):
        if _is_installed(cache / package, binary):
            return binary
    try:
        return await conda_forge_program(_CONDA_PACKAGE, "temporal", "the Temporal server", cache, notify)
    except Unavailable as error:
        conda_failure = error.message
    try:
        command = [sys.executable, "-P", "-c", _DOWNLOAD_SCRIPT, str(from_sdk.parent)]
        await _install(command, from_sdk.parent, from_sdk, "Downloading the Temporal server (once)", notify)
    except Unavailable as error:
        raise Unavailable(
            f"There is no Temporal server on PATH, and none could be installed. From conda-forge: {conda_failure}. "
            f"By download: {error.message}",
            _HOW_TO_INSTALL,
        ) from None
    return from_sdk


async def conda_forge_program(package: str, program: str, title: str, cache: Path, notify: Notify) -> Path:
    """The path of `program` from a conda-forge package, which is installed under `cache` if it is not there yet."""
    prefix = cache / package
    binary = prefix / "bin" / program
    if _is_installed(prefix, binary):
        return binary
    client = next(filter(None, map(shutil.which, _CONDA_CLIENTS)), None)
    if client is None:
        raise Unavailable("micromamba, mamba and conda are not on PATH")
    channel = ["--override-channels", "--channel", "conda-forge"]
    command = [client, "create", "--yes", "--quiet", "--prefix", str(prefix), *channel, package]
    await _install(command, prefix, binary, f"Installing {title} from conda-forge (once)", notify)
    return binary


def _completion_mark(prefix: Path) -> Path:
    # A conda prefix cannot be renamed into place, since its path is written into its files.
    return prefix / ".complete"


def _is_installed(prefix: Path, binary: Path) -> bool:
    return os.access(_completion_mark(prefix), os.F_OK) and os.access(binary, os.X_OK)


async def _install(command: Sequence[str], prefix: Path, binary: Path, progress: str, notify: Notify) -> None:
    """Run `command` to fill `prefix`, one process at a time, discarding what an interrupted attempt left."""
    log = prefix.with_name(f"{prefix.name}.log")
    notify(progress)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        async with asyncio.timeout(_INSTALL_SECONDS), filelock.AsyncFileLock(prefix.with_name(f"{prefix.name}.lock")):
            if _is_installed(prefix, binary):
                return
            shutil.rmtree(prefix, ignore_errors=True)
            log.unlink(missing_ok=True)
            if await _run(command, log) != 0 or not os.access(binary, os.X_OK):
                raise Unavailable(f"it failed (see {log})")
            _completion_mark(prefix).touch()
    except TimeoutError:
        raise Unavailable(f"it took more than {_INSTALL_SECONDS} seconds (see {log})") from None
    except OSError as error:
        raise Unavailable(f"cannot write to {prefix.parent} ({error.strerror})") from None


async def _run(command: Sequence[str], log: Path) -> int:
    # Guarded, so that an installer left by a killed process cannot write into the next attempt's folder.
    installer = GuardedProcess(command, log=log)
    try:
        while (status := installer.poll()) is None:
            await asyncio.sleep(0.05)
        return status
    finally:
        installer.kill()
