"""What docs/deployment.md says of a cluster's credentials, and of keys that are mounted."""

import asyncio
import shutil
import signal
import ssl
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived

from pinfold.worker.ports import LOOPBACK
from pinfold.worker.server import embedded_server
from tests.certificates import private_authority


@asynccontextmanager
async def guarded(address, authorizations):
    """Stands before a Temporal server, wants a client's certificate, and notes each connection's first request."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="ca.pem")
    context.load_cert_chain("leaf.pem", "leaf.key")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def pour(reader, writer, parser=None):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                for event in parser.receive_data(data) if parser else ():
                    if isinstance(event, RequestReceived):
                        authorizations.add(dict(event.headers).get(b"authorization"))
                        parser = None
        writer.close()

    async def connect(from_client, to_client):
        from_server, to_server = await asyncio.open_connection(*address.split(":"))
        parser = H2Connection(H2Configuration(client_side=False))
        await asyncio.gather(pour(from_client, to_server, parser), pour(from_server, to_client))

    async with await asyncio.start_server(connect, LOOPBACK, 0, ssl=context) as server:
        yield server.sockets[0].getsockname()[1]


def mounted(keys, mount):
    """As Kubernetes lays a secret out, and without the operator's key."""
    shutil.copytree(keys, mount / "..data", ignore=shutil.ignore_patterns("operator.key"))
    for each in list((mount / "..data").iterdir()):
        (mount / each.name).symlink_to(Path("..data", each.name))
    return mount


async def test_a_worker_on_postgresql_with_mounted_keys_and_a_cluster_behind_tls(
    cli, spawn, temporal, postgres, project, monkeypatch
):
    for name, text in zip(("ca.pem", "leaf.pem", "leaf.key"), private_authority(), strict=True):
        Path(name).write_bytes(text)
    monkeypatch.setenv("PINFOLD_DATABASE_URL", postgres.new_database())
    cli("init")
    cli("apply")
    mount, authorizations = mounted(project / ".pinfold/keys", project / "mount"), set()
    before = sorted(mount.rglob("*"))

    async with (
        embedded_server(project / "cluster", ui=False) as server,
        guarded(server.address, authorizations) as port,
    ):
        anonymous = {"TEMPORAL_ADDRESS": f"localhost:{port}", "TEMPORAL_TLS_SERVER_CA_CERT_PATH": "ca.pem"}
        known = {
            **anonymous,
            "TEMPORAL_TLS_CLIENT_CERT_PATH": "leaf.pem",
            "TEMPORAL_TLS_CLIENT_KEY_PATH": "leaf.key",
            "TEMPORAL_API_KEY": "sesame",
        }
        worker = spawn("worker", "--json", env={**known, "PINFOLD_KEYS_DIR": mount, "PINFOLD_HOME": project / "none"})
        await asyncio.to_thread(worker.ready)
        ran = await asyncio.to_thread(spawn("run", "assistant", "hello", env=known).finish)
        refused = await asyncio.to_thread(spawn("worker", env=anonymous).finish)
        stopped = await asyncio.to_thread(worker.stop, signal.SIGTERM)

    assert (ran.out, stopped.code, refused.code) == ("Noted: hello\n", 0, 1)
    assert "cannot reach Temporal" in refused.err
    assert authorizations == {b"Bearer sesame"}
    assert sorted(mount.rglob("*")) == before
