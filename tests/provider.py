"""An OpenAI-compatible server on loopback, for the Responses API and chat completions, whose answers a test chooses.

An answer is `saying(...)`, `calling(...)`, a list of those, `failing(status)`, any `(status, body)`, or `Held(answer)`.
"""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

NONSENSE = {
    "not-json": (200, b"<html>Welcome to the hotel's network</html>"),
    "wrong-shape": (200, {"weather": "fine"}),
}


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: str


def calling(tool, /, **arguments):
    return Call(tool, json.dumps(arguments))


def saying(text):
    return text


def failing(status):
    return status, {"error": {"message": f"The provider answered {status}.", "type": "error", "code": str(status)}}


class Held:
    """An answer that is kept back until `release()`. `arrived` is set once a request is waiting for it."""

    def __init__(self, answer):
        self.answer, self.arrived, self.released = answer, threading.Event(), threading.Event()

    def release(self):
        self.released.set()


class Request(dict):
    """The JSON body, with readings of it that are the same for both APIs."""

    path = ""

    @property
    def is_chat(self):
        return self.path.endswith("/chat/completions")

    @property
    def conversation(self):
        items = self.get("messages" if self.is_chat else "input", [])
        return [{"role": "user", "content": items}] if isinstance(items, str) else items

    @property
    def instructions(self):
        return "\n".join(filter(None, [self.get("instructions"), *self._said_by("system", "developer")]))

    @property
    def prompt(self):
        """All that the user said."""
        return "\n".join(self._said_by("user"))

    @property
    def results(self):
        """The tools' answers so far, in order."""
        outputs = [_text(item["output"]) for item in self.conversation if item.get("type") == "function_call_output"]
        return outputs or self._said_by("tool")

    @property
    def tools(self):
        """The names of those on offer; for a hosted tool, its type."""
        return [tool.get("function", tool).get("name", tool["type"]) for tool in self.get("tools") or []]

    def _said_by(self, *roles):
        return [_text(item["content"]) for item in self.conversation if item.get("role") in roles]


def _text(content):
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""


def _completion(request, id, text, calls):
    message = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": call.tool, "arguments": call.arguments}}
            for call_id, call in calls.items()
        ]
    return {
        "id": f"chatcmpl-{id}",
        "object": "chat.completion",
        "created": 1,
        "model": request.get("model"),
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5},
    }


def _response(request, id, text, calls):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": f"msg_{id}", "role": "assistant", "status": "completed", "content": content}
    output = [message] if text or not calls else []
    output += [
        {"type": "function_call", "call_id": call_id, "name": call.tool, "arguments": call.arguments}
        for call_id, call in calls.items()
    ]
    return {
        "id": f"resp_{id}",
        "object": "response",
        "created_at": 1,
        "model": request.get("model"),
        "status": "completed",
        "output": output,
        "usage": {
            "input_tokens": 3,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 2,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 5,
        },
    }


def _stream(request, body):
    """The whole answer in one piece, as server-sent events."""
    if request.is_chat:
        (choice,) = body["choices"]
        delta = choice.pop("message")
        for index, call in enumerate(delta.get("tool_calls", [])):
            call["index"] = index
        event = {**body, "object": "chat.completion.chunk", "choices": [{**choice, "delta": delta}]}
    else:
        event = {"type": "response.completed", "sequence_number": 0, "response": body}
    return f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n".encode()


def _render(request, answer):
    """Gives the status, the content type and the body."""
    if isinstance(answer, tuple):
        status, body = answer
        return status, "application/json", body if isinstance(body, bytes) else json.dumps(body).encode()
    parts = answer if isinstance(answer, list) else [answer]
    # Ids differ from turn to turn, yet two runs of one conversation send the same requests.
    id = hashlib.sha256(json.dumps([request.instructions, request.conversation]).encode()).hexdigest()[:16]
    text = "".join(part for part in parts if isinstance(part, str))
    calls = {f"call_{id}_{index}": part for index, part in enumerate(parts) if isinstance(part, Call)}
    body = (_completion if request.is_chat else _response)(request, id, text, calls)
    if request.get("stream"):
        return 200, "text/event-stream", _stream(request, body)
    return _render(request, (200, body))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        request.path = self.path
        status, content_type, body = _render(request, self.server.answer(request))
        # The client may have been killed or cancelled meanwhile.
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(body)))
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    """Keeps the `requests`. Gives the queued `answers` in order, and after them whatever `script(request)` returns."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.environment = {"OPENAI_BASE_URL": self.url, "OPENAI_API_BASE": self.url, "OPENAI_API_KEY": "not-a-key"}
        self._held = []
        self.reset()

    def reset(self):
        self.requests, self.answers = [], []
        self.script = lambda _: (400, {"error": {"message": "The test gave the provider no answer to this request."}})
        while self._held:
            self._held.pop().release()

    def answer(self, request):
        self.requests.append(request)
        answer = self.answers.pop(0) if self.answers else self.script(request)
        if not isinstance(answer, Held):
            return answer
        self._held.append(answer)
        answer.arrived.set()
        answer.released.wait()
        return answer.answer


@contextmanager
def serving():
    with Provider() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.reset()
            server.shutdown()


@pytest.fixture
def provider(monkeypatch):
    """A `Provider` that every framework's default client finds through the environment."""
    with serving() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server
