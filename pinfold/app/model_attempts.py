"""One attempt at a model call, in any framework: each request is checked as it leaves, and what is billed is charged.

`http_hooks` shows an attempt its requests. A model that makes none that can be seen, because it uses gRPC or runs in
this process, is not checked here, and is charged what its adapter reports.
"""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from pinfold.app import http_hooks
from pinfold.app.acting import holding
from pinfold.app.model_retries import Rejection
from pinfold.app.provider_tools import Offered, refuse_provider_tools
from pinfold.app.token_usage import Answer, Cost, estimate
from pinfold.model.errors import Invalid

if TYPE_CHECKING:
    from pinfold.app.stepping import Stepping

logger = logging.getLogger("pinfold")
# The APIs whose answers `token_usage` can read.
_READABLE_PATH = re.compile(
    r"(/completions|/responses|/v1/messages|/converse|:\w*(generateContent|rawPredict))/?$", re.I
)
_OTHER_MODEL_PATH = re.compile(
    r"(/converse-stream|/model/.*/invoke[\w-]*|/(api|v1|v2)/chat|/api/generate|/v1\w*/interactions|/threads/(.+/)?runs)/?$"
)
# At any other path, a request is for a model if it has one of each. Others are a callback's, or fetch a credential.
_QUESTIONS, _SETTINGS = {"messages", "contents", "input", "prompt"}, {"model", "tools"}
_OTHER_STREAMS = ("/converse-stream", "/api/chat", "/api/generate")
_EVENT = re.compile(rb"^data:", re.MULTILINE)
# How each API ends a stream. A model's own text cannot match, since JSON escapes its quotes.
_LAST_EVENT = re.compile(
    rb'"(finish_reason|stop_reason|finishReason|blockReason)"\s*:\s*"\w'
    rb'|"type"\s*:\s*"(response\.(completed|incomplete)|message_stop)"'
    rb'|"stopReason"\s*:|"done"\s*:\s*true'
)
# By name, since each HTTP client has classes of its own.
_NOT_SENT = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol", "LocalProtocolError"),
    *("ConnectTimeoutError", "ConnectionRefusedError", "SSLCertVerificationError", "gaierror"),
}

_ATTEMPT: ContextVar["Attempt"] = ContextVar("pinfold_model_attempt")
_SENDING: ContextVar["_Exchange | None"] = ContextVar("pinfold_model_request", default=None)


class Unfinished(ConnectionError):
    """A proxy may end a stream early but cleanly, and the frameworks take the part that came for the whole answer."""

    def __init__(self) -> None:
        super().__init__("its stream ended before its answer did")


class _Refused(BaseException):
    """Unwinds a provider's client, which would take an `Exception` for a broken connection and try again."""


@dataclass(frozen=True)
class Briefing:
    """What the gate says before an attempt."""

    advice: list[str]
    """To add to the model's instructions."""
    counted: bool
    """Whether a budget counts its tokens."""


@dataclass
class _Exchange(http_hooks.Listener):
    """One request to a model, and as much of its answer as has come."""

    path: str
    body: bytes | None
    request: dict[str, Any]
    on_end: Callable[[], None]
    status: int | None = None
    headers: Any = None
    pieces: list[bytes] | None = None
    """None if the HTTP client does not show the answer."""

    def answered(self, status: int, headers: Any) -> None:
        self.status, self.headers = status, headers

    def heard(self, piece: bytes) -> None:
        if self.pieces is None:
            self.pieces = []
        self.pieces.append(piece)

    def ended(self) -> None:
        self.on_end()


