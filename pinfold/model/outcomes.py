"""Whether a tool that raised an error may have taken effect all the same.

A payment whose answer timed out may have been made. One whose connection was refused was not. Errors are told apart by
their class, their code and where they were raised, and never by their text. No library is imported for that.
"""

import asyncio
import errno
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pinfold.model.errors import PinfoldError, error_text


class OutcomeUnknown(Exception):
    """Raise this in a tool when nobody can know whether it took effect. The tool is then not called again."""


class NoEffect(Exception):
    """Raise this in a tool that failed before any effect. It is a plain failure, whichever error led to it."""


class ResultLost(PinfoldError):
    """The tool returned, and its result cannot be kept."""

    @classmethod
    def of(cls, tool: str, error: Exception) -> "ResultLost":
        return cls(f"{tool} ran, so do not call it again, but {error_text(error)}")


# Doubt is the safe side, so a class of any library counts by its name. `ConnectTimeout` matches too, and is excused.
_CUT_OFF = re.compile(
    "Time[dD]?[oO]ut|DeadlineExceeded|Connection(Error|Closed|Reset|Lost|Aborted)|Disconnected|BadGateway|OutcomeUnknown"
    "|^(Read|Write|Network|Protocol|ChunkedEncoding|ClientPayload|SSLEOF|SSLZeroReturn|BrokenResource)Error$"
    "|^(IncompleteRead|IncompleteReadError|EndOfStream|BrokenExecutor|ResponseStreamingError|BadStatusLine)$"
)
# An excuse must be certain, so here the package counts too: Elasticsearch's `ConnectionTimeout` is a read's.
_HTTPX = {"ConnectError", "ConnectTimeout", "PoolTimeout", "LocalProtocolError"}
_NOT_CONNECTED = {
    **dict.fromkeys(("httpx", "httpx2", "httpcore", "httpcore2"), _HTTPX),
    "aiohttp": {"ClientConnectorError", "ConnectionTimeoutError"},
    "botocore": {"ConnectTimeoutError", "EndpointConnectionError"},
    "builtins": {"ConnectionRefusedError"},
    "psycopg": {"ConnectionTimeout"},
    "psycopg_pool": {"PoolTimeout"},
    "requests": {"ConnectTimeout"},
    "socket": {"gaierror"},
    "ssl": {"SSLCertVerificationError"},
    "urllib3": {"ConnectTimeoutError", "NewConnectionError"},
}
_CONNECTING = {
    ("asyncio.base_events", "create_connection"),
    ("http.client", "connect"),
    ("psycopg.connection", "connect"),
    ("psycopg.connection_async", "connect"),
    ("psycopg2", "connect"),
    ("pymysql.connections", "connect"),
    ("redis.connection", "_connect"),
    ("socket", "create_connection"),
    ("ssl", "do_handshake"),
}
"""Functions that only open a connection, by their module. A bare `TimeoutError` says no more than where it arose."""
_GATEWAY_STATUSES = (502, 504, 520, 524)  # The last two are Cloudflare's words for the first two.
_STATUS_NAMES = ("status_code", "statusCode", "status", "http_status", "http_status_code", "http_code", "code")
_MCP_CUT_OFF = {
    "McpError": (408, -32000, -32001),
    # mcp 2 also makes the last three out of a 504, and out of an answer that it cannot read.
    "MCPError": (408, -32000, -32001, -32600, -32603, -32700),
}
_MYSQL_CUT_OFF = (2006, 2013)
_IN_DOUBT = "__pinfold_in_doubt__"


def may_have_taken_effect(error: BaseException) -> bool:
    """True if a timeout, a broken connection or a gateway's error is anywhere in the chain, and not in connecting."""
    if isinstance(error, asyncio.CancelledError):  # Further down a chain it is only how a timeout was made.
        return True
    pending, seen = [(error, False)], set[int]()
    while pending:
        each, is_in_connect_error = pending.pop()
        if id(each) in seen or isinstance(each, NoEffect):
            continue
        seen.add(id(each))
        if (is_in_doubt := vars(each).get(_IN_DOUBT)) is not None:
            if is_in_doubt:
                return True
            pending += [(each.__context__, False)] if each.__context__ else []
            continue
        if isinstance(each, OutcomeUnknown) or _has_cut_off_code(each) or _is_unread_answer(each):
            return True
        # httpx's `ConnectTimeout` wraps a plain `TimeoutError`, and OpenAI's `APITimeoutError` may wrap that.
        is_excused = (is_in_connect_error and _is_low_level(each)) or any(map(_is_connect_error, _with_wrapped(each)))
        if _is_cut_off(each) and not is_excused:
            return True
        is_in_connect_error |= _is_connect_error(each) and not _is_low_level(each)
        if each.__context__ is not None:  # Such as an earlier try, in whose handler this one failed.
            pending.append((each.__context__, False))
        if isinstance(each, BaseExceptionGroup):
            pending += [(member, is_in_connect_error) for member in each.exceptions]
        held = [part for part in _parts(each) if isinstance(part, BaseException)]
        pending += [(inner, is_in_connect_error) for inner in (*held, *_wrapped(each))]
    return False


