"""Which errors leave a tool's outcome unknown, as real clients raise them against a server on loopback."""

import asyncio
import socket
import struct
import subprocess
import threading
import urllib.request
from contextlib import ExitStack, suppress

import aiohttp
import httpx
import openai
import psycopg
import pytest
import requests
import urllib3

from pinfold import NoEffect, OutcomeUnknown
from pinfold.model.errors import error_text
from pinfold.model.outcomes import may_have_taken_effect
from pinfold.model.raised import Raised

TIMEOUT = 0.2
ANSWERS = {
    "closed": b"",
    "reset": b"",
    "no HTTP": b"HTT\r\n\r\n",
    "half an answer": b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\n{",
    **{str(code): b"HTTP/1.1 %d No\r\ncontent-length: 0\r\n\r\n" % code for code in (200, 402, 500, 502, 503, 504)},
}
PLAIN = ["refused", "no handshake", "402", "500", "503"]
UNKNOWN = ["silent", "closed", "reset", "no HTTP", "half an answer", "502", "504"]


@pytest.fixture
def port(fault):
    def serve():
        with suppress(OSError), listener.accept()[0] as connection:
            request = b""
            while not request.endswith(b"}") and (more := connection.recv(65536)):
                request += more
            if fault == "reset":
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(ANSWERS[fault])

    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket())
        listener.bind(("127.0.0.1", 0))
        if fault != "refused":
            listener.listen(0)
        with suppress(TimeoutError):
            while fault == "no handshake":  # Once its queue is full, the kernel answers no new connection.
                stack.enter_context(socket.create_connection(listener.getsockname(), 0.02))
        if fault in ANSWERS:
            threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1]


def with_httpx(url, timeout):
    httpx.post(url, json={}, timeout=timeout, trust_env=False, verify=False).raise_for_status()


async def with_async_httpx(url, timeout):
    async with httpx.AsyncClient(timeout=timeout, trust_env=False, verify=False) as client:
        (await client.post(url, json={})).raise_for_status()


def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, json={}, timeout=timeout).raise_for_status()


def with_urllib(url, timeout):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"{}", timeout) as response:
        response.read()


async def with_aiohttp(url, timeout):
    limits = aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout)
    async with aiohttp.ClientSession(timeout=limits, raise_for_status=True) as session:
        await (await session.post(url, json={})).read()


def with_an_sdk(url, timeout):
    transport = httpx.Client(trust_env=False, verify=False)
    with openai.OpenAI(base_url=url, api_key="x", max_retries=0, timeout=timeout, http_client=transport) as client:
        client.embeddings.create(input="x", model="m")


def raised(work, *args):
    try:
        if asyncio.iscoroutine(result := work(*args)):
            asyncio.run(result)
    except Exception as error:
        return error
    raise AssertionError("it did not fail")


@pytest.mark.parametrize("fault", PLAIN + UNKNOWN)
@pytest.mark.parametrize("post", [with_httpx, with_async_httpx, with_requests, with_urllib, with_aiohttp, with_an_sdk])
def test_only_a_fault_after_the_request_may_have_left_is_unknown(post, fault, port):
    error = raised(post, f"http://127.0.0.1:{port}/", TIMEOUT if fault in ("silent", "no handshake") else 30)

    assert may_have_taken_effect(error) is (fault in UNKNOWN), repr(error)
    assert may_have_taken_effect(caused(RuntimeError("could not pay"), error)) is (fault in UNKNOWN)


def json_with_httpx(url):
    httpx.post(url, json={}, trust_env=False, verify=False).json()


def json_with_requests(url, retries=0):
    with requests.Session() as session:
        session.trust_env = False
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.post(url, json={}).json()


async def json_with_aiohttp(url):
    async with aiohttp.ClientSession() as session:
        await (await session.post(url, json={})).json()


@pytest.mark.parametrize("fault", ["200", "402", "502"])
@pytest.mark.parametrize("post", [json_with_httpx, json_with_requests, json_with_aiohttp])
def test_an_answer_that_is_no_json_is_judged_by_its_status(post, fault, port):
    assert may_have_taken_effect(raised(post, f"http://127.0.0.1:{port}/")) is (fault != "402")