@dataclass
class Attempt:
    speaker: str
    asked: Any
    """The conversation, for an estimate where no request is seen."""
    offered: Offered | None
    advice: list[str]
    counted: bool
    """Whether a budget counts its tokens."""
    _exchanges: list[_Exchange] = field(default_factory=list)
    _refusal: Invalid | None = None
    _reported: int = 0
    _answer: Any = None
    _may_be_billed: bool = False
    """Even if no request was seen."""
    _delegated: bool = False
    """Its model has called another framework's, which is an attempt of its own."""
    _on_news: Callable[[], None] = lambda: None

    def report(self, tokens: int, answer: Any) -> None:
        """For an adapter, once its model has answered, but not from a cache. `tokens` is 0 if it does not say."""
        self._reported, self._answer, self._may_be_billed = tokens, answer, True
        self._on_news()

    @contextmanager
    def sending(self, url: str, body: bytes | None) -> Iterator[http_hooks.Listener | None]:
        """Goes around an HTTP request, whose body is None if it cannot be read. Gives who wants its answer."""
        path = unquote(urlsplit(url).path)
        # One client may send through another. It is one request, but a hook or a transport may have changed it.
        if outer := _SENDING.get():
            if (path, body) != (outer.path, outer.body):
                self._check(path, body)
            yield None
            return
        if (request := self._check(path, body)) is None:
            yield None
            return
        self._exchanges.append(exchange := _Exchange(path, body, request, lambda: self._on_news()))
        try:
            with holding(_SENDING, exchange):
                yield exchange
        except BaseException as error:
            if _was_not_sent(error):
                exchange.answered(0, None)
            raise

    def _check(self, path: str, body: bytes | None) -> dict[str, Any] | None:
        """Gives the request, or None if it is not for a model."""
        request = None
        with suppress(ValueError, RecursionError):
            request = json.loads(body or b"")
        try:
            if isinstance(request, dict) and (_is_for_a_model(path) or _asks_a_model(request)):
                in_path = re.search(r"/(?:model|deployments)/(.+?)/(?:converse|invoke|chat/)", path)
                for each in (request, {"model": in_path and in_path[1]}):
                    refuse_provider_tools(f"the model of {self.speaker}", each, self.offered)
                return request
            if _is_for_a_model(path) and body != b"":
                raise Invalid(
                    f"a request of the model of {self.speaker} cannot be checked for tools that the provider runs",
                    "Have its client send the body as JSON, in one piece and not compressed.",
                )
        except Invalid as refusal:
            self._refusal = refusal
            raise _Refused from None
        return None

    def check_finished(self) -> None:
        """Raises `Unfinished` if the latest answer is a stream that ended before its API's last event."""
        if last := next((each for each in reversed(self._exchanges) if _is_for_a_model(each.path)), None):
            body = b"".join(last.pieces or ())
            is_stream = _EVENT.search(body) if _READABLE_PATH.search(last.path) else last.path.endswith(_OTHER_STREAMS)
            if body and is_stream and not _LAST_EVENT.search(body):
                raise Unfinished

    def rejection(self) -> Rejection | None:
        """The answer to the latest request, if that was an error."""
        last = self._exchanges[-1] if self._exchanges else None
        return Rejection.of(last.status, last.headers) if last and (last.status or 0) >= 400 else None

    def cost(self) -> Cost:
        """Of all its requests so far. The provider's own count is preferred, then the adapter's, then an estimate."""
        cost, unread, has_answer = Cost(), [], self._delegated
        for each in list(self._exchanges):
            answer = Answer.read(b"".join(each.pieces or ()))
            succeeded = each.status is not None and 200 <= each.status < 300
            if answer.statements or (succeeded and each.pieces is not None and _READABLE_PATH.search(each.path)):
                cost, has_answer = cost + answer.cost(each.request), True
            elif succeeded and _is_for_a_model(each.path):
                unread.append(each.request)
            elif each.status is None and _is_for_a_model(each.path):  # The provider may well have gone on.
                cost += estimate(each.request)
        if unread or (self._may_be_billed and not has_answer):
            cost += Cost(self._reported) if self._reported else estimate([unread or self.asked, self._answer])
        return cost


def current_attempt() -> Attempt:
    """For an adapter's code inside `attempting`."""
    return _ATTEMPT.get()


@asynccontextmanager
async def attempting(
    now: "Stepping", speaker: str, asked: Any, call: str, offered: Offered | None = None
) -> AsyncIterator[Attempt]:
    """Goes around one attempt at a model call, and charges its tokens to the acting agent however it ends.

    `asked` is the conversation, or None for a scripted model. `call` is the same for every attempt at one answer.
    Raises `Denied` if the agent is stopped or its tokens are used up.
    Raises `Invalid`, and sends nothing, if a request would let the provider run a tool that was not `offered`.
    """
    http_hooks.install()
    if outer := _ATTEMPT.get(None):
        outer._delegated = True
    failure: BaseException | None = None
    async with now.metering(call, lambda: estimate(asked).tokens) as briefing:
        attempt = Attempt(speaker, asked, offered, briefing.advice, briefing.counted)
        try:
            with holding(_ATTEMPT, attempt), holding(_SENDING, None), holding(http_hooks.WATCHER, attempt.sending):
                yield attempt
        except GeneratorExit:
            raise
        except BaseException as error:
            failure = error
        if isinstance(failure, TimeoutError | asyncio.CancelledError) and not attempt._exchanges:
            attempt._may_be_billed = True
        if attempt.counted:
            await asyncio.shield(_charge(now, attempt))
    if attempt._refusal and not isinstance(failure, asyncio.CancelledError):
        raise attempt._refusal from None  # Whatever the client has made of it.
    if failure:
        raise failure


async def _charge(now: "Stepping", attempt: Attempt) -> None:
    """Charges what the attempt has cost so far, and later whatever more turns out to be billed.

    A thread cannot be stopped, so its request may be answered after the attempt has timed out.
    """
    charged, loop = 0, asyncio.get_running_loop()

    async def charge_the_rest() -> None:
        nonlocal charged
        cost = await asyncio.to_thread(attempt.cost)  # A long stream has many events to read.
        if (owed := cost.tokens - charged) > 0:
            charged = cost.tokens
            await now.count_tokens(owed, cost.estimated)

    def later() -> None:
        if not loop.is_closed():
            asyncio.run_coroutine_threadsafe(charge_the_rest(), loop).add_done_callback(warn_if_failed)

    def warn_if_failed(done: Future[None]) -> None:
        if not done.cancelled() and (error := done.exception()):
            logger.warning("A late answer of the model of %s could not be charged: %s", attempt.speaker, error)

    attempt._on_news = later
    await charge_the_rest()


def _is_for_a_model(path: str) -> bool:
    return bool(_READABLE_PATH.search(path) or _OTHER_MODEL_PATH.search(path))


def _asks_a_model(request: dict[str, Any]) -> bool:
    return bool(request.keys() & _QUESTIONS and request.keys() & _SETTINGS)


def _was_not_sent(error: BaseException) -> bool:
    """urllib and urllib3 keep the cause as `reason`. A transport may refuse what its client had let pass."""
    kinds = (kind for each in (error, getattr(error, "reason", None)) for kind in type(each).__mro__)
    return any(kind is _Refused or kind.__name__ in _NOT_SENT for kind in kinds)
