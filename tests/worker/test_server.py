import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from temporalio.client import Client, WorkflowExecutionStatus

from pinfold.model.errors import Unavailable
from pinfold.worker import server as server_module
from pinfold.worker.ports import LOOPBACK, free_port, why_unusable
from pinfold.worker.server import embedded_server
from pinfold.worker.server_binary import temporal_binary

PARENT = """
import asyncio, os, pathlib, signal, sys
from temporalio.client import Client
from pinfold.worker.server import embedded_server

async def main():
    interrupted = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    async with embedded_server(pathlib.Path(sys.argv[1]), ui=False) as server:
        client = await Client.connect(server.address)
        await client.start_workflow("Wait", id="before", task_queue="nobody")
        if "fork" in sys.argv and os.fork() == 0:
            while True:
                signal.pause()
        print(server.address, flush=True)
        await interrupted.wait()
        await client.start_workflow("Wait", id="while-stopping", task_queue="nobody")

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
async def binary():
    try:
        return await temporal_binary(print)
    except Unavailable as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def start_parent(tmp_path):
    """Starts another process that runs a server in `tmp_path`. Gives that process, the server's and its port."""
    started = []

    def start(*arguments):
        command = [sys.executable, "-c", PARENT, str(tmp_path), *arguments]
        parent = psutil.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
        started.append(parent)
        with parent.stdout:
            address = parent.stdout.readline().strip()
        started.extend(parent.children(recursive=True))
        return parent, server_process(tmp_path), int(address.split(":")[1])

    yield start
    for process in started:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    def put(script):
        program = tmp_path / "bin" / "temporal"
        program.parent.mkdir()
        program.write_text(script)
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")

    return put


def server_process(folder):
    def runs_in_folder(process):
        with contextlib.suppress(psutil.Error):
            return process.name() == "temporal" and Path(process.cwd()) == folder.resolve()

    [process] = filter(runs_in_folder, psutil.Process().children(recursive=True))
    return process


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def start_workflow(server, workflow_id):
    client = await Client.connect(server.address)
    await client.start_workflow("Wait", id=workflow_id, task_queue="nobody")


async def is_running(server, workflow_id):
    client = await Client.connect(server.address)
    return (await client.get_workflow_handle(workflow_id).describe()).status == WorkflowExecutionStatus.RUNNING


async def refusal(folder, **options):
    with pytest.raises(Unavailable) as raised:
        async with embedded_server(folder, **options):
            pass
    return str(raised.value)


def namespace_in_the_ui(server):
    # The UI starts first, and answers 503 until its next try at reaching the server.
    url = f"{server.ui_url}/api/v1/namespaces/default"
    with contextlib.suppress(urllib.error.HTTPError), urllib.request.urlopen(url) as response:
        return json.load(response)["namespaceInfo"]["name"]


def port_with_room_for_the_ui():
    # Below the range that the kernel hands out, so that no other test is given either port.
    return next(port for port in range(21000, 22000) if not why_unusable(port) and not why_unusable(port + 1000))


async def test_state_survives_a_restart_whatever_the_folder_is_called(tmp_path):
    folder = tmp_path / "new" / "a b?#%20"
    async with embedded_server(folder, ui=False) as server:
        assert server.ui_url is None
        await start_workflow(server, "kept")
        process = server_process(folder)
    assert is_gone(process)
    assert (folder / "temporal.db-wal").exists()
    async with embedded_server(folder, ui=False) as server:
        assert await is_running(server, "kept")


async def test_every_listener_is_on_loopback_and_the_ui_answers(tmp_path):
    async with embedded_server(tmp_path) as server:
        await until(lambda: namespace_in_the_ui(server) == "default")
        listeners = [each.laddr for each in server_process(tmp_path).net_connections() if each.status == "LISTEN"]
    assert {listener.ip for listener in listeners} == {LOOPBACK}
    assert server.address in {f"{listener.ip}:{listener.port}" for listener in listeners}


async def test_the_ui_is_a_thousand_above_the_chosen_port_unless_that_is_taken(tmp_path):
    port = port_with_room_for_the_ui()
    async with embedded_server(tmp_path, port=port) as server:
        assert (server.address, server.ui_url) == (f"{LOOPBACK}:{port}", f"http://{LOOPBACK}:{port + 1000}")
    with socket.create_server((LOOPBACK, port + 1000)):
        async with embedded_server(tmp_path, port=port) as server:
            assert server.address == f"{LOOPBACK}:{port}"
            assert server.ui_url != f"http://{LOOPBACK}:{port + 1000}"


async def test_a_port_too_high_for_the_ui_offset_still_gets_a_ui(tmp_path):
    port = next(port for port in range(65000, 65536) if not why_unusable(port))
    async with embedded_server(tmp_path, port=port) as server:
        with urllib.request.urlopen(server.ui_url) as response:
            assert response.status == 200


@pytest.mark.parametrize("noticed_in_time", [True, False])
async def test_a_taken_port_is_refused_without_connecting_to_it(tmp_path, monkeypatch, noticed_in_time):
    if not noticed_in_time:
        monkeypatch.setattr(server_module, "why_unusable", lambda _: None)
    with socket.create_server((LOOPBACK, 0)) as stranger:
        port = stranger.getsockname()[1]
        message = await refusal(tmp_path, port=port, ui=False)
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.accept()
    assert str(port) in message
    assert "address already in use" in message


@pytest.mark.parametrize("port", [-1, 0, 65536])
async def test_an_impossible_port_is_refused(tmp_path, port):
    assert f"port {port}: ports run from 1 to 65535" in await refusal(tmp_path, port=port, ui=False)


