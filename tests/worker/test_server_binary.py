"""The installers are stand-ins, so that nothing here reaches the network."""

import asyncio
import os
import sys

import platformdirs
import pytest

from pinfold.model.errors import Unavailable
from pinfold.worker.server_binary import temporal_binary

CONDA = """
import os, pathlib, signal, sys
prefix = pathlib.Path(sys.argv[sys.argv.index("--prefix") + 1])
with open(os.environ["CALLS"], "a") as calls:
    print(pathlib.Path(sys.argv[0]).name, *sys.argv[1:], file=calls)
(prefix / "bin").mkdir(parents=True)
(prefix / "bin" / "temporal").touch(0o755)
if os.environ["CONDA_DOES"] == "hang":
    signal.pause()
if os.environ["CONDA_DOES"] == "fail":
    sys.exit("no such package")
"""

SDK = """
import os, pathlib

class WorkflowEnvironment:
    async def start_local(*, download_dest_dir, **_):
        with open(os.environ["CALLS"], "a") as calls:
            print("sdk", file=calls)
        partial = pathlib.Path(download_dest_dir, "temporal-sdk-python-1.38.0.downloading")
        partial.touch(0o755)
        if os.environ["SDK_DOES"] == "fail":
            raise RuntimeError("connection reset")
        partial.rename(partial.with_suffix(""))
        raise RuntimeError("the server did not start")
"""


class Machine:
    def __init__(self, folder):
        self.bin, self.cache, self.record = folder / "bin", folder / "cache", folder / "calls"
        self.from_conda = self.cache / "temporalio-cli" / "bin" / "temporal"
        self.from_sdk = self.cache / "temporal-sdk-download" / "temporal"
        self.bin.mkdir()
        self.record.touch()

    def has(self, *programs):
        for program in programs:
            (self.bin / program).write_text(f"#!{sys.executable}\n{CONDA}")
            (self.bin / program).chmod(0o755)

    def installers_run(self):
        return [call.split()[0] for call in self.record.read_text().splitlines()]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    sdk = tmp_path / "sdk" / "temporalio"
    sdk.mkdir(parents=True)
    (sdk / "__init__.py").touch()
    (sdk / "testing.py").write_text(SDK)
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda _: machine.cache)
    monkeypatch.setenv("PATH", str(machine.bin))
    monkeypatch.setenv("PYTHONPATH", str(sdk.parent))
    monkeypatch.setenv("CALLS", str(machine.record))
    monkeypatch.setenv("CONDA_DOES", "work")
    monkeypatch.setenv("SDK_DOES", "work")
    return machine


async def test_the_one_on_path_comes_first(machine):
    machine.has("temporal", "micromamba")
    assert await temporal_binary(print) == machine.bin / "temporal"
    assert not machine.cache.exists()


@pytest.mark.parametrize("clients", [("micromamba", "mamba", "conda"), ("mamba", "conda"), ("conda",)])
async def test_conda_forge_alone_is_asked_and_only_once(machine, clients):
    machine.has(*clients)
    progress = []
    assert await temporal_binary(progress.append) == machine.from_conda
    assert await temporal_binary(progress.append) == machine.from_conda
    assert progress == ["Installing the Temporal server from conda-forge (once)"]
    assert machine.installers_run() == [clients[0]]
    assert machine.record.read_text().endswith(" --override-channels --channel conda-forge temporalio-cli\n")


async def test_simultaneous_callers_install_once(machine):
    machine.has("micromamba")
    assert await asyncio.gather(*(temporal_binary(print) for _ in range(4))) == [machine.from_conda] * 4
    assert machine.installers_run() == ["micromamba"]


async def test_an_interrupted_install_is_done_again(machine, monkeypatch):
    machine.has("micromamba")
    monkeypatch.setenv("CONDA_DOES", "hang")
    install = asyncio.create_task(temporal_binary(print))
    while not machine.from_conda.exists():
        await asyncio.sleep(0.01)
    install.cancel()
    await asyncio.wait([install])
    monkeypatch.setenv("CONDA_DOES", "work")
    assert await temporal_binary(print) == machine.from_conda
    assert machine.installers_run() == ["micromamba", "micromamba"]


async def test_a_binary_deleted_from_the_cache_is_installed_again(machine):
    machine.has("micromamba")
    (await temporal_binary(print)).unlink()
    assert os.access(await temporal_binary(print), os.X_OK)


@pytest.mark.parametrize("clients", [(), ("conda",)], ids=["no conda", "conda fails"])
async def test_the_sdk_download_comes_last_and_is_kept(machine, monkeypatch, clients):
    machine.has(*clients)
    monkeypatch.setenv("CONDA_DOES", "fail")
    assert await temporal_binary(print) == machine.from_sdk
    assert await temporal_binary(print) == machine.from_sdk
    assert machine.installers_run() == [*clients, "sdk"]


async def test_with_none_to_be_had_one_error_says_how_to_install_it(machine, monkeypatch):
    monkeypatch.setenv("SDK_DOES", "fail")
    with pytest.raises(Unavailable) as raised:
        await temporal_binary(print)
    log = machine.cache / "temporal-sdk-download.log"
    assert "micromamba, mamba and conda are not on PATH" in raised.value.message
    assert str(log) in raised.value.message
    assert "brew install temporal" in raised.value.advice
    assert log.read_text() == "connection reset\n"


async def test_a_cache_that_cannot_be_written_is_named(machine):
    machine.cache.touch()
    with pytest.raises(Unavailable, match=f"cannot write to {machine.cache}"):
        await temporal_binary(print)
