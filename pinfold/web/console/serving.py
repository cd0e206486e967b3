"""Starts the console, and makes the links that log in to it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path

from pinfold.model.errors import Invalid
from pinfold.swarm import logins
from pinfold.swarm.core import Core
from pinfold.web.console.app import console_app
from pinfold.web.console.guard import LOGIN_PATH
from pinfold.web.console.visits import Site
from pinfold.web.server import Address, listening


@asynccontextmanager
async def console_at(address: Address, site: Site) -> AsyncIterator[str]:
    async with listening(console_app(site), address) as url:
        with suppress(OSError):  # A home may be read-only.
            _url_file(site.swarm.home).write_text(url)
        yield url


def link_for(core: Core, name: str, *, operator: bool, console_url: str | None = None) -> tuple[str, datetime]:
    """With the time at which it expires."""
    try:
        url = core.settings.console_url or console_url or _url_file(core.home).read_text()
    except OSError:
        raise Invalid("no console has run here", "Start `pinfold up`, or set PINFOLD_CONSOLE_URL.") from None
    login, secret = logins.new_link(core, name, operator=operator)
    return f"{url.rstrip('/')}{LOGIN_PATH}?token={secret}", login.link_expires_at


def _url_file(home: Path) -> Path:
    return home / "console.url"
