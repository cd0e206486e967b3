"""An MCP server on loopback, written out at the level of HTTP so that it can fail as servers and proxies do."""

import copy
import json
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from agents.mcp import MCPServerSse, MCPServerStreamableHttp

PAY = {
    "name": "pay",
    "description": "Pays an invoice.",
    "inputSchema": {"type": "object", "properties": {"how": {"type": "string", "description": "How it goes."}}},
}


class Bank(ThreadingHTTPServer):
    """A call's argument `how` says what happens once it has been received."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tools = {"pay": copy.deepcopy(PAY)}
        self.received = []
        self.listing_status = 200
        self.streams = []
        self.released = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def client(self, transport="http", params=(), **options):
        kind = MCPServerSse if transport == "sse" else MCPServerStreamableHttp
        return kind({"url": f"{self.url}/{transport}", **dict(params)}, **{"name": "bank", **options})

    def add(self, name, **fields):
        self.tools[name] = {**copy.deepcopy(PAY), "name": name, **fields}

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A client may leave before its answer.
            super().handle_error(request, client_address)

    def stop_listening(self):
        self.shutdown()
        self.socket.close()


@pytest.fixture
def bank():
    yield (server := Bank())
    server.stop_listening()
    server.released.set()
    for stream in server.streams:
        stream.put(None)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def respond(self, status, body="", content_type="text/html"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if self.path != "/sse":
            return self.respond(405)
        self.server.streams.append(stream := queue.Queue())
        self.respond(200, f"event: endpoint\ndata: /to/{len(self.server.streams) - 1}\n\n", "text/event-stream")
        while message := stream.get():
            self.wfile.write(f"event: message\ndata: {message}\n\n".encode())
        return None

    def do_POST(self):
        self.request_json = request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.stream = self.server.streams[int(self.path[4:])] if self.path.startswith("/to/") else None
        if "id" not in request:
            self.respond(202)
        elif request["method"] == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bank", "version": "1"}}
            self.answer(result={"protocolVersion": "2025-06-18", **about})
        elif request["method"] == "tools/list" and self.server.listing_status != 200:
            self.respond(self.server.listing_status)
        elif request["method"] == "tools/list":
            self.answer(result={"tools": list(self.server.tools.values())})
        elif request["method"] == "tools/call":
            self.server.received.append(request["params"]["name"])
            self.call(request["params"].get("arguments", {}).get("how", "well"))
        else:
            self.answer(error={"code": -32601, "message": "Method not found"})

    def call(self, how):
        match how.split():
            case ["http", status]:
                self.respond(int(status), "<h1>Sorry</h1>")
            case ["error", code]:  # With the words that the library has for a lost answer.
                self.answer(error={"code": int(code), "message": "Connection closed"})
            case ["hangs", "up"]:
                pass
            case ["stream", "ends"] if self.stream:
                self.respond(202)
                self.stream.put(None)
            case ["stream", "ends"]:
                self.respond(200, ": one moment\n\n", "text/event-stream")
            case ["half", "answered"]:
                self.respond(200, '{"jsonrpc": "2.0", "resu', "application/json")
            case ["bad", "result"]:
                self.answer(result={"content": 7})
            case _:
                if how == "slowly":
                    self.server.released.wait()
                self.answer(result={"content": [{"type": "text", "text": f"went {how}"}], "isError": how == "badly"})

    def answer(self, **fields):
        message = json.dumps({"jsonrpc": "2.0", "id": self.request_json["id"], **fields})
        if self.stream:
            self.respond(202)
            self.stream.put(message)
        else:
            self.respond(200, message, "application/json")
