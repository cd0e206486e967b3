"""Saves a swarm with its Temporal server, and brings both back as they were a given time later.

The store's times are signed, so they stay, and the gate gets a clock that starts at the recording. Temporal's clock
cannot be set, so its times are moved up to the present. Timers, expiries and retention therefore stand the same,
whatever the date is.
"""

import json
import lzma
import os
import re
import sqlite3
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import psycopg
from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowHistory

import pinfold
from pinfold.model.settings import Settings
from pinfold.swarm.core import STORE, Core
from pinfold.worker.server import embedded_server
from tests.released.runs import shop

KEPT = Path(__file__).parent
HOME, TEMPORAL = Path("swarm"), Path("temporal")
SECRETS = ("keys", "people")
# A new server writes these itself: who is in its cluster, and the indexes that triggers fill.
_SERVERS_OWN = re.compile(r"cluster_.*|.*_fts_.*|sqlite_.*")
# A protobuf Timestamp: its length, then field 1 as a varint of five bytes, which lasts until the year 3058.
_PROTO_SECONDS = re.compile(rb"(?<=[\x06-\x0c]\x08)[\x80-\xff]{4}[\x01-\x7f]")
# In the marker of a local activity.
_JSON_SECONDS = re.compile(rb'(?<="seconds":)\d{10}\b')
_SQL_SECONDS = re.compile(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
_NEAR = timedelta(days=400)


def read(file):
    return lzma.decompress(file.read_bytes()).decode()


def manifest(kept):
    """When it was recorded, the effects until then, and each order's workflow id."""
    return json.loads((kept / "manifest.json").read_text())


def histories(kept):
    """By order, with the times of the recording."""
    workflows, found = manifest(kept)["workflows"], json.loads(read(kept / "histories.json.xz"))
    return {order: WorkflowHistory.from_json(workflows[order], history) for order, history in found.items()}


def save(kept, database_url, pg_dump, workflows, recorded_histories):
    """From the working directory, once the workers and the server have stopped."""
    if database_url:
        command = [pg_dump, "--inserts", "--no-owner", "--no-privileges", database_url]
        # Without comments, and without the commands that only psql knows.
        store = re.sub(r"(?m)^(--|\\(un)?restrict ).*\n", "", subprocess.check_output(command, text=True))
    else:
        store = _dump(HOME / STORE)
    texts = {
        "store.sql": store,
        "threads.sql": _dump(shop.THREADS),
        "temporal.json": json.dumps(_temporal_rows(), default=_written_blob),
        "histories.json": json.dumps({order: each.to_json_dict() for order, each in recorded_histories.items()}),
    }
    kept.mkdir(parents=True)
    for name, text in texts.items():
        (kept / f"{name}.xz").write_bytes(lzma.compress(text.encode(), preset=9))
    effects = sorted(shop.EFFECTS.read_text().splitlines())
    facts = {"recorded_at": datetime.now(UTC).isoformat(), "effects": effects, "workflows": workflows}
    (kept / "manifest.json").write_text(json.dumps(facts, indent=1) + "\n")
    keys = (key for secrets in SECRETS for key in sorted((HOME / secrets).rglob("*.key")))
    by_path = {key.relative_to(HOME).as_posix(): key.read_text() for key in keys}
    (kept / "keys.json").write_text(json.dumps(by_path, indent=1) + "\n")


async def restore(kept, database_url, later):
    """Into the working directory. Returns the swarm, opened `later` than it was saved."""
    recorded_at = datetime.fromisoformat(manifest(kept)["recorded_at"])
    shift = timedelta(seconds=(datetime.now(UTC) - later - recorded_at) // timedelta(seconds=1))
    shop.EFFECTS.write_text("".join(f"{effect}\n" for effect in manifest(kept)["effects"]))
    for name, text in json.loads((kept / "keys.json").read_text()).items():
        (HOME / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        (HOME / name).touch(mode=0o600)
        (HOME / name).write_text(text)
    _load(shop.THREADS, read(kept / "threads.sql.xz"))
    if database_url:
        with psycopg.connect(database_url) as store:
            store.execute(read(kept / "store.sql.xz"))
    else:
        _load(HOME / STORE, read(kept / "store.sql.xz"))
    # The server makes its tables, so that a later version of it gets its own.
    async with embedded_server(TEMPORAL, ui=False):
        pass
    _replace_temporal_rows(json.loads(read(kept / "temporal.json.xz")), recorded_at, shift)
    settings = Settings.load(home=HOME, database_url=database_url)
    return pinfold.Swarm(Core.open(settings, lambda: datetime.now(UTC) - shift))


@asynccontextmanager
async def running(swarm):
    """Applies and serves the shop's apps. Yields Temporal's own client, and Pinfold's."""
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(embedded_server(TEMPORAL, ui=False))
        stack.enter_context(mock.patch.dict(os.environ, TEMPORAL_ADDRESS=server.address))
        await stack.enter_async_context(pinfold.up(shop.billing, swarm=swarm))
        client = await stack.enter_async_context(pinfold.up(shop.app, swarm=swarm, model=shop.MODEL))
        yield await TemporalClient.connect(server.address), client


def _dump(file):
    with closing(sqlite3.connect(file)) as database:
        return "\n".join(database.iterdump()) + "\n"


def _load(file, dump):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(dump)
        database.execute("PRAGMA journal_mode=WAL")


def _temporal_rows():
    with closing(sqlite3.connect(TEMPORAL / "temporal.db")) as database:
        found = {}
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if not _SERVERS_OWN.fullmatch(table):
                # Unlike `SELECT *`, this leaves out the generated columns.
                columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
                rows = database.execute(f"SELECT {', '.join(columns)} FROM {table}")
                found[table] = [dict(zip(columns, row, strict=True)) for row in rows]
        return found


def _written_blob(blob):
    """The server signs its own workflows with the host's name. What masks that must be as long, in a protobuf."""
    host = os.uname().nodename.encode()
    return {"hex": blob.replace(b"@" + host, b"@" + b"x" * len(host)).hex()}


def _replace_temporal_rows(tables, recorded_at, shift):
    with closing(sqlite3.connect(TEMPORAL / "temporal.db")) as database, database:
        for table, rows in tables.items():
            database.execute(f"DELETE FROM {table}")
            for row in rows:
                insert = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
                database.execute(insert, [_shifted(value, recorded_at, shift) for value in row.values()])


def _shifted(value, recorded_at, shift):
    """A column's value, with the times in it moved. Those far from the recording mean "never", and stay."""

    def moved(seconds):
        is_near = abs(seconds - recorded_at.timestamp()) < _NEAR.total_seconds()
        return seconds + int(shift.total_seconds()) if is_near else seconds

    def in_proto(match):
        seconds = moved(sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[0])))
        return bytes(seconds >> 7 * place & 0x7F | (0x80 if place < 4 else 0) for place in range(5))

    def in_sql(match):
        seconds = moved(datetime.fromisoformat(match[0]).replace(tzinfo=UTC).timestamp())
        return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat(" ")

    if isinstance(value, dict):
        blob = _PROTO_SECONDS.sub(in_proto, bytes.fromhex(value["hex"]))
        return _JSON_SECONDS.sub(lambda match: b"%d" % moved(int(match[0])), blob)
    return _SQL_SECONDS.sub(in_sql, value) if isinstance(value, str) else value
