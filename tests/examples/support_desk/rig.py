"""The support desk as it is deployed: uvicorn, a worker and a model server, talking over loopback."""

import re
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from examples.support_desk import browser
from pinfold.worker.ports import free_port
from tests.cli.harness import PATIENCE_SECONDS, Process
from tests.provider import calling

ROOT = Path(__file__).parents[3]


def said_by_user(request):
    return [item["content"] for item in request.conversation if item.get("role") == "user"]


def results_of_this_turn(request):
    since = max(at for at, item in enumerate(request.conversation) if item.get("role") == "user")
    return [item["output"] for item in request.conversation[since:] if item.get("type") == "function_call_output"]


def obliging(request):
    """A model that does whatever it is asked, and never quotes a tool."""
    *earlier, text = said_by_user(request)
    results = results_of_this_turn(request)
    if asked := re.match(r"Refund (\S+) on (\w+)", text):
        if "refund" not in request.tools:
            return "Nobody can take that now." if results else calling("transfer_to_refunds")
        if len(results) == 1:
            return calling("refund", order=asked[2], amount=float(asked[1]))
        return f"The money for {asked[2]} is on its way." if results[-1].startswith("Refunded") else "I cannot do that."
    if text.startswith("List my orders"):
        return "You have " + " and ".join(re.findall(r"(?m)^\w+", results[0])) if results else calling("my_orders")
    return " ".join(earlier) if text == "Recall." else text


@dataclass
class Service:
    url: str
    data: Path
    tokens: dict[str, str]

    def http(self):
        return httpx.AsyncClient(base_url=self.url, timeout=PATIENCE_SECONDS, trust_env=False)

    async def send(self, customer, text, **options):
        async with self.http() as http:
            async for event in browser.send(http, self.tokens[customer], text, **options):
                yield event

    async def hear(self, customer, text, **options):
        return [event async for event in self.send(customer, text, **options)]

    async def reply(self, customer, text, **options):
        return browser.shown(await self.hear(customer, text, **options))

    def refunds(self, order):
        """In cents, straight from the database."""
        with closing(sqlite3.connect(self.data / "shop.db")) as db:
            return [cents for (cents,) in db.execute("SELECT cents FROM refunds WHERE order_id = ?", [order])]


class Worker:
    """`pinfold up`, with its Temporal server."""

    def __init__(self, logs, variables):
        self._logs, self._variables, self._starts = logs, variables, 0
        self._port = free_port()

    def start(self):
        self._starts += 1
        arguments = ["up", "examples.support_desk", "--port", self._port, "--json"]
        self.process = Process(arguments, self._logs / str(self._starts), ROOT, self._variables)


@contextmanager
def uvicorn(module, variables):
    """Gives its URL at once: a request waits in the socket's queue until the service has loaded."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url, descriptor = f"http://127.0.0.1:{listening.getsockname()[1]}", listening.fileno()
        command = [sys.executable, "-m", "uvicorn", f"examples.support_desk.{module}:api", "--fd", str(descriptor)]
        process = subprocess.Popen([*command, "--log-level=warning"], cwd=ROOT, env=variables, pass_fds=[descriptor])
    with process:
        try:
            yield url
        finally:
            process.kill()