@pytest.mark.parametrize("fault", ["502", "503", "504"])
def test_retries_that_have_run_out_are_judged_by_the_last_status(fault, port):
    retries = urllib3.Retry(total=0, status_forcelist=[502, 503, 504], allowed_methods=None)
    error = raised(json_with_requests, f"http://127.0.0.1:{port}/", retries)

    assert isinstance(error, requests.exceptions.RetryError)
    assert may_have_taken_effect(error) is (fault != "503")


@pytest.mark.parametrize("fault", ["refused"])
@pytest.mark.parametrize("post", [with_httpx, with_async_httpx, with_requests, with_urllib, with_an_sdk])
def test_a_refused_second_try_does_not_excuse_a_first_that_timed_out(post, port):
    async def tool():
        try:
            raise TimeoutError
        except TimeoutError:
            if asyncio.iscoroutine(result := post(f"http://127.0.0.1:{port}/", 30)):
                await result

    assert may_have_taken_effect(raised(tool))


@pytest.mark.parametrize("fault", ["refused"])
def test_a_refused_first_try_does_not_excuse_a_second_that_timed_out(port):
    def tool():
        try:
            with_httpx(f"http://127.0.0.1:{port}/", 30)
        except httpx.ConnectError:
            with socket.socket(type=socket.SOCK_DGRAM) as silent:
                silent.settimeout(0.001)
                silent.recv(1)

    assert may_have_taken_effect(raised(tool))


@pytest.mark.parametrize("fault", ["refused"])
def test_of_a_databases_errors_only_a_lost_connection_is_unknown(postgres, port):
    with psycopg.connect(postgres.new_database(), autocommit=True) as connection:
        errors = [
            raised(psycopg.connect, f"postgresql://127.0.0.1:{port}/none"),
            raised(connection.execute, "SELECT 1 / 0"),
            raised(connection.execute, "SELECT pg_terminate_backend(pg_backend_pid())"),
        ]

    assert list(map(may_have_taken_effect, errors)) == [False, False, True]


def caused(error, cause):
    error.__cause__ = cause
    return error


def hidden():
    try:
        raise ConnectionResetError
    except OSError:
        raise ValueError("could not pay") from None


class BankError(Exception):
    def __init__(self, http_status):
        self.http_status = http_status

    @property
    def response(self):
        raise RuntimeError


def holding(**attributes):
    error = RuntimeError(*attributes)
    vars(error).update(attributes)
    return error


circle = ValueError()
circle.__cause__ = circle.__context__ = circle


@pytest.mark.parametrize(
    ("error", "is_unknown"),
    [
        (TimeoutError(), True),
        (ConnectionError(), True),
        (BrokenPipeError(), True),
        (subprocess.TimeoutExpired("pay", 1), True),
        (type("GatewayTimedOut", (Exception,), {})(), True),
        (raised(hidden), True),
        (ExceptionGroup("", [ConnectionRefusedError(), ExceptionGroup("", [TimeoutError()])]), True),
        (BankError(504), True),
        (BankError("504"), True),
        (holding(statusCode=502), True),
        (holding(resp=httpx.Response(502)), True),
        (RuntimeError(httpx.Response(504)), True),
        (RuntimeError(httpx.Response(402), 502), False),
        (holding(original=TimeoutError()), True),
        (holding(refusal=ConnectionRefusedError()), False),
        (RuntimeError("every try failed", [TimeoutError(), ConnectionRefusedError()]), True),
        (asyncio.CancelledError(), True),
        (caused(OutcomeUnknown(), ConnectionRefusedError()), True),
        (caused(httpx.ConnectError(""), httpx.ReadTimeout("")), True),
        (caused(ValueError(), caused(NoEffect(), TimeoutError())), False),
        (caused(ConnectionError("the bank is down"), ConnectionRefusedError()), False),
        (caused(httpx.ConnectTimeout(""), TimeoutError()), False),
        (socket.gaierror(), False),
        (BankError(402), False),
        (ValueError("504 Gateway Timeout: the connection was reset"), False),
        (circle, False),
    ],
    ids=repr,
)
def test_an_error_is_judged_by_class_and_code_through_its_whole_chain(error, is_unknown):
    assert may_have_taken_effect(error) is is_unknown


def test_an_error_that_python_cannot_write_still_has_a_text():
    error = ValueError(10**5000)
    error.amount = 10**5000

    assert error_text(error) == "ValueError: (its message cannot be written as text)"
    assert isinstance(Raised.model_validate_json(Raised.of(error).model_dump_json()).error(), ValueError)
