"""An MCP server on stdio that starts a detached child, and ignores both the end of its input and SIGTERM."""

import json
import signal
import subprocess
import sys

signal.signal(signal.SIGTERM, signal.SIG_IGN)
subprocess.Popen(["sleep", "600"], start_new_session=True)
for request in map(json.loads, sys.stdin):
    match request:
        case {"method": "initialize", "params": {"protocolVersion": version}}:
            about = {"name": "stubborn", "version": "1"}
            answer = {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}}
        case {"method": "tools/list"}:
            answer = {"result": {"tools": []}}
        case _:
            answer = {"error": {"code": -32601, "message": "No such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
signal.pause()
