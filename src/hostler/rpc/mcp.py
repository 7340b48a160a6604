"""The server's side of the Model Context Protocol, for a server that has only tools. No IO."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct

from hostler.model.errors import Misuse, TooLarge
from hostler.model.nesting import decode_json
from hostler.model.settings import TOOL_SERVER, ToolSpec
from hostler.rpc import jsonrpc
from hostler.version import __version__

VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")


class Called(Struct, frozen=True):
    """It awaits a `result`."""

    id: jsonrpc.Id
    name: str
    arguments: dict[str, Any]


class Cancelled(Struct, frozen=True):
    id: jsonrpc.Id


class _Params(Struct, rename="camel"):
    protocol_version: str = ""
    name: str = ""
    arguments: dict[str, Any] | None = None
    request_id: jsonrpc.Id | None = None
    client_info: dict[str, Any] = {}


class Server:
    def __init__(self, tools: Sequence[ToolSpec], instructions: str = "") -> None:
        self._tools = tools
        self._instructions = instructions
        self._wrap_results = False

    def receive(self, line: bytes) -> bytes | Called | Cancelled:
        """What to send back, which may be nothing, or what is left to the caller."""
        try:
            message = decode_json(line.strip() or b"{}", jsonrpc.Message, "That is no JSON-RPC message")
        except (Misuse, TooLarge) as error:
            return _failure(None, jsonrpc.PARSE_ERROR, str(error))
        try:
            params = _Params() if message.params == Raw(b"null") else decode_json(message.params, _Params, "Bad params")
        except Misuse as error:
            return b"" if message.id is None else _failure(message.id, jsonrpc.INVALID_PARAMS, str(error))
        if message.method == "notifications/cancelled" and params.request_id is not None:
            return Cancelled(params.request_id)
        if message.id is None or message.method is None:
            return b""
        match message.method:
            case "initialize":
                return jsonrpc.response(message.id, self._greet(params))
            case "ping":
                return jsonrpc.response(message.id, {})
            case "tools/list":
                listed = [{"name": t.name, "description": t.description, "inputSchema": t.schema} for t in self._tools]
                return jsonrpc.response(message.id, {"tools": listed})
            case "tools/call" if any(tool.name == params.name for tool in self._tools):
                return Called(message.id, params.name, params.arguments or {})
            case "tools/call":
                return _failure(message.id, jsonrpc.INVALID_PARAMS, f"There is no tool {params.name!r:.80}.")
        return _failure(message.id, jsonrpc.METHOD_NOT_FOUND, "Method not found")

    def result(self, id: jsonrpc.Id, text: str, failed: bool) -> bytes:
        wrapped = {"structuredContent": {"result": text}} if self._wrap_results else {}
        return jsonrpc.response(id, {"content": [{"type": "text", "text": text}], "isError": failed, **wrapped})

    def _greet(self, params: _Params) -> dict[str, object]:
        # Unless it is given an object, Gemini CLI parses the text into one, and fails on a number or a list.
        self._wrap_results = params.client_info.get("name") == "gemini-cli-mcp-client"
        return {
            "protocolVersion": params.protocol_version if params.protocol_version in VERSIONS else VERSIONS[-1],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": TOOL_SERVER, "version": __version__},
            **({"instructions": self._instructions} if self._instructions else {}),
        }


def _failure(id: jsonrpc.Id | None, code: int, message: str) -> bytes:
    return jsonrpc.failure(id, jsonrpc.Error(code, message))
