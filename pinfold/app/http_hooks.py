"""Every place where Pinfold patches an HTTP client, so that a governed model call sees its own requests.

A framework has many ways to add to a request (keywords, stored settings, subclasses, interceptors), and each provider
has a client of its own. Only the HTTP client sees what is really sent, and none has a hook for all its instances. So
these public methods are wrapped, when a process makes its first governed model call. Outside such a call they do
nothing more than read one context variable.
"""

import importlib
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, aclosing
from contextvars import ContextVar
from functools import wraps
from importlib.util import find_spec
from operator import attrgetter
from typing import Any

from pinfold.model.errors import Invalid

Native = Callable[..., Any]


class Listener(ABC):
    """Is told of the answer to one request."""

    @abstractmethod
    def answered(self, status: int, headers: Any) -> None:
        """`headers` is the client's own kind of mapping."""

    @abstractmethod
    def heard(self, piece: bytes) -> None:
        """Takes the next piece of the body, decompressed. Only httpx and httpx2 give it."""

    @abstractmethod
    def ended(self) -> None: ...


Watcher = Callable[[str, bytes | None], AbstractContextManager[Listener | None]]
"""Goes around a request. Takes its URL and its body, which is None if it is a file or a stream."""
WATCHER: ContextVar[Watcher | None] = ContextVar("pinfold_http_watcher", default=None)
_lock = threading.Lock()
_installed = False


def install() -> None:
    """Raises `Invalid`, having changed nothing, if an installed client lacks one of the methods."""
    global _installed
    with _lock:
        if _installed:
            return
        found = []
        # Also those not imported yet, since a provider's client may import one in the middle of a call.
        for module, kind, method, hook in _HOOKS:
            if find_spec(module):
                try:
                    owner = attrgetter(kind)(importlib.import_module(module))
                    found.append((owner, method, _watched(getattr(owner, method), hook)))
                except (ImportError, AttributeError) as error:
                    raise Invalid(f"Pinfold cannot see what {module} sends: {error}", "Upgrade Pinfold.") from error
        for owner, method, replacement in found:
            setattr(owner, method, replacement)
        _installed = True


def _watched(native: Native, hook: Native) -> Native:
    @wraps(native)
    def send(*args: Any, **kwargs: Any) -> Any:
        watcher = WATCHER.get()
        return hook(watcher, native, *args, **kwargs) if watcher else native(*args, **kwargs)

    @wraps(native)
    async def asend(*args: Any, **kwargs: Any) -> Any:
        return await send(*args, **kwargs)

    return asend if inspect.iscoroutinefunction(hook) else send


def _httpx(watcher: Watcher, native: Native, client: Any, request: Any, **options: Any) -> Any:
    with watcher(str(request.url), _httpx_body(request)) as listener:
        return _overheard(native(client, request, **options), listener)


async def _async_httpx(watcher: Watcher, native: Native, client: Any, request: Any, **options: Any) -> Any:
    with watcher(str(request.url), _httpx_body(request)) as listener:
        return _overheard(await native(client, request, **options), listener)


def _httpx_body(request: Any) -> bytes | None:
    """From the stream, which is what a transport sends. `content` is only a copy."""
    return b"".join(request.stream) if type(request.stream).__name__ == "ByteStream" else None


def _overheard(response: Any, listener: Listener | None) -> Any:
    if listener is None:
        return response
    listener.answered(response.status_code, response.headers)
    if response.is_stream_consumed:
        listener.heard(response.content)
        listener.ended()
        return response
    listener.heard(b"")

    # Every other way to read the decoded body goes through these. Only the first reading is of the network.
    def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
        del response.iter_bytes
        try:
            for piece in response.iter_bytes(chunk_size):
                listener.heard(piece)
                yield piece
        finally:
            listener.ended()

    async def aiter_bytes(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        del response.aiter_bytes
        try:
            async with aclosing(response.aiter_bytes(chunk_size)) as pieces:
                async for piece in pieces:
                    listener.heard(piece)
                    yield piece
        finally:
            listener.ended()

    response.iter_bytes, response.aiter_bytes = iter_bytes, aiter_bytes
    return response


async def _aiohttp(watcher: Watcher, native: Native, request: Any, connection: Any) -> Any:
    from aiohttp import BytesPayload

    body = request.body.decode(errors="replace") if isinstance(request.body, BytesPayload) else request.body
    with watcher(str(request.url), _as_bytes(body)) as listener:
        response = await native(request, connection)

    async def start(connection: Any) -> Any:
        del response.start
        started = await response.start(connection)
        if listener:
            listener.answered(response.status, response.headers)
        return started

    response.start = start
    return response


def _urllib3(
    watcher: Watcher, native: Native, pool: Any, method: str, url: str, body: Any = None, *args: Any, **options: Any
) -> Any:
    with watcher(url, _as_bytes(body)) as listener:
        return _with_status(native(pool, method, url, body, *args, **options), listener)


def _urllib(watcher: Watcher, native: Native, handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
    with watcher(req.full_url, _as_bytes(req.data)) as listener:
        return _with_status(native(handler, http_class, req, **options), listener)


def _with_status(response: Any, listener: Listener | None) -> Any:
    if listener:
        listener.answered(response.status, response.headers)
    return response


def _as_bytes(body: Any) -> bytes | None:
    if isinstance(body, str):
        return body.encode(errors="replace")
    return bytes(body or b"") if isinstance(body, bytes | bytearray | None) else None


_HOOKS: list[tuple[str, str, str, Native]] = [
    # The clients of OpenAI, Anthropic, Google and LiteLLM. A client's `send` sees a transport of any class. The
    # transports see what event hooks and CrewAI's interceptors have changed since.
    *(
        (package, kind, method, hook)
        for package in ("httpx", "httpx2")
        for kind, method, hook in (
            ("Client", "send", _httpx),
            ("HTTPTransport", "handle_request", _httpx),
            ("AsyncClient", "send", _async_httpx),
            ("AsyncHTTPTransport", "handle_async_request", _async_httpx),
        )
    ),
    ("aiohttp", "ClientRequest", "send", _aiohttp),  # Google's async client, and LiteLLM's transport.
    ("urllib3", "HTTPConnectionPool", "urlopen", _urllib3),  # boto3, and Azure's client and others by `requests`.
    ("urllib.request", "AbstractHTTPHandler", "do_open", _urllib),
]
