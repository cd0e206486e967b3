"""An OpenAI-compatible server on loopback, for the Responses API and chat completions, whose answers a test chooses.

An answer is `saying(...)`, `calling(...)`, a list of those, `failing(status)`, any `(status, body)`, or one of these
in `Held(...)`, `Broken(...)` or `Headed(...)`. A request with `stream: true` is answered in server-sent events, a word
to a delta.
"""

import hashlib
import json
import re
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
    """An answer that is kept back until `release()`. `arrived` is set once a request is waiting for it.

    With `after`, a stream first sends that many deltas of its text.
    """

    def __init__(self, answer, after=None):
        self.answer, self.after = answer, after
        self.arrived, self.released = threading.Event(), threading.Event()

    def release(self):
        self.released.set()

    def wait(self):
        self.arrived.set()
        self.released.wait()


@dataclass(frozen=True)
class Broken:
    """An answer whose connection breaks: in a stream, `after` that many deltas of its text.

    With `quietly`, the stream ends there as if it were whole, the way a proxy may end it.
    """

    answer: object
    after: int = 0
    quietly: bool = False


@dataclass(frozen=True)
class Headed:
    """An answer with these headers, in place of the one that asks for a retry after a millisecond."""

    answer: object
    headers: dict


def deltas(text):
    """The pieces in which a text is streamed."""
    return re.findall(r"\s*\S+|\s+", text or "")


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


def _chunks(request, completion):
    (choice,) = completion["choices"]
    head = {**completion, "object": "chat.completion.chunk", "usage": None}

    def chunk(finish_reason=None, **delta):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk(role="assistant", content="")
    for piece in deltas(choice["message"]["content"]):
        yield chunk(content=piece)
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        yield chunk(tool_calls=[{**call, "index": index, "function": {**call["function"], "arguments": ""}}])
        for piece in deltas(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(choice["finish_reason"])
    if (request.get("stream_options") or {}).get("include_usage"):
        yield {**head, "choices": [], "usage": completion["usage"]}


def _item_events(item, at):
    """Gives (type, fields) for each event of one item of a response."""
    inside = {**at, "item_id": item.get("id")}
    if item["type"] == "message":
        yield "output_item.added", {**at, "item": {**item, "status": "in_progress", "content": []}}
        for index, part in enumerate(item["content"]):
            place = {**inside, "content_index": index}
            yield "content_part.added", {**place, "part": {**part, "text": ""}}
            for piece in deltas(part.get("text")):
                yield "output_text.delta", {**place, "delta": piece, "logprobs": []}
            yield "output_text.done", {**place, "text": part.get("text"), "logprobs": []}
            yield "content_part.done", {**place, "part": part}
    elif item["type"] == "function_call":
        yield "output_item.added", {**at, "item": {**item, "arguments": ""}}
        for piece in deltas(item["arguments"]):
            yield "function_call_arguments.delta", {**inside, "delta": piece}
        yield "function_call_arguments.done", {**inside, "name": item["name"], "arguments": item["arguments"]}
    else:
        yield "output_item.added", {**at, "item": item}
    yield "output_item.done", {**at, "item": item}


def _response_events(response):
    begun = {"response": {**response, "status": "in_progress", "output": [], "usage": None}}
    events = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(response["output"]):
        events += _item_events(item, {"output_index": index})
    events.append((response.get("status", "completed"), {"response": response}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _stream(request, body):
    """Gives each server-sent event, and whether it is a delta of the text."""
    if request.is_chat:
        for chunk in _chunks(request, body):
            yield f"data: {json.dumps(chunk)}\n\n", any(choice["delta"].get("content") for choice in chunk["choices"])
        yield "data: [DONE]\n\n", False
    else:
        for event in _response_events(body):
            yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n", event["type"].endswith("output_text.delta")


def _render(request, answer):
    """Gives the status and the body."""
    if isinstance(answer, tuple):
        return answer
    parts = answer if isinstance(answer, list) else [answer]
    # Ids differ from turn to turn, yet two runs of one conversation send the same requests.
    id = hashlib.sha256(json.dumps([request.instructions, request.conversation]).encode()).hexdigest()[:16]
    text = "".join(part for part in parts if isinstance(part, str))
    calls = {f"call_{id}_{index}": part for index, part in enumerate(parts) if isinstance(part, Call)}
    return 200, (_completion if request.is_chat else _response)(request, id, text, calls)


class _Handler(BaseHTTPRequestHandler):
    # Only a chunked body lets a client tell a broken stream from a finished one.
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        request.path = self.path
        answer = self.server.answer(request)
        self.more_headers = {"retry-after-ms": "1"}
        if isinstance(answer, Headed):
            answer, self.more_headers = answer.answer, answer.headers
        stop = answer if isinstance(answer, Held | Broken) else None
        status, body = _render(request, stop.answer if stop else answer)
        streams = request.get("stream") and isinstance(body, dict) and ("choices" in body or "output" in body)
        self.close_connection = True
        # The client may have been killed or cancelled meanwhile.
        with suppress(ConnectionError):
            if stop and (not streams or stop.after is None):
                if isinstance(stop, Broken):
                    return
                stop.wait()
                stop = None
            if streams:
                self._send_stream(_stream(request, body), stop)
            else:
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self._send_head(status, {"content-type": "application/json", "content-length": str(len(body))})
                self.wfile.write(body)

    def _send_head(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, **self.more_headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_stream(self, events, stop):
        self._send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        sent = 0
        for event, is_text in events:
            if stop and sent == stop.after:
                if isinstance(stop, Held):
                    stop.wait()
                elif stop.quietly:
                    break
                else:
                    return
            self._send_chunk(event.encode())
            sent += is_text
        self._send_chunk(b"")

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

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
        if isinstance(answer, Held):
            self._held.append(answer)
        return answer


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
