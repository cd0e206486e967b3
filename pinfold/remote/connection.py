"""HTTP to a host that is not trusted: each answer is bounded in bytes and in time, and no redirect is followed."""

import asyncio
import ipaddress
import ssl
import threading
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import httpx

from pinfold.model.errors import Invalid, Unavailable

T = TypeVar("T")
_EXAMPLE = "Give the gateway's address, such as https://swarm.example.com."
_UNSURE = "The request may have arrived. A send with an idempotency key is safe to repeat."
_LONGEST_BUNDLE = 1024 * 1024


class Interrupted(Unavailable):
    """No whole answer came, so the request may or may not have arrived."""


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes


def checked_url(typed: str, allow_http: bool) -> str:
    """The gateway's address in one spelling, with no slash at its end."""
    text = typed.strip("\ufeff \t\r\n")
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536 and " " not in text
    except (httpx.InvalidURL, UnicodeError):
        usable = False
    # Neither message repeats the text, which may be the token in the wrong place, or hold a password.
    if not usable:
        raise Invalid("the URL is not an http:// or https:// address", _EXAMPLE)
    if url.userinfo or url.query or url.fragment:
        raise Invalid("the URL must have no user name, query or fragment", _EXAMPLE)
    if url.scheme == "http" and not (allow_http or _is_loopback(url.host)):
        raise Invalid(
            f"plain HTTP would let anyone between here and {url.host} read mail and forge the host's answers",
            "Use https://, or on a network that you trust give --allow-http (allow_http=True).",
        )
    return str(url.copy_with(query=None, fragment=None)).rstrip("/")


def read_authorities(file: Path) -> str:
    """The certificates in a PEM file, and nothing else that it holds."""
    try:
        with file.open("rb") as source:
            text = source.read(_LONGEST_BUNDLE).decode("ascii", errors="ignore")
        blocks = [part.partition(ssl.PEM_FOOTER)[0].split() for part in text.split(ssl.PEM_HEADER)[1:]]
        found = "".join("\n".join([ssl.PEM_HEADER, *lines, ssl.PEM_FOOTER, ""]) for lines in blocks)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found)
    except (ssl.SSLError, ValueError):
        raise Invalid(f"{file} holds no certificate that can be used", "Give the authority's, as a PEM file.") from None
    except OSError as error:
        raise Invalid(f"cannot read the certificate authority at {file}: {error.strerror}") from None
    return found


class Connection:
    """Works on an event loop of its own, so that threads and other loops share it, and can give up on a request."""

    def __init__(self, url: str, authorities: str | None) -> None:
        self.url = url
        self._authorities = authorities
        self._starting = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._clients: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._serve, args=[self._loop], name="pinfold-remote", daemon=True).start()
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        """Cancels what is under way. A later request connects again."""
        with self._starting:
            loop, self._loop = self._loop, None
        if loop:
            loop.call_soon_threadsafe(loop.stop)

    async def exchange(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, seconds: float, most_bytes: int
    ) -> Answer:
        """Only inside work that `start` was given."""
        try:
            async with (
                asyncio.timeout(seconds),
                self._client().stream(method, self.url + target, headers=headers, content=body) as response,
            ):
                received = bytearray()
                # Raw, since a few compressed bytes could unpack to gigabytes.
                async for piece in response.aiter_raw():
                    received += piece
                    if len(received) > most_bytes:
                        raise Unavailable(f"the host at {self.url} answered with more than {most_bytes:,} bytes")
        except TimeoutError:
            raise Unavailable(f"the host at {self.url} did not answer within {seconds:g}s", _UNSURE) from None
        except (httpx.HTTPError, ssl.SSLError) as error:
            raise self._explained(error) from None
        if response.is_redirect:
            raise Invalid(
                f"{self.url} redirects elsewhere, and no redirect is followed",
                "Ask the host for its gateway's address.",
            )
        return Answer(response.status_code, response.headers, bytes(received))

    def _client(self) -> httpx.AsyncClient:
        loop, url = asyncio.get_running_loop(), httpx.URL(self.url)
        if loop not in self._clients:
            self._clients[loop] = httpx.AsyncClient(
                verify=self._trusted(url),
                trust_env=not _is_loopback(url.host),  # A proxy would reach its own loopback.
                follow_redirects=False,
                timeout=None,
                limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
                headers={"Accept-Encoding": "identity"},
            )
        return self._clients[loop]

    def _trusted(self, url: httpx.URL) -> ssl.SSLContext | bool:
        if self._authorities:
            return ssl.create_default_context(cadata=self._authorities)
        # Plain HTTP needs none of the public authorities, which are slow to load.
        return url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)

    def _explained(self, error: BaseException) -> Unavailable:
        cause = error
        while not isinstance(cause, ssl.SSLError) and (deeper := cause.__cause__ or cause.__context__):
            cause = deeper
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Unavailable(
                f"the certificate of {self.url} is not trusted: {cause.verify_message.rstrip('.')}",
                "If a private authority signed it, give that authority's certificate with --ca (ca=).",
            )
        reason = str(error)[:200].rstrip(".") or type(error).__name__
        if isinstance(error, httpx.ConnectError):
            return Unavailable(f"cannot reach the host at {self.url}: {reason}", "Check that its gateway runs there.")
        return Interrupted(f"the connection to {self.url} broke: {reason}", _UNSURE)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        # Leaving the runner cancels the requests that remain.
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()
            for task in asyncio.all_tasks(loop):
                task.cancel()
            if client := self._clients.pop(loop, None):
                runner.run(client.aclose())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