async def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert f"Cannot start the Temporal server in {tmp_path}/file/state" in await refusal(tmp_path / "file" / "state")


async def test_the_users_temporal_settings_are_ignored(tmp_path, monkeypatch, binary, put_on_path):
    put_on_path(f'#!/bin/sh\nexec "{binary}" "$@"\n')
    config = tmp_path / ".config" / "temporalio"
    config.mkdir(parents=True)
    (config / "temporal.yaml").write_text("env:\n  default:\n    metrics-port: not-a-port\n")
    (config / "temporal.toml").write_text("not toml")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PROFILE", "ENV", "NAMESPACE", "API_KEY", "TLS"):
        monkeypatch.setenv(f"TEMPORAL_{name}", "elsewhere")
    async with embedded_server(tmp_path, ui=False) as server:
        await start_workflow(server, "here")
        seen = {name: value for name, value in server_process(tmp_path).environ().items() if "TEMPORAL_" in name}
    assert seen == {"TEMPORAL_CONFIG_FILE": os.devnull, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}


async def test_a_server_whose_ui_would_fetch_news_is_told_not_to(tmp_path, put_on_path):
    put_on_path('#!/bin/sh\ncase "$*" in *--help) echo --ui-disable-news-fetch;; *) echo "$@"; exit 1;; esac\n')
    await refusal(tmp_path)
    assert "--ui-disable-news-fetch" in (tmp_path / "temporal.log").read_text().split()


async def test_a_server_that_dies_is_reported_with_its_log(tmp_path):
    async with embedded_server(tmp_path, ui=False) as server:
        server_process(tmp_path).kill()
        with pytest.raises(Unavailable, match="stopped with status 137") as raised:
            await server.exited()
    assert raised.value.advice == f"See {tmp_path / 'temporal.log'}."


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
async def test_a_log_that_cannot_be_written_does_not_stop_the_server(tmp_path, binary, put_on_path):
    put_on_path(f'#!/bin/sh\nexec "{binary}" "$@" >/dev/full 2>&1\n')
    async with embedded_server(tmp_path, ui=False) as server:
        await start_workflow(server, "here")
        # It finishes its start before it heeds this, so a clean end shows that it got through that too.
        server_process(tmp_path).terminate()
        with pytest.raises(Unavailable, match="stopped with status 0"):
            await server.exited()


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("#!/bin/sh\necho disk is full; exit 3\n", "failed to start, with status 3 (its log ends: disk is full)"),
        ("not a program", "Exec format error"),
    ],
)
async def test_a_failed_start_says_why(tmp_path, put_on_path, program, expected):
    put_on_path(program)
    assert expected in await refusal(tmp_path)


async def test_a_start_that_hangs_is_given_up(tmp_path, put_on_path, monkeypatch):
    put_on_path("#!/bin/sh\nexec tail -f /dev/null\n")
    monkeypatch.setattr(server_module, "START_SECONDS", 0.2)
    assert "was not ready after 0.2 seconds" in await refusal(tmp_path, ui=False)


async def test_a_first_start_that_was_cut_short_does_not_spoil_the_next(tmp_path, put_on_path):
    put_on_path("#!/bin/sh\n: > temporal.db; exit 1\n")
    await refusal(tmp_path, ui=False)
    (tmp_path / "bin" / "temporal").unlink()
    async with embedded_server(tmp_path, ui=False) as server:
        await start_workflow(server, "first")
        assert await is_running(server, "first")


async def test_a_second_server_in_the_same_folder_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "HANDOVER_SECONDS", 0)
    async with embedded_server(tmp_path, ui=False) as server:
        await start_workflow(server, "undisturbed")
        assert f"Another Temporal server is using {tmp_path}" in await refusal(tmp_path, ui=False)
        assert await is_running(server, "undisturbed")


@pytest.mark.parametrize("arguments", [(), ("fork",)], ids=["alone", "with a forked child that lives on"])
async def test_the_server_dies_with_a_killed_parent(start_parent, tmp_path, arguments):
    parent, process, _ = start_parent(*arguments)
    guardian = process.parent()
    parent.kill()
    await until(lambda: is_gone(process) and is_gone(guardian))
    async with embedded_server(tmp_path, port=free_port(), ui=False) as server:
        assert await is_running(server, "before")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux signals a process when its parent dies")
async def test_the_server_dies_when_parent_and_guardian_are_both_killed(start_parent):
    parent, process, _ = start_parent()
    parent.suspend()
    process.parent().kill()
    parent.kill()
    await until(lambda: is_gone(process))


async def test_a_server_behind_a_wrapper_script_dies_too(start_parent, binary, put_on_path, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'"{binary}" "$@"\nexit\n')
    put_on_path(f'#!/bin/sh\nexec sh "{wrapper}" "$@"\n')
    parent, process, _ = start_parent()
    parent.kill()
    await until(lambda: is_gone(process))


async def test_a_restart_waits_for_the_old_server_and_takes_its_port(start_parent, tmp_path):
    parent, process, port = start_parent()
    progress = []

    def kill_parent(line):
        progress.append(line)
        parent.kill()

    async with embedded_server(tmp_path, port=port, ui=False, notify=kill_parent) as server:
        assert is_gone(process)
        assert await is_running(server, "before")
    assert progress == ["Waiting for the previous Temporal server to stop"]


async def test_ctrl_c_leaves_the_server_running_until_the_parent_is_done(start_parent, tmp_path):
    parent, process, _ = start_parent()
    assert os.getsid(process.pid) != os.getsid(parent.pid)
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.wait() == 0
    assert is_gone(process)
    async with embedded_server(tmp_path, ui=False) as server:
        assert await is_running(server, "while-stopping")
