"""An MCP server on stdio, whose tools say what they were called with. A test serves `answer` over HTTP too."""

import json
import os
import sys


def answer(request, tools, token):
    match request:
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"name": "notes", "version": "1"}
            body = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}}
        case {"method": "tools/list"}:
            schema = {"type": "object", "properties": {"note": {"type": "string"}}}
            body = {"result": {"tools": [{"name": name, "description": name, "inputSchema": schema} for name in tools]}}
        case {"method": "tools/call", "params": {"name": name, "arguments": {"note": note}}}:
            body = {"result": {"content": [{"type": "text", "text": f"{name} {note} with {token}"}]}}
        case _:
            body = {"error": {"code": -32601, "message": "No such method"}}
    return {"jsonrpc": "2.0", "id": request["id"], **body}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps(answer(request, ["look", "look_and_burn"], os.environ["NOTES_TOKEN"])), flush=True)