def note_doubt(error: BaseException) -> None:
    """Keeps what `may_have_taken_effect` says on the error itself, since a journal does not keep its chain."""
    vars(error)[_IN_DOUBT] = may_have_taken_effect(error)


@contextmanager
def keeping_result(tool: str) -> Iterator[None]:
    """Around what is done with a result once the tool has returned. Raises `ResultLost` for any error."""
    try:
        yield
    except Exception as error:
        raise ResultLost.of(tool, error) from error


def _wrapped(error: BaseException) -> list[BaseException]:
    """The errors that this one only restates: its cause, those that it holds, and one that its own library caught."""
    found = [error.__cause__, *error.args, _attribute(error, "reason")]
    if (context := error.__context__) is not None and context.__traceback__:
        caught_in = str(context.__traceback__.tb_frame.f_globals.get("__name__"))
        if _package(caught_in) == _package(type(error).__module__) and _package(caught_in) in _NOT_CONNECTED:
            found.append(context)
    return [each for each in found if isinstance(each, BaseException)]


def _parts(error: BaseException) -> Iterator[object]:
    """Its arguments and attributes, and what is listed in those. SDKs keep the first error, or the response, there."""
    for part in (*error.args, *vars(error).values()):
        yield from part if type(part) in (list, tuple) else (part,)


def _with_wrapped(error: BaseException) -> Iterator[BaseException]:
    found = [error]
    for each in found:
        yield each
        if len(found) < 20:  # A chain may be a circle.
            found += _wrapped(each)


def _is_cut_off(error: BaseException) -> bool:
    for package, name in _classes(error):
        if (package, name) == ("temporalio", "ApplicationError"):  # It stands for an error of another process.
            name = str(_attribute(error, "type"))
        if _CUT_OFF.search(name):
            return True
        if name == "OperationalError" and package in ("psycopg", "psycopg2"):
            # Without a code the server did not answer. The classes 08 and 57P are for a connection that it ended.
            state = _attribute(error, "sqlstate") or _attribute(error, "pgcode") or "08"
            return str(state).startswith(("08", "57P"))
    return isinstance(error, OSError) and error.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETRESET)


def _has_cut_off_code(error: BaseException) -> bool:
    response = _attribute(error, "response")
    for package, name in _classes(error):
        if (package, name) == ("botocore", "ClientError"):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode") in _GATEWAY_STATUSES
        if (package, name) == ("urllib3", "ResponseError"):  # Of a `Retry`. It has the status only in its own template.
            template = str(_attribute(error, "SPECIFIC_ERROR"))
            return any(template.format(status_code=status) in error.args for status in _GATEWAY_STATUSES)
        if (package, name) == ("grpc", "RpcError") and callable(code := _attribute(error, "code")):
            return _attribute(code(), "name") in ("DEADLINE_EXCEEDED", "UNAVAILABLE")
        if package == "mcp" and name in _MCP_CUT_OFF:
            return _attribute(_attribute(error, "error"), "code") in _MCP_CUT_OFF[name]
        if package in ("pymysql", "MySQLdb") and error.args:
            return error.args[0] in _MYSQL_CUT_OFF
    return any(_status(each) in _GATEWAY_STATUSES for each in (error, response, *filter(_is_response, _parts(error))))


def _is_unread_answer(error: BaseException) -> bool:
    """Whether `response.json()` raised it, for a success or for a gateway's page. The error itself has no status."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code.co_name == "json")
    responses = filter(_is_response, (frame.f_locals.get("self") for frame in frames))
    return any(200 <= status < 300 or status in _GATEWAY_STATUSES for status in map(_status, responses))


def _is_response(value: object) -> bool:
    return "Response" in type(value).__name__


def _status(holder: object) -> int:
    """The HTTP status that an error or a response has, or 0."""
    for name in _STATUS_NAMES:
        value = _attribute(holder, name)
        if isinstance(value, str) and re.fullmatch("[0-9]{3}", value):
            return int(value)
        if isinstance(value, int) and 100 <= value < 600:
            return value
    return 0


def _is_connect_error(error: BaseException) -> bool:
    if any(name in _NOT_CONNECTED.get(package, ()) for package, name in _classes(error)):
        return True
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any((frame.f_globals.get("__name__"), frame.f_code.co_name) in _CONNECTING for frame in frames)


def _is_low_level(error: BaseException) -> bool:
    return _package(type(error).__module__) in ("builtins", "socket", "ssl", "asyncio", "anyio")


def _classes(error: BaseException) -> list[tuple[str, str]]:
    return [(_package(kind.__module__), kind.__name__) for kind in type(error).__mro__]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _attribute(holder: object, name: str) -> Any:
    with suppress(Exception):  # It may be a property of the user's.
        return getattr(holder, name)
    return None
