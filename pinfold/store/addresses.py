"""Reads the address of a PostgreSQL database as libpq does. No message from here quotes any of it."""

import os
import re
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Self
from urllib.parse import quote, unquote

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from pinfold.model.errors import Invalid
from pinfold.store import stalls

_SCHEME = re.compile(r"^postgres(?:ql)?(?:\+\w+)?://")
# A password may hold a bare / ? # % or @. libpq would take a part of it for the host or port, and quote that.
_LOGIN = re.compile(r"(?<=^postgresql://)([^:/?]*):((?:(?!\?\w+=)[^@])*(?:@[^@/?]*)*)@")
_AT_IN_PATH = re.compile(r"^postgresql://[^/?]*/[^?]*@")
_PORTS = re.compile(r"[0-9,]*")


@dataclass(frozen=True)
class Address:
    name: str
    """For messages. It has no password."""
    parameters: dict[str, Any] = field(repr=False)
    """For `psycopg.connect`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Takes a URL, or libpq's `host=... dbname=...`. Raises `Invalid`."""
        try:
            text = _LOGIN.sub(_quoted_login, _SCHEME.sub("postgresql://", text.strip()), count=1)
            given: dict[str, Any] | None = conninfo_to_dict(text) if text and "\0" not in text else None
        except (ProgrammingError, UnicodeError):
            given = None
        if given is None or _AT_IN_PATH.match(text) or not _PORTS.fullmatch(given.get("port", "")):
            raise Invalid(
                "the database's address is not a PostgreSQL URL",
                "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with only libpq's parameters after a ?, and %40 "
                "for an @ in any part. Without PINFOLD_DATABASE_URL, a swarm is on SQLite.",
            )
        hosts = (given.get("host") or given.get("hostaddr") or os.environ.get("PGHOST", "")).split(",")
        # Each host gets its share of a caller's wait, so that a silent one leaves time for the next.
        seconds, asked = max(2, int(stalls.WAIT_SECONDS - 2) // len(hosts)), given.get("connect_timeout", "")
        if asked.isdecimal() and int(asked):
            seconds = min(seconds, int(asked))
        parameters = given | {"connect_timeout": seconds, "client_encoding": "UTF8"}
        if len(hosts) > 1 and "PGTARGETSESSIONATTRS" not in os.environ:
            parameters.setdefault("target_session_attrs", "read-write")  # A standby can decide nothing.
        return cls(_name(given, hosts), parameters)


def _quoted_login(login: re.Match[str]) -> str:
    return ":".join(quote(unquote(part), safe="") for part in login.groups()) + "@"


def _name(given: dict[str, Any], hosts: list[str]) -> str:
    places = [
        (f"[{host}]" if ":" in host else quote(host, safe="")) + (port and f":{port}")
        for host, port in zip_longest(hosts, given.get("port", "").split(","), fillvalue="")
    ]
    user = f"{given['user']}@" if "user" in given else ""
    return f"postgresql://{user}{','.join(places)}/{given.get('dbname', '')}"
