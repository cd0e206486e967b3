"""One process runs a swarm's embedded server, and any others use it as guests."""

import asyncio
import fcntl
import itertools
from contextlib import AsyncExitStack
from pathlib import Path
from typing import IO, NoReturn

from filelock import Timeout

from pinfold.client.connection import Announcement, announcement_file, has_host, running_up, server_lock
from pinfold.model.errors import Unavailable
from pinfold.worker.server_binary import Notify

_POLL_SECONDS = 0.05
_TRIES_BEFORE_SAYING_SO = 40


async def join_or_host(home: Path, stack: AsyncExitStack, notify: Notify) -> Announcement | None:
    """The server to use as a guest, or None once this process holds the right to start one."""
    guests = stack.enter_context(_guest_lock(home))
    for tries in itertools.count():
        # Before looking, so that a host which is leaving either waits for this guest or is not found by it.
        fcntl.flock(guests, fcntl.LOCK_SH)
        if found := running_up(home):
            return found
        fcntl.flock(guests, fcntl.LOCK_UN)
        try:
            stack.enter_context(server_lock(home).acquire(blocking=False))
        except Timeout:
            if tries == _TRIES_BEFORE_SAYING_SO:
                notify("Waiting for another `pinfold run` to finish. With `pinfold up` running, runs need not queue")
            await asyncio.sleep(_POLL_SECONDS)
        else:
            break
    announcement_file(home).unlink(missing_ok=True)
    return None


def announce(home: Path, announcement: Announcement, stack: AsyncExitStack) -> None:
    file = announcement_file(home)
    draft = file.with_suffix(".new")
    draft.write_text(announcement.model_dump_json())
    draft.replace(file)
    stack.callback(file.unlink, missing_ok=True)


async def see_guests_out(home: Path, notify: Notify) -> None:
    """Takes no more guests, and waits for those there are."""
    announcement_file(home).unlink(missing_ok=True)
    with _guest_lock(home) as guests:
        for tries in itertools.count():
            try:
                fcntl.flock(guests, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if tries == _TRIES_BEFORE_SAYING_SO:
                    notify("Waiting for other processes that use this one's Temporal server")
                await asyncio.sleep(_POLL_SECONDS)


async def host_gone(home: Path) -> NoReturn:
    """Raises `Unavailable` once the host has stopped. A worker without its server would sit there, serving nothing."""
    while has_host(home):
        await asyncio.sleep(10 * _POLL_SECONDS)
    raise Unavailable("the `pinfold up` whose Temporal server this used has stopped", "Start both again.")


def _guest_lock(home: Path) -> IO[bytes]:
    return (home / "guests.lock").open("ab")
