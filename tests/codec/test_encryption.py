import asyncio
import subprocess
from datetime import timedelta
from functools import partial
from pathlib import Path

import httpx
import pytest

import pinfold
from pinfold.activities.codec import encrypted
from pinfold.cli import listeners
from pinfold.client.connection import running_up
from pinfold.swarm.payload_keys import PayloadKeys, add_key
from pinfold.swarm.swarm import core_of
from tests.cli.harness import PERMIT_ALL, write

MARKER = "plum-7f3a"


async def echo(text):
    if text.startswith("fail"):
        raise ValueError(text)
    return text


@pytest.mark.parametrize("on", [True, False])
async def test_temporal_holds_no_text_and_its_command_reads_it_with_the_token(cli, temporal, on):
    cli("init", "--bare")
    cli("constitution", "activate", write("policy.cedar", PERMIT_ALL))
    if on:
        cli("codec", "keygen")
    async with pinfold.up(pinfold.App("echoes", agents=[echo])) as client:
        # Only a run that a plain Temporal client starts has text there. The second's is too large for Temporal.
        texts = (MARKER, MARKER + '"' * 1_040_000, f"fail {MARKER}")
        start = partial(client._temporal.start_workflow, "AgentRun", task_queue="echoes")
        runs = [await start({"agent": "echo", "input": text}, id=f"plain-{at}") for at, text in enumerate(texts)]
        assert [(await run.result())["output"] for run in runs[:2]] == [*texts[:2]]
        with pytest.raises(pinfold.RunFailed, match=MARKER):
            await (await client.attach(runs[2].id)).result()
        stored = b"".join(file.read_bytes() for file in Path(".pinfold/temporal").iterdir())
        assert (MARKER.encode() in stored) is not on
        if not on:
            return
        cli("codec", "keygen")
        assert await (await client.start(echo, "later")).result() == "later"
        token, address = cli("codec", "token").out.strip(), running_up(client.swarm.home).address
        (endpoint,) = listeners.codec(core_of(client.swarm), client.ui_url)
        async with endpoint.open(endpoint.address) as url, httpx.AsyncClient() as http:
            for run in runs:
                show = [temporal, "workflow", "show", "-w", run.id, "--address", address, "-o", "json"]
                show += ["--codec-endpoint", url, "--codec-auth", token]
                shown = await asyncio.to_thread(subprocess.run, show, capture_output=True, text=True, check=True)
                assert "binary/pinfold" not in shown.stdout
                assert MARKER in shown.stdout or "cGx1bS03ZjNh" in shown.stdout or "BsdW0tN2YzY" in shown.stdout
            for path, origin, body, status in [
                ("decode", client.ui_url, "{}", 401),
                ("wrong/encode", client.ui_url, "{}", 401),
                (f"{token}/decode", "http://elsewhere.example", "{}", 403),
                (f"{token}/decode", client.ui_url, "[", 400),
                (f"{token}/decode", client.ui_url, "{}", 200),
            ]:
                assert (
                    await http.post(f"{url}/{path}", content=body, headers={"origin": origin})
                ).status_code == status


async def test_a_new_key_waits_for_its_time_and_old_payloads_stay_readable(tmp_path):
    with pinfold.Swarm.create(tmp_path / "swarm", encrypt_payloads=True) as swarm:
        converter, keys = encrypted(swarm=swarm), PayloadKeys.required(core_of(swarm))
        first, old = keys.current(), await converter.encode([MARKER])
        add_key(core_of(swarm), timedelta(hours=1))
        assert keys.current() == first
        assert add_key(core_of(swarm)) == keys.current() != first
    lines = keys.file.read_text().splitlines()
    keys.file.write_bytes(("\ufeff" + " \r\n\r\n".join(lines)).encode())
    assert await converter.decode(old) == [MARKER]
    old[0].data += b"x"
    with pytest.raises(pinfold.Invalid, match="was changed"):
        await converter.decode(old)
    keys.file.write_text(lines[2])
    with pytest.raises(pinfold.Unavailable, match="lacks the key"):
        await converter.decode(old)
    keys.file.unlink()
    with pytest.raises(pinfold.Unavailable, match="cannot read"):
        await converter.encode([MARKER])
