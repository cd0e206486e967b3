"""An MCP server on stdio. It uses no library, so that its pinned schemas are the same under every version of `mcp`."""

import json
import sys
from pathlib import Path

PROPERTIES = {"order": {"type": "string"}, "amount": {"type": "integer", "default": 0}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["order"]}
TOOLS = [
    {"name": "reserve_mcp", "description": "Reserves the goods.", "inputSchema": SCHEMA},
    {"name": "pay_mcp", "description": "Pays.", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": False}},
]


def answer(method, params):
    if method == "initialize":
        server = {"name": "warehouse", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        effect = f"{params['name'].removesuffix('_mcp')} {params['arguments']['order']}"
        with Path("effects.txt").open("a") as effects:
            effects.write(effect + "\n")
        return {"result": {"content": [{"type": "text", "text": f"Done: {effect}"}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            response = answer(request["method"], request.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
