import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest


@pytest.fixture
def example(tmp_path):
    """Runs `python -m examples.NAME` as a user would, in a folder of the test's own."""

    def run(name, *arguments):
        own = {"PYTHONPATH": Path(__file__).parents[2], "TMPDIR": tmp_path, "PINFOLD_HOME": tmp_path / "home"}
        command = [sys.executable, "-m", f"examples.{name}", *arguments]
        return subprocess.run(command, cwd=tmp_path, env={**os.environ, **own}, capture_output=True, text=True)

    return run


@pytest.fixture
def web():
    """A search provider on loopback, which answers with its `results` and keeps the `paths` that were asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"results": server.results}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
