"""An MCP server on stdio with two tools. With no SDK, it starts at once."""

import json
import sys

SCHEMA = {"type": "object", "properties": {}}
TOOLS = [{"name": name, "description": f"Does {name}.", "inputSchema": SCHEMA} for name in ("look", "tidy")]

for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
            answer = {"result": about | {"protocolVersion": request["params"]["protocolVersion"]}}
        case "tools/list":
            answer = {"result": {"tools": TOOLS}}
        case "tools/call":
            answer = {"result": {"content": [{"type": "text", "text": "Some notes."}]}}
        case _:
            answer = {"error": {"code": -32601, "message": "There is no such method."}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
