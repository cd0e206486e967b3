"""An OpenAI-compatible server on loopback, which gives the answers that a test queues."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


def calling(tool, **arguments):
    call = {"type": "function_call", "call_id": "c1", "name": tool, "arguments": json.dumps(arguments)}
    return 200, {"id": "r", "output": [call]}


def saying(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": content}
    return 200, {"id": "r", "output": [message]}


@pytest.fixture
def provider(monkeypatch):
    """Gives the queued `answers` in order, as (status, body), and keeps the `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            status, answer = server.answers.pop(0)
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}/v1"
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
