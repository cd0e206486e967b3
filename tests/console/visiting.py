"""Two ways to use the console: a client in this process, and Chromium."""

import html
import os
import re
import shutil
from contextlib import contextmanager
from functools import partial

import pytest
from anyio.from_thread import start_blocking_portal
from starlette.testclient import TestClient

from pinfold.swarm import logins
from pinfold.swarm.swarm import core_of
from pinfold.web.console.app import console_app
from pinfold.web.console.visits import Site
from pinfold.web.server import Address, listening

ORIGIN = "http://127.0.0.1:7481"
TEMPORAL_UI = "http://127.0.0.1:8233"
PATIENCE_MS = 60_000
MARKUP = '<img src=x onerror="alert(1)">&amp;'


def words(response):
    """What a person reads on a page."""
    main = response.text.partition("<main>")[2].partition("</main>")[0]
    inline = re.sub(r"</?(a|bdi|code|span|time)\b[^>]*>", "", main)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", inline)).split())


def links(response):
    return [html.unescape(found) for found in re.findall(r'href="([^"]*)"', response.text)]


class Visitor(TestClient):
    def __init__(self, swarm, origin=ORIGIN):
        super().__init__(console_app(Site(swarm, TEMPORAL_UI)), base_url=origin)
        self.core = core_of(swarm)

    def log_in(self, name, operator=False):
        _, secret = logins.new_link(self.core, name, operator=operator)
        assert self.get("/login", params={"token": secret}, follow_redirects=False).status_code == 303
        return self

    def read(self, path, **params):
        response = self.get(path, params=params or None)
        assert response.status_code == 200, words(response)
        return words(response)

    @property
    def token(self):
        return re.search('name="token" value="([^"]+)"', self.get("/nowhere").text)[1]

    def form(self, path, label):
        """The page's first form that has this button. Calling it submits it, as a browser would."""
        for action, form in re.findall(r'<form method="post" action="([^"]*)"(.*?)</form>', self.get(path).text, re.S):
            if button := re.search(f"<button[^>]*>{label}</button>", form):
                sent = "".join([*re.findall('<input type="hidden"[^>]*>|<input[^>]* checked>', form), button[0]])
                fields = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="(.*?)"', sent)}
                return partial(self._submit, html.unescape(action), **fields)
        raise AssertionError(f"{path} has no button {label}: {self.read(path)}")

    def press(self, path, label, **typed):
        return self.form(path, label)(**typed)

    def _submit(self, action, /, **fields):
        return self.post(action, data=fields, headers={"Origin": str(self.base_url)})


@contextmanager
def served(swarm):
    """The address of the swarm's console, on loopback."""
    serving = listening(console_app(Site(swarm)), Address())
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serving) as url:
        yield url


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not (program or os.environ.get("CI")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()
