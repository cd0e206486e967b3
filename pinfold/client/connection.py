"""Finding Temporal: the cluster that Temporal's own variables name, or else the server of a running `pinfold up`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from temporalio.client import Client as TemporalClient
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from pinfold.activities.binding import confirm, stored_binding
from pinfold.activities.converter import converter_for
from pinfold.model.base import Frozen
from pinfold.model.errors import Invalid, Unavailable
from pinfold.swarm.core import Core


class Announcement(Frozen):
    """What a running `pinfold up` tells other processes."""

    address: str
    ui_url: str | None = None
    app: str | None = None


def server_lock(home: Path) -> FileLock:
    """Held by the one process that runs the swarm's embedded server."""
    return FileLock(home / "up.lock", thread_local=False)


def announcement_file(home: Path) -> Path:
    return home / "up.json"


def has_host(home: Path) -> bool:
    try:
        with server_lock(home).acquire(blocking=False):
            return False
    except Timeout:
        return True


def running_up(home: Path) -> Announcement | None:
    try:
        # Without a host, whoever wrote the file was killed.
        return Announcement.model_validate_json(announcement_file(home).read_bytes()) if has_host(home) else None
    except FileNotFoundError:
        return None


def configured_cluster() -> dict[str, Any] | None:
    try:
        config = dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, ValueError, OSError) as error:
        raise Invalid(f"Temporal's settings cannot be read: {error}", "Check the TEMPORAL_ variables.") from None
    return config if config.get("target_host") else None


async def connect_to(core: Core, config: dict[str, Any], embedded: str | None = None) -> TemporalClient:
    """Raises `WrongTemporal` unless it is the swarm's. `embedded` is as for `confirm`."""
    temporal = await connect_unchecked(core, config)
    await confirm(core, temporal, embedded=embedded)
    return temporal


async def connect_unchecked(core: Core, config: dict[str, Any]) -> TemporalClient:
    """Only for looking at the binding, or changing it."""
    try:
        return await TemporalClient.connect(**config, data_converter=converter_for(core))
    except (RuntimeError, ValueError) as error:
        # The SDK's text is a dump of nested Rust errors, whose last quoted part is the cause.
        cause = "".join(re.findall(r'"([^"]+)"', str(error))[-1:]) or error
        raise Unavailable(
            f"cannot reach Temporal at {config['target_host']}: {cause}",
            "Check that it is running, and the TEMPORAL_ variables or profile.",
        ) from None


async def existing_server(core: Core) -> dict[str, Any]:
    """The settings to connect with. Raises `Unavailable` if there is no server."""
    up = running_up(core.home)
    if config := configured_cluster() or (up and {"target_host": up.address}):
        return config
    place = (await stored_binding(core)).place
    raise Unavailable(
        "no Temporal server is running for this swarm",
        "Start `pinfold up`, or set TEMPORAL_ADDRESS." + (f" The swarm is bound to {place}." if place else ""),
    )


@contextmanager
def reaching_temporal() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise Unavailable(f"Temporal did not take the request: {error.message}") from error
